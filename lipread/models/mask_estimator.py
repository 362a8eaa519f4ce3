"""The enhancer: a network that estimates the visible speaker's time-frequency mask.

Its inputs are band power and mouth motion, which involve no learned weights or HMM units, so one
enhancer works with any model.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lipread.core.archive import Archive, read_archive, write_archive
from lipread.core.errors import ModelError
from lipread.core.onnx_session import OnnxSession
from lipread.core.types import BoolArray, FloatArray
from lipread.features.stft import BAND_COUNT
from lipread.features.visual import FLOW_DIM, MOTION_DIM

FORMAT_VERSION = 2
DEFAULT_ENHANCER_PATH = Path(__file__).parent.parent / "assets" / "enhancer.lipread"
LIP_FEATURE_DIM = 1 + MOTION_DIM
INPUT_DIM = BAND_COUNT + LIP_FEATURE_DIM
WINDOW_STEPS = 128
_HOP_STEPS = WINDOW_STEPS // 2
_FADE_IN = np.square(np.sin(np.linspace(0, np.pi / 2, _HOP_STEPS, dtype=np.float32)))[:, None]
# The weight of the audiovisual mask rises from 0 to 1 over this range of the audio-only mask's
# noise estimate, relative to the total power.
_NOISE_RANGE_DB = (-25, -20)
_MOTION_SCALES = np.where(np.arange(MOTION_DIM) < FLOW_DIM, 0.15, 0.3).astype(np.float32)


def make_lip_features(motion: FloatArray, visibility_mask: BoolArray) -> FloatArray:
    """Return (T, LIP_FEATURE_DIM) inputs: a visibility flag, then the compressed `motion`."""
    flags = visibility_mask.astype(np.float32)[:, None]
    return np.hstack([flags, flags * np.arcsinh(motion / _MOTION_SCALES)])


class Enhancer(NamedTuple):
    """An enhancer file. The graph maps (1, T, INPUT_DIM) to (1, T, BAND_COUNT) gains."""

    onnx: bytes

    def save(self, path: Path) -> None:
        write_archive(path, "enhancer", FORMAT_VERSION, {}, {"gains": self.onnx})

    @classmethod
    def load(cls, path: Path) -> "Enhancer":
        return read_archive(path, "enhancer", {2: _read_version_2})


@functools.lru_cache(maxsize=2)
def get_enhancer_session(enhancer: Enhancer) -> OnnxSession:
    """Return a shared session, because creating one costs as much as enhancing a short clip."""
    return OnnxSession(enhancer.onnx)


def _read_version_2(archive: Archive) -> Enhancer:
    graph = archive.members.get("gains")
    if not isinstance(graph, bytes):
        raise ModelError(f"{archive.path}: the enhancer is damaged: it holds no network")
    return Enhancer(graph)


class WindowedMaskEstimator:
    """Runs the network on windows that overlap by half, and crossfades their masks."""

    def __init__(self, session: OnnxSession) -> None:
        self._session = session
        self._inputs: FloatArray = np.zeros((0, INPUT_DIM), np.float32)  # from the last window on
        self._half_window_masks: list[FloatArray] = []

    def push(self, band_power: FloatArray, lip_features: FloatArray) -> None:
        """Append (T, BAND_COUNT) power and the (T, LIP_FEATURE_DIM) features of the same steps."""
        inputs = np.hstack([band_power, lip_features])
        self._inputs = np.concatenate([self._inputs, inputs], dtype=np.float32)
        while len(self._inputs) >= self._finalized_count + WINDOW_STEPS:
            self._inputs = self._inputs[self._finalized_count :]
            self._append_mask(self._estimate_window(self._inputs[:WINDOW_STEPS]))

    def finish(self) -> FloatArray:
        """Return the (T, BAND_COUNT) mask of all steps. The last window is aligned to the end."""
        if len(self._inputs) > (WINDOW_STEPS if self._half_window_masks else 0):
            pending_count = len(self._inputs) - self._finalized_count
            self._append_mask(self._estimate_window(self._inputs[-WINDOW_STEPS:])[-pending_count:])
        return np.concatenate(self._half_window_masks)

    @property
    def _finalized_count(self) -> int:
        """The number of buffered steps whose mask is final."""
        return _HOP_STEPS if self._half_window_masks else 0

    def _estimate_window(self, inputs: FloatArray) -> FloatArray:
        """Use the lips only in noise, so that a poor view of them cannot distort clean speech."""
        power = inputs[:, :BAND_COUNT]
        audio_mask = self._run_network(np.pad(power, ((0, 0), (0, LIP_FEATURE_DIM))))
        noise_ratio = (np.square(1 - audio_mask) * power).sum() / (power.sum() + 1e-20)
        weight = float(np.interp(10 * np.log10(noise_ratio + 1e-20), _NOISE_RANGE_DB, (0, 1)))
        if not weight or not inputs[:, BAND_COUNT].any():
            return audio_mask
        mask: FloatArray = audio_mask + weight * (self._run_network(inputs) - audio_mask)
        return mask

    def _run_network(self, inputs: FloatArray) -> FloatArray:
        mask: FloatArray = self._session.run(inputs[None])[0]
        if mask.shape != (len(inputs), BAND_COUNT) or not np.isfinite(mask).all():
            raise ModelError("the enhancer is damaged: its network does not output a finite mask")
        return mask

    def _append_mask(self, mask: FloatArray) -> None:
        first_half, second_half = mask[:_HOP_STEPS], mask[_HOP_STEPS:]
        if self._half_window_masks:
            first_half = first_half * _FADE_IN + self._half_window_masks.pop() * (1 - _FADE_IN)
        self._half_window_masks += [first_half.astype(np.float16), second_half.astype(np.float16)]
