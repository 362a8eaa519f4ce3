"""Building a model from a recipe.

Each network's checkpoint is keyed on the data, the settings and the source code behind it, so a
rerun resumes where the last run stopped and never reuses a stale result.
"""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import librosa
import numpy as np
import torch

from lipread.core.constants import SAMPLE_RATE
from lipread.core.errors import CorpusError
from lipread.core.filesystem import compute_cache_key, compute_file_hash
from lipread.core.progress import logger
from lipread.core.types import FloatArray, Image
from lipread.features.log_mel import FFT_SIZE, MEL_BANDS
from lipread.models.model_file import ModelFile
from lipread.models.task_config import AdaptationConfig
from lipread.text.units import UnitInventory, build_unit_inventory
from lipread.training.calibration.model import calibrate_model, fit_fusion
from lipread.training.config import VisualNetworkConfig
from lipread.training.data.cache import compute_source_hash
from lipread.training.data.corpora import DataPartition, RecipeData
from lipread.training.data.packing import PackedCorpora, create_noise_bank
from lipread.training.encoders import (
    load_audio_model,
    replace_audio_encoder,
    replace_visual_encoder,
)
from lipread.training.held_out_scoring import score_held_out
from lipread.training.networks.audio import AudioNetwork
from lipread.training.networks.visual import VisualNetwork
from lipread.training.recipe import Recipe
from lipread.training.tasks.audio import AudioModel, train_audio_model
from lipread.training.tasks.visual import VisualModel, fit_eigenmotions, train_visual_model
from lipread.training.trainer import get_training_device
from lipread.training.warm_start import warm_start_audio_network

Encoder = TypeVar("Encoder", VisualModel, AudioModel)

_MEL_RANGE_HZ = (60.0, 7600.0)
_MEL_GAIN = 100
_VIDEO_VARIANTS = 3
_FINAL_RATE_SCALE = 0.3  # of the learning rate, in the steps that add the held-out speakers


class _Partitions(NamedTuple):
    training: DataPartition
    held_out: DataPartition
    complete: DataPartition


class _TrainedEncoders(NamedTuple, Generic[Encoder]):
    held_out: Encoder  # trained without the held-out speakers
    final: Encoder
    log_prior: FloatArray


def build_models(
    recipe: Recipe, data_directory: Path, base: ModelFile, *, cache_directory: Path, jobs: int
) -> tuple[ModelFile, ModelFile]:
    """Return the model trained on all speakers, and the one trained without the held-out ones.

    Both have the face front end of `base`, and the fusion and calibration of the second.
    """
    logger.info("1/4 preparing clips")
    data = RecipeData(recipe, data_directory, base.face_front_end, cache_directory / "clips", jobs)
    partitions = _Partitions(
        data.select_training(recipe.folds),
        data.select_held_out(recipe.folds),
        data.select_training(()),
    )
    if not all(any(clips for clips, _ in partition.faces) for partition in partitions):
        raise CorpusError("a recipe needs clips with a face both inside and outside its folds")
    torch.set_num_threads(jobs)
    units = build_unit_inventory()
    directory = cache_directory / compute_cache_key(
        [partition.compute_cache_key() for partition in partitions], recipe.seed
    )
    logger.info("2/4 training the visual encoder")
    visual = _train_visual_encoders(recipe, partitions, data.still_crops, units, directory)
    logger.info("3/4 training the audio encoder")
    audio = _train_audio_encoders(recipe, partitions, units, directory)
    logger.info("4/4 fitting fusion and the decoder on held-out speakers")
    sequences = score_held_out(
        visual.held_out,
        audio.held_out,
        partitions.held_out,
        directory,
        sequence_count=recipe.tuning_takes,
        seed=recipe.seed,
    )
    model_file = fit_fusion(
        base.with_manifest(units=units.names, adaptation=AdaptationConfig()),
        sequences,
        audio_prior=audio.log_prior,
        visual_prior=visual.log_prior,
        steps=recipe.fusion_steps,
        seed=recipe.seed,
        checkpoint_path=directory
        / compute_cache_key(compute_source_hash(__name__), recipe)
        / "fusion.pt",
    )
    held_out = _install_encoders(model_file, visual.held_out, audio.held_out, partitions.training)
    held_out = calibrate_model(held_out, sequences)
    return _install_encoders(held_out, visual.final, audio.final, partitions.complete), held_out


def create_mel_filters() -> FloatArray:
    """Return the (FFT_SIZE / 2 + 1, MEL_BANDS) filter bank."""
    low, high = _MEL_RANGE_HZ
    bank = librosa.filters.mel(
        sr=SAMPLE_RATE, n_fft=FFT_SIZE, n_mels=MEL_BANDS, fmin=low, fmax=high, htk=True
    )
    return np.ascontiguousarray(bank.T * _MEL_GAIN, np.float32)


