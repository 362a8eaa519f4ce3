"""Multi-face tracking, with a constant-velocity Kalman filter per face."""

import cmath
import functools
from typing import NamedTuple

import cv2
import numpy as np

from lipread.core.onnx_session import OnnxSession
from lipread.core.types import FloatArray, Image, Seconds
from lipread.face.alignment import (
    MEAN_MOUTH_WIDTH,
    MOUTH_LANDMARKS,
    NOSE_LANDMARKS,
    SimilarityTransform,
)
from lipread.face.head_motion import NOSE_WINDOW_CENTER, NOSE_WINDOW_WIDTH, NoseTemplate
from lipread.face.landmarks import LandmarkDetection, refine_landmarks
from lipread.face.search import FaceSearch, overlaps_any

MAX_TRACK_AGE_SECONDS = 1.0  # a lost face is searched for at its last position for this long

# The Kalman filter restarts after a larger displacement (a scene cut) or a longer gap.
_MAX_DISPLACEMENT = 0.3  # face units between detections
_MAX_FILTER_GAP_SECONDS = 0.25
# For x and y (face units), log scale and roll. Scale and roll are smoothed more than position.
_MEASUREMENT_NOISE = np.diag(np.square([0.008, 0.008, 0.015, 0.012]))
_ACCELERATION_NOISE = np.diag(np.square([3.0, 3.0, 0.3, 0.7]))
_MOUTH_TIME_CONSTANT_SECONDS = 1.0

# If the nose patch's RMS change is below this fraction of its standard deviation, the head has
# moved less than the landmarks' jitter, and the last detection is reused.
_MAX_STATIC_CHANGE = 0.07
_MAX_REUSE_SECONDS = 0.09


class FaceSessions(NamedTuple):
    detector: OnnxSession
    landmarks: OnnxSession
    keyframe_interval: Seconds


class FaceFrontEnd(NamedTuple):
    """A model's serialized ONNX graphs and its tracking setting."""

    detector: bytes
    landmarks: bytes
    keyframe_interval: Seconds  # see FaceTracker

    def create_sessions(self) -> FaceSessions:
        sessions = OnnxSession(self.detector), OnnxSession(self.landmarks)
        return FaceSessions(*sessions, self.keyframe_interval)


