// Connects the selectors, the editor and the buttons to the server.

import { loadDraft, saveDraft } from "./drafts.js";
import { highlightOffsets } from "./editor.js";
import { byId, html, formatValue } from "./elements.js";
import * as player from "./player.js";
import { sendRequest } from "./requests.js";

const textArea = byId("text"), BUTTONS = ["submit", "reset", "verify", "recall", "undo"];
// Incremented by each request and each edit, so that a stale response can be ignored.
let latestRequestId = 0;
let checkTimer = null;
// The state of the open task and policy, or null while they are loading:
//   pair          identifies their draft
//   fileText      the policy's text on disk, or null if it cannot be read
//   draft         text (in the editor), baseText (the file's text that it was edited from),
//                 bestText (null if no edit beats the file) and undoText (replaced by Reset or Best)
//   rewards       maps a text to its mean return, or to null if it has none
//   storageError  why the draft could not be loaded or saved
let session = null;

function showError({ error, place: offset }) {
  byId("error").hidden = !error;
  byId("error").textContent = error ?? "";
  if (offset != null) highlightOffsets([offset], "invalid");
}

// Resolves to the response, or to null if it is an error or a later request or edit made it stale.
async function sendLatestRequest(statusText, name, parameters) {
  const requestId = ++latestRequestId;
  clearTimeout(checkTimer);
  setBusy(statusText);
  const response = await sendRequest(name, { spec: byId("spec").value, ...parameters });
  if (requestId !== latestRequestId) return null;
  setBusy("");
  showError(response);
  return response.error ? null : response;
}

function setBusy(statusText) {
  byId("busy").textContent = statusText;
  for (const id of BUTTONS) byId(id).disabled = Boolean(statusText) || !session;
}

function renderDraftStatus() {
  const { draft, fileText, storageError, isSaving, rewards } = session;
  const isStale = fileText !== null && draft.baseText !== fileText;
  let status = "";
  if (storageError) status = storageError;
  else if (isStale) status = "The file has changed since this draft was started. Reset loads the file's text.";
  else if (isSaving) status = "Saving the draft…";
  else if (draft.text !== fileText) status = "Draft saved. Reset loads the file's text.";
  byId("draft").textContent = status;
  byId("draft").classList.toggle("warning", Boolean(storageError) || isStale);
  byId("undo").hidden = draft.undoText === null;
  byId("original").textContent = formatValue(rewards.get(fileText) ?? "–");
  byId("best").textContent = formatValue(rewards.get(draft.bestText ?? fileText) ?? "–");
}

async function persistDraft(target) {
  target.isSaving = true;
  const response = await saveDraft(target.pair, target.draft);
  if (!response) return;
  target.isSaving = false;
  target.storageError = response.error && `The draft is saved in this browser only (${response.error}).`;
  if (target === session) renderDraftStatus();
}

// Saves only if a field changes, so opening a pair never overwrites its draft.
function updateDraft(changes) {
  const previous = session.draft, draft = { ...previous, ...changes };
  if (draft.text === session.fileText) draft.baseText = draft.text;
  session.draft = draft;
  if (Object.keys(draft).some((name) => draft[name] !== previous[name])) persistDraft(session);
  renderDraftStatus();
}

// Verdicts and highlights apply to one text, so they are cleared when it changes.
function clearResults() {
  player.pause();
  highlightOffsets([], "running");
  byId("verdicts").replaceChildren();
}

// Rewards are not stored with a draft, because the task may have changed since.
async function scoreBaselines(target) {
  const { pair, fileText, draft, rewards } = target;
  const texts = [];
  if (fileText !== null && !rewards.has(fileText)) texts.push(fileText);
  if (draft.bestText !== null && rewards.get(draft.bestText) == null) texts.push(draft.bestText);
  await Promise.all(texts.map(async (text) => {
    const { score } = await sendRequest("score", { spec: pair.spec, text });
    rewards.set(text, score?.mean_return ?? null);
  }));
}

// A best text that the task now rejects is replaced only when the user submits another edit.
function selectBestText(text, isUserSubmit) {
  const { fileText, draft: { bestText }, rewards } = session;
  const getReward = (candidate) => rewards.get(candidate) ?? -Infinity;
  if (bestText !== null && rewards.get(bestText) == null && !(isUserSubmit && text !== fileText)) return bestText;
  const best = [bestText ?? fileText, fileText, text]
    .reduce((incumbent, candidate) => (getReward(candidate) > getReward(incumbent) ? candidate : incumbent));
  return best === fileText ? null : best;
}

async function submitPolicy(isUserSubmit = false) {
  if (!session) return;
  const target = session, text = textArea.value, seed = Math.max(Math.trunc(Number(byId("seed").value)), 0);
  const response = await sendLatestRequest("running…", "submit", { text, seed });
  if (target !== session) return;
  byId("new").textContent = response ? formatValue(response.score.mean_return ?? "–") : "–";
  if (response) {
    target.rewards.set(text, response.score.mean_return);
    byId("rewards").title = `The mean return of ${response.score.episodes} episodes`;
    player.showEpisode(`Episode of seed ${seed}`, response.episode, response.graph, text);
  }
  await scoreBaselines(target);
  if (target === session) updateDraft(response ? { bestText: selectBestText(text, isUserSubmit) } : {});
}

