// The editor: a textarea over a backdrop, which holds a copy of the text with highlights.

import { byId, html } from "./elements.js";

const textArea = byId("text"), backdrop = byId("marks");
// The extent of a highlight. A statement ends with its line, or where its block or the next branch begins.
const EXTENTS = {
  invalid: /^([\p{L}\p{N}_.]+|[^\n])?/u,
  running: /^(?:(?!\s+(?:else\b|[wirem][()]|#|\}))[^\n])*/iu,
};
const ACTION = /^(?!(?:while|if|ifelse)\b)[\p{L}\p{N}_]+(?=\s+[\p{L}]|\s*$)/iu;

function syncScroll() {
  backdrop.scrollTo(textArea.scrollLeft, textArea.scrollTop);
}
textArea.addEventListener("scroll", syncScroll);

// Offsets are in code points, as the server counts them.
export function highlightOffsets(offsets, kind, isKarel = false) {
  const codePoints = [...textArea.value], parts = [];
  let copiedLength = 0;
  for (const offset of [...new Set(offsets)].sort((a, b) => a - b).filter((value) => value >= 0)) {
    if (offset < copiedLength) continue;
    const rest = codePoints.slice(offset, offset + 400).join("").split("\n")[0];
    const isAction = isKarel && kind === "running" && !rest.includes("->") && ACTION.test(rest);
    const [span] = rest.match(isAction ? ACTION : EXTENTS[kind]);
    parts.push(codePoints.slice(copiedLength, offset).join(""), html("mark", { class: kind }, span || " "));
    copiedLength = offset + [...span].length;
  }
  backdrop.replaceChildren(...parts, codePoints.slice(copiedLength).join("") + "\n");
  const top = backdrop.querySelector("mark.running")?.offsetTop;
  if (top < textArea.scrollTop || top > textArea.scrollTop + textArea.clientHeight - 20) {
    textArea.scrollTop = top - textArea.clientHeight / 2;
  }
  syncScroll();
}

// Enter preserves the indentation, which is significant in the indented form of Karel.
textArea.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.ctrlKey || event.metaKey) return;
  const line = textArea.value.slice(0, textArea.selectionStart).split("\n").pop();
  event.preventDefault();
  document.execCommand("insertText", false, "\n" + line.match(/^[ \t]*/)[0]);
});
