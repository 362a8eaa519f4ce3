"""Training the enhancer's mask estimator."""

import copy
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from lipread.core.constants import SAMPLES_PER_STEP
from lipread.core.filesystem import compute_cache_key
from lipread.core.progress import ProgressReporter
from lipread.features.stft import BAND_COUNT, StreamingSTFT, get_band_matrix
from lipread.models.mask_estimator import INPUT_DIM, WINDOW_STEPS, Enhancer
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.text.units import build_unit_inventory
from lipread.training.augmentation.mixing import MixtureSampler
from lipread.training.config import OptimizationConfig
from lipread.training.data.cache import compute_source_hash
from lipread.training.data.corpora import DataPartition, RecipeData
from lipread.training.data.packing import create_noise_bank
from lipread.training.data.scenes import Scene, SceneSampler
from lipread.training.networks.mask_estimator import MaskEstimatorNetwork
from lipread.training.onnx_export import export_onnx
from lipread.training.recipe import DataRecipe
from lipread.training.trainer import train_network

BATCH_SIZE = 8  # windows
LEARNING_RATE = 2.2e-3
_ENVELOPE_LOSS_WEIGHT = 0.25  # relative to the waveform loss
_PHONE_LOSS_WEIGHT = 0.4
_TYPICAL_SPEECH_ENERGY = WINDOW_STEPS / 2  # normalizes the error of a window without speech
# The base network has few speakers on video, so more of its mixtures have synthetic lips.
_BASE_SYNTHETIC_LIPS_PROBABILITY = 0.75
_FINAL_SYNTHETIC_LIPS_PROBABILITY = 0.45
_UNITS = build_unit_inventory()


class EnhancerBatch(NamedTuple):
    inputs: Tensor  # (B, T, INPUT_DIM)
    noisy: Tensor  # (B, T, BIN_COUNT) complex
    clean: Tensor
    phones: Tensor  # (B, T) indices into PHONE_CLASSES


def compute_enhancer_loss(network: MaskEstimatorNetwork, batch: EnhancerBatch) -> Tensor:
    """Sum the log errors of the waveform and the compressed envelope, and the phone losses."""
    gains, lip_phone_logits, phone_logits = network.predict_with_phones(batch.inputs)
    device = gains.device
    with torch.autocast(device.type, enabled=False):
        band_matrix, window = _get_stft_constants(device)
        noisy_power, visibility = batch.inputs[..., :BAND_COUNT], batch.inputs[..., BAND_COUNT]
        clean_power = batch.clean.abs().square() @ band_matrix.T
        energy = clean_power.sum((1, 2))
        has_speech = energy > 0

        residual_spectra = (gains @ band_matrix * batch.noisy - batch.clean).mT
        residual = torch.istft(residual_spectra, len(window), SAMPLES_PER_STEP, window=window)
        waveform_error = residual.square().sum(1) * SAMPLES_PER_STEP
        waveform_error = waveform_error / torch.where(has_speech, energy, _TYPICAL_SPEECH_ENERGY)

        envelope_error = (gains + 1e-4).sqrt() * noisy_power**0.25 - clean_power**0.25
        envelope_norm = torch.where(has_speech[:, None, None], clean_power, noisy_power).sqrt()
        # The clamp covers a window of silent noise without speech.
        envelope_error = envelope_error.square().sum((1, 2)) / envelope_norm.sum((1, 2)).clamp(1e-6)

        lip_phone_loss, phone_loss = (
            functional.cross_entropy(logits.mT, batch.phones, reduction="none")
            for logits in (lip_phone_logits, phone_logits)
        )
        return (
            (waveform_error + 5e-3).log().mean()
            + _ENVELOPE_LOSS_WEIGHT * (envelope_error + 3e-2).log().mean()
            + _PHONE_LOSS_WEIGHT * torch.mean(visibility * lip_phone_loss + phone_loss)
        )


