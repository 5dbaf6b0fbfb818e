// Steps forwards and backwards through the events of one episode.

import { highlightOffsets } from "./editor.js";
import { byId, formatValue } from "./elements.js";
import { createGraph } from "./graph.js";
import { createPlots } from "./plots.js";
import { createGridView } from "./world.js";

// Playback skips events so as to take about MAX_FRAME_COUNT frames at most.
const MAX_FRAME_COUNT = 300, FRAME_MILLISECONDS = 70;
const slider = byId("timeline");
let playback = null, timer = null;

export function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function seek(eventIndex) {
  if (!playback) return;
  slider.value = eventIndex;
  const { episode, text, drawStep, highlightMode } = playback, currentIndex = Number(slider.value);
  const { step, mode, words: label, places: offsets } = episode.moments[currentIndex];
  const isGridWorld = Boolean(episode.steps.at(-1).action === null);
  drawStep(step);
  highlightMode(mode);
  // The offsets are valid only for the text that was run.
  if (byId("text").value === text) highlightOffsets(offsets, "running", isGridWorld);
  const isLoopEnd = episode.loop != null && currentIndex === episode.moments.length - 1;
  const parts = [`step ${step}`, mode && `mode ${mode}`, isLoopEnd ? `repeats from step ${episode.loop}` : label];
  byId("caption").textContent = parts.filter(Boolean).join(" · ");
  const values = Object.entries({ ...episode.params, ...(isGridWorld && episode.steps[step]) });
  byId("values").textContent = values.filter(([name, value]) => typeof value !== "object" && name !== "action")
    .map(([name, value]) => `${name}=${formatValue(value)}`).join("  ");
}

export function play() {
  pause();
  if (!playback) return;
  if (slider.value === slider.max) seek(0);
  byId("play").textContent = "Pause";
  timer = setInterval(() => {
    seek(Number(slider.value) + Math.ceil(slider.max / MAX_FRAME_COUNT));
    if (slider.value === slider.max) pause();
  }, FRAME_MILLISECONDS);
}

export function clear() {
  pause();
  playback = null;
  for (const id of ["title", "caption", "scene", "graph", "values"]) byId(id).replaceChildren();
}

export function showEpisode(title, episode, transitions, text) {
  clear();
  const seekToStep = (t) => pauseAndSeek(episode.moments.findLastIndex((event) => event.step <= Math.max(t, 0)));
  const [scene, drawStep] = episode.scene ? createGridView(episode.scene) : createPlots(episode.steps, seekToStep);
  const [graph, highlightMode] = transitions.length ? createGraph(transitions) : [null, () => {}];
  byId("title").textContent = title;
  byId("scene").append(scene);
  if (graph) byId("graph").append(graph);
  playback = { episode, text, drawStep, highlightMode };
  slider.max = episode.moments.length - 1;
  seek(0);
}

function pauseAndSeek(eventIndex) {
  pause();
  seek(eventIndex);
}

const seekBy = (delta) => pauseAndSeek(Number(slider.value) + delta);
byId("first").onclick = () => pauseAndSeek(0);
byId("back").onclick = () => seekBy(-1);
byId("forward").onclick = () => seekBy(1);
byId("end").onclick = () => pauseAndSeek(slider.max);
byId("play").onclick = () => (timer ? pause() : play());
slider.oninput = () => pauseAndSeek(slider.value);
document.addEventListener("keydown", (event) => {
  const delta = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (delta && !event.target.matches("textarea, input, select")) seekBy(delta);
});
