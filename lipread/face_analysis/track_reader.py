"""Iteration over the tracked faces of a photo or a video."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lipread.core.errors import MediaError
from lipread.core.filesystem import IMAGE_SUFFIXES, MEDIA_SUFFIXES
from lipread.core.types import Image, Seconds
from lipread.core.warnings import ResultWarning
from lipread.face.alignment import get_horizontal_positions
from lipread.face.landmarks import LandmarkDetection
from lipread.face.mouth_roi import MIN_FRAME_INTERVAL_SECONDS, TrackedFrame
from lipread.face.tracked_clip import open_clip, track_frames
from lipread.face.tracking import FaceSessions
from lipread.face_analysis.results import Box
from lipread.inference.options import InputOptions
from lipread.media.source import MediaSource
from lipread.media.stream_decoder import VideoFrame, merge_by_time

FACE_INPUT_SUFFIXES = MEDIA_SUFFIXES | IMAGE_SUFFIXES
NO_FACE_MESSAGE = "no face was found; the face must be in view and lit"


class VisibleFace(NamedTuple):
    """One track in one frame."""

    track_id: int
    time: Seconds
    image: Image
    detection: LandmarkDetection

    @property
    def box(self) -> Box:
        """The bounding box from the forehead to the chin, clipped to the image."""
        center, axis = self.detection.transform
        forehead = (center + axis * complex(x, -1) for x in (-0.7, 0.7))
        points = [*self.detection.landmarks, *forehead]
        height, width = self.image.shape
        (left, right), (top, bottom) = (
            (max(round(min(coordinates)), 0), min(round(max(coordinates)), limit))
            for coordinates, limit in (
                ([point.real for point in points], width),
                ([point.imag for point in points], height),
            )
        )
        return left, top, right - left, bottom - top


def list_visible_faces(frame: VideoFrame, tracked_frame: TrackedFrame) -> list[VisibleFace]:
    """Return the faces in a frame, from left to right."""
    faces = [
        VisibleFace(track_id, frame.time, frame.image, detection)
        for track_id, detection in tracked_frame.detections.items()
    ]
    positions = get_horizontal_positions([face.detection.transform for face in faces])
    return [faces[index] for index in np.argsort(positions)]


class FaceTrackReader:
    """Yields each frame with its tracking result. The attributes are valid after the iteration."""

    def __init__(
        self,
        source: MediaSource,
        sessions: FaceSessions,
        options: InputOptions,
        *,
        max_duration: Seconds | None = None,
        pose_only: bool = False,
    ) -> None:
        """With `pose_only`, the landmarks need not follow the expression between keyframes."""
        self._source = source
        self._sessions = sessions if pose_only else sessions._replace(keyframe_interval=0)
        self._options = InputOptions(mode="lips", face=options.face, frame_rate=options.frame_rate)
        self._max_duration = max_duration
        self.duration: Seconds = 0.0
        self.warnings: tuple[ResultWarning, ...] = ()

    def __iter__(self) -> Iterator[tuple[VideoFrame, TrackedFrame]]:
        with open_clip(self._source, self._options, max_duration=self._max_duration) as reader:
            if not reader.has_video:
                raise MediaError("the file has no video or image")
            items = merge_by_time(reader.read_frames(min_interval=MIN_FRAME_INTERVAL_SECONDS), ())
            frames = (item for item in items if isinstance(item, VideoFrame))
            if not (first_frame := next(frames, None)):
                raise MediaError("the file has no image that can be decoded")
            yield from track_frames(
                itertools.chain([first_frame], frames), self._sessions, self._options
            )
        self.duration = round(reader.duration, 3)
        if reader.decode_error:
            self.warnings = (ResultWarning("incomplete_file", reader.decode_error),)
