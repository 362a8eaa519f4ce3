"""An invertible streaming STFT with one spectrum per step, and its power per band."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipread.core.constants import SAMPLE_RATE, SAMPLES_PER_STEP, STEP_RATE
from lipread.core.types import FloatArray

BIN_COUNT = SAMPLES_PER_STEP + 1  # at SAMPLE_RATE; bins are 25 Hz apart
BAND_COUNT = 128
_SINGLE_BIN_BANDS = 96  # up to 2.4 kHz, to resolve the harmonics of a voice
_BINS_PER_WIDE_BAND = 7


def get_hop_length(sample_rate: int) -> int:
    return round(sample_rate / STEP_RATE)


@functools.cache
def get_band_matrix(sample_rate: int = SAMPLE_RATE) -> FloatArray:
    """Return the (BAND_COUNT, bins) one-hot membership. The last band has all higher bins."""
    bins = np.arange(get_hop_length(sample_rate) + 1)
    wide_bands = _SINGLE_BIN_BANDS + (bins - _SINGLE_BIN_BANDS).clip(0) // _BINS_PER_WIDE_BAND
    bands = np.minimum(bins, wide_bands).clip(max=BAND_COUNT - 1)
    return np.eye(BAND_COUNT, dtype=np.float32)[:, bands]


def compute_band_power(spectra: FloatArray) -> FloatArray:
    """Convert (..., BIN_COUNT) complex spectra to (..., BAND_COUNT) power."""
    power: FloatArray = (np.square(spectra.real) + np.square(spectra.imag)) @ get_band_matrix().T
    return power


class StreamingSTFT:
    """The STFT and its overlap-add inverse, with a sine window of two hops."""

    def __init__(self, sample_rate: int = SAMPLE_RATE) -> None:
        self.hop_length = get_hop_length(sample_rate)
        window_length = 2 * self.hop_length
        self.window = np.sin(np.pi * (np.arange(window_length, dtype="f4") + 0.5) / window_length)
        self._input_buffer: FloatArray = np.zeros((self.hop_length, 1), np.float32)
        self._overlap: FloatArray = np.zeros((1, 1, self.hop_length), np.float32)
        self._padding_length = self.hop_length  # synthesized samples that precede time zero

    def analyze(self, samples: FloatArray) -> FloatArray:
        """Convert (N, channels) samples to (steps, channels, bins), centered on the step starts."""
        channel_count, buffer = samples.shape[1], self._input_buffer
        if buffer.shape[1] != channel_count:
            buffer = buffer[:, [0] * channel_count]
        samples = np.concatenate([buffer, samples])
        step_count = len(samples) // self.hop_length - 1
        self._input_buffer = samples[step_count * self.hop_length :]
        if not step_count:
            return np.zeros((0, channel_count, self.hop_length + 1), np.complex64)
        frames = sliding_window_view(samples, len(self.window), 0)[:: self.hop_length]
        return np.fft.rfft(frames * self.window)

    def flush(self) -> FloatArray:
        """Return the remaining spectra that overlap the input."""
        return self.analyze(np.zeros((len(self.window), self._input_buffer.shape[1]), np.float32))

    def synthesize(self, spectra: FloatArray) -> FloatArray:
        """Return the (N, channels) samples that `spectra`, at least one step, complete."""
        first_halves, second_halves = np.split(np.fft.irfft(spectra) * self.window, 2, -1)
        first_halves[:1] += self._overlap
        first_halves[1:] += second_halves[:-1]
        samples: FloatArray = first_halves.transpose(0, 2, 1).reshape(-1, spectra.shape[1])
        samples = samples[self._padding_length :]
        self._overlap, self._padding_length = second_halves[-1:], 0
        return samples
