"""Mixing noise into speech at a given signal-to-noise ratio."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lipread.core.errors import CorpusError, MediaError
from lipread.core.filesystem import get_file_signature
from lipread.core.types import FloatArray
from lipread.media.reader import read_audio


class NoiseCondition(NamedTuple):
    path: Path
    snr_db: float


def read_noise(path: Path) -> FloatArray:
    """Return a noise file's (N,) 16 kHz samples, cached until the file changes."""
    return _read_noise_cached(path, get_file_signature(path))


@functools.lru_cache(maxsize=4)
def _read_noise_cached(path: Path, _signature: object) -> FloatArray:
    try:
        noise = read_audio(path)
    except MediaError as error:
        raise CorpusError(f"{path}: {error}") from error
    if not noise.any():
        raise CorpusError(f"{path}: the noise file is silent or has no audio")
    return noise


def sample_noise_segment(
    noise: FloatArray, sample_count: int, rng: np.random.Generator
) -> FloatArray:
    """Return `sample_count` samples from a random offset, wrapping around the end of `noise`."""
    start = int(rng.integers(len(noise)))
    if start + sample_count <= len(noise):
        return noise[start : start + sample_count].copy()
    return np.take(noise, np.arange(start, start + sample_count), mode="wrap")


def generate_speech_shaped_noise(speech: FloatArray) -> FloatArray:
    """Return noise with the magnitude spectrum of `speech`, a stronger masker than white noise."""
    spectrum = np.fft.rfft(speech)
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(len(spectrum)))
    return np.fft.irfft(spectrum * phases, len(speech))


def mix_at_snr(
    speech: FloatArray, noise: FloatArray, snr_db: float, speech_slice: slice = slice(None)
) -> FloatArray:
    """Add `noise` of the same length, scaled to `snr_db` below the power of `speech_slice`."""
    noise_power = float(np.square(noise).mean())
    if noise_power == 0 or not len(speech[speech_slice]):
        return speech
    speech_power = float(np.square(speech[speech_slice]).mean())
    mixture: FloatArray = speech + noise * (speech_power / noise_power / 10 ** (snr_db / 10)) ** 0.5
    return mixture
