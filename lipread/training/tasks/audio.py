"""Training the audio encoder."""

import functools
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from lipread.core.types import FloatArray
from lipread.features.log_mel import MEL_BANDS
from lipread.models.encoder_output import normalize_snr
from lipread.text.units import UnitInventory
from lipread.training.augmentation.audio import AudioAugmenter
from lipread.training.augmentation.distributions import RowRandom
from lipread.training.augmentation.noise import NoiseBank
from lipread.training.config import AudioTrainingConfig, OptimizationConfig
from lipread.training.data.dataset import TrainingDataset
from lipread.training.data.sampler import SequenceBatch, SequenceSampler
from lipread.training.features import normalize_spectra
from lipread.training.losses import MMILoss, compute_cross_entropy, shift_log_prior, weight_labels
from lipread.training.networks.audio import AudioNetwork
from lipread.training.trainer import get_training_device, train_network
from lipread.training.validation import create_validator

_MMI_TOLERANCE_STEPS = 1
_SNR_TABLE_RANGE_DB = 64


@dataclass(frozen=True, eq=False)
class AudioModel:
    """The audio encoder in its trainable form."""

    network: AudioNetwork
    mel_filters: FloatArray
    peak_decay_db_per_second: float | None
    units: UnitInventory

    def compute_features(
        self, augmenter: AudioAugmenter, batch: SequenceBatch
    ) -> tuple[Tensor, Tensor]:
        """Return (B, T, AUDIO_FEATURE_DIM) features and the (B, 1) SNR in decibels."""
        with torch.autocast(batch.labels.device.type, enabled=False):
            mel_power, snr_db = augmenter.augment(batch)
            return normalize_spectra(mel_power, self.peak_decay_db_per_second), snr_db

    def score_batch(self, augmenter: AudioAugmenter, batch: SequenceBatch) -> Tensor:
        """Return (B, T, U) log posteriors."""
        log_posteriors: Tensor = self.network(self.compute_features(augmenter, batch)[0])[0]
        return log_posteriors


def train_audio_model(
    model: AudioModel,
    dataset: TrainingDataset,
    sampler: SequenceSampler,
    noise_bank: NoiseBank,
    config: AudioTrainingConfig,
    optimization: OptimizationConfig,
    *,
    checkpoint_path: Path,
    log_prior: FloatArray,
    validation_sampler: SequenceSampler | None = None,
) -> None:
    """Train `model` in place, so that its posteriors have the unit prior `log_prior`."""
    device = get_training_device()
    dataset = dataset.to_device(device)
    augmenter = AudioAugmenter(dataset, noise_bank, model.mel_filters, config.augmentation, device)
    sampled_prior = sampler.estimate_log_prior(len(model.units))
    prior_shift = torch.tensor(sampled_prior - log_prior, device=device)
    mmi_loss = MMILoss(model.units, sampled_prior, _MMI_TOLERANCE_STEPS, device)
    decibels = range(-_SNR_TABLE_RANGE_DB, _SNR_TABLE_RANGE_DB)
    snr_targets = torch.tensor([float(normalize_snr(snr)) for snr in decibels], device=device)

    def compute_loss(batch: SequenceBatch) -> Tensor:
        features, snr_db = model.compute_features(augmenter, batch)
        present = features[..., 0]
        log_posteriors, normalized_snr = model.network(_mask_spectra(features))
        log_posteriors = shift_log_prior(log_posteriors, prior_shift)
        targets = [weight_labels(batch.labels, present)]
        snr_indices = (snr_db.round().long() + _SNR_TABLE_RANGE_DB).clamp(0, len(snr_targets) - 1)
        snr_errors = (normalized_snr - snr_targets[snr_indices]) * present
        loss: Tensor = compute_cross_entropy(log_posteriors, targets) + snr_errors.square().mean()
        if config.mmi_weight:
            loss = loss + config.mmi_weight * mmi_loss(log_posteriors, targets)
        return loss

    train_network(
        model.network,
        functools.partial(sampler.sample_batch, batch_size=config.batch_size),
        compute_loss,
        optimization,
        checkpoint_path=checkpoint_path,
        validate=create_validator(
            validation_sampler, functools.partial(model.score_batch, augmenter)
        ),
    )


def _mask_spectra(features: Tensor) -> Tensor:
    """Mask frequency bands and short spans, as SpecAugment (Park and others 2019) does."""
    rng = RowRandom(len(features), features.device)
    spectra = features[..., 1:].reshape(*features.shape[:2], -1, MEL_BANDS)
    band_mask = rng.sample_spans(MEL_BANDS, -3, 7, 2)[:, None, None]
    step_mask = rng.sample_spans(features.shape[1], -1, 4, 3)[:, :, None, None]
    return torch.cat([features[..., :1], (spectra * ~(band_mask | step_mask)).flatten(2)], 2)
