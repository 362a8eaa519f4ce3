"""The running mean used for speaker and channel normalization."""

import cv2
import numpy as np

from lipread.core.types import BoolArray, FloatArray


class RunningMean:
    """The cumulative mean of the first `memory` rows, and an exponential mean after that.

    It is valid from the first row, so a one-word clip needs no warm-up.
    """

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self._count = 0
        self._mean: FloatArray | None = None

    def update(self, rows: FloatArray, reset_mask: BoolArray | None = None) -> FloatArray:
        """Return the mean after each of `rows`. It restarts at the rows in `reset_mask`."""
        means = np.empty_like(rows)
        if self._mean is None:
            self._mean = np.zeros(rows.shape[1:], rows.dtype)
        resets = [False] * len(rows) if reset_mask is None else reset_mask.tolist()
        for index, (row, is_reset) in enumerate(zip(rows, resets, strict=True)):
            self._count = 1 if is_reset else min(self._count + 1, self._memory)
            means[index] = cv2.accumulateWeighted(row, self._mean, 1 / self._count)
        return means