def _train_visual_encoders(
    recipe: Recipe,
    partitions: _Partitions,
    still_crops: Sequence[Image],
    units: UnitInventory,
    directory: Path,
) -> _TrainedEncoders[VisualModel]:
    config = recipe.lip_training
    packed = PackedCorpora(
        partitions.complete.faces,
        units,
        directory,
        video_variants=_VIDEO_VARIANTS,
        still_crops=still_crops,
    )
    training, validation, complete = (
        packed.create_sampler(config.sampler, partition.faces) for partition in partitions
    )
    basis = fit_eigenmotions(packed.dataset, training, recipe.lip_network.eigenmotion_count)
    log_prior = training.estimate_log_prior(len(units))
    # Each stage's key includes those of the stages before it.
    source_hash = compute_source_hash(train_visual_model.__module__, PackedCorpora.__module__)
    key = compute_cache_key(source_hash, config, np.asarray(still_crops).tobytes())
    teachers: list[VisualNetwork] = []

    def create_model(network_config: VisualNetworkConfig) -> VisualModel:
        torch.manual_seed(recipe.seed)
        return VisualModel(VisualNetwork(network_config, units), basis, units)

    def train(name: str, model: VisualModel, steps: int, *, is_final: bool = False) -> VisualModel:
        nonlocal key
        key = compute_cache_key(key, model.network.config, steps)
        train_visual_model(
            model,
            packed.dataset,
            complete if is_final else training,
            config,
            config.get_optimization(steps, recipe.seed + is_final, _FINAL_RATE_SCALE**is_final),
            checkpoint_path=directory / key / f"{name}.pt",
            log_prior=log_prior,
            validation_sampler=None if is_final else validation,
            teachers=() if is_final else teachers,
        )
        return model

    if teacher_config := recipe.lip_teacher_network:
        teachers = [
            train("lips-teacher", create_model(teacher_config), recipe.lip_teacher_steps).network
        ]
    held_out = train("lips", create_model(recipe.lip_network), recipe.lip_steps)
    final = train("lips-final", copy.deepcopy(held_out), recipe.lip_fold_steps, is_final=True)
    return _TrainedEncoders(held_out, final, log_prior)


def _train_audio_encoders(
    recipe: Recipe, partitions: _Partitions, units: UnitInventory, directory: Path
) -> _TrainedEncoders[AudioModel]:
    config, device = recipe.audio_training, get_training_device()
    packed = PackedCorpora(partitions.complete.voices, units, directory, audio=True)
    training, validation, complete = (
        packed.create_sampler(config.sampler, partition.voices) for partition in partitions
    )
    log_prior = training.estimate_log_prior(len(units))
    source_hash = compute_source_hash(warm_start_audio_network.__module__, PackedCorpora.__module__)
    start_hash = recipe.audio_start and compute_file_hash(recipe.audio_start)
    key = compute_cache_key(
        source_hash, config, recipe.audio_network, recipe.audio_steps, start_hash
    )
    train = functools.partial(
        train_audio_model, dataset=packed.dataset, config=config, log_prior=log_prior
    )
    torch.manual_seed(recipe.seed)
    held_out = AudioModel(
        AudioNetwork(recipe.audio_network, units), create_mel_filters(), None, units
    )
    if recipe.audio_start:
        source = load_audio_model(ModelFile.load(recipe.audio_start))
        warm_start_audio_network(held_out.network, units, source)
    train(
        held_out,
        sampler=training,
        noise_bank=create_noise_bank(partitions.training, device),
        optimization=config.get_optimization(recipe.audio_steps, recipe.seed),
        checkpoint_path=directory / key / "audio.pt",
        validation_sampler=validation,
    )
    final = copy.deepcopy(held_out)
    train(
        final,
        sampler=complete,
        noise_bank=create_noise_bank(partitions.complete, device),
        optimization=config.get_optimization(
            recipe.audio_fold_steps, recipe.seed + 1, _FINAL_RATE_SCALE
        ),
        checkpoint_path=directory
        / compute_cache_key(key, recipe.audio_fold_steps)
        / "audio-final.pt",
    )
    return _TrainedEncoders(held_out, final, log_prior)


def _install_encoders(
    model_file: ModelFile, visual: VisualModel, audio: AudioModel, data: DataPartition
) -> ModelFile:
    clips = (clip for corpus in (*data.faces, *data.voices) for clip in corpus.clips)
    speakers = tuple(sorted({clip.utterance.speaker for clip in clips}))
    model_file = replace_audio_encoder(replace_visual_encoder(model_file, visual), audio)
    return dataclasses.replace(model_file.with_manifest(speakers=speakers), word_models=None)
