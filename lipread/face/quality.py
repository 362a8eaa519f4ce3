"""Warnings about video conditions that reduce lip-reading accuracy."""

from collections import Counter

import cv2

from lipread.core.warnings import ResultWarning
from lipread.face.mouth_roi import MouthCrop

MIN_READABLE_UNIT_PIXELS = 34.0  # a mouth width of about 20 pixels
MAX_READABLE_NOSE_OFFSET = 0.22  # face units; a yaw of about 35 degrees
MIN_READABLE_BRIGHTNESS = 40.0  # of 255; limited-range black is 16
_MIN_VISIBLE_FRACTION = 0.8

_TOO_SMALL = ResultWarning("face_too_small", "the face is too small to read well; move closer")
_TURNED_AWAY = ResultWarning("face_turned", "the face is turned away; look at the camera")
_TOO_DARK = ResultWarning("face_too_dark", "the face is too dark to read well; add light")


class FaceQualityMonitor:
    """Counts the frames in which the active speaker's face is too small, turned or too dark."""

    def __init__(self) -> None:
        self.visible_frame_count = 0
        self._warning_counts: Counter[ResultWarning] = Counter()

    def update(self, mouth: MouthCrop | None) -> None:
        if not mouth:
            return
        self.visible_frame_count += 1
        if abs(mouth.transform.axis) < MIN_READABLE_UNIT_PIXELS:
            self._warning_counts[_TOO_SMALL] += 1
        if abs(mouth.nose_offset) > MAX_READABLE_NOSE_OFFSET:
            self._warning_counts[_TURNED_AWAY] += 1
        if cv2.mean(mouth.image)[0] < MIN_READABLE_BRIGHTNESS:
            self._warning_counts[_TOO_DARK] += 1

    def get_warnings(self, frame_count: int) -> list[ResultWarning]:
        """Warn of conditions in most visible frames, and of a low coverage of `frame_count`."""
        visible_count = self.visible_frame_count
        warnings = [
            warning for warning, count in self._warning_counts.items() if count > visible_count / 2
        ]
        if 0 < visible_count < _MIN_VISIBLE_FRACTION * frame_count:
            fraction = 1 - visible_count / frame_count
            message = f"the mouth was covered or out of view for {fraction:.0%} of the time"
            warnings.append(ResultWarning("mouth_covered", message))
        return warnings
