// A machine's state diagram: the modes on a circle, with an arrow for each connected pair.

import { svg } from "./elements.js";

const truncateLabel = (text) => (text.length > 26 ? text.slice(0, 25) + "…" : text);
const getHalfWidth = (name) => 10 + 3.6 * truncateLabel(name).length;

// The point on a node's border in the direction of another point.
function getBorderPoint(name, [x, y], [toX, toY]) {
  const fraction = 1 / Math.max(Math.abs(toX - x) / (getHalfWidth(name) + 3), Math.abs(toY - y) / 16);
  return [x + fraction * (toX - x), y + fraction * (toY - y)];
}

function createEdge(transitions, positions) {
  const [{ from, to }] = transitions, start = positions.get(from), end = positions.get(to);
  const controlPoint = [(start[0] + end[0]) / 2 + (end[1] - start[1]) * 0.22, (start[1] + end[1]) / 2 - (end[0] - start[0]) * 0.22];
  let path = `M${getBorderPoint(from, start, controlPoint)} Q${controlPoint} ${getBorderPoint(to, end, controlPoint)}`;
  let middle = [0, 1].map((index) => (start[index] + end[index] + 2 * controlPoint[index]) / 4);
  if (from === to) {
    const [x, y] = start, direction = y > 0 ? 1 : -1;
    path = `M${x - 9},${y + 14 * direction} c-24,${44 * direction} 42,${44 * direction} 18,${2 * direction}`;
    middle = [x, y + 56 * direction];
  }
  const guards = transitions.map((transition) => transition.guard).filter(Boolean).join("; ");
  return svg("g", { class: transitions.every((transition) => transition.chance) ? "edge probabilistic" : "edge" },
    svg("title", {}, `${from} -> ${to} ${guards && "when " + guards}`),
    svg("path", { d: path }), svg("text", { x: middle[0], y: middle[1] }, truncateLabel(guards)));
}

// Returns the element, and a function that highlights the running mode in it.
export function createGraph(transitions) {
  const names = [...new Set(["start", ...transitions.flatMap(({ from, to }) => [from, to])])];
  const radius = Math.max(120, 20 * names.length);
  const getAngle = (index) => 2 * Math.PI * index / names.length;
  const positions = new Map(
    names.map((name, index) => [name, [radius * Math.sin(getAngle(index)), -radius * Math.cos(getAngle(index))]]));
  const edges = [...Map.groupBy(transitions, ({ from, to }) => `${from} ${to}`).values()]
    .map((group) => createEdge(group, positions));
  const nodes = names.map((name) => svg("g", { class: "node", transform: `translate(${positions.get(name)})` },
    svg("rect", { x: -getHalfWidth(name), y: -13, width: 2 * getHalfWidth(name), height: 26, rx: 9 }),
    svg("text", {}, truncateLabel(name))));
  const arrowhead = svg("marker", { id: "head", refX: 6, refY: 3, markerWidth: 7, markerHeight: 7, orient: "auto" },
    svg("path", { d: "M0,0 L7,3 L0,6 z", fill: "#6e7781" }));
  const extent = radius + 70;
  return [
    svg("svg", { class: "graph", viewBox: `${-extent} ${-extent} ${2 * extent} ${2 * extent}` }, arrowhead, ...edges, ...nodes),
    (mode) => nodes.forEach((node, index) => node.classList.toggle("running", names[index] === mode)),
  ];
}
