"""Statistics of a stream's input, and the warnings that follow from them."""

import math
from collections.abc import Collection, Iterator

from lipread.core.constants import FRAME_RATE
from lipread.core.types import Seconds
from lipread.core.warnings import ResultWarning
from lipread.face.mouth_roi import MAX_INTERPOLATION_GAP_SECONDS, TrackedFrame

MAX_SKEW_SECONDS = 2.0  # how long one modality is waited for after the other has arrived
_SKEW_TOLERANCE_SECONDS = 0.1
_MAX_GAP_FRACTION = 0.2  # of the video's duration, without a warning


class InputMonitor:
    def __init__(self) -> None:
        self.first_time: Seconds | None = None  # of the first input
        self.latest_time: Seconds = -math.inf  # the latest start time of an input
        self.has_audio = False
        self.has_face = False
        self.multi_face_frame_count = 0
        self._late_kinds: set[str] = set()
        self._last_frame_time: Seconds | None = None
        self._video_seconds = 0.0  # without the gaps
        self._gap_seconds = 0.0

    def add_input(self, kind: str, time: Seconds) -> None:
        """Record a "video" or "sound" input that starts at `time`."""
        if self.first_time is None:
            self.first_time = time
        if time < self.latest_time - MAX_SKEW_SECONDS - _SKEW_TOLERANCE_SECONDS:
            self._late_kinds.add(kind)
        self.latest_time = max(self.latest_time, time)
        self.has_audio |= kind == "sound"

    def add_tracked_frame(self, frame: TrackedFrame) -> None:
        self.has_face |= frame.has_face
        self.multi_face_frame_count += frame.face_count > 1
        interval = 1 / FRAME_RATE
        if self._last_frame_time is not None:
            interval = frame.time - self._last_frame_time
        if interval > MAX_INTERPOLATION_GAP_SECONDS:
            self._gap_seconds += interval - 1 / FRAME_RATE
            interval = 1 / FRAME_RATE
        self._video_seconds += interval
        self._last_frame_time = frame.time

    def get_video_frame_count(self) -> int:
        """Return the number of frames at FRAME_RATE for which video arrived."""
        return round(self._video_seconds * FRAME_RATE)

    def get_warnings(self, modalities: Collection[str]) -> Iterator[ResultWarning]:
        """Yield the input's warnings, given the `modalities` that reached the fusion network."""
        if self._last_frame_time is not None:
            gap_fraction = self._gap_seconds / (self._gap_seconds + self._video_seconds)
            if gap_fraction > _MAX_GAP_FRACTION:
                message = f"video frames were missing or dropped for {gap_fraction:.0%} of the time"
                yield ResultWarning("dropped_frames", message)
            if "lips" not in modalities and self.has_face:
                yield ResultWarning("mouth_covered", "the mouth is covered")
            elif "lips" not in modalities:
                yield ResultWarning("no_face", "no face was found")
        if self.has_audio and "audio" not in modalities and "sound" not in self._late_kinds:
            yield ResultWarning("silent_audio", "the sound track is silent")
        for kind in sorted(self._late_kinds):
            yield ResultWarning(
                "late_input",
                f"some {kind} came more than {MAX_SKEW_SECONDS:.0f} s late or out of order, "
                "and was not read",
            )
