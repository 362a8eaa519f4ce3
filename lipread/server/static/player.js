// The Clip panel's player. With added noise, a second element plays in place of the clip's audio track.

import { getElement } from "./dom.js";

const [video, noisyAudio] = [getElement("clip-video"), getElement("clip-noisy")];
// A GainNode silences the clip's own track, which leaves `muted` and `volume` to the user.
let originalGain = null;
let hasVideoTrack = false;

function setSource(player, blob) {
  URL.revokeObjectURL(player.src);
  player.removeAttribute("src");
  if (blob) player.src = URL.createObjectURL(blob);
  player.load();
}

function syncVolume() {
  noisyAudio.muted = video.muted;
  noisyAudio.volume = video.volume;
}

function syncPlayback() {
  if (!video.paused) originalGain?.context.resume();
  if (!noisyAudio.hasAttribute("src")) return;
  noisyAudio.currentTime = video.currentTime;
  noisyAudio.playbackRate = video.playbackRate;
  if (video.paused) noisyAudio.pause();
  else noisyAudio.play().catch(() => {}); // rejects if a pause interrupts it
}

// With an unsupported video codec, a browser plays the audio track alone and raises no error.
function updateCodecNote() {
  const lacksVideo = hasVideoTrack && video.readyState >= video.HAVE_METADATA && !video.videoWidth;
  getElement("clip-unplayable").hidden = !video.error && !lacksVideo;
}

export function loadClip(file) {
  hasVideoTrack = false;
  setNoisyAudio(null);
  setSource(video, file);
}

// Tells the player whether the server found a video track in the clip.
export function setHasVideoTrack(value) {
  hasVideoTrack = value;
  updateCodecNote();
}

// Plays `blob` in place of the clip's audio track; null restores that track.
export function setNoisyAudio(blob) {
  if (blob && !originalGain) {
    const context = new AudioContext();
    originalGain = context.createGain();
    context.createMediaElementSource(video).connect(originalGain).connect(context.destination);
  }
  if (originalGain) originalGain.gain.value = blob ? 0 : 1;
  setSource(noisyAudio, blob);
  syncPlayback();
}

export const pausePlayer = () => video.pause();

for (const type of ["playing", "pause", "seeked", "ratechange"]) video.addEventListener(type, syncPlayback);
for (const type of ["loadedmetadata", "error"]) video.addEventListener(type, updateCodecNote);
video.addEventListener("volumechange", syncVolume);
