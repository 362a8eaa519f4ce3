"""Batched video augmentation: other face shapes, poses, skin, lighting and cameras."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lipread.face.mouth_roi import CROP_SIZE
from lipread.features.visual import ROI_GRID, ROI_SHAPE
from lipread.training.augmentation.distributions import RowRandom
from lipread.training.config import VideoAugmentationConfig
from lipread.training.data.dataset import TrainingDataset, gather_rows
from lipread.training.data.sampler import SequenceBatch

MILD_VIDEO_AUGMENTATION = VideoAugmentationConfig(
    warp_strength=0.3,
    motion_scale_deviation=0,
    compression_probability=0.2,
    texture_probability=0,
    occlusion_probability=0,
)


def augment_video(
    dataset: TrainingDataset, batch: SequenceBatch, config: VideoAugmentationConfig
) -> Tensor:
    """Return the batch's (B, N, H, W) mouth ROIs, as whole numbers from 0 to 255."""
    rng = RowRandom(len(batch.labels), batch.labels.device)
    variant_count, frame_count = dataset.mouth_rois.shape[:2]
    variants = rng.sample_integers(max(variant_count - 1, 1), 1, 1) + int(variant_count > 1)
    variants *= rng.sample_bernoulli(config.compression_probability, 1, 1)
    crops = gather_rows(
        dataset.mouth_rois.flatten(0, 1), batch.video_frames + variants * frame_count
    )
    weights = batch.video_weights[..., None, None]
    crops = torch.addcmul(crops[:, :, 0] * (1 - weights), crops[:, :, 1], weights)
    grid = _sample_warp(rng, crops.shape[1], config.warp_strength)
    rois = _sample_crops(crops, grid)
    means = rois.mean(1, keepdim=True)
    rois = means.lerp(rois, rng.sample_normal(config.motion_scale_deviation, 1, 1, 1).exp())
    if config.texture_probability:
        textures = means.roll(2, 0)
        if len(stills := dataset.still_crops):
            stills = gather_rows(stills, rng.sample_integers(len(stills), 1)).float()
            stills = _sample_crops(stills, grid.mean(1, keepdim=True))
            textures = torch.where(rng.sample_bernoulli(0.6, 1, 1, 1), stills, textures)
        rois = rois * _sample_ratio_images(means, textures, rng, config.texture_probability)
    if config.occlusion_probability:
        rois = _freeze_patches(rois, rng, config.occlusion_probability)
    return _simulate_camera(rois, rng)


