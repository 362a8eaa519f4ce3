"""Feature vectors of an aligned face. Galleries store them, so their definitions are frozen."""

import functools

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipread.core.types import FloatArray, Image
from lipread.face.detection import normalize_local_contrast
from lipread.face_analysis.aligned_face import (
    FACE_CENTER,
    FACE_PIXELS_PER_UNIT,
    FACE_SIZE,
    AlignedFace,
)

_FACE_REGION = np.s_[4:108:2, 14:82:2]  # at half resolution
_PART_REGIONS = np.s_[30:52, 20:76], np.s_[48:70, 34:62], np.s_[68:92, 28:68]  # eyes, nose, mouth

_GABOR_WAVELENGTHS = 4 * 2 ** (np.arange(5) / 2)  # pixels
_GABOR_ORIENTATIONS = 8
_GABOR_RADIUS = 18  # pixels
_JET_GRID = np.add.outer(1j * np.linspace(-1.15, 0.85, 8), np.linspace(-0.75, 0.75, 6)).ravel()

_HOG_REGION = np.s_[16:106, 12:84]
_HOG_CELL_SIZE = 6  # pixels
_HOG_BIN_COUNT = 12
_LANDMARK_WEIGHT = 0.6  # of coordinates in face units, relative to the unit-norm histograms


def compute_pixel_descriptor(face: AlignedFace) -> FloatArray:
    """Return the contrast-normalized pixels of the whole face."""
    return _normalize_rows(_normalize_image(face.image, 1.5)[_FACE_REGION].ravel())


def compute_part_descriptor(face: AlignedFace) -> FloatArray:
    """Return the pixel descriptor, followed by the eyes, nose and mouth at full resolution."""
    image = _normalize_image(face.image, 1.0)
    parts = [_normalize_rows(image[region].ravel()) for region in _PART_REGIONS]
    return _normalize_rows(np.concatenate([2 * compute_pixel_descriptor(face), *parts]))


def get_part_dims() -> list[int]:
    """Return the length of each block of the part descriptor."""
    image = np.zeros(FACE_SIZE[::-1])
    return [image[region].size for region in (_FACE_REGION, *_PART_REGIONS)]


def compute_gabor_descriptor(face: AlignedFace) -> FloatArray:
    """Return the magnitudes of 40 Gabor filters at each landmark and on a grid over the head."""
    log_image = np.pad(_compute_log_image(face), _GABOR_RADIUS, "edge")
    positions = FACE_CENTER + FACE_PIXELS_PER_UNIT * np.concatenate([face.landmarks, _JET_GRID])
    height, width = face.image.shape
    rows = np.rint(positions.imag).astype(int).clip(0, height - 1)
    columns = np.rint(positions.real).astype(int).clip(0, width - 1)
    windows = sliding_window_view(log_image, (2 * _GABOR_RADIUS + 1,) * 2)[rows, columns]
    responses = (windows.reshape(len(positions), -1) @ _get_gabor_filters()).view(np.complex64)
    return _normalize_rows(_normalize_rows(np.sqrt(np.abs(responses) + 1e-3)).ravel())


def compute_hog_descriptor(face: AlignedFace) -> FloatArray:
    """Return histograms of oriented gradients (Dalal and Triggs 2005), then the landmarks.

    Unlike Gabor magnitudes, signed gradients distinguish bright teeth from a dark mouth.
    """
    log_image = _compute_log_image(face)[_HOG_REGION]
    dx, dy = (cv2.Sobel(log_image, -1, *order, ksize=1) for order in ((1, 0), (0, 1)))
    magnitude, angle = cv2.cartToPolar(dx, dy)
    bin_centers = np.arange(_HOG_BIN_COUNT, dtype="f4") / _HOG_BIN_COUNT
    offsets = angle[..., None] / (2 * np.pi) - bin_centers  # in full rotations
    votes = magnitude[..., None] * (1 - _HOG_BIN_COUNT * np.abs(offsets - offsets.round())).clip(0)
    cell_centers = slice(_HOG_CELL_SIZE // 2, None, _HOG_CELL_SIZE)
    histograms = cv2.GaussianBlur(votes, (0, 0), _HOG_CELL_SIZE / 2)[cell_centers, cell_centers]
    contrast = cv2.GaussianBlur(histograms.sum(2), (0, 0), 1.0)[..., None]
    normalized = np.sqrt(histograms / (contrast + 0.3 * contrast.mean() + 1e-6))
    coordinates = _LANDMARK_WEIGHT * face.landmarks.astype(np.complex64).view(np.float32)
    return np.concatenate([_normalize_rows(normalized.ravel()), coordinates])


def _normalize_rows(rows: FloatArray) -> FloatArray:
    normalized: FloatArray = rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-6)
    return normalized


def _normalize_image(image: Image, blur_sigma: float) -> FloatArray:
    return cv2.GaussianBlur(normalize_local_contrast(image), (0, 0), blur_sigma)


def _compute_log_image(face: AlignedFace) -> FloatArray:
    return np.log(face.image.astype(np.float32) + 8)


@functools.cache
def _get_gabor_filters() -> FloatArray:
    """Return the zero-mean real and imaginary kernel of each filter, as columns."""
    kernels = []
    for wavelength in _GABOR_WAVELENGTHS:
        shape, sigma = (2 * _GABOR_RADIUS + 1,) * 2, 0.55 * wavelength
        window = cv2.getGaborKernel(shape, sigma, 0, 1e9, 1, 0)
        for angle in np.arange(_GABOR_ORIENTATIONS) * np.pi / _GABOR_ORIENTATIONS:
            for phase in (0, np.pi / 2):
                kernel = cv2.getGaborKernel(shape, sigma, angle, wavelength, 1, phase)
                kernels.append(kernel / window.sum() - window * kernel.sum() / window.sum() ** 2)
    return np.array(kernels, np.float32).reshape(len(kernels), -1).T
