"""Augmentation of face photographs, for the face detector and the landmark network."""

import cmath
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from lipread.core.types import FloatArray, Image, Points
from lipread.face.alignment import (
    LANDMARK_MESH_INDICES,
    SimilarityTransform,
    extract_aligned_patch,
    fit_similarity_transform,
    make_pixel_grid,
)
from lipread.face.landmarks import LANDMARK_PATCH_SIZE, LANDMARK_PIXELS_PER_UNIT

_LANDMARK_NAMES = list(LANDMARK_MESH_INDICES)
_OPPOSITE_SIDE = {"left": "right", "right": "left"}
_MIRRORED_INDICES = [
    _LANDMARK_NAMES.index(" ".join(_OPPOSITE_SIDE.get(word, word) for word in name.split()))
    for name in _LANDMARK_NAMES
]
_PIXEL_GRID = make_pixel_grid(LANDMARK_PATCH_SIZE)
_FACE_UNIT_GRID = (_PIXEL_GRID - _PIXEL_GRID.mean()) / LANDMARK_PIXELS_PER_UNIT


class FaceDataset:
    """Photographs with model-labelled landmarks, as pipelines/label_faces.py writes them."""

    def __init__(self, path: Path) -> None:
        with np.load(path) as arrays:
            self._images: Image = arrays["pictures"]
            meshes = arrays["meshes"][:, list(LANDMARK_MESH_INDICES.values())]
        self._landmarks: Points = meshes[..., 0] + 1j * meshes[..., 1]

    def sample_face(self, rng: Generator) -> tuple[Image, Points]:
        """Return a photograph and its landmarks, randomly mirrored and stretched."""
        index = rng.integers(len(self._images))
        image, landmarks = self._images[index], self._landmarks[index]
        if rng.random() < 0.5:
            image = cv2.flip(image, 1)
            landmarks = (image.shape[1] - 1 - landmarks.conj())[_MIRRORED_INDICES]
        if rng.random() < 0.4:
            width = int(image.shape[1] * rng.uniform(0.8, 1.2))
            landmarks = (landmarks.real + 0.5) * width / image.shape[1] - 0.5 + 1j * landmarks.imag
            image = cv2.resize(image, (width, len(image)))
        return image, landmarks

    def sample_background(self, rng: Generator) -> FloatArray:
        """Return a patch that holds no upright face at the landmark network's scale."""
        selector = rng.random()
        if selector < 0.2:
            cells = rng.uniform(0, 255, rng.integers(1, 24, 2)).astype(np.float32)
            return cv2.resize(cells, LANDMARK_PATCH_SIZE, interpolation=int(rng.integers(3)))
        if selector < 0.35:
            return _draw_random_ellipses(rng)
        index = rng.integers(len(self._images))
        center, axis = fit_similarity_transform(self._landmarks[index])
        rotation = cmath.exp(7j * rng.random())
        if selector < 0.65:  # a magnified part of the face
            center += axis * rotation * rng.random()
            axis *= rotation * (0.1 + selector / 2)
        elif selector < 0.85:  # beside the face
            center += axis * rotation * rng.uniform(0.75, 1.3)
        else:  # sideways or upside down
            axis *= cmath.exp(1j * rng.uniform(1.4, 2 * np.pi - 1.4))
        return extract_landmark_patch(self._images[index], SimilarityTransform(center, axis))


def extract_landmark_patch(image: Image, transform: SimilarityTransform) -> FloatArray:
    patch = extract_aligned_patch(image, transform, LANDMARK_PATCH_SIZE, LANDMARK_PIXELS_PER_UNIT)
    return patch.astype(np.float32)


def composite_patches(
    foreground: FloatArray, background: FloatArray, center: complex, radius: float, rng: Generator
) -> FloatArray:
    """Blend `foreground` over `background` in a random oval or box, given in face units."""
    offsets = _FACE_UNIT_GRID - np.complex64(center)
    x, y = np.abs(offsets.real) * rng.uniform(0.7, 1.1), np.abs(offsets.imag)
    distances = np.maximum(x, y) if rng.random() < 0.4 else np.sqrt(x * x + y * y)
    alpha = np.clip((float(radius) - distances) * rng.uniform(6, 40) + 0.5, 0, 1)
    composite: FloatArray = background + alpha * (foreground - background)
    return composite


def degrade_image(patch: FloatArray, rng: Generator) -> Image:
    """Apply random illumination, gamma, blur, underexposure and sensor noise."""
    illumination = rng.uniform(0.55, 1.1, (3, 3)).astype(np.float32)
    patch = np.clip(patch * cv2.resize(illumination, LANDMARK_PATCH_SIZE), 1, 255)
    patch = 255 * (patch / 255) ** float(np.exp(rng.normal(0, 0.3)))
    if rng.random() < 0.5:
        patch = cv2.GaussianBlur(patch, (7, 7), rng.uniform(0.4, 1.4))
    if rng.random() < 0.4:
        noise = rng.standard_normal(LANDMARK_PATCH_SIZE, np.float32) * rng.uniform(0, 3)
        patch = patch * rng.uniform(0.2, 1) + noise
    return np.clip(patch, 0, 255).astype(np.uint8)


def _draw_random_ellipses(rng: Generator) -> FloatArray:
    patch = np.full(LANDMARK_PATCH_SIZE, rng.uniform(0, 255), np.float32)
    for x, y, width, height, angle, gray in rng.integers(64, size=(rng.integers(14), 6)):
        box = (float(x), float(y)), (float(width), height * rng.random()), 3.0 * angle
        cv2.ellipse(patch, box, (4.0 * gray,), -1)
    return patch
