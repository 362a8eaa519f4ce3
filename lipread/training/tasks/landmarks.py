"""Training the landmark network on model-labelled photographs."""

import cmath
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from lipread.core.types import FloatArray, Points
from lipread.face.alignment import (
    LANDMARK_MESH_INDICES,
    MOUTH_LANDMARKS,
    SimilarityTransform,
    fit_similarity_transform,
)
from lipread.face.landmarks import LANDMARK_PATCH_SIZE, standardize_patch
from lipread.training.augmentation.image import (
    FaceDataset,
    composite_patches,
    degrade_image,
    extract_landmark_patch,
)
from lipread.training.config import OptimizationConfig
from lipread.training.networks.face import LandmarkNetwork
from lipread.training.onnx_export import export_onnx
from lipread.training.trainer import train_network

BATCH_SIZE = 64
LEARNING_RATE = 3e-3
_COORDINATE_LOSS_WEIGHT = 15
_LANDMARK_COUNT = len(LANDMARK_MESH_INDICES)
# The mouth crop is aligned to the landmarks up to those of the mouth, so they weigh more.
_LANDMARK_WEIGHTS = np.where(np.arange(_LANDMARK_COUNT) < MOUTH_LANDMARKS.stop, 2.0, 0.6)


class LandmarkBatch(NamedTuple):
    patches: Tensor  # (B, 1, H, W)
    targets: Tensor  # laid out as the network's output; NaN where there is no target
    landmark_weights: Tensor  # (landmarks,)


def train_landmarks(faces_path: Path, *, steps: int, seed: int, checkpoint_path: Path) -> bytes:
    """Train on the output of pipelines/label_faces.py, and return the network as ONNX."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    network = LandmarkNetwork()
    train_network(
        network,
        functools.partial(_sample_batch, FaceDataset(faces_path)),
        functools.partial(_compute_loss, network),
        OptimizationConfig(steps=steps, learning_rate=LEARNING_RATE, seed=seed),
        checkpoint_path=checkpoint_path,
    )
    return export_onnx(network, torch.zeros(2, 1, *LANDMARK_PATCH_SIZE))


def _compute_loss(network: LandmarkNetwork, batch: LandmarkBatch) -> Tensor:
    outputs = network(batch.patches.contiguous(memory_format=torch.channels_last))
    has_target, targets = ~batch.targets.isnan(), batch.targets.nan_to_num()
    classification_loss = functional.binary_cross_entropy_with_logits(
        outputs[:, :2], targets[:, :2], weight=has_target[:, :2].float()
    )
    errors = (outputs - targets)[:, 2:].unflatten(1, (_LANDMARK_COUNT, 2))
    distances = errors.square().sum(2).add(1e-5).sqrt()
    coordinate_loss = (distances * batch.landmark_weights * has_target[:, 2:3]).mean()
    loss: Tensor = classification_loss + _COORDINATE_LOSS_WEIGHT * coordinate_loss
    return loss


def _sample_batch(dataset: FaceDataset, rng: Generator) -> LandmarkBatch:
    patches, targets = zip(*(_sample_example(dataset, rng) for _ in range(BATCH_SIZE)), strict=True)
    arrays = np.stack(patches)[:, None], np.stack(targets), _LANDMARK_WEIGHTS
    return LandmarkBatch(*(torch.tensor(array, dtype=torch.float32) for array in arrays))


def _sample_example(dataset: FaceDataset, rng: Generator) -> tuple[FloatArray, FloatArray]:
    """Return a patch and its targets: a misaligned face, an occluded face, or no face."""
    targets = np.full(2 + 2 * _LANDMARK_COUNT, np.nan, np.float32)
    if rng.random() < 0.15:
        patch, targets[0] = dataset.sample_background(rng), 0
    else:
        patch, landmarks = _sample_misaligned_face(dataset, rng)
        targets[:2] = 1
        targets[2:] = landmarks.astype(np.complex64).view(np.float32)
        if (selector := rng.random()) < 0.25:
            # Glasses, hair and microphones lie away from the mouth, and do not count as covering.
            offset = (0.55 + 0.5 * rng.random()) * cmath.exp(7j * rng.random())
            is_covered = selector < 0.12
            center = landmarks[MOUTH_LANDMARKS].mean() + (0.1 * offset if is_covered else offset)
            radius = rng.uniform(0.3, 0.6) if is_covered else rng.uniform(0.1, 0.35)
            occluder = dataset.sample_background(rng) * rng.random() ** 2
            occluder += rng.choice([rng.uniform(0, 255), patch.mean()]) - occluder.mean()
            patch = composite_patches(occluder, patch, center, radius, rng)
            targets[1] = not is_covered
    return standardize_patch(degrade_image(patch, rng)), targets


def _sample_misaligned_face(dataset: FaceDataset, rng: Generator) -> tuple[FloatArray, Points]:
    image, landmarks = dataset.sample_face(rng)
    # At run time most patches are aligned by the previous frame, and some by the coarser detector.
    x, y, zoom, roll = rng.normal(size=4) * (1.0 if rng.random() < 0.35 else 0.3)
    exact = fit_similarity_transform(landmarks)
    axis = exact.axis * cmath.exp(complex(0.16 * zoom, 0.22 * roll))
    prior = SimilarityTransform(exact.center + 0.14 * axis * complex(x, y), axis)
    patch = extract_landmark_patch(image, prior)
    if rng.random() < 0.6:  # the photographs are aligned, so their borders would reveal the pose
        center = (exact.center - prior.center) / axis
        radius = rng.uniform(0.85, 1.1) * abs(exact.axis / axis)
        patch = composite_patches(patch, dataset.sample_background(rng), center, radius, rng)
    return patch, (landmarks - prior.center) / axis
