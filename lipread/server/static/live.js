// The Live panel: streams the camera and the microphone, and renders the server's events.

import {
  CONNECTION_LOST_MESSAGE, RESPONSE_TIMEOUT_MS, TIMEOUT_MESSAGE,
  encodeAudioMessage, encodeProfileMessages, encodeVideoMessage, getLimits, openStream,
} from "./api.js";
import { captureAudio, captureFrames, openDevices, rejectOnDisconnect } from "./capture.js";
import {
  bindCaptureTask, createElement, formatPercent, getElement, readNumberField, renderSegment, setButton, showList,
} from "./dom.js";
import { getSelectedProfile } from "./profiles.js";

const MAX_PENDING_FRAMES = 12; // with more unacknowledged, new frames are dropped to bound the latency
const WEIGHT_SMOOTHING = 0.3; // the newest value's weight in a gauge's moving average
const DIGIT_WORDS = "zero one two three four five six seven eight nine".split(" ");
const [button, status, modeSelect, lengthInput] =
  ["toggle", "status", "mode", "length"].map((name) => getElement(`live-${name}`));

// Number words and a profile's phrases are shown as words.
function formatWords(words) {
  return words.map(({ word }) => {
    const digit = DIGIT_WORDS.indexOf(word === "oh" ? "zero" : word);
    return digit < 0 ? ` ${word} ` : digit;
  }).join("");
}

// Appends the completed segments, and returns the final words that no segment holds yet.
function showFinalWords(words, segments) {
  for (const segment of segments) {
    const earlierWords = words.filter(({ end }) => end <= segment.start);
    if (earlierWords.length) getElement("live-segments").append(createElement("span", formatWords(earlierWords)));
    getElement("live-segments").append(renderSegment(segment), " ");
    words = words.filter(({ start }) => start >= segment.end);
  }
  getElement("live-final").textContent = formatWords(words);
  getElement("live-partial").textContent = "";
  getElement("live-transcript").scrollTop = getElement("live-transcript").scrollHeight;
  return words;
}

function showView({ mouths, trust: modalityWeights, advice: hints }) {
  const overlay = getElement("live-mouths");
  overlay.replaceChildren(...mouths.map((corners) => {
    const polygon = document.createElementNS(overlay.namespaceURI, "polygon");
    polygon.setAttribute("points", corners.join(" "));
    return polygon;
  }));
  for (const [modality, weight] of Object.entries(modalityWeights)) {
    const gauge = getElement(`weight-${modality}`);
    gauge.value = mouths.length || weight ? gauge.value + WEIGHT_SMOOTHING * (weight - gauge.value) : 0;
    gauge.nextElementSibling.textContent = formatPercent(gauge.value);
  }
  showList(getElement("live-warnings"), hints);
}

// Opens a stream and calls `handlers[event.event]` for each event. `ended` resolves with the `end` event.
function connectStream(options, handlers, signal) {
  const socket = openStream(options);
  let resolve, reject;
  const ended = new Promise((...callbacks) => ([resolve, reject] = callbacks));
  // The timer runs only while a response is due, so a pause in the input is not a timeout.
  let timer = null;
  const startTimer = () => (timer ??= setTimeout(reject, RESPONSE_TIMEOUT_MS, new Error(TIMEOUT_MESSAGE)));
  function stopTimer() {
    clearTimeout(timer);
    timer = null;
  }
  signal.addEventListener("abort", () => {
    reject(signal.reason);
    stopTimer();
    socket.close();
  });
  socket.onclose = () => reject(new Error(CONNECTION_LOST_MESSAGE));
  socket.onmessage = async ({ data }) => {
    stopTimer();
    try {
      const event = JSON.parse(data);
      if (event.event === "error") throw new Error(event.error);
      if (event.event === "end") resolve(event);
      await handlers[event.event]?.(event);
    } catch (error) {
      reject(error);
    }
  };
  function sendMessage(message) {
    startTimer();
    socket.send(message);
  }
  startTimer();
  return { sendMessage, ended };
}

async function runStream(signal, { lipsOnly }) {
  if (lipsOnly) modeSelect.value = "lips";
  const [mode, length] = [modeSelect.value, readNumberField(lengthInput)];
  const [hasVideo, hasAudio] = [mode !== "audio", mode !== "lips"];
  const profileBytes = new Uint8Array((await getSelectedProfile()?.arrayBuffer()) ?? 0);
  await getLimits(signal); // unlike a WebSocket handshake, this reports why access was denied
  const media = await openDevices(getElement("live-video"), mode, signal);
  const captureController = new AbortController();
  const captureSignal = AbortSignal.any([signal, captureController.signal]);
  let pendingFrameTimes = [];
  let pendingWords = [];
  let segmentWarnings = []; // of the latest segment
  let stopMessage = "Stopped.";

  function sendFrame(time, jpeg) {
    pendingFrameTimes.push(time);
    sendMessage(encodeVideoMessage(time, jpeg));
  }

  function stopCapture() {
    captureController.abort();
    sendMessage("end");
    setButton(button, "Stopping…");
  }

  // Browsers deliver no video frames to a hidden tab.
  function stopIfHidden() {
    if (!hasVideo || !document.hidden) return;
    stopMessage = "Stopped, because the camera pauses in a background tab. Press Start to continue.";
    stopCapture();
  }

  const handlers = {
    async ready() {
      for (const message of encodeProfileMessages(profileBytes)) sendMessage(message);
      if (hasAudio) await captureAudio(media, (...chunk) => sendMessage(encodeAudioMessage(...chunk)), captureSignal);
      const canSend = () => pendingFrameTimes.length < MAX_PENDING_FRAMES;
      if (hasVideo) captureFrames(getElement("live-video"), canSend, sendFrame, captureSignal);
      getElement("live-segments").textContent = getElement("live-final").textContent = "";
      status.textContent = [hasVideo && "Camera on.", hasAudio && "Microphone on."].filter(Boolean).join(" ");
      setButton(button, "Stop", stopCapture);
      document.addEventListener("visibilitychange", stopIfHidden, { signal: captureSignal });
      stopIfHidden();
    },
    view(view) {
      pendingFrameTimes = pendingFrameTimes.filter((time) => time > view.time);
      showView({ ...view, advice: [...view.advice, ...segmentWarnings] });
    },
    partial({ words }) {
      getElement("live-partial").textContent = formatWords(words);
    },
    final({ words, segments, warnings }) {
      pendingWords = showFinalWords([...pendingWords, ...words], segments);
      if (!segments.length && !warnings.length) return;
      segmentWarnings = warnings;
      showList(getElement("live-warnings"), warnings);
    },
  };

  const { sendMessage, ended } = connectStream({ mode, length, view: true }, handlers, signal);
  let warnings = [];
  modeSelect.disabled = lengthInput.disabled = true;
  try {
    ({ warnings } = await Promise.race([ended, rejectOnDisconnect(media)]));
  } finally {
    showView({ mouths: [], trust: { lips: 0, audio: 0 }, advice: warnings });
    getElement("live-partial").textContent = "";
    status.textContent = stopMessage;
    modeSelect.disabled = lengthInput.disabled = false;
  }
}

export const deactivatePanel = bindCaptureTask(button, "Start", runStream);