def train_enhancers(
    recipe: DataRecipe,
    data_directory: Path,
    *,
    scene_count: int,
    steps: int,
    fold_steps: int,
    cache_directory: Path,
    jobs: int,
) -> tuple[Enhancer, dict[str, Enhancer]]:
    """Return an enhancer trained on all folds, and for each fold one trained without it.

    Each continues for `fold_steps` from a base network that was trained for `steps` on no fold.
    `scene_count` video scenes are sampled from each fold, and twice as many from the other clips.
    """
    front_end = ModelFile.load(DEFAULT_MODEL_PATH).face_front_end
    data = RecipeData(recipe, data_directory, front_end, cache_directory / "clips", jobs)
    still_crops = np.array(data.still_crops, np.uint8)
    checkpoint_directory = cache_directory / compute_cache_key(
        compute_source_hash(__name__),
        data.select_training(()).compute_cache_key(),
        still_crops.tobytes(),
        (recipe, scene_count, steps, fold_steps),
    )
    torch.manual_seed(recipe.seed)
    rng = np.random.default_rng(recipe.seed)
    progress = ProgressReporter("augmenting video", scene_count * (2 + len(recipe.folds)))

    def sample_video_scenes(partition: DataPartition, count: int) -> list[Scene]:
        sampler, scenes = SceneSampler(partition.faces, _UNITS, torch.tensor(still_crops)), []
        for _ in range(count):
            scenes.append(sampler.sample_scene(rng))
            progress.advance()
        return scenes

    base_data = data.select_training(recipe.folds)
    base_scenes = sample_video_scenes(base_data, 2 * scene_count)
    scenes_by_fold = {
        fold: sample_video_scenes(data.select_held_out([fold]), scene_count)
        for fold in recipe.folds
    }
    create_mixture_sampler = functools.partial(
        MixtureSampler,
        audio_sampler=SceneSampler(base_data.voices, _UNITS),
        noise_bank=create_noise_bank(base_data, torch.device("cpu")),
        units=_UNITS,
    )
    base_network = MaskEstimatorNetwork()
    _train_stage(
        base_network,
        create_mixture_sampler(base_scenes, _BASE_SYNTHETIC_LIPS_PROBABILITY),
        OptimizationConfig(steps=steps, learning_rate=LEARNING_RATE, seed=recipe.seed),
        checkpoint_directory / "enhancer-base.pt",
    )

    def train_on_folds(folds: Iterable[str], name: str) -> Enhancer:
        scenes = base_scenes[:scene_count] + [s for fold in folds for s in scenes_by_fold[fold]]
        return _train_stage(
            copy.deepcopy(base_network),
            create_mixture_sampler(scenes, _FINAL_SYNTHETIC_LIPS_PROBABILITY),
            OptimizationConfig(
                steps=fold_steps, learning_rate=LEARNING_RATE / 3, seed=recipe.seed + 1
            ),
            checkpoint_directory / f"enhancer-{name}.pt",
        )

    return train_on_folds(recipe.folds, "final"), {
        fold: train_on_folds([other for other in recipe.folds if other != fold], f"without-{fold}")
        for fold in recipe.folds
    }


def _train_stage(
    network: MaskEstimatorNetwork,
    mixtures: MixtureSampler,
    config: OptimizationConfig,
    checkpoint_path: Path,
) -> Enhancer:
    train_network(
        network,
        functools.partial(_sample_batch, mixtures),
        functools.partial(compute_enhancer_loss, network),
        config,
        checkpoint_path=checkpoint_path,
    )
    return Enhancer(export_onnx(network, torch.ones(1, WINDOW_STEPS, INPUT_DIM), dynamic_axes=(1,)))


def _sample_batch(mixtures: MixtureSampler, rng: Generator) -> EnhancerBatch:
    torch.default_generator.manual_seed(int(rng.integers(2**31)))  # for the noise bank
    fields = zip(*(mixtures.sample_mixture(rng) for _ in range(BATCH_SIZE)), strict=True)
    inputs, noisy, clean, labels = map(np.stack, fields)
    arrays = inputs, noisy, clean, np.take(_UNITS.phone_ids, labels)
    return EnhancerBatch(*map(torch.from_numpy, arrays))


@functools.cache
def _get_stft_constants(device: torch.device) -> tuple[Tensor, Tensor]:
    band_matrix, window = get_band_matrix(), StreamingSTFT().window
    return torch.tensor(band_matrix, device=device), torch.tensor(window, device=device)
