// Camera and microphone capture. Each function releases its resources when its signal aborts.

import { decodeBase64, runScoped, sleep } from "./dom.js";

const VIDEO_CONSTRAINTS = { width: { ideal: 640 }, height: { ideal: 480 }, frameRate: { ideal: 25 }, facingMode: "user" };
// The model is trained on noisy audio, and these filters clip word onsets.
const AUDIO_CONSTRAINTS = { echoCancellation: false, noiseSuppression: false, channelCount: 1 };
const MAX_FRAME_SIDE = 640; // pixels
const JPEG_QUALITY = 0.8;
const MAX_RECORDING_SECONDS = 20;
const RECORDING_TAIL_MS = 300; // the last word may still be ending when the button is pressed
const MAX_CLOCK_DRIFT_SECONDS = 0.1;

function describeDeviceError(error, device) {
  const messages = {
    NotAllowedError: `Access to the ${device} was refused. Allow it in the site settings beside the address bar, and try again.`,
    NotFoundError: `No ${device} was found. Connect one, and try again.`,
    NotReadableError: `The ${device} could not be started. Close other programs that use it, and try again.`,
  };
  return messages[error.name] ?? `The ${device} could not be started: ${error.message}.`;
}

function stopTracks(media) {
  for (const track of media.getTracks()) track.stop();
}

async function requestMedia(mode) {
  const constraints = { video: mode !== "audio" && VIDEO_CONSTRAINTS, audio: mode !== "lips" && AUDIO_CONSTRAINTS };
  try {
    return await navigator.mediaDevices.getUserMedia(constraints);
  } catch (error) {
    if (!constraints.video || !constraints.audio) {
      const device = constraints.video ? "camera" : "microphone";
      throw new Error(`${describeDeviceError(error, device)} The Clip tab works without it.`);
    }
    // The error does not name the device. If the camera opens alone, the microphone failed.
    stopTracks(await requestMedia("lips"));
    throw Object.assign(new Error(describeDeviceError(error, "microphone")), { name: "MicrophoneError" });
  }
}

// Opens the devices that `mode` needs, previews the camera in `video`, and returns the MediaStream.
export async function openDevices(video, mode, signal) {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers allow camera access only on localhost or HTTPS. The Clip tab works without it.");
  }
  const media = await requestMedia(mode);
  function closeDevices() {
    stopTracks(media);
    video.srcObject = null;
    video.parentElement.classList.remove("active");
  }
  if (signal.aborted) closeDevices();
  signal.throwIfAborted();
  signal.addEventListener("abort", closeDevices);
  if (mode !== "audio") {
    video.srcObject = media;
    video.parentElement.classList.add("active");
    await video.play();
  }
  // On a phone, the preview, the prompt and the button fit on the screen only without the header.
  video.closest("section").scrollIntoView({ block: "nearest" });
  return media;
}

// Rejects when a device is disconnected or its permission is revoked.
export function rejectOnDisconnect(media) {
  return new Promise((_, reject) => {
    const onEnded = () => reject(new Error("The camera or microphone was disconnected."));
    if (!media.active) onEnded();
    for (const track of media.getTracks()) track.onended = onEnded;
  });
}

// Shows the remaining time in `timer`, and resolves when it reaches zero.
async function countDown(timer, seconds, signal) {
  const deadline = performance.now() + 1000 * seconds;
  try {
    for (let remainingMs; (remainingMs = deadline - performance.now()) > 0; ) {
      timer.textContent = `${Math.ceil(remainingMs / 1000)} s left`;
      await sleep(remainingMs % 1000 || 1000, signal);
    }
  } finally {
    timer.textContent = "";
  }
}

// Records until the `stopped` promise resolves or the time shown in `timer` expires. Returns a File.
export async function recordClip(media, stopped, { timer, limits, signal }) {
  const maxSeconds = Math.min(MAX_RECORDING_SECONDS, limits.clip_seconds - 1);
  const recorder = new MediaRecorder(media, { videoBitsPerSecond: 2_000_000 });
  const chunks = [];
  recorder.ondataavailable = (event) => chunks.push(event.data);
  const flushed = new Promise((resolve) => (recorder.onstop = resolve));
  recorder.start();
  try {
    await runScoped(signal, (timerSignal) =>
      Promise.race([stopped, countDown(timer, maxSeconds, timerSignal), rejectOnDisconnect(media)]));
    await sleep(RECORDING_TAIL_MS, signal);
  } finally {
    recorder.stop();
  }
  await flushed;
  return new File(chunks, "recording");
}

// Calls `onFrame(time, jpeg)` for each frame while `canSend()`. Times are `performance.now()` in seconds.
export function captureFrames(video, canSend, onFrame, signal) {
  const canvas = document.createElement("canvas");
  const context = canvas.getContext("2d", { alpha: false, willReadFrequently: true });
  function encodeFrame(now, { captureTime }) {
    if (signal.aborted) return;
    video.requestVideoFrameCallback(encodeFrame);
    if (!canSend()) return;
    const scale = Math.min(1, MAX_FRAME_SIDE / Math.max(video.videoWidth, video.videoHeight));
    [canvas.width, canvas.height] = [video.videoWidth * scale, video.videoHeight * scale];
    context.drawImage(video, 0, 0, canvas.width, canvas.height);
    // `toBlob` waits for an idle period, which delays frames and can reorder them.
    const jpeg = decodeBase64(canvas.toDataURL("image/jpeg", JPEG_QUALITY).split(",")[1]);
    onFrame((captureTime ?? now) / 1000, jpeg);
  }
  video.requestVideoFrameCallback(encodeFrame);
}

// Calls `onChunk(time, sampleRate, samples)` for each audio chunk, on the same clock as the frames.
export async function captureAudio(media, onChunk, signal) {
  const context = new AudioContext();
  signal.addEventListener("abort", () => context.close());
  await context.audioWorklet.addModule("static/microphone.js");
  signal.throwIfAborted();
  const worklet = new AudioWorkletNode(context, "microphone", { numberOfOutputs: 0 });
  let clockOffset = Infinity;
  worklet.port.onmessage = ({ data }) => {
    // The two clocks drift. Following their jitter would put gaps between the chunks.
    const measuredOffset = performance.now() / 1000 - context.currentTime;
    if (Math.abs(measuredOffset - clockOffset) > MAX_CLOCK_DRIFT_SECONDS) clockOffset = measuredOffset;
    if (!signal.aborted) onChunk(data.time + clockOffset, context.sampleRate, data.samples);
  };
  context.createMediaStreamSource(media).connect(worklet);
}
