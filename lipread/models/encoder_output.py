"""The values that encoders return: timed arrays with one row per 20 ms step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar, overload

import numpy as np

from lipread.core.constants import STEP_RATE, STEPS_PER_FRAME
from lipread.core.types import BoolArray, FloatArray, IntArray, Seconds
from lipread.features.log_mel import COARSE_SPECTRUM_DIM, compute_coarse_level_db
from lipread.features.visual import MOTION_DIM
from lipread.text.units import SILENCE_UNIT

NO_TRACK = 0  # track IDs start at 1
_SNR_CENTER_DB = 5.0
_SNR_SCALE_DB = 15.0
_MAX_NORMALIZED_SNR = 0.99  # the network's output is not bounded
# On noise alone, the encoder cannot rule out masked speech: its SNR estimate stays below 5 dB and
# its P(silence) falls to between 0.15 and 0.5. A voice at 0 dB has many steps below that range.
_MAX_NOISY_SNR_DB = 5.0
_MAX_NOISY_SILENCE_PROBABILITY = 0.15


def get_step_time(start_time: Seconds, step_index: int) -> Seconds:
    """Return the time of a step, rounded so that floating-point error does not accumulate."""
    return round(start_time + step_index / STEP_RATE, 6) + 0.0  # the sum turns -0.0 into 0.0


@overload
def normalize_snr(snr_db: float) -> float: ...
@overload
def normalize_snr(snr_db: FloatArray) -> FloatArray: ...
def normalize_snr(snr_db: Any) -> Any:
    """Map an SNR to the scale of `AudioOutput.normalized_snr`, from -1 to 1."""
    return np.tanh((snr_db - _SNR_CENTER_DB) / _SNR_SCALE_DB)


@dataclass(frozen=True, eq=False)
class EncoderOutput:
    """One modality's unit posteriors for T steps. All arrays are zero where it is missing."""

    start_time: Seconds
    present: BoolArray  # (T,)
    log_posteriors: FloatArray  # (T, units)

    def __len__(self) -> int:
        return len(self.present)

    def __getitem__(self, steps: slice) -> Self:
        """Return a contiguous range of steps."""
        start, _, stride = steps.indices(len(self))
        if stride != 1:
            raise ValueError(f"steps must be contiguous, got a stride of {stride}")
        arrays = (array[steps] for array in self._get_arrays())
        return type(self)(get_step_time(self.start_time, start), *arrays)

    @property
    def end_time(self) -> Seconds:
        return get_step_time(self.start_time, len(self))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join consecutive outputs."""
        arrays = zip(*(part._get_arrays() for part in parts), strict=True)
        return cls(parts[0].start_time, *map(np.concatenate, arrays))

    def as_missing(self) -> Self:
        """Return the same time span with the modality missing."""
        return type(self)(self.start_time, *map(np.zeros_like, self._get_arrays()))

    def get_posteriors(self) -> FloatArray:
        """Return (T, units) probabilities, which are zero where the modality is missing."""
        posteriors: FloatArray = np.exp(self.log_posteriors) * self.present[:, None]
        return posteriors

    def detect_speech(self) -> BoolArray:
        """Return a (T,) mask of the steps that are present and have P(silence) < 0.5."""
        speech_mask: BoolArray = self.log_posteriors[:, SILENCE_UNIT] < math.log(0.5)
        return speech_mask

    def _get_arrays(self) -> list[FloatArray]:
        return list(vars(self).values())[1:]


@dataclass(frozen=True, eq=False)
class VisualOutput(EncoderOutput):
    motion: FloatArray  # (T, MOTION_DIM), the same for both steps of a frame
    track_ids: IntArray  # (T,): the face track, or NO_TRACK where the mouth is missing

    @classmethod
    def create_missing(cls, start_time: Seconds, step_count: int, unit_count: int) -> Self:
        return cls(
            start_time,
            np.zeros(step_count, bool),
            np.zeros((step_count, unit_count), np.float32),
            np.zeros((step_count, MOTION_DIM), np.float32),
            np.full(step_count, NO_TRACK),
        )


@dataclass(frozen=True, eq=False)
class AudioOutput(EncoderOutput):
    normalized_snr: FloatArray  # (T,): the encoder's estimate of normalize_snr(SNR)
    spectra: FloatArray  # (T, COARSE_SPECTRUM_DIM)

    @classmethod
    def create_missing(cls, start_time: Seconds, step_count: int, unit_count: int) -> Self:
        return cls(
            start_time,
            np.zeros(step_count, bool),
            np.zeros((step_count, unit_count), np.float32),
            np.zeros(step_count, np.float32),
            np.zeros((step_count, COARSE_SPECTRUM_DIM), np.float32),
        )

    @property
    def level_db(self) -> FloatArray:
        """(T,) level relative to the decaying peak, plus a constant; -inf where not present."""
        return np.where(self.present, compute_coarse_level_db(self.spectra), -np.inf)

    @property
    def snr_db(self) -> FloatArray:
        """(T,) estimated SNR. It is meaningful only where the audio is present."""
        clipped = self.normalized_snr.clip(-_MAX_NORMALIZED_SNR, _MAX_NORMALIZED_SNR)
        snr_db: FloatArray = _SNR_CENTER_DB + _SNR_SCALE_DB * np.arctanh(clipped)
        return snr_db

    @property
    def frame_spectra(self) -> FloatArray:
        """(T / 2, COARSE_SPECTRUM_DIM) spectra, averaged over each video frame."""
        spectra: FloatArray = self.spectra.reshape(-1, STEPS_PER_FRAME, COARSE_SPECTRUM_DIM).mean(1)
        return spectra

    def detect_speech(self) -> BoolArray:
        """Return a (T,) mask of the voiced steps, with a lower P(silence) limit at a low SNR."""
        is_confident = self.log_posteriors[:, SILENCE_UNIT] < math.log(
            _MAX_NOISY_SILENCE_PROBABILITY
        )
        is_clean = self.snr_db > _MAX_NOISY_SNR_DB
        speech_mask: BoolArray = super().detect_speech() & (is_confident | is_clean)
        return speech_mask


StepsT = TypeVar("StepsT", bound=Any)


def concatenate_steps(parts: Sequence[StepsT]) -> StepsT:
    """Join one or more consecutive `EncoderOutput`s or `FusedFrames`."""
    if len(parts) == 1:
        return parts[0]
    joined: StepsT = type(parts[0]).concatenate(parts)
    return joined
