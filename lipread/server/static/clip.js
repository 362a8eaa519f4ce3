// The Clip panel: one file transcribed from the lips, the audio and both, with optional added noise.

import { getResource, parseJson, uploadFile } from "./api.js";
import {
  clearError, createElement, decodeBase64, downloadBlob, getElement, readNumberField, renderSegment, showError, showList,
} from "./dom.js";
import { loadClip, pausePlayer, setHasVideoTrack, setNoisyAudio } from "./player.js";
import { getSelectedProfile } from "./profiles.js";
import { showTimeline } from "./timeline.js";

const ROWS = ["lips", "audio", "fused"];
const SNR_STEPS_DB = [null, 20, 15, 10, 5, 0, -5, -10, -15]; // by slider position; null adds no noise
const [slider, lengthInput, status, result] =
  ["noise", "length", "status", "result"].map((name) => getElement(`clip-${name}`));
let file = null;
let requestController = null;
let displayedFields = null; // the form fields of the displayed result

const getSnr = () => SNR_STEPS_DB[slider.valueAsNumber];
const formatSnr = (snr) => `${snr} dB SNR`.replace("-", "−");

function setSnr(snr) {
  slider.value = SNR_STEPS_DB.indexOf(snr);
  getElement("clip-snr").textContent = slider.ariaValueText = snr === null ? "none" : formatSnr(snr);
}

function renderTranscript({ error, segments, text }) {
  if (segments?.length) return segments.flatMap((segment) => [renderSegment(segment), " "]);
  return [text ? createElement("span", text, "digits") : createElement("span", error ?? "no digits", "muted")];
}

function showComparison(comparison, snr) {
  for (const row of ROWS) {
    getElement(`transcript-${row}`).replaceChildren(...renderTranscript(comparison[row]));
    showList(getElement(`warnings-${row}`), comparison[row].warnings ?? []);
  }
  slider.disabled = Boolean(comparison.audio.error);
  getElement("clip-download-note").textContent =
    `Saves the fused row, ${snr === null ? "with no added noise" : `at ${formatSnr(snr)}`}.`;
  setHasVideoTrack(comparison.has_video);
  setNoisyAudio(comparison.sound && new Blob([decodeBase64(comparison.sound)], { type: "audio/wav" }));
  result.hidden = false;
  const wordTracks = Object.fromEntries(ROWS.map((row) => [row, comparison[row].words ?? []]));
  showTimeline(comparison.fused.duration, { ...wordTracks, visemes: comparison.mouthCues });
}

async function compareModes() {
  if (!file) return;
  requestController?.abort();
  const { signal } = (requestController = new AbortController());
  clearError();
  status.textContent = `Reading ${file.name}…`;
  result.ariaBusy = true;
  try {
    const fields = { snr: getSnr(), length: readNumberField(lengthInput), profile: getSelectedProfile() };
    const comparison = await parseJson(await uploadFile("compare", file, fields, signal));
    signal.throwIfAborted();
    showComparison(comparison, fields.snr);
    displayedFields = fields;
    status.textContent = `${file.name}: choose a word or a viseme to go to it.`;
  } catch (error) {
    if (signal.aborted) return;
    setSnr(displayedFields?.snr ?? null);
    status.textContent = `${file.name} was not read.`;
    showError(error);
  }
  result.ariaBusy = false;
}

export function openFile(selectedFile) {
  if (!selectedFile) return;
  [file, displayedFields] = [selectedFile, null];
  setSnr(null);
  result.hidden = true;
  loadClip(file);
  compareModes();
}

async function openDemo() {
  openFile(new File([(await getResource("demo.mp4")).body], "demo.mp4"));
}

async function downloadTranscript() {
  const format = getElement("clip-format").value;
  const stem = file.name.replace(/\.[^.]*$/, "");
  const snrSuffix = displayedFields.snr === null ? "" : `.snr${displayedFields.snr}`;
  const { body } = await uploadFile("transcribe", file, { ...displayedFields, format });
  downloadBlob(body, `${stem}.fused${snrSuffix}.${format.replace("textgrid", "TextGrid")}`);
}

export const deactivatePanel = pausePlayer;

slider.oninput = () => setSnr(getSnr());
slider.onchange = lengthInput.onchange = compareModes;
getElement("profile-select").addEventListener("change", () => getElement("clip").hidden || compareModes());
getElement("clip-choose").onclick = () => getElement("clip-file").click();
getElement("clip-file").onchange = ({ target }) => {
  openFile(target.files[0]);
  target.value = ""; // so that selecting the same file fires `change` again
};
getElement("clip-demo").onclick = () => openDemo().catch(showError);
getElement("clip-download").onclick = () => downloadTranscript().catch(showError);
