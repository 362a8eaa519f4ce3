"""Head translation between landmark detections, from the optical flow of the nose."""

import cv2
import numpy as np

from lipread.core.types import Image
from lipread.face.alignment import SimilarityTransform

# The window covers the nose and the inner eye corners, which speech does not move.
NOSE_WINDOW_CENTER = -0.18j  # face units
NOSE_WINDOW_WIDTH = 0.56
_SEARCH_MARGIN = 0.1  # the largest shift that is accepted
_MIN_PIXELS_PER_UNIT = 32  # a larger face is downsampled by an integer factor
# Rotation, scaling, occlusion or a scene cut leaves a larger residual after the shift.
_MAX_RESIDUAL = 0.1  # mean absolute difference, relative to the template's standard deviation
_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.02)


class NoseTemplate:
    """The nose region of one frame, which is located in later frames by Lucas-Kanade."""

    def __init__(self, image: Image, transform: SimilarityTransform) -> None:
        unit = abs(transform.axis)
        self._stride = max(int(unit / _MIN_PIXELS_PER_UNIT), 1)
        self._window_size = (round(NOSE_WINDOW_WIDTH * unit / self._stride),) * 2
        self._max_shift = _SEARCH_MARGIN * unit
        self._side = self._window_size[0] + 2 * (int(self._max_shift / self._stride) + 2)
        extent = self._side * self._stride
        center = transform.center + transform.axis * NOSE_WINDOW_CENTER
        left, top = round(center.real - extent / 2), round(center.imag - extent / 2)
        self._region = np.s_[max(top, 0) : top + extent, max(left, 0) : left + extent]
        self._point = np.full((1, 2), (self._side - 1) / 2, np.float32)
        self._template = self._extract_patch(image)
        if self._template is not None:
            self._max_residual = _MAX_RESIDUAL * cv2.meanStdDev(self._template)[1].item()

    def measure_shift(self, image: Image) -> complex | None:
        """Return the translation in pixels, or None if a translation does not explain `image`."""
        if self._template is None or (patch := self._extract_patch(image)) is None:
            return None
        points, is_found, residuals = cv2.calcOpticalFlowPyrLK(
            self._template,
            patch,
            self._point,
            self._point.copy(),
            winSize=self._window_size,
            maxLevel=0,
            criteria=_TERMINATION_CRITERIA,
        )
        if not is_found.item() or residuals.item() > self._max_residual:
            return None
        shift = self._stride * complex(*(points - self._point)[0].tolist())
        return shift if abs(shift) < self._max_shift else None

    def _extract_patch(self, image: Image) -> Image | None:
        """Return None if the region is not entirely inside `image`."""
        region = image[self._region]
        if region.shape != (self._side * self._stride,) * 2:
            return None
        return cv2.resize(region, (self._side, self._side), interpolation=cv2.INTER_AREA)
