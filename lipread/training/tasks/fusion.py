"""Training the fusion network on held-out speakers' encoder outputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lipread.core.types import FloatArray
from lipread.models.fusion import pack_fusion_input
from lipread.text.units import UnitInventory
from lipread.training.augmentation.splicing import choose_random
from lipread.training.config import OptimizationConfig
from lipread.training.data.dataset import UNLABELED
from lipread.training.held_out_scoring import ScoredSequence
from lipread.training.losses import compute_cross_entropy, weight_labels
from lipread.training.networks.fusion import FUSION_TDNN, FusionNetwork
from lipread.training.onnx_export import export_streaming_onnx
from lipread.training.trainer import train_network

_BATCH_SIZE = 16
_STEP_COUNT = 96  # per sequence
_LEARNING_RATE = 1e-2


class _FusionBatch(NamedTuple):
    rows: Tensor
    labels: Tensor


class UnitPriors(NamedTuple):
    """(U,) log priors."""

    audio: FloatArray  # of the audio encoder's posteriors
    visual: FloatArray
    held_out: FloatArray  # of the scored sequences' labels


def train_fusion(
    sequences: Sequence[ScoredSequence],
    units: UnitInventory,
    priors: UnitPriors,
    *,
    steps: int,
    seed: int,
    checkpoint_path: Path,
) -> bytes:
    """Train the fusion network, and return its ONNX graph."""
    torch.manual_seed(seed)
    network = FusionNetwork(units, priors.audio, priors.visual)
    network.register_buffer("label_prior", torch.tensor(priors.held_out), persistent=False)
    left, row_width = FUSION_TDNN.context.left, 2 * len(units) + 3

    def sample_batch(rng: np.random.Generator) -> _FusionBatch:
        rows = np.zeros((_BATCH_SIZE, left + _STEP_COUNT, row_width), np.float32)
        labels = np.full((_BATCH_SIZE, _STEP_COUNT), UNLABELED)
        for index in range(_BATCH_SIZE):
            sequence = choose_random(sequences, rng)
            start = int(rng.integers(max(len(sequence.labels) - _STEP_COUNT, 0) + 1))
            steps = slice(max(start - left, 0), start + _STEP_COUNT)
            packed = pack_fusion_input(sequence.visual[steps], sequence.audio[steps])
            rows[index, max(left - start, 0) :][: len(packed)] = packed
            window_labels = sequence.labels[start : steps.stop]
            labels[index, : len(window_labels)] = window_labels
        return _FusionBatch(torch.from_numpy(rows), torch.from_numpy(labels))

    def compute_loss(batch: _FusionBatch) -> Tensor:
        with torch.autocast(batch.rows.device.type, enabled=False):
            scores = network(batch.rows)[..., : len(units)] + network.get_buffer("label_prior")
            targets = [weight_labels(batch.labels, torch.ones_like(batch.labels))]
            return compute_cross_entropy(scores.log_softmax(2), targets, smoothing=0)

    config = OptimizationConfig(steps=steps, learning_rate=_LEARNING_RATE, seed=seed)
    train_network(network, sample_batch, compute_loss, config, checkpoint_path=checkpoint_path)
    return export_streaming_onnx(network, row_width)
