"""Fitting everything that follows the encoders: fusion, the decoder and verification."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from lipread.core.types import FloatArray
from lipread.models.fusion import FusionConfig
from lipread.models.inference_sessions import InferenceSessions
from lipread.models.model_file import ModelFile
from lipread.training.calibration.decoder import CalibrationExample, calibrate_decoder
from lipread.training.calibration.verification import calibrate_verification
from lipread.training.data.sampler import compute_log_prior
from lipread.training.held_out_scoring import ScoredSequence
from lipread.training.networks.fusion import FUSION_TDNN
from lipread.training.tasks.fusion import UnitPriors, train_fusion

_MIN_VERIFICATION_SNR_DB = 8.0  # noisier examples would loosen the thresholds


def fit_fusion(
    model_file: ModelFile,
    sequences: Sequence[ScoredSequence],
    *,
    audio_prior: FloatArray,
    visual_prior: FloatArray,
    steps: int,
    seed: int,
    checkpoint_path: Path,
) -> ModelFile:
    """Return the model with a fusion network and a unit prior fitted on `sequences`."""
    units = model_file.units
    log_prior = compute_log_prior([sequence.labels for sequence in sequences], len(units))
    priors = UnitPriors(audio_prior, visual_prior, log_prior)
    graph = train_fusion(
        sequences, units, priors, steps=steps, seed=seed, checkpoint_path=checkpoint_path
    )
    return dataclasses.replace(
        model_file.with_manifest(fusion=FusionConfig(context=FUSION_TDNN.context)),
        graphs=model_file.graphs | {"fusion": graph},
        log_prior=log_prior,
    )


def fuse_sequences(
    model_file: ModelFile, sequences: Sequence[ScoredSequence]
) -> list[CalibrationExample]:
    fusion = InferenceSessions(model_file).fusion
    return [
        CalibrationExample(fusion.fuse(sequence.visual, sequence.audio), sequence.words)
        for sequence in sequences
    ]


def calibrate_model(model_file: ModelFile, sequences: Sequence[ScoredSequence]) -> ModelFile:
    """Return the model with decoder and verification settings fitted on `sequences`."""
    sequences = [sequence for sequence in sequences if not sequence.is_oversampled]
    examples = fuse_sequences(model_file, sequences)
    model_file = model_file.with_manifest(decoder=calibrate_decoder(model_file, examples))
    clear_examples = [
        example
        for example, sequence in zip(examples, sequences, strict=True)
        if sequence.snr_db >= _MIN_VERIFICATION_SNR_DB
    ]
    return model_file.with_manifest(verification=calibrate_verification(model_file, clear_examples))