def _sample_warp(rng: RowRandom, frame_count: int, strength: float) -> Tensor:
    """Return each ROI pixel's (x, y) source in the crop, from -1 to 1: (B, N, H, W, 2)."""
    x, y = _get_roi_grid(rng.device)
    x = x * (1 - 2 * rng.sample_bernoulli(0.5, 1, 1).float())
    strengths = strength * rng.sample_uniform(0.4, 1.3, 1, 1)
    width, height, shear, yaw, smile, pitch, taper, zoom, roll, left, down = (
        rng.sample_normal(1, 11, 1, 1) * strengths[:, None]
    ).unbind(1)
    elastic = _sample_smooth_field(rng, 1.3, (2, 5, 6)) * strengths[:, None]
    # A camera above the face foreshortens the chin, and a camera below it the nose.
    warped_y = y * (0.1 * height + 0.004 * pitch * y).exp() + 0.0024 * smile * (x * x - 270)
    warped_x = x * (0.08 * width + 0.002 * taper * y).exp() + 0.06 * shear * y
    warped_x = warped_x + 0.0024 * yaw * (x * x - 400)
    shape = torch.complex(warped_x + elastic[:, 0], warped_y + elastic[:, 1])

    def sample_drift(deviation: float, period: int) -> Tensor:
        knots = rng.sample_normal(deviation, 2, frame_count // period + 2)
        knots *= rng.sample_uniform(0, 1, 1, 1) * min(2 * strength, 1)
        drift = functional.interpolate(knots, frame_count, mode="linear", align_corners=True)
        return torch.complex(drift[:, 0], drift[:, 1])

    # Head motion, and the jitter of the tracker.
    log_axes = torch.complex(0.07 * zoom, 0.05 * roll)[:, 0]
    axes = (log_axes + sample_drift(0.03, 12) + sample_drift(0.004, 1)).exp()
    centers = torch.complex(1.8 * left, 2 * down)[:, 0]
    centers = centers + sample_drift(1.6, 10) + sample_drift(0.5, 3) + sample_drift(0.25, 1)
    scale = 2 / (CROP_SIZE[0] - 1)
    points = shape[:, None] * (scale * axes[..., None, None]) + scale * centers[..., None, None]
    return torch.view_as_real(points)


def _sample_crops(crops: Tensor, grid: Tensor) -> Tensor:
    """Resample (B, N, 96, 96) crops at the (B, N, H, W, 2) grid."""
    rois = functional.grid_sample(
        crops.flatten(0, 1)[:, None], grid.flatten(0, 1), padding_mode="border", align_corners=True
    )
    return rois.view(grid.shape[:-1])


def _sample_ratio_images(
    sources: Tensor, targets: Tensor, rng: RowRandom, probability: float
) -> Tensor:
    """Return gains that move each face toward another's texture (Liu, Shan and Zhang 2001)."""
    log_sources, log_targets = (
        (faces / (faces.mean((2, 3), keepdim=True) + 1e-3) + 0.1).log()
        for faces in (sources, targets)
    )
    fractions = rng.sample_uniform(0.3, 1, 1, 1, 1) * rng.sample_bernoulli(probability, 1, 1, 1)
    return (fractions * (log_targets - log_sources).clamp(-1, 0.7)).exp()


def _freeze_patches(rois: Tensor, rng: RowRandom, probability: float) -> Tensor:
    """Hold a rectangle still, so that the network relies on no single part of the mouth."""
    rows, columns = (rng.sample_spans(size, 5, 0.45 * size, 1) for size in ROI_SHAPE)
    mask = rows[:, :, None] & columns[:, None] & rng.sample_bernoulli(probability, 1, 1)
    return torch.where(mask[:, None], rois[:, :1], rois)


def _simulate_camera(rois: Tensor, rng: RowRandom) -> Tensor:
    """Apply uneven lighting, gamma, blur or sharpening, underexposure and sensor noise."""
    rois = (rois * _sample_smooth_field(rng, 0.16, (1, 3, 3)).exp()).clamp(min=1)
    rois = (rois / rois.mean((1, 2, 3), keepdim=True)) ** rng.sample_normal(0.3, 1, 1, 1).exp()
    vertical, horizontal = (_sample_blur(rng, size) for size in ROI_SHAPE)
    blurred = (vertical[:, None] @ rois).flatten(1, 2) @ horizontal.mT
    choices = rng.sample_uniform(0, 1, 1, 1, 1)
    rois = rois.lerp(blurred.view_as(rois), (choices < 0.35).float() - (choices > 0.85).float())
    is_dim = rng.sample_bernoulli(0.35, 1, 1, 1)
    exposures = (
        rng.sample_uniform(70, 160, 1, 1, 1) * rng.sample_uniform(0.25, 1, 1, 1, 1) ** is_dim
    )
    noise = torch.randn_like(rois) * (rng.sample_uniform(0, 2.5, 1, 1, 1) * is_dim)
    return torch.addcmul(noise, rois, exposures).clamp(0, 255).round()


def _sample_blur(rng: RowRandom, size: int) -> Tensor:
    """Return (B, size, size) Gaussian blur matrices."""
    positions = torch.arange(size, device=rng.device)
    distances = (positions[:, None] - positions) / rng.sample_uniform(0.4, 1.3, 1, 1)
    return (-distances.square() / 2).softmax(2)


def _sample_smooth_field(rng: RowRandom, deviation: float, shape: tuple[int, int, int]) -> Tensor:
    """Upsample Gaussian noise of `shape` (channels, rows, columns) to (B, channels, H, W)."""
    knots = rng.sample_normal(deviation, *shape)
    field: Tensor = functional.interpolate(knots, ROI_SHAPE, mode="bicubic")
    return field


@functools.cache
def _get_roi_grid(device: torch.device) -> Tensor:
    return torch.tensor(
        np.stack([ROI_GRID.real, ROI_GRID.imag]), dtype=torch.float32, device=device
    )
