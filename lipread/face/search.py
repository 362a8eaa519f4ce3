"""The search for faces that are not tracked yet, in all four orientations and in close-up."""

import math
from collections.abc import Sequence

from lipread.core.onnx_session import OnnxSession
from lipread.core.types import Image, Seconds
from lipread.face.alignment import SimilarityTransform, is_inside_image, round_to_quarter_turns
from lipread.face.detection import FaceDetector
from lipread.face.landmarks import LandmarkDetection, refine_landmarks

MAX_FACES = 6
_MIN_START_LOGIT = 3.0  # the landmark network's face logit
_MIN_JOINT_LOGIT = 8.0  # the face logit plus half the detector's logit
_TRACKING_INTERVAL_FACTOR = 4  # scans are less frequent while a face is tracked
_UNEXPECTED_INTERVAL_FACTOR = 2  # and in an orientation in which no face has been found

# The detector needs the whole head in view. A face that fills the frame is found by starting the
# landmark network from the frame's center.
_CLOSE_UP_INTERVAL_SECONDS = 0.2
_CLOSE_UP_UNIT_FRACTION = 0.7  # the initial face unit, relative to the frame's short side
_MIN_CLOSE_UP_LOGIT = 7.0
# This point on the forehead must be in view. In a crop of a mouth, the nostrils can pass for eyes.
_FOREHEAD_POSITION = -0.65j  # face units

# An inverted face can pass for an upright one whose mouth is occluded: the eyes match, and the
# forehead takes the position of the mouth.
_INVERTED_CENTER = -0.93j  # the true center, in the false detection's face units
_MAX_INVERTED_LOGIT_DEFICIT = 1.0


class FaceSearch:
    """Verifies the detector's proposals with the landmark network.

    Other orientations, for video without a rotation flag, and close-ups are searched only while
    no face is visible.
    """

    def __init__(self, detector_session: OnnxSession, landmark_session: OnnxSession) -> None:
        self._landmark_session = landmark_session
        self._detectors = [FaceDetector(detector_session, turns) for turns in range(4)]
        self._expected_turns = [0]  # upright, then the orientation of the last face found
        self._last_close_up_time: Seconds = -math.inf

    def find_new_faces(
        self, image: Image, time: Seconds, tracked: Sequence[SimilarityTransform]
    ) -> list[LandmarkDetection]:
        """Return the faces in `image` that do not overlap the `tracked` ones."""
        detections: list[LandmarkDetection] = []
        for turns in self._expected_turns:
            factor = _TRACKING_INTERVAL_FACTOR if tracked else 1
            known = [*tracked, *(detection.transform for detection in detections)]
            detections += self._scan_orientation(image, time, turns, factor, known)
        if not tracked:
            detections = (
                detections
                or self._find_close_up(image, time)
                or self._scan_unexpected_orientations(image, time)
            )
            if detections:
                turns = round_to_quarter_turns(detections[0].transform.axis)
                self._expected_turns = [0, turns] if turns else [0]
        return detections

    def _scan_unexpected_orientations(self, image: Image, time: Seconds) -> list[LandmarkDetection]:
        for turns in (1, 3, 2):
            if turns not in self._expected_turns and (
                detections := self._scan_orientation(
                    image, time, turns, _UNEXPECTED_INTERVAL_FACTOR, []
                )
            ):
                return detections
        return []

    def _scan_orientation(
        self,
        image: Image,
        time: Seconds,
        quarter_turns: int,
        interval_factor: float,
        known: Sequence[SimilarityTransform],
    ) -> list[LandmarkDetection]:
        detector, transforms, detections = self._detectors[quarter_turns], list(known), []
        for logit, prior in detector.propose_faces(image, time, interval_factor=interval_factor):
            if len(transforms) >= MAX_FACES or overlaps_any(prior, transforms):
                continue
            min_logit = max(_MIN_START_LOGIT, _MIN_JOINT_LOGIT - logit / 2)
            detection = self._verify_face(image, prior, min_logit)
            if detection and not overlaps_any(detection.transform, transforms):
                detections.append(detection)
                transforms.append(detection.transform)
        return detections

    def _find_close_up(self, image: Image, time: Seconds) -> list[LandmarkDetection]:
        if time - self._last_close_up_time < _CLOSE_UP_INTERVAL_SECONDS:
            return []
        self._last_close_up_time = time
        center = complex(image.shape[1], image.shape[0]) / 2
        for turns in (0, 1, 3, 2):
            prior = SimilarityTransform(
                center, 1j**turns * _CLOSE_UP_UNIT_FRACTION * min(image.shape)
            )
            if detection := self._verify_face(image, prior, _MIN_CLOSE_UP_LOGIT):
                face_center, axis = detection.transform
                if is_inside_image(face_center + axis * _FOREHEAD_POSITION, image):
                    return [detection]
        return []

    def _verify_face(
        self, image: Image, prior: SimilarityTransform, min_logit: float
    ) -> LandmarkDetection | None:
        detection = refine_landmarks(self._landmark_session, image, prior)
        if not detection or detection.face_logit < min_logit:
            return None
        if detection.mouth_logit > 0:
            return detection
        center, axis = detection.transform
        inverted_prior = SimilarityTransform(center + axis * _INVERTED_CENTER, -axis)
        inverted = refine_landmarks(self._landmark_session, image, inverted_prior)
        min_inverted_logit = detection.face_logit - _MAX_INVERTED_LOGIT_DEFICIT
        if inverted and inverted.mouth_logit > 0 and inverted.face_logit > min_inverted_logit:
            return inverted
        return detection


def overlaps_any(transform: SimilarityTransform, others: Sequence[SimilarityTransform]) -> bool:
    """Return whether `transform` lies on the same head as one of `others`."""
    for center, axis in others:
        # A much smaller detection on a head is a false positive on an eye or an ear.
        min_distance = 1.4 if abs(transform.axis / axis) < 0.5 else 0.8
        if abs((transform.center - center) / axis) < min_distance:
            return True
    return False
