"""Face proposals from a small convolutional detector, rate-limited by media time."""

import cmath
import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from lipread.core.onnx_session import OnnxSession
from lipread.core.types import FloatArray, Image, Seconds
from lipread.face.alignment import SimilarityTransform

DETECTOR_STRIDE = 8  # input pixels between output cells
DETECTOR_PIXELS_PER_UNIT = 10.0  # at the middle of the octave that the network detects
MIN_FACE_UNIT_PIXELS = 12.0  # in the original image
_MIN_PROPOSAL_LOGIT = -1.0  # permissive, because the landmark network verifies each proposal
_MAX_PROPOSALS = 8
_MIN_IMAGE_STD = 1.5  # gray levels
# The interval between scans of each pyramid level, by its short side in pixels. Levels are half an
# octave apart, because the network is least accurate at the ends of its octave.
_SCAN_INTERVALS: dict[int, Seconds] = {
    192: 1.0,
    136: 1.0,
    96: 0.4,
    68: 0.4,
    48: 0.2,
    34: 0.2,
    24: 0.2,
}


class FaceProposal(NamedTuple):
    logit: float
    transform: SimilarityTransform


def normalize_local_contrast(image: Image) -> FloatArray:
    """Return the log image with zero local mean and unit local variance.

    This makes the response independent of skin tone and shadow.
    """
    log_image: FloatArray = cv2.log(image.astype(np.float32) + 8)
    log_image -= cv2.blur(log_image, (13, 13))
    normalized: FloatArray = log_image / np.sqrt(cv2.blur(log_image * log_image, (19, 19)) + 1e-3)
    return normalized


class FaceDetector:
    """Scans the pyramid levels that are due. Scheduling by media time is deterministic.

    It detects faces whose roll is near `quarter_turns` clockwise quarter turns.
    """

    def __init__(self, session: OnnxSession, quarter_turns: int = 0) -> None:
        self._session = session
        self._quarter_turns = quarter_turns
        self._last_scan_times = dict.fromkeys(_SCAN_INTERVALS, -math.inf)

    def propose_faces(
        self, image: Image, time: Seconds, *, interval_factor: float = 1
    ) -> list[FaceProposal]:
        """Return the highest-scoring proposals, sorted by descending size.

        `interval_factor` multiplies the interval between scans of each level.
        """
        due_sides = [
            side
            for side, last_time in self._last_scan_times.items()
            if time - last_time >= _SCAN_INTERVALS[side] * interval_factor
        ]
        if not due_sides or _is_blank(image):
            return []
        self._last_scan_times.update(dict.fromkeys(due_sides, time))
        proposals = [
            proposal
            for largest_side in due_sides[:2]
            for side, scale, level in _build_pyramid(image, largest_side)
            if side in due_sides and 1.5 * DETECTOR_PIXELS_PER_UNIT * scale > MIN_FACE_UNIT_PIXELS
            for proposal in self._scan_level(level, scale)
        ]
        best = sorted(proposals, key=lambda proposal: -proposal.logit)[:_MAX_PROPOSALS]
        return sorted(best, key=lambda proposal: -abs(proposal.transform.axis))

    def _scan_level(self, level: Image, scale: float) -> Iterator[FaceProposal]:
        upright = np.rot90(level, self._quarter_turns)
        cells = self._session.run(normalize_local_contrast(upright)[None, None])[0]
        # The point z of `upright` is the point `origin + rotation * z` of `level`.
        bottom, right = len(level) - 1, level.shape[1] - 1
        origin = (0, right, complex(right, bottom), 1j * bottom)[self._quarter_turns]
        rotation = 1j**self._quarter_turns
        logits = cells[0]
        is_peak = (logits > _MIN_PROPOSAL_LOGIT) & (logits == cv2.dilate(logits, np.ones((3, 3))))
        for row, column in np.argwhere(is_peak).tolist():
            logit, x, y, log_scale, roll = cells[:, row, column].tolist()
            center = origin + rotation * DETECTOR_STRIDE * complex(column + x, row + y)
            axis = scale * DETECTOR_PIXELS_PER_UNIT * cmath.exp(complex(log_scale, roll))
            yield FaceProposal(logit, SimilarityTransform(scale * center, rotation * axis))


def _is_blank(image: Image) -> bool:
    stride = max(min(image.shape) // 48, 1)
    return bool(image[::stride, ::stride].std() < _MIN_IMAGE_STD)


def _build_pyramid(image: Image, side: int) -> Iterator[tuple[int, float, Image]]:
    """Yield (short side, original pixels per pixel, image) for each octave from `side` down."""
    scale = max(min(image.shape), max(image.shape) / 4) / side / 2
    level = cv2.resize(image, [max(round(length / scale), 1) for length in image.shape[::-1]])
    while side in _SCAN_INTERVALS:
        level, scale = cv2.pyrDown(level), 2 * scale
        yield side, scale, level
        side //= 2
