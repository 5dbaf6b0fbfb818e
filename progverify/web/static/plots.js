// Plots each quantity of an episode against the step, with a cursor.

import { html, formatValue, svg } from "./elements.js";

const WIDTH = 600, HEIGHT = 84, LEFT = 62, TOP = 18, MAX_PLOT_COUNT = 48;

function createPlot(name, values, seek) {
  const enumValues = [...new Set(values.filter((value) => typeof value === "string"))];
  const numbers = values.map((value) => (typeof value === "string" ? enumValues.indexOf(value) : Number(value ?? NaN)));
  const finite = numbers.filter(Number.isFinite), low = Math.min(...finite), high = Math.max(...finite);
  const toX = (t) => LEFT + (WIDTH - LEFT - 2) * t / Math.max(values.length - 1, 1);
  const toY = (value) => HEIGHT - 6 - (HEIGHT - TOP - 10) * (high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0.5);
  const points = numbers.flatMap((value, t) => (Number.isFinite(value) ? `${toX(t)},${toY(value)}` : []));
  const label = svg("text", { x: LEFT, y: 13 }), cursor = svg("line", { y1: TOP, y2: HEIGHT - 2 });
  const tickLabels = [...new Set([low, high])].filter(Number.isFinite).map((value) =>
    svg("text", { class: "scale", x: LEFT - 4, y: toY(value) + 3 }, enumValues[value] ?? String(Number(value.toPrecision(3)))));
  const plot = svg("svg", { class: "plot", viewBox: `0 0 ${WIDTH} ${HEIGHT}` },
    svg("rect", { x: LEFT, y: TOP, width: WIDTH - LEFT, height: HEIGHT - TOP - 2 }),
    svg("polyline", { points: points.join(" ") }), cursor, label, ...tickLabels);
  plot.addEventListener("click", (event) => {
    const clickX = event.offsetX / plot.clientWidth * WIDTH;
    seek(Math.round((clickX - LEFT) / (WIDTH - LEFT) * (values.length - 1)));
  });
  return [plot, (t) => {
    label.textContent = `${name} = ${formatValue(values[t] ?? "none")}`;
    for (const attribute of ["x1", "x2"]) cursor.setAttribute(attribute, toX(t));
  }];
}

// Returns the element, and a function that moves the cursors to a step. `seek` receives a clicked step.
export function createPlots(steps, seek) {
  const names = Object.keys(steps[0]).filter((name) => !name.includes(" ") && !Array.isArray(steps[0][name]));
  const plots = names.slice(-MAX_PLOT_COUNT).map((name) => createPlot(name, steps.map((step) => step[name]), seek));
  return [html("div", {}, ...plots.map(([plot]) => plot)), (t) => plots.forEach(([, moveCursor]) => moveCursor(t))];
}