class Track:
    """One tracked face.

    `mouth_transform` is anchored to the nose landmarks, so that jaw motion remains in the mouth
    crop. Its offset from the nose and its scale are running means.
    """

    def __init__(
        self, track_id: int, detection: LandmarkDetection, image: Image, time: Seconds
    ) -> None:
        self.track_id = track_id
        self._store_detection(detection, image, time)
        self.store_keyframe(image)
        self._reset_filter()

    def store_keyframe(self, image: Image) -> None:
        """Make the current detection, which is of `image`, the source for propagation."""
        self.keyframe_time = self.detection_time
        self._keyframe_detection = self.detection
        self._nose_template = NoseTemplate(image, self.detection.transform)

    def propagate_detection(self, image: Image) -> LandmarkDetection | None:
        """Return the keyframe's detection, translated with the head, or None if that fails."""
        shift = self._nose_template.measure_shift(image)
        if shift is None:
            return None
        landmarks, (center, axis), face_logit, mouth_logit = self._keyframe_detection
        transform = SimilarityTransform(center + shift, axis)
        return LandmarkDetection(landmarks + shift, transform, face_logit, mouth_logit)

    def is_static(self, image: Image, time: Seconds) -> bool:
        """Return whether the last detection is still valid for `image`."""
        if time - self.detection_time > _MAX_REUSE_SECONDS or not self._nose_patch.size:
            return False
        patch = image[self._nose_slices]
        return (
            patch.shape == self._nose_patch.shape
            and cv2.norm(patch, self._nose_patch) < self._max_static_norm
        )

    def update(self, detection: LandmarkDetection, image: Image, time: Seconds) -> None:
        """Update the Kalman filter and the mouth transform with a new detection."""
        elapsed = time - self.detection_time
        center, axis = detection.transform
        displacement = abs(center - self.detection.transform.center)
        self._store_detection(detection, image, time)
        if displacement > _MAX_DISPLACEMENT * abs(axis) or elapsed > _MAX_FILTER_GAP_SECONDS:
            self._reset_filter()
            return
        landmarks = detection.landmarks.tolist()
        nose = sum(landmarks[NOSE_LANDMARKS]) / 3
        smoothed_nose, smoothed_axis = self._filter_pose(nose, axis, elapsed)
        self._age += elapsed
        mouth_offset = (sum(landmarks[MOUTH_LANDMARKS]) / 4 - nose) / axis
        weight = elapsed / min(self._age + elapsed, _MOUTH_TIME_CONSTANT_SECONDS)
        self._mouth_offset += weight * (mouth_offset - self._mouth_offset)
        self._mouth_scale += weight / 3 * (_compute_mouth_scale(detection) - self._mouth_scale)
        self.mouth_transform = SimilarityTransform(
            smoothed_nose + smoothed_axis * self._mouth_offset, smoothed_axis * self._mouth_scale
        )

    def _filter_pose(self, nose: complex, axis: complex, elapsed: Seconds) -> SimilarityTransform:
        """Run one Kalman step, in coordinates relative to the pose at the last reset."""
        origin, kalman = self._origin, self._kalman_filter
        kalman.transitionMatrix, kalman.processNoiseCov = _get_motion_model(round(elapsed, 3))
        shift = (nose - origin.center) / origin.axis
        log_axis = cmath.log(axis / origin.axis)
        kalman.predict()
        measurement = np.array([[shift.real], [shift.imag], [log_axis.real], [log_axis.imag]])
        x, y, log_scale, roll = kalman.correct(measurement)[:4, 0].tolist()
        return SimilarityTransform(
            origin.center + origin.axis * complex(x, y),
            origin.axis * cmath.exp(complex(log_scale, roll)),
        )

    def _store_detection(self, detection: LandmarkDetection, image: Image, time: Seconds) -> None:
        self.detection = detection
        self.detection_time = time
        center, axis = detection.transform
        nose, radius = center + NOSE_WINDOW_CENTER * axis, NOSE_WINDOW_WIDTH / 2 * abs(axis)
        rows, columns = (
            slice(max(int(middle - radius), 0), max(int(middle + radius), 0), int(radius) // 24 + 1)
            for middle in (nose.imag, nose.real)
        )
        self._nose_slices = rows, columns
        self._nose_patch = image[rows, columns].copy()
        if self._nose_patch.size:
            std = cv2.meanStdDev(self._nose_patch)[1].item()
            self._max_static_norm = _MAX_STATIC_CHANGE * std * self._nose_patch.size**0.5

    def _reset_filter(self) -> None:
        landmarks, axis = self.detection.landmarks, self.detection.transform.axis
        mouth_center = complex(landmarks[MOUTH_LANDMARKS].mean())
        self._origin = SimilarityTransform(complex(landmarks[NOSE_LANDMARKS].mean()), axis)
        self._mouth_scale = _compute_mouth_scale(self.detection)
        self._mouth_offset = (mouth_center - self._origin.center) / axis
        self.mouth_transform = SimilarityTransform(mouth_center, axis * self._mouth_scale)
        self._age: Seconds = 0.0
        self._kalman_filter: cv2.KalmanFilter = cv2.KalmanFilter(8, 4, 0, cv2.CV_64F)
        self._kalman_filter.measurementMatrix = np.eye(4, 8)
        self._kalman_filter.measurementNoiseCov = _MEASUREMENT_NOISE
        self._kalman_filter.errorCovPost = np.kron(np.diag([1.0, 25.0]), _MEASUREMENT_NOISE)


class FaceTracker:
    """Updates tracks, and starts new ones from a `FaceSearch`.

    The landmark network runs on keyframes. For `keyframe_interval` after each, the landmarks are
    translated with the head, so they do not follow the lips.
    """

    def __init__(self, sessions: FaceSessions) -> None:
        self._landmark_session = sessions.landmarks
        self._keyframe_interval = sessions.keyframe_interval
        self._search = FaceSearch(sessions.detector, sessions.landmarks)
        self.tracks: list[Track] = []  # includes lost tracks that have not expired
        self._track_count = 0

    def update(self, image: Image, time: Seconds) -> list[Track]:
        """Return the tracks that are visible in `image`. `time` must increase between calls."""
        self.tracks = [
            track for track in self.tracks if time - track.detection_time <= MAX_TRACK_AGE_SECONDS
        ]
        visible: list[Track] = []
        transforms: list[SimilarityTransform] = []
        for track in self.tracks:
            prior = track.detection.transform
            if not track.is_static(image, time) or overlaps_any(prior, transforms):
                is_recent = time - track.keyframe_time < self._keyframe_interval
                propagated = track.propagate_detection(image) if is_recent else None
                detection = propagated or refine_landmarks(self._landmark_session, image, prior)
                if not detection or overlaps_any(detection.transform, transforms):
                    continue
                track.update(detection, image, time)
                if not propagated:
                    track.store_keyframe(image)
            visible.append(track)
            transforms.append(track.detection.transform)
        for detection in self._search.find_new_faces(image, time, transforms):
            self._track_count += 1
            visible.append(Track(self._track_count, detection, image, time))
            self.tracks.append(visible[-1])
        return visible


@functools.cache
def _get_motion_model(elapsed: Seconds) -> tuple[FloatArray, FloatArray]:
    """Return the transition matrix and the process noise of a constant-velocity model."""
    noise_gain = np.array([elapsed**2 / 2, elapsed])
    transition = np.eye(8) + elapsed * np.eye(8, k=4)
    return transition, np.kron(np.outer(noise_gain, noise_gain), _ACCELERATION_NOISE)


def _compute_mouth_scale(detection: LandmarkDetection) -> float:
    """Return the crop scale that removes most of the variation in mouth width."""
    left, right = detection.landmarks[MOUTH_LANDMARKS][:2].tolist()
    return float((abs((right - left) / detection.transform.axis) / MEAN_MOUTH_WIDTH) ** 0.8)
