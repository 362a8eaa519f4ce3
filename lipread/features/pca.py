"""Principal component analysis without centering."""

import numpy as np

from lipread.core.types import FloatArray


def compute_principal_axes(
    samples: FloatArray, component_count: int, whitening: float
) -> FloatArray:
    """Return the (D, component_count) principal axes of (N, D) `samples`, by decreasing variance.

    With `whitening` 1 every component has unit variance; with 0 the axes have unit length.
    """
    variances, axes = np.linalg.eigh(samples.T.astype(np.float64) @ samples / len(samples))
    scaled_axes = axes / variances.clip(max(1e-4 * variances[-1], 1e-12)) ** (whitening / 2)
    leading_axes: FloatArray = scaled_axes[:, : -component_count - 1 : -1].astype(np.float32)
    return leading_axes
