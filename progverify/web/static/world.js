// Draws a grid world at one step of an episode, from the server's scene (render/scenes.py).

import { html } from "./elements.js";

const QUARTER_TURNS = { north: 0, east: 1, south: 2, west: 3 };
const FLOOR_COLOR = "#faf8f2", AGENT_COLOR = "#2468c8", LEGEND_CELL_SIZE = 48;

function computeCells(scene, t) {
  const cells = structuredClone(scene.cells);
  for (const changes of scene.changes.slice(0, t + 1)) for (const [row, column, tileIndex] of changes) cells[row][column] = tileIndex;
  return cells;
}

// Returns a canvas, and its context, in which a cell is a unit square.
function createCanvas(height, width, cellSize, attributes) {
  const canvas = html("canvas", { width: width * cellSize, height: height * cellSize, ...attributes });
  const context = canvas.getContext("2d");
  context.scale(cellSize, cellSize);
  Object.assign(context, { font: "0.36px sans-serif", textAlign: "center", textBaseline: "middle" });
  return [canvas, context];
}

function fillPolygon(context, color, points) {
  context.fillStyle = color;
  context.beginPath();
  for (const point of points) context.lineTo(...point);
  context.fill();
}

// Draws a disc if `direction` is null.
function drawArrow(context, row, column, direction) {
  context.save();
  context.translate(column + 0.5, row + 0.5);
  if (direction) {
    context.rotate(QUARTER_TURNS[direction] * Math.PI / 2);
    fillPolygon(context, AGENT_COLOR, [[0, -0.34], [0.27, 0.28], [0, 0.13], [-0.27, 0.28]]);
  } else {
    context.fillStyle = AGENT_COLOR;
    context.beginPath();
    context.arc(0, 0, 0.3, 0, 2 * Math.PI);
    context.fill();
  }
  context.restore();
}

function drawTile(context, row, column, { shape, color, text }) {
  context.fillStyle = shape === "block" ? color : FLOOR_COLOR;
  context.fillRect(column + 0.015, row + 0.015, 0.97, 0.97);
  context.fillStyle = color;
  if (shape === "square") context.fillRect(column + 0.08, row + 0.08, 0.84, 0.84);
  else if (shape in QUARTER_TURNS) drawArrow(context, row, column, shape);
  else if (shape === "diamond") {
    fillPolygon(context, color, [[column + 0.5, row + 0.1], [column + 0.9, row + 0.5], [column + 0.5, row + 0.9], [column + 0.1, row + 0.5]]);
  }
  context.fillStyle = "black";
  if (text) context.fillText(text, column + 0.5, row + 0.52);
}

function createLegendEntry(tile) {
  const [canvas, context] = createCanvas(1, 1, LEGEND_CELL_SIZE, { "aria-hidden": "true" });
  context.font = "0.55px sans-serif";
  drawTile(context, 0, 0, tile);
  return html("li", {}, canvas, tile.label);
}

function drawAgent(context, poses) {
  Object.assign(context, { strokeStyle: `${AGENT_COLOR}55`, lineWidth: 0.08, lineJoin: "round" });
  context.beginPath();
  for (const [row, column] of poses) context.lineTo(column + 0.5, row + 0.5);
  context.stroke();
  drawArrow(context, ...poses.at(-1));
}

function describePose([row, column, facing]) {
  return `The robot is in row ${row} and column ${column}${facing ? `, facing ${facing}` : ""}`;
}

// Returns the element, and a function that draws a step in it.
export function createGridView(scene) {
  const height = scene.cells.length, width = scene.cells[0].length;
  const cellSize = Math.max(Math.floor(960 / Math.max(height, width)), 2);
  const [canvas, context] = createCanvas(height, width, cellSize, { role: "img" });

  function drawStep(t) {
    context.fillStyle = "#d8d5cc";
    context.fillRect(0, 0, width, height);
    computeCells(scene, t).forEach((tileIndices, row) =>
      tileIndices.forEach((tileIndex, column) => drawTile(context, row, column, scene.tiles[tileIndex])));
    if (scene.poses.length) drawAgent(context, scene.poses.slice(0, t + 1));
    canvas.setAttribute("aria-label", scene.poses.length ? describePose(scene.poses[t]) : `The grid at step ${t}`);
  }
  if (!scene.legend.length) return [canvas, drawStep];
  return [html("div", {}, canvas, html("ul", { class: "legend" }, ...scene.legend.map(createLegendEntry))), drawStep];
}
