"""Training the visual encoder."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lipread.core.constants import STEPS_PER_FRAME
from lipread.core.types import FloatArray
from lipread.features.pca import compute_principal_axes
from lipread.text.units import UnitInventory
from lipread.training.augmentation.distributions import RowRandom
from lipread.training.augmentation.video import MILD_VIDEO_AUGMENTATION, augment_video
from lipread.training.config import (
    OptimizationConfig,
    VideoAugmentationConfig,
    VisualTrainingConfig,
)
from lipread.training.data.dataset import TrainingDataset
from lipread.training.data.sampler import SequenceBatch, SequenceSampler
from lipread.training.features import compute_visual_features
from lipread.training.losses import (
    MMILoss,
    compute_cross_entropy,
    compute_distillation_loss,
    shift_log_prior,
    weight_labels,
)
from lipread.training.networks.visual import VisualNetwork
from lipread.training.trainer import get_training_device, move_batch, train_network
from lipread.training.validation import create_validator

_EIGENMOTION_BATCHES, _EIGENMOTION_BATCH_SIZE = 12, 16
_MMI_TOLERANCE_STEPS = 2
_STREAM_DROPOUT = 0.1  # the probability that a sequence loses its flow, or else its appearance


@dataclass(frozen=True, eq=False)
class VisualModel:
    """The visual encoder in its trainable form."""

    network: VisualNetwork
    eigenmotion_basis: FloatArray
    units: UnitInventory

    def score_batch(
        self,
        dataset: TrainingDataset,
        batch: SequenceBatch,
        augmentation: VideoAugmentationConfig = MILD_VIDEO_AUGMENTATION,
    ) -> Tensor:
        """Return (B, T, U) log posteriors."""
        basis = torch.tensor(self.eigenmotion_basis, device=batch.labels.device)
        inputs = _compute_inputs(dataset, batch, augmentation, basis)
        log_posteriors: Tensor = self.network(*inputs, batch.visibility_mask, None)
        return log_posteriors


def fit_eigenmotions(dataset: TrainingDataset, sampler: SequenceSampler, count: int) -> FloatArray:
    """Return the (FLOW_DIM, count) whitened principal axes of augmented flow."""
    rng, flows = np.random.default_rng(0), []
    torch.manual_seed(0)
    for _ in range(_EIGENMOTION_BATCHES):
        batch = sampler.sample_batch(rng, _EIGENMOTION_BATCH_SIZE)
        batch = move_batch(batch, dataset.mouth_rois.device)
        rois = augment_video(dataset, batch, VideoAugmentationConfig())
        flows.append(compute_visual_features(rois, batch.visibility_mask)[1][batch.visibility_mask])
    return compute_principal_axes(torch.cat(flows).cpu().numpy(), count, 1.0)


def train_visual_model(
    model: VisualModel,
    dataset: TrainingDataset,
    sampler: SequenceSampler,
    config: VisualTrainingConfig,
    optimization: OptimizationConfig,
    *,
    checkpoint_path: Path,
    log_prior: FloatArray,
    validation_sampler: SequenceSampler | None = None,
    teachers: Sequence[VisualNetwork] = (),
) -> None:
    """Train `model` in place, so that its posteriors have the unit prior `log_prior`.

    The teachers must use the model's eigenmotion basis.
    """
    device = get_training_device()
    dataset = dataset.to_device(device)
    basis = torch.tensor(model.eigenmotion_basis, device=device)
    sampled_prior = sampler.estimate_log_prior(len(model.units))
    prior_shift = torch.tensor(sampled_prior - log_prior, device=device)
    mmi_loss = MMILoss(model.units, sampled_prior, _MMI_TOLERANCE_STEPS, device)
    teachers = [teacher.to(device).eval() for teacher in teachers]

    def compute_loss(batch: SequenceBatch) -> Tensor:
        rng, present = RowRandom(len(batch.labels), device), batch.visibility_mask
        appearance, eigenmotions = _compute_inputs(dataset, batch, config.augmentation, basis)
        # Mixup (Zhang and others 2018) with the previous row, by the lesser of a Beta(1/2, 1/2)
        # variable and its complement.
        weights = config.mixup * rng.sample_uniform(0, math.pi / 4, 1).sin().square()
        weights = weights * present * present.roll(1, 0)
        appearance = appearance.lerp(appearance.roll(1, 0), weights[..., None, None, None])
        eigenmotions = eigenmotions.lerp(eigenmotions.roll(1, 0), weights[..., None])
        targets = [
            weight_labels(labels, frame_weights.repeat_interleave(STEPS_PER_FRAME, 1))
            for labels, frame_weights in (
                (batch.labels, present.float() - weights),
                (batch.labels.roll(1, 0), weights),
            )
        ]
        keep_mask = _sample_keep_mask(rng, present.shape[1], config.time_mask_count)
        inputs = appearance, eigenmotions, present, keep_mask
        log_posteriors = shift_log_prior(model.network(*inputs), prior_shift)
        loss = compute_cross_entropy(log_posteriors, targets)
        if config.mmi_weight:
            loss = loss + config.mmi_weight * mmi_loss(log_posteriors, targets)
        if teachers:
            with torch.no_grad():
                expected = torch.stack([teacher(*inputs) for teacher in teachers]).mean(0)
                expected = shift_log_prior(expected, prior_shift)
            mask = present.repeat_interleave(STEPS_PER_FRAME, 1)
            distillation = compute_distillation_loss(log_posteriors, expected, mask)
            loss = loss + config.distillation_weight * distillation
        return loss

    train_network(
        model.network,
        functools.partial(sampler.sample_batch, batch_size=config.batch_size),
        compute_loss,
        optimization,
        checkpoint_path=checkpoint_path,
        validate=create_validator(
            validation_sampler, functools.partial(model.score_batch, dataset)
        ),
    )


def _compute_inputs(
    dataset: TrainingDataset, batch: SequenceBatch, config: VideoAugmentationConfig, basis: Tensor
) -> tuple[Tensor, Tensor]:
    with torch.autocast(basis.device.type, enabled=False):
        rois = augment_video(dataset, batch, config)
        appearance, flow = compute_visual_features(rois, batch.visibility_mask)
        return appearance, (flow @ basis).asinh()


def _sample_keep_mask(rng: RowRandom, frame_count: int, time_mask_count: int) -> Tensor:
    """Mask short spans (Ma and others 2022), and sometimes one stream, so that both are learned."""
    choices = rng.sample_uniform(0, 1, 1)
    streams = torch.stack([choices > _STREAM_DROPOUT, choices < 1 - _STREAM_DROPOUT], 2)
    return streams & ~rng.sample_spans(frame_count, 0, 4, time_mask_count)[..., None]
