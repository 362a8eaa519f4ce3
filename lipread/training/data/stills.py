"""Closed mouths from photographs, whose texture video augmentation transfers to moving mouths."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from lipread.core.types import Image
from lipread.face.alignment import extract_aligned_patch, get_landmark_indices
from lipread.face.mouth_roi import CROP_PIXELS_PER_UNIT, CROP_SIZE
from lipread.face.tracking import FaceSessions, FaceTracker

_MAX_LIP_GAP = 0.035  # face units
_MAX_NOSE_OFFSET = 0.1
_MIN_MOUTH_LOGIT = 1.0


def crop_closed_mouths(paths: Iterable[Path], sessions: FaceSessions) -> Image:
    """Return the (N, 96, 96) crops of the mouths that are closed, uncovered and frontal."""
    lip_indices, crops = get_landmark_indices("upper lip bottom", "lower lip top"), []
    for path in paths:
        if (image := cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)) is None:
            continue
        for track in FaceTracker(sessions).update(image, 0.0):
            detection, transform = track.detection, track.mouth_transform
            upper, lower = detection.landmarks[lip_indices]
            if (
                abs((upper - lower) / detection.transform.axis) < _MAX_LIP_GAP
                and abs(detection.nose_offset) < _MAX_NOSE_OFFSET
                and detection.mouth_logit > _MIN_MOUTH_LOGIT
            ):
                crops.append(
                    extract_aligned_patch(image, transform, CROP_SIZE, CROP_PIXELS_PER_UNIT)
                )
    return np.array(crops, np.uint8)