// Undo restores the replaced text, unless Reset or Best already does.
function replaceText(text) {
  const { draft, fileText } = session;
  const isRecoverable = [text, fileText, draft.baseText, draft.bestText].includes(draft.text);
  const undoText = isRecoverable ? draft.undoText : draft.text;
  textArea.value = text;
  updateDraft({ text, undoText: undoText === text ? null : undoText });
  clearResults();
  return submitPolicy();
}

async function resetToFile() {
  const response = await sendLatestRequest("opening…", "open", { policy: session.pair.policy });
  if (response) await replaceText(session.fileText = response.text);
}

async function openPair() {
  const pair = { directoryKey, spec: byId("spec").value, policy: byId("policy").value };
  const requestId = ++latestRequestId;
  session = null;
  clearTimeout(checkTimer);
  player.clear();
  textArea.value = "";
  textArea.readOnly = true;
  clearResults();
  showError({});
  setBusy("opening…");
  for (const id of ["original", "new", "best"]) byId(id).textContent = "–";
  byId("draft").textContent = "";
  const parameters = { spec: pair.spec, policy: pair.policy };
  history.replaceState(null, "", `#${new URLSearchParams(parameters)}`);
  const [file, stored] = await Promise.all([sendRequest("open", parameters), loadDraft(pair)]);
  if (requestId !== latestRequestId) return;
  const fileText = file.text ?? null;
  if (fileText === null && !stored.draft) {
    setBusy("");
    return showError(file);
  }
  const draft = { text: fileText, baseText: fileText, bestText: null, undoText: null, ...stored.draft };
  // A draft without an edit follows the file.
  if (fileText !== null && [draft.baseText, fileText].includes(draft.text)) draft.text = draft.baseText = fileText;
  session = { pair, fileText, draft, rewards: new Map(), storageError: stored.error };
  textArea.value = draft.text;
  textArea.readOnly = false;
  if (stored.isUnsaved) persistDraft(session);
  renderDraftStatus();
  await submitPolicy();
}

async function verifyPolicy() {
  const text = textArea.value;
  clearResults();
  const response = await sendLatestRequest("verifying…", "verify", { text });
  for (const { verdict, property, claim, scope, episode } of response?.verdicts ?? []) {
    const item = html("li", {}, html("b", { class: verdict }, verdict), `${property}: ${claim}`, html("small", {}, scope));
    const kind = verdict === "refuted" ? "counterexample" : "example";
    if (episode) {
      item.appendChild(html("button", {}, `Play the ${kind}`)).onclick = () => {
        player.showEpisode(`The ${kind} for ${property}`, episode, response.graph, text);
        player.play();
      };
    }
    byId("verdicts").append(item);
  }
}

function downloadPolicy() {
  const code = textArea.value.replace(/#.*/g, "");
  const suffix = /^\s*start\s*->/im.test(code) ? "machine" : /^\s*def\s+run\b/i.test(code) ? "karel" : "ctl";
  const link = html("a", { href: URL.createObjectURL(new Blob([textArea.value])), download: `policy.${suffix}` });
  link.click();
  URL.revokeObjectURL(link.href);
}

textArea.addEventListener("input", () => {
  if (!session) return;
  const requestId = ++latestRequestId;
  setBusy("");
  clearResults();
  updateDraft({ text: textArea.value });
  clearTimeout(checkTimer);
  checkTimer = setTimeout(async () => {
    const response = await sendRequest("check", { spec: byId("spec").value, text: textArea.value });
    if (requestId === latestRequestId) showError(response);
  }, 350);
});
textArea.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submitPolicy(true));
byId("submit").onclick = () => submitPolicy(true);
byId("seed").onchange = () => submitPolicy();
byId("reset").onclick = resetToFile;
byId("recall").onclick = () => replaceText(session.draft.bestText ?? session.fileText ?? textArea.value);
byId("undo").onclick = () => replaceText(session.draft.undoText);
byId("verify").onclick = verifyPolicy;
byId("download").onclick = downloadPolicy;
byId("spec").onchange = byId("policy").onchange = openPair;

const createOption = (name, title = "") => html("option", { value: name, title }, name);
const { specs, bundled, policies, directory_key: directoryKey } = await sendRequest("files", {});
const urlParameters = new URLSearchParams(location.hash.slice(1));
byId("spec").append(
  html("optgroup", { label: "In this directory" }, ...specs.map((name) => createOption(name))),
  html("optgroup", { label: "Bundled" }, ...Object.entries(bundled).map((entry) => createOption(...entry))));
byId("policy").append(html("option", { value: "" }, "(the task's own)"), ...policies.map((name) => createOption(name)));
byId("spec").value = [urlParameters.get("spec"), specs[0], "examples.harvester"]
  .find((name) => specs.includes(name) || name in bundled);
byId("policy").value = policies.includes(urlParameters.get("policy")) ? urlParameters.get("policy") : "";
await openPair();
