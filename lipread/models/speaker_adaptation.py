"""Speaker adaptation of the visual posteriors, by kernel ridge regression from motion to units.

The regression is fitted when a profile is loaded, on features that depend on no learned weight,
so a profile remains valid for a retrained model.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipread.core.constants import STEPS_PER_FRAME
from lipread.core.types import FloatArray, IntArray
from lipread.features.pca import compute_principal_axes
from lipread.features.visual import FLOW_DIM
from lipread.models.task_config import AdaptationConfig
from lipread.text.units import SILENCE_UNIT, UnitInventory

CONTEXT_FRAMES = 3  # on each side
_COMPONENT_COUNT = 40
_REFERENCE_FRAME_COUNT = 450  # the support frames of ten sentences
_MAX_SUPPORT_FRAMES = 2000
_SILENCE_STRIDE = 4  # silent frames are subsampled by this factor


class SpeakerAdapter:
    """Predicts a bias for each unit's log posterior from one speaker's mouth motion."""

    def __init__(
        self,
        samples: Sequence[tuple[FloatArray, IntArray]],
        units: UnitInventory,
        config: AdaptationConfig,
    ) -> None:
        """Fit on pairs of motion (frames, MOTION_DIM) and unit IDs (steps,)."""
        motion, unit_ids = (np.concatenate(arrays) for arrays in zip(*samples, strict=True))
        group_scales = [group.std() + 1e-6 for group in np.split(motion, [FLOW_DIM], 1)]
        self._scales = np.where(np.arange(motion.shape[1]) < FLOW_DIM, *group_scales)
        self._axes = compute_principal_axes(
            np.arcsinh(motion / self._scales), _COMPONENT_COUNT, 0.5
        )
        padding = (CONTEXT_FRAMES, CONTEXT_FRAMES), (0, 0)
        embeddings = np.concatenate(
            [self._embed_motion(np.pad(sample_motion, padding)) for sample_motion, _ in samples]
        )
        identity = np.eye(len(units))
        targets = identity[unit_ids].reshape(len(motion), STEPS_PER_FRAME, -1).mean(1)
        is_candidate = targets[:, SILENCE_UNIT] < 1
        is_candidate[::_SILENCE_STRIDE] = True
        candidates = np.random.default_rng(0).permutation(np.flatnonzero(is_candidate))
        support = candidates[:_MAX_SUPPORT_FRAMES]
        self._support_embeddings = embeddings[support]

        has_same_phone = np.equal.outer(units.phone_ids, units.phone_ids)
        targets = targets[support] @ np.maximum(config.phone_sharing * has_same_phone, identity)
        targets /= np.sqrt(targets.sum(0) * min(_REFERENCE_FRAME_COUNT / len(support), 1) + 2)
        gram = self._compute_kernel(self._support_embeddings) + config.ridge * np.eye(len(support))
        self._coefficients = (config.strength * np.linalg.solve(gram, targets)).astype(np.float32)

        owners = np.array(units.owners)
        self._enrolled_mask = np.isin(owners, owners[unit_ids[unit_ids != SILENCE_UNIT]])
        self._enrolled_mask[SILENCE_UNIT] = False

    def compute_biases(self, motion: FloatArray) -> FloatArray:
        """Return (steps, units) biases, omitting CONTEXT_FRAMES at each end of `motion`."""
        biases: FloatArray = self._compute_kernel(self._embed_motion(motion)) @ self._coefficients
        return biases.repeat(STEPS_PER_FRAME, 0)

    def adapt_posteriors(self, log_posteriors: FloatArray, biases: FloatArray) -> FloatArray:
        """Redistribute probability among the enrolled words' units. Other units keep theirs."""
        original = log_posteriors[:, self._enrolled_mask]
        biased = original + biases[:, self._enrolled_mask]
        original_total = np.logaddexp.reduce(original, 1, keepdims=True)
        biased_total = np.logaddexp.reduce(biased, 1, keepdims=True)
        adapted = log_posteriors.copy()
        adapted[:, self._enrolled_mask] = biased + original_total - biased_total
        return adapted

    def _embed_motion(self, motion: FloatArray) -> FloatArray:
        """Return a unit vector for each window of 2 * CONTEXT_FRAMES + 1 frames."""
        components = (np.arcsinh(motion / self._scales) @ self._axes).astype(np.float32)
        windows = sliding_window_view(components, 2 * CONTEXT_FRAMES + 1, 0)
        vectors = windows.reshape(len(windows), -1)
        embeddings: FloatArray = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)
        return embeddings

    def _compute_kernel(self, embeddings: FloatArray) -> FloatArray:
        kernel: FloatArray = np.exp(embeddings @ self._support_embeddings.T - 1)
        return kernel
