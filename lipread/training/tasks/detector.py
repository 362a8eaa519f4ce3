"""Training the face detector on model-labelled photographs."""

import cmath
import functools
import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from lipread.core.types import FloatArray
from lipread.face.alignment import (
    SimilarityTransform,
    extract_aligned_patch,
    fit_similarity_transform,
    make_pixel_grid,
)
from lipread.face.detection import (
    DETECTOR_PIXELS_PER_UNIT,
    DETECTOR_STRIDE,
    normalize_local_contrast,
)
from lipread.face.landmarks import LANDMARK_PATCH_SIZE, LANDMARK_PIXELS_PER_UNIT
from lipread.training.augmentation.image import FaceDataset, composite_patches, degrade_image
from lipread.training.config import OptimizationConfig
from lipread.training.networks.face import build_detector_network
from lipread.training.onnx_export import export_onnx
from lipread.training.trainer import train_network

SCENES_PER_BATCH = 40
CLOSE_UPS_PER_BATCH = 24
LEARNING_RATE = 6e-3
# Chebyshev distances from the face's center, in cells. Cells between the two are not classified.
_MAX_POSITIVE_DISTANCE = 0.7
_MIN_NEGATIVE_DISTANCE = 1.1
_NEGATIVE_WEIGHT = 1.5
_PATCH_CENTER = complex(make_pixel_grid(LANDMARK_PATCH_SIZE).mean())
_NO_FACE = SimilarityTransform(1e3, 1)  # far from every cell


class DetectorBatch(NamedTuple):
    images: Tensor  # (B, 1, size, size)
    targets: Tensor  # (B, 4, rows, columns): the face's x and y offset in cells, log size and roll


def train_detector(faces_path: Path, *, steps: int, seed: int, checkpoint_path: Path) -> bytes:
    """Train on the output of pipelines/label_faces.py, and return the network as ONNX."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    network = build_detector_network()
    train_network(
        network,
        functools.partial(_sample_batch, FaceDataset(faces_path)),
        functools.partial(_compute_loss, network),
        OptimizationConfig(steps=steps, learning_rate=LEARNING_RATE, seed=seed),
        checkpoint_path=checkpoint_path,
    )
    return export_onnx(network, torch.zeros(1, 1, *LANDMARK_PATCH_SIZE), dynamic_axes=(2, 3))


def _compute_loss(network: nn.Module, batch: DetectorBatch) -> Tensor:
    outputs = network(batch.images.contiguous(memory_format=torch.channels_last)).float()
    distances = batch.targets[:, :2].abs().amax(1)
    is_positive = (distances < _MAX_POSITIVE_DISTANCE).float()
    is_negative = (distances > _MIN_NEGATIVE_DISTANCE).float()
    classification_loss = functional.binary_cross_entropy_with_logits(
        outputs[:, 0], is_positive, is_positive + _NEGATIVE_WEIGHT * is_negative, reduction="sum"
    )
    regression_loss = ((outputs[:, 1:] - batch.targets).abs().sum(1) * (1 - is_negative)).sum()
    loss: Tensor = (classification_loss + regression_loss) / SCENES_PER_BATCH
    return loss


def _sample_batch(dataset: FaceDataset, rng: Generator) -> DetectorBatch:
    examples = [_sample_scene(dataset, rng) for _ in range(SCENES_PER_BATCH)]
    examples += [(_sample_close_up(dataset, rng), _NO_FACE) for _ in range(CLOSE_UPS_PER_BATCH)]
    images, transforms = zip(*examples, strict=True)
    centers, axes = np.array(transforms).T[..., None, None]
    # Most cells of a small image are near its border, so a random crop varies that distance.
    offset, size = int(rng.integers(20)), int(rng.choice((24, 40, 44)))
    offset = min(offset + (44 - size) // 2, LANDMARK_PATCH_SIZE[0] - size)
    crops = np.stack(images)[:, None, offset : offset + size, offset : offset + size]
    cell_count = math.ceil(size / DETECTOR_STRIDE)
    offsets = (centers - complex(offset, offset)) / DETECTOR_STRIDE
    offsets = offsets - make_pixel_grid((cell_count, cell_count))
    log_axes = np.broadcast_to(np.log(axes / DETECTOR_PIXELS_PER_UNIT), offsets.shape)
    targets = np.stack([offsets.real, offsets.imag, log_axes.real, log_axes.imag], 1)
    return DetectorBatch(torch.tensor(crops), torch.tensor(targets, dtype=torch.float32))


def _sample_scene(dataset: FaceDataset, rng: Generator) -> tuple[FloatArray, SimilarityTransform]:
    """Return a face composited over a background, and its transform unless it is not upright."""
    backgrounds = dataset.sample_background(rng), dataset.sample_background(rng)
    scene = composite_patches(*backgrounds, 0.5j, rng.random(), rng)
    pixels_per_unit = DETECTOR_PIXELS_PER_UNIT * np.exp(rng.uniform(-0.45, 0.45))
    center = complex(*rng.uniform(-20, 20, 2))
    roll, is_upright = rng.normal(0, 0.3), rng.random() < 0.85
    if not is_upright:
        roll = rng.uniform(1.6, 2 * np.pi - 1.6)
    image, landmarks = dataset.sample_face(rng)
    source = fit_similarity_transform(landmarks)
    axis = source.axis / cmath.rect(pixels_per_unit, roll)
    patch_transform = SimilarityTransform(source.center - center * axis, axis)
    face = extract_aligned_patch(image, patch_transform, LANDMARK_PATCH_SIZE, 1.0)
    radius = rng.uniform(0.85, 1.6) * pixels_per_unit / LANDMARK_PIXELS_PER_UNIT
    face = face.astype(np.float32) * rng.uniform(0.4, 1.1)
    scene = composite_patches(face, scene, center / LANDMARK_PIXELS_PER_UNIT, radius, rng)
    if rng.random() < 0.5:  # sharpening offsets the blur of degrade_image
        scene = cv2.addWeighted(scene, 2, cv2.blur(scene, (3, 3)), -1, 0)
    target = SimilarityTransform(_PATCH_CENTER + center, cmath.rect(pixels_per_unit, roll))
    return normalize_local_contrast(degrade_image(scene, rng)), target if is_upright else _NO_FACE


def _sample_close_up(dataset: FaceDataset, rng: Generator) -> FloatArray:
    """Return a magnified part of a photograph, such as an eye or hair, and never a whole face."""
    image, landmarks = dataset.sample_face(rng)
    scale = abs(fit_similarity_transform(landmarks).axis) / DETECTOR_PIXELS_PER_UNIT
    scale /= np.exp(rng.uniform(1.1, 2.3))
    roll = rng.normal(0, 0.3) if rng.random() < 0.6 else 7 * rng.random()
    center = complex(*rng.uniform(0.1, 0.9, 2) * len(image))
    transform = SimilarityTransform(center, cmath.rect(scale, roll))
    patch = extract_aligned_patch(image, transform, LANDMARK_PATCH_SIZE, 1.0)
    return normalize_local_contrast(255 - patch if rng.random() < 0.2 else patch)
