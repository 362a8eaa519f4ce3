// The clickable timeline of words and visemes under a clip.

import { createElement, enableArrowKeys, formatPercent, getElement } from "./dom.js";

const MIN_PIXELS_PER_SECOND = 160; // keeps a viseme wide enough to click
const [video, tracks, playhead] = ["clip-video", "tracks", "playhead"].map(getElement);
let duration = 1;

const toCssPercent = (seconds) => `${(100 * seconds) / duration}%`;

function seekTo(time) {
  video.currentTime = time;
  playhead.style.left = toCssPercent(time);
}

function renderSpan({ start, end, word, value, confidence }, index) {
  const button = createElement("button", word ?? value);
  const confidenceText = confidence === undefined ? "" : `, confidence ${formatPercent(confidence)}`;
  button.title = button.ariaLabel = `${button.textContent} at ${start.toFixed(2)} s${confidenceText}`;
  Object.assign(button.style, { left: toCssPercent(start), width: toCssPercent(end - start) });
  button.tabIndex = index ? -1 : 0;
  button.onclick = () => seekTo(start);
  return button;
}

export function showTimeline(durationSeconds, spansByTrack) {
  duration = durationSeconds;
  tracks.style.minWidth = `${duration * MIN_PIXELS_PER_SECOND}px`;
  for (const [name, spans] of Object.entries(spansByTrack)) {
    getElement(`track-${name}`).replaceChildren(...spans.map(renderSpan));
  }
  getElement("ruler").replaceChildren(...Array.from({ length: Math.ceil(duration) }, (_, second) => {
    const tickLabel = createElement("span", `${second} s`);
    tickLabel.style.left = toCssPercent(second);
    return tickLabel;
  }));
  playhead.style.left = toCssPercent(video.currentTime);
}

function updatePlayhead() {
  const viewport = tracks.parentElement;
  playhead.style.left = toCssPercent(video.currentTime);
  const offset = playhead.offsetLeft - viewport.scrollLeft;
  if (offset < 0 || offset > viewport.clientWidth) viewport.scrollLeft = playhead.offsetLeft - 20;
  if (!video.paused) requestAnimationFrame(updatePlayhead);
}

video.addEventListener("play", updatePlayhead);
video.addEventListener("seeked", () => video.paused && updatePlayhead());
tracks.onclick = (event) => {
  const { left, width } = tracks.getBoundingClientRect();
  if (!event.target.matches("button")) seekTo(((event.clientX - left) / width) * duration);
};
for (const track of document.querySelectorAll(".track")) enableArrowKeys(track);
