"""Streaming log-mel spectra, normalized for level and channel."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipread.core.constants import SAMPLES_PER_STEP, STEP_RATE
from lipread.core.types import FloatArray
from lipread.features.normalization import RunningMean

MEL_BANDS = 40
FFT_SIZE = 512
WINDOW_LENGTH = 400  # samples: 25 ms
HOP_LENGTH = SAMPLES_PER_STEP // 2  # two spectra per step
# A presence flag, then a step's two spectra relative to the peak and relative to the mean.
AUDIO_FEATURE_DIM = 1 + 4 * MEL_BANDS
COARSE_SPECTRUM_DIM = MEL_BANDS // 2
COARSE_PEAK_DECAY_DB_PER_SECOND = 6.0

WINDOW_OVERHANG = (WINDOW_LENGTH - HOP_LENGTH) // 2  # samples on either side of a step
WINDOW = np.hanning(WINDOW_LENGTH).astype(np.float32)
RELATIVE_FLOOR = np.float32(1e-6)  # 60 dB below the peak
MIN_POWER = 1e-12  # below the least significant bit of 24-bit audio
MEAN_MEMORY_STEPS = 2 * STEP_RATE


def compute_mel_power(windows: FloatArray, filters: FloatArray) -> FloatArray:
    """Convert (..., WINDOW_LENGTH) samples to (..., MEL_BANDS) power.

    `filters` is a (FFT_SIZE / 2 + 1, MEL_BANDS) filter bank.
    """
    spectrum = np.fft.rfft(windows * WINDOW, FFT_SIZE)
    power: FloatArray = (np.square(spectrum.real) + np.square(spectrum.imag)) @ filters
    return power


def compute_coarse_spectra(features: FloatArray) -> FloatArray:
    """Average the peak-relative spectra over each step and each pair of bands.

    Profiles store the (T, COARSE_SPECTRUM_DIM) result, from features normalized with
    COARSE_PEAK_DECAY_DB_PER_SECOND. It contains no recording and no learned weight, and its
    definition must not change.
    """
    peak_relative = features[:, 1 : 1 + 2 * MEL_BANDS]
    coarse: FloatArray = peak_relative.reshape(-1, 2, COARSE_SPECTRUM_DIM, 2).mean((1, 3))
    return coarse


def compute_coarse_level_db(spectra: FloatArray) -> FloatArray:
    """Return the (T,) total power of coarse spectra in decibels, plus a constant."""
    level_db: FloatArray = 10 * np.log10(np.exp(4 * spectra).sum(1))
    return level_db


class StreamingMelSpectrogram:
    """Computes mel power, averaged over channels so that an inverted channel cannot cancel."""

    def __init__(self, filters: FloatArray) -> None:
        self._filters = filters
        self._buffer: FloatArray = np.zeros((WINDOW_OVERHANG, 1), np.float32)

    def count_steps(self, sample_count: int) -> int:
        """Return the number of steps that the next `sample_count` samples complete."""
        return max(len(self._buffer) + sample_count - 2 * WINDOW_OVERHANG, 0) // SAMPLES_PER_STEP

    def push(self, samples: FloatArray) -> FloatArray:
        """Convert (samples, channels) at 16 kHz to (T, 2 * MEL_BANDS) for each complete step."""
        buffer, channel_count = self._buffer, samples.shape[1]
        if buffer.shape[1] != channel_count:
            buffer = buffer[:, :1].repeat(channel_count, 1)
        step_count = self.count_steps(len(samples))
        samples = np.concatenate([buffer, samples])
        self._buffer = samples[step_count * SAMPLES_PER_STEP :]
        if not step_count:
            return np.zeros((0, 2 * MEL_BANDS), np.float32)
        windows = sliding_window_view(samples.T, WINDOW_LENGTH, 1)
        windows = windows[:, : step_count * SAMPLES_PER_STEP : HOP_LENGTH]
        power: FloatArray = compute_mel_power(windows, self._filters).mean(0)
        return power.reshape(step_count, -1)


class SpectrumNormalizer:
    """Normalizes mel power by a decaying peak level and by a running mean.

    With `peak_decay_db_per_second` None, the reference level is each step's own level.
    """

    def __init__(self, peak_decay_db_per_second: float | None) -> None:
        self._peak_decay = 0.0
        if peak_decay_db_per_second is not None:
            self._peak_decay = 10 ** (-peak_decay_db_per_second / 10 / STEP_RATE)
        self._peak = 0.0
        self._mean = RunningMean(MEAN_MEMORY_STEPS)

    def push(self, power: FloatArray) -> FloatArray:
        """Convert (T, 2 * MEL_BANDS) power to (T, AUDIO_FEATURE_DIM) features.

        Digital silence is missing input: a row of zeros.
        """
        features = np.zeros((len(power), AUDIO_FEATURE_DIM), np.float32)
        levels = power.sum(1)
        present = levels > MIN_POWER
        peaks = levels[present, None]
        for index, level in enumerate(peaks[:, 0].tolist()):
            peaks[index] = self._peak = max(level, self._peak * self._peak_decay)
        log_power = np.log(power[present] + RELATIVE_FLOOR * peaks)
        peak_relative = (log_power - np.log(peaks) + 8) / 4
        mean_relative = (log_power - self._mean.update(log_power)) / 3
        features[present] = np.hstack([np.ones_like(peaks), peak_relative, mean_relative])
        return features
