"""Oral-cavity measures (Petajan 1984; Smith 1989), and word boundaries from them (Nishida 1986).

The original systems thresholded the image to find the dark cavity. That confuses it with dark lips
and facial hair, so its outline is taken from the landmarks: two parabolas from one mouth corner to
the other, through the inner edge of each lip.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipread.core.constants import FRAME_RATE
from lipread.core.types import FloatArray
from lipread.face.alignment import get_landmark_indices
from lipread.face.landmarks import LandmarkDetection

CAVITY_MEASURE_NAMES = ("width", "height", "area", "perimeter")
MOUTH_MEASURE_NAMES = (
    *CAVITY_MEASURE_NAMES,
    *(f"{name}_derivative" for name in CAVITY_MEASURE_NAMES),
)

_OUTLINE_LANDMARKS = get_landmark_indices(
    "left mouth corner", "right mouth corner", "upper lip bottom", "lower lip top"
)
_ARC_POSITIONS = np.linspace(-1, 1, 33)
_PEAK_RADIUS = 2  # frames
_MIN_BOUNDARY_ACCELERATION = 2.0  # face units per second squared


def measure_oral_cavity(detection: LandmarkDetection) -> FloatArray:
    """Return the CAVITY_MEASURE_NAMES, in units of the distance between the outer eye corners."""
    left, right, upper, lower = detection.landmarks[_OUTLINE_LANDMARKS].tolist()
    # Coordinates in which the corners lie on the x axis, symmetrically about the origin.
    axis = (right - left) / (abs(right - left) or 1) * abs(detection.transform.axis) or 1
    width = abs((right - left) / axis)
    top, bottom = (((point - (left + right) / 2) / axis).imag for point in (upper, lower))
    height = max(bottom - top, 0.0)
    arcs = width / 2 * _ARC_POSITIONS + 1j * np.outer([top, top + height], 1 - _ARC_POSITIONS**2)
    return np.array([width, height, 2 / 3 * width * height, np.abs(np.diff(arcs)).sum()])


def append_derivatives(measures: FloatArray) -> FloatArray:
    """Extend (N, 4) measures at FRAME_RATE to the (N, 8) MOUTH_MEASURE_NAMES.

    The derivatives are central differences, per second. NaN propagates to adjacent frames.
    """
    derivatives = (
        np.gradient(measures, 1 / FRAME_RATE, axis=0) if len(measures) > 1 else 0 * measures
    )
    return np.hstack([measures, derivatives]).astype(np.float32)


def detect_word_boundaries(mouth_measures: FloatArray) -> FloatArray:
    """Return candidate word boundaries, in seconds from the first row of (N, 8) `mouth_measures`.

    A boundary is a peak in the rate of change of the height's derivative: the mouth starts to open
    or stops closing. Syllable boundaries inside a word have such peaks too.
    """
    if len(mouth_measures) < 2:
        return np.zeros(0)
    velocity = mouth_measures[:, MOUTH_MEASURE_NAMES.index("height_derivative")]
    acceleration = np.nan_to_num(np.gradient(velocity, 1 / FRAME_RATE))
    windows = sliding_window_view(np.pad(acceleration, _PEAK_RADIUS), 2 * _PEAK_RADIUS + 1)
    is_peak = windows.argmax(1) == _PEAK_RADIUS
    return np.flatnonzero(is_peak & (acceleration > _MIN_BOUNDARY_ACCELERATION)) / FRAME_RATE
