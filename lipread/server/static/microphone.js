// An AudioWorklet that posts chunks of mono int16 samples to the page.

const CHUNK_SECONDS = 0.08;
const CHUNK_LENGTH = Math.round(CHUNK_SECONDS * sampleRate);

registerProcessor("microphone", class extends AudioWorkletProcessor {
  samples = new Int16Array(CHUNK_LENGTH);
  sampleCount = 0;
  startTime = 0;

  process([[channel = []]]) {
    channel.forEach((sample, index) => {
      if (this.sampleCount === 0) this.startTime = currentTime + index / sampleRate;
      this.samples[this.sampleCount++] = Math.max(-1, Math.min(1, sample)) * 32767;
      if (this.sampleCount === CHUNK_LENGTH) {
        this.port.postMessage({ time: this.startTime, samples: this.samples });
        this.sampleCount = 0;
      }
    });
    return true;
  }
});
