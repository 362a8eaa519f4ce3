"""Noise recordings, babble and colored noise, held on the training device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lipread.core.constants import SAMPLE_RATE
from lipread.core.types import FloatArray
from lipread.training.augmentation.distributions import RowRandom

_MIN_BACKGROUND_SAMPLES = 10 * SAMPLE_RATE  # a shorter recording is a sound event
_MAX_BACKGROUND_SAMPLES = 120 * SAMPLE_RATE
_MIN_BANK_SAMPLES = 2**19  # longer than a sequence
_MAX_BABBLE_SAMPLES = 3600 * SAMPLE_RATE
_VOICES_PER_BABBLE = 3
_ENVELOPE_KNOT_SAMPLES = SAMPLE_RATE // 3
_SPECTRAL_SLOPES = (0.0, 0.3, 0.5, 0.8, 1.0)  # of amplitude against frequency


class NoiseBank:
    """Each kind of noise as one concatenated signal. Colored noise stands in for a missing kind."""

    def __init__(
        self, recordings: Sequence[FloatArray], voices: Sequence[FloatArray], device: torch.device
    ) -> None:
        rng = np.random.default_rng(0)
        colored = [_synthesize_colored_noise(slope, rng) for slope in _SPECTRAL_SLOPES]

        def concatenate(signals: Sequence[FloatArray]) -> Tensor:
            parts = [torch.tensor(signal).float() for signal in signals or colored]
            joined = torch.cat([(part / (part.std() + 1e-6)).half() for part in parts])
            return joined.repeat(-(-_MIN_BANK_SAMPLES // len(joined))).to(device)

        backgrounds = [noise for noise in recordings if len(noise) > _MIN_BACKGROUND_SAMPLES]
        events = [noise for noise in recordings if len(noise) <= _MIN_BACKGROUND_SAMPLES]
        voices = [voices[index] for index in rng.permutation(len(voices)).tolist()]
        voice_count = np.searchsorted(np.cumsum(list(map(len, voices))), _MAX_BABBLE_SAMPLES)
        speech = concatenate(voices[:voice_count])
        shifts = rng.integers(len(speech), size=_VOICES_PER_BABBLE).tolist()
        self._babble = torch.stack([speech.roll(shift) for shift in shifts]).sum(0)
        self._backgrounds = concatenate([noise[:_MAX_BACKGROUND_SAMPLES] for noise in backgrounds])
        self._events = concatenate([noise[noise != 0] for noise in events])
        self._colored = concatenate(colored)

    def sample_noise(self, rng: RowRandom, length: int) -> Tensor:
        """Return (B, length) noise of unit power: one kind, and often some of a second."""
        # Sums of up to four excerpts make babble of 3 to 12 voices that is new every time.
        # One of them varies in level, as nearby voices do.
        babble = _sample_excerpts(self._babble, rng, length) * _sample_envelope(rng, length)
        for probability in (0.9, 0.6, 0.25):
            babble += _sample_excerpts(self._babble, rng, length) * rng.sample_bernoulli(
                probability, 1
            )
        banks = self._backgrounds, self._events, self._colored
        kinds = [babble, *(_sample_excerpts(bank, rng, length) for bank in banks)]
        choices = rng.sample_uniform(0, 1, 1)
        indices = (choices > 0.45).long() + (choices > 0.7) + (choices > 0.92)
        noise = torch.zeros_like(babble)
        for index, kind in enumerate(kinds):
            gains = rng.sample_uniform(0, 0.8, 1) * rng.sample_bernoulli(0.15, 1) + (
                indices == index
            )
            noise.addcmul_(normalize_power(kind), gains)
        tilts = rng.sample_uniform(-0.95, 0.95, 1) * rng.sample_bernoulli(0.5, 1)
        return normalize_power(noise + tilts * noise.roll(1, 1))

    def sample_events(self, rng: RowRandom, length: int) -> Tensor:
        """Return (B, length) sound events of unit power."""
        return normalize_power(_sample_excerpts(self._events, rng, length))


def normalize_power(signals: Tensor) -> Tensor:
    return signals * (signals.square().mean(1, keepdim=True) + 1e-12).rsqrt()


def _sample_envelope(rng: RowRandom, length: int) -> Tensor:
    """Return (B, length) gains that vary slowly around 1, or are constant in some rows."""
    knots = rng.sample_normal(1, 1, length // _ENVELOPE_KNOT_SAMPLES + 2)
    gains = (knots * rng.sample_uniform(-0.5, 1, 1, 1).clamp(min=0)).exp()
    envelopes: Tensor = functional.interpolate(gains, length, mode="linear")[:, 0]
    return envelopes


def _sample_excerpts(bank: Tensor, rng: RowRandom, length: int) -> Tensor:
    windows = bank.unfold(0, length, 1)
    return windows[rng.sample_integers(len(windows))].float()


def _synthesize_colored_noise(slope: float, rng: np.random.Generator) -> FloatArray:
    spectrum = np.fft.rfft(rng.standard_normal(2**18))
    noise = np.fft.irfft(spectrum / (np.arange(len(spectrum)) + 500) ** slope)
    return np.asarray(noise / noise.std(), np.float32)
