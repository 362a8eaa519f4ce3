"""Landmark definitions, similarity transforms and aligned patch extraction.

A *face unit* is the distance between the outer eye corners. Points are complex numbers, x + iy.
"""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lipread.core.types import Image, Points

# Each landmark's index in MediaPipe Face Mesh, the teacher. Left and right refer to the image.
LANDMARK_MESH_INDICES = {
    "left outer eye": 33,
    "right outer eye": 263,
    "left inner eye": 133,
    "right inner eye": 362,
    "left nostril": 98,
    "right nostril": 327,
    "nose base": 2,
    "nose tip": 1,
    "left mouth corner": 61,
    "right mouth corner": 291,
    "upper lip top": 0,
    "lower lip bottom": 17,
    "upper lip bottom": 13,
    "lower lip top": 14,
    "left upper lip": 39,
    "right upper lip": 269,
    "left lower lip": 181,
    "right lower lip": 405,
    "left upper lid": 159,
    "right upper lid": 386,
    "left lower lid": 145,
    "right lower lid": 374,
    "left brow": 105,
    "right brow": 334,
    "left jaw": 172,
    "right jaw": 397,
    "chin": 152,
}
RIGID_LANDMARKS = slice(0, 7)  # unaffected by speech
NOSE_LANDMARKS = slice(4, 7)
NOSE_TIP_INDEX = 7
MOUTH_LANDMARKS = slice(8, 12)
MEAN_MOUTH_WIDTH = 0.55  # face units

# The rigid landmarks of an upright face, in face units from the face's center.
_TEMPLATE = np.array([-0.5, 0.5, -0.19, 0.19, -0.17 + 0.5j, 0.17 + 0.5j, 0.53j]) - 0.45j
_CENTERED_TEMPLATE = _TEMPLATE - _TEMPLATE.mean()
_LEAST_SQUARES_MATRIX = np.stack(
    [
        _CENTERED_TEMPLATE.conj() / np.vdot(_CENTERED_TEMPLATE, _CENTERED_TEMPLATE).real,
        np.full(len(_TEMPLATE), 1 / len(_TEMPLATE)),
    ]
)
_CENTER_OFFSET = complex(-_TEMPLATE.mean())
_MAX_WARP_STRIDE = 1.5  # source pixels per patch pixel; bilinear sampling aliases above this


class SimilarityTransform(NamedTuple):
    """Maps the point `z`, in face units, to the pixel `center + axis * z`."""

    center: complex
    axis: complex  # the magnitude is the face unit in pixels; the phase is the roll


def get_landmark_indices(*names: str) -> list[int]:
    """Return the indices of the named landmarks in the landmark network's output."""
    return [list(LANDMARK_MESH_INDICES).index(name) for name in names]


def make_pixel_grid(size: tuple[int, int]) -> Points:
    """Return the (height, width) pixel coordinates of an image of `size` (width, height)."""
    grid: Points = np.add.outer(1j * np.arange(size[1]), np.arange(size[0])).astype(np.complex64)
    return grid


def is_inside_image(point: complex, image: Image) -> bool:
    return bool(0 < point.real < image.shape[1] and 0 < point.imag < image.shape[0])


def round_to_quarter_turns(direction: complex) -> int:
    """Return the phase of `direction` as a number of clockwise quarter turns, from 0 to 3."""
    return round(cmath.phase(direction) / (math.pi / 2)) % 4


def get_horizontal_positions(transforms: Sequence[SimilarityTransform]) -> list[float]:
    """Return each face's x coordinate in the orientation in which the faces are upright."""
    mean_direction = sum(transform.axis / abs(transform.axis) for transform in transforms)
    rotation = 1j ** round_to_quarter_turns(mean_direction)
    return [(transform.center / rotation).real for transform in transforms]


def fit_similarity_transform(landmarks: Points) -> SimilarityTransform:
    """Fit the template to the rigid landmarks by least squares."""
    axis, mean = (_LEAST_SQUARES_MATRIX @ landmarks[RIGID_LANDMARKS]).tolist()
    return SimilarityTransform(mean + axis * _CENTER_OFFSET, axis)


def extract_aligned_patch(
    image: Image, transform: SimilarityTransform, size: tuple[int, int], pixels_per_unit: float
) -> Image:
    """Return an upright patch of `size` (width, height), centered on `transform.center`."""
    center, stride = transform.center, transform.axis / pixels_per_unit
    if abs(stride) > _MAX_WARP_STRIDE:
        # Downsample only the region that the patch covers.
        radius = (math.hypot(*size) / 2 + 2) * abs(stride)
        height, width = image.shape
        left = min(max(int(center.real - radius), 0), width - 1)
        top = min(max(int(center.imag - radius), 0), height - 1)
        right, bottom = int(center.real + radius), int(center.imag + radius)
        image = image[top : max(bottom, top + 1), left : max(right, left + 1)]
        center -= complex(left, top)
        while abs(stride) > _MAX_WARP_STRIDE:
            image, center, stride = cv2.pyrDown(image), center / 2, stride / 2
    corner = center - stride * complex(size[0] - 1, size[1] - 1) / 2
    matrix = np.array(
        [[stride.real, -stride.imag, corner.real], [stride.imag, stride.real, corner.imag]]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
