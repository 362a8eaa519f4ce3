"""Stabilized mouth crops, and their resampling to FRAME_RATE.

A crop is a 96x96 grayscale patch, anchored to the nose landmarks and scaled by the running mean
mouth width. It has a margin around the visual encoder's ROI for geometric augmentation.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np

from lipread.core.constants import FRAME_RATE
from lipread.core.types import Image, Points, Seconds
from lipread.face.alignment import (
    MEAN_MOUTH_WIDTH,
    SimilarityTransform,
    extract_aligned_patch,
    get_horizontal_positions,
    is_inside_image,
)
from lipread.face.landmarks import LandmarkDetection
from lipread.face.tracking import FaceSessions, FaceTracker, Track

CROP_SIZE = (96, 96)  # width, height
CROP_PIXELS_PER_UNIT = 64.0
EMPTY_CROP = np.zeros(CROP_SIZE[::-1], np.uint8)
MIN_FRAME_INTERVAL_SECONDS = 0.024  # a frame that follows the last one sooner is skipped
MAX_INTERPOLATION_GAP_SECONDS = 0.26  # the mouth is marked as missing in a longer gap
_TIME_TOLERANCE_FRAMES = 0.1  # an input this close to an output's time is used unblended
_MAX_BLANK_RANGE = 2  # gray levels


class MouthCrop(NamedTuple):
    image: Image
    transform: SimilarityTransform  # from the crop to the frame
    nose_offset: float  # see LandmarkDetection
    landmarks: Points | None = None  # (27,), in frame pixels; None for pre-cropped video


MouthCrops: TypeAlias = dict[int, MouthCrop]  # by track ID; empty if no mouth is visible


class TrackedFrame(NamedTuple):
    """The front end's output for one video frame. It replaces the frame in later stages."""

    time: Seconds
    mouths: MouthCrops
    face_count: int  # includes faces whose mouth is occluded
    detections: Mapping[int, LandmarkDetection] = {}  # by track ID; empty for pre-cropped video

    @property
    def has_face(self) -> bool:
        return self.face_count > 0


class MouthExtractor(ABC):
    """Converts one video's frames to tracked frames."""

    _last_time: Seconds = -math.inf

    def extract(self, image: Image, time: Seconds) -> TrackedFrame | None:
        """Return None for a frame within MIN_FRAME_INTERVAL_SECONDS of the last tracked one."""
        if time - self._last_time < MIN_FRAME_INTERVAL_SECONDS:
            return None
        self._last_time = time
        return self._extract_mouths(image, time)

    @abstractmethod
    def _extract_mouths(self, image: Image, time: Seconds) -> TrackedFrame: ...


class TrackingMouthExtractor(MouthExtractor):
    """Crops the mouth of every tracked face, or only of the `face`-th from the left (1-based)."""

    def __init__(self, sessions: FaceSessions, face: int | None = None) -> None:
        self._tracker = FaceTracker(sessions)
        self._face = face
        self._selected_id: int | None = None

    def _extract_mouths(self, image: Image, time: Seconds) -> TrackedFrame:
        tracks = self._tracker.update(image, time)
        if self._face:
            tracks = self._select_track(tracks, self._face)
        mouths = {}
        for track in tracks:
            detection, transform = track.detection, track.mouth_transform
            lower_lip = transform.center + 0.1j * transform.axis
            if detection.mouth_logit > 0 and is_inside_image(lower_lip, image):
                crop = extract_aligned_patch(image, transform, CROP_SIZE, CROP_PIXELS_PER_UNIT)
                mouths[track.track_id] = MouthCrop(
                    crop, transform, detection.nose_offset, detection.landmarks
                )
        detections = {track.track_id: track.detection for track in tracks}
        return TrackedFrame(time, mouths, len(tracks), detections)

    def _select_track(self, tracks: list[Track], face: int) -> list[Track]:
        """Keep the selected track until it expires, even if other faces enter or leave."""
        is_alive = any(track.track_id == self._selected_id for track in self._tracker.tracks)
        if not is_alive and len(tracks) >= face:
            positions = get_horizontal_positions([track.mouth_transform for track in tracks])
            self._selected_id = tracks[np.argsort(positions)[face - 1]].track_id
        return [track for track in tracks if track.track_id == self._selected_id]


class PrecroppedMouthExtractor(MouthExtractor):
    """For video with a centered mouth that spans the fraction `mouth_width` of the frame."""

    def __init__(self, mouth_width: float) -> None:
        self._mouth_width = mouth_width

    def _extract_mouths(self, image: Image, time: Seconds) -> TrackedFrame:
        height, width = image.shape
        transform = SimilarityTransform(
            complex(width - 1, height - 1) / 2, self._mouth_width * width / MEAN_MOUTH_WIDTH
        )
        crop = extract_aligned_patch(image, transform, CROP_SIZE, CROP_PIXELS_PER_UNIT)
        if crop.max() - crop.min() <= _MAX_BLANK_RANGE:
            return TrackedFrame(time, {}, face_count=0)
        return TrackedFrame(time, {1: MouthCrop(crop, transform, 0.0)}, face_count=1)


def create_mouth_extractor(
    sessions: FaceSessions, *, face: int | None = None, mouth_width: float | None = None
) -> MouthExtractor:
    if mouth_width:
        return PrecroppedMouthExtractor(mouth_width)
    return TrackingMouthExtractor(sessions, face)


class FrameRateConverter:
    """Resamples mouth crops from any frame rate to FRAME_RATE by linear interpolation."""

    def __init__(self) -> None:
        self._last_time: Seconds = -math.inf
        self._last_mouths: MouthCrops = {}
        self.frame_count = 0  # output frames so far

    def push(self, frame: TrackedFrame) -> Iterator[MouthCrops]:
        """Yield the output frames up to `frame.time`."""
        previous_mouths, interval = self._last_mouths, frame.time - self._last_time
        self._last_mouths, self._last_time = frame.mouths, frame.time
        while self.frame_count <= frame.time * FRAME_RATE + _TIME_TOLERANCE_FRAMES:
            lag = frame.time - self.frame_count / FRAME_RATE
            self.frame_count += 1
            if lag * FRAME_RATE <= _TIME_TOLERANCE_FRAMES:
                yield frame.mouths
            elif interval > MAX_INTERPOLATION_GAP_SECONDS:
                yield frame.mouths if lag * FRAME_RATE < 1 else {}
            else:
                yield _blend_mouths(previous_mouths, frame.mouths, min(lag / interval, 1.0))

    def fill(self, frame_count: int) -> Iterator[MouthCrops]:
        """Yield output frames without further input, until `frame_count` have been yielded."""
        while self.frame_count < frame_count:
            age_frames = self.frame_count - self._last_time * FRAME_RATE
            self.frame_count += 1
            yield self._last_mouths if age_frames < 1 - _TIME_TOLERANCE_FRAMES else {}


def _blend_mouths(previous: MouthCrops, current: MouthCrops, weight: float) -> MouthCrops:
    """Interpolate the crops of the tracks in both frames. `weight` is that of `previous`."""
    return {
        track_id: mouth._replace(
            image=cv2.addWeighted(previous[track_id].image, weight, mouth.image, 1 - weight, 0)
        )
        for track_id, mouth in current.items()
        if track_id in previous
    }
