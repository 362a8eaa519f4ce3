"""A stream's `view` event: mouth positions, modality weights and hints on the video's quality."""

from typing import Any

from lipread.core.types import Seconds
from lipread.face.quality import FaceQualityMonitor
from lipread.features.visual import ROI_CORNERS, map_roi_to_image
from lipread.inference.stream import Stream
from lipread.media.stream_decoder import VideoFrame

_HINT_INTERVAL_SECONDS = 1.0  # hints are aggregated over this interval so that they do not flicker
_NO_FACE_HINT = "no face is in view; face the camera, come closer or add light"
_MOUTH_COVERED_HINT = "the mouth is covered or out of view"


class ViewReporter:
    def __init__(self, stream: Stream[Any, Any]) -> None:
        self._stream = stream
        self._hints: list[str] = []
        self._frame_time: Seconds | None = None  # of the latest frame
        self._frame_shape: tuple[int, ...] = (1, 1)
        self._quality, self._frame_count = FaceQualityMonitor(), 0
        self._interval_start: Seconds | None = None

    def update(self, frame: VideoFrame) -> None:
        """Record a frame that has just been pushed to the stream."""
        self._frame_time, self._frame_shape = frame.time, frame.image.shape
        if not (tracked_frame := self._stream.last_tracked_frame):
            return
        self._quality.update(self._stream.get_active_mouth())
        self._frame_count += 1
        if self._interval_start is None:
            self._interval_start = frame.time
        if frame.time - self._interval_start >= _HINT_INTERVAL_SECONDS:
            visible_count = self._quality.visible_frame_count
            if visible_count < self._frame_count / 2:
                self._hints = [_MOUTH_COVERED_HINT if tracked_frame.has_face else _NO_FACE_HINT]
            else:
                self._hints = list(self._quality.get_warnings(visible_count))
            self._quality, self._frame_count = FaceQualityMonitor(), 0
            self._interval_start = frame.time

    def create_event(self) -> dict[str, object]:
        """Return the event. A mouth is four (x, y) corners, as fractions of the frame's size."""
        tracked_frame, fused = self._stream.last_tracked_frame, self._stream.last_fused_frames
        audio_weight, lips_weight = fused.modality_weights[-1].tolist() if fused else (0.0, 0.0)
        height, width = self._frame_shape
        mouths = [
            [
                (round(corner.real / width, 4), round(corner.imag / height, 4))
                for corner in map_roi_to_image(mouth.transform, ROI_CORNERS).tolist()
            ]
            for mouth in (tracked_frame.mouths.values() if tracked_frame else ())
        ]
        return {
            "event": "view",
            "time": self._frame_time,
            "mouths": mouths,
            "trust": {"lips": round(lips_weight, 3), "audio": round(audio_weight, 3)},
            "advice": self._hints,
        }
