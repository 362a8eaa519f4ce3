"""Synthetic lip features for speech that has no video.

Few voices have video, and an enhancer that saw lips only with those could memorize the voices and
ignore the lips. So each frame of audio-only speech takes the features of a video frame whose
viseme context is the nearest.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from lipread.core.types import FloatArray, IntArray
from lipread.text.units import UnitInventory
from lipread.text.visemes import get_viseme_set

_SOURCE_COUNT = 10  # sequences that one synthesis chooses frames from
_WEIGHT_BY_FRAME_OFFSET = {-5: 0.3, -2: 0.6, -1: 0.9, 0: 1.0, 1: 1.0, 2: 0.7, 3: 0.4, 6: 0.3}
_MAX_JITTER = 0.3  # of the similarity; without it, one frame would serve all silence


class LipSynthesizer:
    def __init__(
        self, sources: Sequence[tuple[IntArray, FloatArray]], units: UnitInventory
    ) -> None:
        """`sources` holds (N, STEPS_PER_FRAME) unit labels and (N, width) lip features."""
        # With two viseme sets, shapes that only one of them distinguishes count as similar.
        matrices = [get_viseme_set(name).get_unit_matrix(units) for name in ("oculus", "rhubarb")]
        self._visemes_by_unit = np.hstack(matrices)
        self._sources = [(self._encode_context(labels), lips) for labels, lips in sources]

    def synthesize_features(self, labels: IntArray, rng: Generator) -> FloatArray:
        """Return (N, width) lip features for (N, STEPS_PER_FRAME) unit labels."""
        indices = rng.integers(len(self._sources), size=_SOURCE_COUNT)
        sources = (self._sources[index] for index in indices)
        contexts, features = map(np.concatenate, zip(*sources, strict=True))
        # The negative squared distance, up to a constant for each row.
        similarities = 2 * self._encode_context(labels) @ contexts.T - np.square(contexts).sum(1)
        similarities += _MAX_JITTER * rng.random(len(contexts), np.float32)
        selected: FloatArray = features[similarities.argmax(1)]
        return selected

    def _encode_context(self, labels: IntArray) -> FloatArray:
        visemes, indices = self._visemes_by_unit[labels].mean(1), np.arange(len(labels))
        return np.hstack(
            [
                weight * visemes.take(indices + offset, 0, mode="clip")
                for offset, weight in _WEIGHT_BY_FRAME_OFFSET.items()
            ]
        )
