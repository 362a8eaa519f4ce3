"""Retraining the encoders on a user's clips, to fit the fusion and decoder of an existing model.

Two methods limit forgetting. The loss is shifted by the ratio of the clips' unit prior to the
model's (Menon and others 2021), so the encoders learn neither that digits are more frequent than
the model expects, nor that a word which the clips lack is never said. And fine-tuned weights are
interpolated with the initial ones (Wortsman and others 2022).
"""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from lipread.core.errors import CorpusError
from lipread.core.filesystem import compute_cache_key
from lipread.core.progress import logger
from lipread.models.model_file import ModelFile
from lipread.training.config import AudioTrainingConfig, VisualTrainingConfig
from lipread.training.data.cache import compute_source_hash
from lipread.training.data.corpora import DataPartition, WeightedClips
from lipread.training.data.packing import PackedCorpora, create_noise_bank
from lipread.training.data.preprocessing import PreparedClip
from lipread.training.encoders import (
    load_audio_model,
    load_visual_model,
    replace_audio_encoder,
    replace_visual_encoder,
)
from lipread.training.networks.audio import AudioNetwork
from lipread.training.networks.visual import VisualNetwork
from lipread.training.onnx_export import read_onnx_weights
from lipread.training.tasks.audio import train_audio_model
from lipread.training.tasks.visual import train_visual_model
from lipread.training.trainer import get_training_device

# The default number of steps per clip, and the bounds of the total.
_FINE_TUNING_STEPS = 4, 40, 4000
_FROM_SCRATCH_STEPS = 8, 2000, 20_000
_FINE_TUNING_RATE_SCALE = 0.125
_BATCH_SIZE = 4


def retrain_encoders(
    base: ModelFile,
    clips: Sequence[PreparedClip],
    cache_directory: Path,
    *,
    keep: float | None,
    noise_paths: Sequence[Path],
    steps: int | None,
    seed: int,
) -> ModelFile:
    """Train the visual encoder on the clips with a face, and the audio one on those with a voice.

    The result has the fraction `keep` of the weights of `base`. With None, training starts from
    random weights. Fusion and confidence are unchanged, since fitting them needs held-out speakers.
    """
    torch.set_num_threads(1)  # so that results do not depend on the number of cores
    faces = [clip for clip in clips if clip.has_video]
    voices = [clip for clip in clips if clip.has_audio]
    if not any(clip.words for clip in faces + voices):
        raise CorpusError("no clip has a visible or audible word")
    steps_per_clip, min_steps, max_steps = (
        _FROM_SCRATCH_STEPS if keep is None else _FINE_TUNING_STEPS
    )
    steps = steps or min(max(steps_per_clip * len(clips), min_steps), max_steps)
    rate_scale = 1 if keep is None else _FINE_TUNING_RATE_SCALE
    data = DataPartition(
        [WeightedClips(faces, 1.0)], [WeightedClips(voices, 1.0)], voices, noise_paths
    )
    directory = cache_directory / compute_cache_key(
        compute_source_hash(__name__),
        base.graphs,
        keep is None,
        data.compute_cache_key(),
        steps,
        seed,
    )
    logger.info("training on %d clips with a face and %d with a voice", len(faces), len(voices))
    audio_prior, visual_prior = read_onnx_weights(base.graphs["fusion"])["priors"].float().numpy()
    result = base
    if any(clip.words for clip in faces):
        initial_visual = load_visual_model(base)
        torch.manual_seed(seed)
        visual = dataclasses.replace(
            initial_visual,
            network=VisualNetwork(initial_visual.network.config, base.units)
            if keep is None
            else copy.deepcopy(initial_visual.network),
        )
        packed = PackedCorpora(data.faces, base.units, directory, video_variants=2)
        visual_config = VisualTrainingConfig(batch_size=_BATCH_SIZE)
        train_visual_model(
            visual,
            packed.dataset,
            packed.create_sampler(visual_config.sampler),
            visual_config,
            visual_config.get_optimization(steps, seed, rate_scale),
            checkpoint_path=directory / "lips.pt",
            log_prior=visual_prior,
        )
        _interpolate_weights(visual.network, initial_visual.network, keep or 0.0)
        result = replace_visual_encoder(
            result, visual, mirror_average=base.manifest.visual.mirror_average
        )
    if any(clip.words for clip in voices):
        initial_audio = load_audio_model(base)
        torch.manual_seed(seed)
        audio = dataclasses.replace(
            initial_audio,
            network=AudioNetwork(initial_audio.network.config, base.units)
            if keep is None
            else copy.deepcopy(initial_audio.network),
        )
        packed = PackedCorpora(data.voices, base.units, directory, audio=True)
        audio_config = AudioTrainingConfig(batch_size=_BATCH_SIZE)
        train_audio_model(
            audio,
            packed.dataset,
            packed.create_sampler(audio_config.sampler),
            create_noise_bank(data, get_training_device()),
            audio_config,
            audio_config.get_optimization(steps, seed, rate_scale),
            checkpoint_path=directory / "audio.pt",
            log_prior=audio_prior,
        )
        _interpolate_weights(audio.network, initial_audio.network, keep or 0.0)
        result = replace_audio_encoder(result, audio)
    return result


def _interpolate_weights(network: nn.Module, initial: nn.Module, initial_fraction: float) -> None:
    for weight, initial_weight in zip(
        network.state_dict().values(), initial.state_dict().values(), strict=True
    ):
        if weight.is_floating_point():
            weight.lerp_(initial_weight, initial_fraction)
