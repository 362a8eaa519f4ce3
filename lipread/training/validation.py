"""Frame-level metrics on held-out speakers, for monitoring a training run."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lipread.training.data.dataset import UNLABELED
from lipread.training.data.sampler import SequenceBatch, SequenceSampler
from lipread.training.trainer import get_training_device, move_batch

_SEQUENCE_COUNT = 128
_BATCH_SIZE = 16


def create_validator(
    sampler: SequenceSampler | None, score_batch: Callable[[SequenceBatch], Tensor]
) -> Callable[[], dict[str, float]] | None:
    """Return a function that scores the same augmented sequences of `sampler` on every call."""
    if sampler is None:
        return None
    rng, device = np.random.default_rng(0), get_training_device()
    batches = [
        move_batch(sampler.sample_batch(rng, _BATCH_SIZE), device)
        for _ in range(_SEQUENCE_COUNT // _BATCH_SIZE)
    ]

    def validate() -> dict[str, float]:
        torch.manual_seed(0)
        labels = torch.cat([batch.labels for batch in batches])
        scores = torch.cat([score_batch(batch) for batch in batches])[labels != UNLABELED]
        labels = labels[labels != UNLABELED]
        return {
            "validation_cross_entropy": functional.nll_loss(scores, labels).item(),
            "validation_frame_accuracy": (scores.argmax(1) == labels).float().mean().item(),
        }

    return validate
