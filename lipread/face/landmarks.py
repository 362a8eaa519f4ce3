"""Landmark regression on an aligned face patch."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lipread.core.onnx_session import OnnxSession
from lipread.core.types import FloatArray, Image, Points
from lipread.face.alignment import (
    NOSE_TIP_INDEX,
    SimilarityTransform,
    extract_aligned_patch,
    fit_similarity_transform,
    is_inside_image,
)
from lipread.face.detection import MIN_FACE_UNIT_PIXELS

LANDMARK_PATCH_SIZE = (64, 64)
LANDMARK_PIXELS_PER_UNIT = 32.0
_MIN_FACE_LOGIT = -1.0
_MAX_REFINEMENT_ITERATIONS = 5
_CONVERGENCE_DISTANCE = 0.06  # face units


class LandmarkDetection(NamedTuple):
    """The landmark network's output for one face."""

    landmarks: Points  # (27,), in image pixels
    transform: SimilarityTransform
    face_logit: float  # that the patch contains a face
    mouth_logit: float  # that the mouth is not occluded

    @property
    def nose_offset(self) -> float:
        """The horizontal offset of the nose tip in face units, a proxy for yaw."""
        center, axis = self.transform
        return ((complex(self.landmarks[NOSE_TIP_INDEX]) - center) / axis).real


def standardize_patch(patch: Image) -> FloatArray:
    """Scale `patch` to zero mean and about unit variance. A constant patch becomes zeros."""
    mean, std = cv2.meanStdDev(patch)
    return (patch.astype(np.float32) - mean.item()) / (std.item() + 1.0)


def predict_landmarks(
    session: OnnxSession, image: Image, prior: SimilarityTransform
) -> LandmarkDetection:
    """Locate the landmarks of the face whose approximate transform is `prior`."""
    patch = extract_aligned_patch(image, prior, LANDMARK_PATCH_SIZE, LANDMARK_PIXELS_PER_UNIT)
    outputs = session.run(standardize_patch(patch)[None, None])[0]
    landmarks = prior.center + prior.axis * outputs[2:].view(np.complex64)
    transform = fit_similarity_transform(landmarks)
    return LandmarkDetection(landmarks, transform, float(outputs[0]), float(outputs[1]))


def refine_landmarks(
    session: OnnxSession, image: Image, prior: SimilarityTransform
) -> LandmarkDetection | None:
    """Iterate the network from `prior` until it converges. Return None if there is no face."""
    for _ in range(_MAX_REFINEMENT_ITERATIONS):
        detection = predict_landmarks(session, image, prior)
        center, axis = detection.transform
        has_valid_size = MIN_FACE_UNIT_PIXELS < abs(axis) < max(image.shape)
        if detection.face_logit < _MIN_FACE_LOGIT or not has_valid_size:
            return None
        distance = math.hypot(abs(center - prior.center), abs(axis - prior.axis)) / abs(axis)
        if distance < _CONVERGENCE_DISTANCE:
            return detection if is_inside_image(center, image) else None
        prior = detection.transform
    return None
