"""The optimization loop of all networks: seeded, resumable, on a CPU or a CUDA GPU."""

import functools
import json
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from lipread.core.errors import ModelError
from lipread.core.filesystem import open_atomic
from lipread.core.progress import ProgressReporter, logger
from lipread.training.config import OptimizationConfig
from lipread.training.optimizer import Muon

# A batch is a NamedTuple of tensors.
Batch = TypeVar("Batch", bound=tuple[Tensor, ...])

CHECKPOINT_INTERVAL_SECONDS = 30.0
_LOG_INTERVAL_STEPS = 50
_VALIDATION_COUNT = 10  # per run
_WARMUP_FRACTION = 0.05
_DECAY_FRACTION = 0.7
_MAX_GRADIENT_NORM = 2.0
_MIN_MUON_ROWS = 16
_MAX_LOADER_WORKERS = 6


def get_training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def move_batch(batch: Batch, device: torch.device) -> Batch:
    return type(batch)(*(tensor.to(device, non_blocking=True) for tensor in batch))


def train_network(
    network: nn.Module,
    sample_batch: Callable[[np.random.Generator], Batch],
    compute_loss: Callable[[Batch], Tensor],
    config: OptimizationConfig,
    *,
    checkpoint_path: Path,
    validate: Callable[[], Mapping[str, float]] | None = None,
) -> None:
    """Train `network` in place, resuming from `checkpoint_path` if it exists.

    `sample_batch` runs on the CPU. `compute_loss` gets the batch on the training device, under
    autocast. The metrics of `validate` are logged, and appended to a .jsonl file beside the
    checkpoint. The network ends on the CPU, in evaluation mode.

    All randomness in a step derives from (seed, step), so on a CPU a resumed run ends with the
    same weights as an uninterrupted one.
    """
    device, name = get_training_device(), checkpoint_path.stem
    network.to(device).train()
    use_bfloat16 = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    optimizers = _create_optimizers(network, config, use_bfloat16)
    schedule = functools.partial(_get_learning_rate_factor, step_count=config.steps)
    schedulers = [
        torch.optim.lr_scheduler.LambdaLR(optimizer, schedule) for optimizer in optimizers
    ]
    components: list[Any] = [network, *optimizers, *schedulers]
    first_step = _load_checkpoint(checkpoint_path, components)
    progress = ProgressReporter(name, config.steps, completed=first_step)
    checkpoint_time, losses, mean_loss = time.monotonic(), [], np.nan
    validation_steps = np.linspace(0, config.steps, _VALIDATION_COUNT + 1).round().tolist()
    batches = _create_loader(sample_batch, config, first_step, device)
    for step, (torch_seed, batch) in enumerate(batches, first_step + 1):
        torch.manual_seed(torch_seed)
        with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
            loss = compute_loss(move_batch(batch, device))
        network.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            optimizer.step()
            scheduler.step()
        losses.append(loss.detach())
        is_checkpoint_due = (
            step == config.steps or time.monotonic() - checkpoint_time > CHECKPOINT_INTERVAL_SECONDS
        )
        # Reading a loss synchronizes with the GPU, so losses are read in groups.
        if is_checkpoint_due or len(losses) == _LOG_INTERVAL_STEPS or step == first_step + 1:
            mean_loss, losses = torch.stack(losses).mean().item(), []
            if not np.isfinite(mean_loss):
                raise ModelError(f"{name}: the loss is not finite by step {step}")
        progress.advance(f"loss {mean_loss:.3f}")
        if validate and step in validation_steps:
            with torch.no_grad():
                network.eval()
                _log_metrics(checkpoint_path, {"step": step, "loss": mean_loss, **validate()})
                network.train()
        if is_checkpoint_due:
            with open_atomic(checkpoint_path) as file:
                torch.save({"step": step, "states": [c.state_dict() for c in components]}, file)
            checkpoint_time = time.monotonic()
    network.cpu().eval()


def _create_optimizers(
    network: nn.Module, config: OptimizationConfig, use_bfloat16: bool
) -> list[torch.optim.Optimizer]:
    """Return Muon for the hidden weight matrices and AdamW for the other parameters."""
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for weight in network.parameters():
        (matrices if weight.ndim > 1 and len(weight) >= _MIN_MUON_ROWS else others).append(weight)
    rate, dtype = config.learning_rate, torch.bfloat16 if use_bfloat16 else torch.float32
    return [
        torch.optim.AdamW(others, lr=rate, betas=(0.9, 0.98), weight_decay=0, fused=True),
        Muon(matrices, lr=rate, weight_decay=config.weight_decay, dtype=dtype),
    ]


def _get_learning_rate_factor(step: int, step_count: int) -> float:
    warmup = (step + 1) / (_WARMUP_FRACTION * step_count)
    return min(warmup, (step_count - step) / (_DECAY_FRACTION * step_count), 1.0)


def _load_checkpoint(path: Path, components: list[Any]) -> int:
    """Restore the components' states, and return the number of completed steps."""
    if not path.exists():
        return 0
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    for component, state in zip(components, checkpoint["states"], strict=True):
        component.load_state_dict(state)
    return int(checkpoint["step"])


def _log_metrics(checkpoint_path: Path, metrics: Mapping[str, float]) -> None:
    line = json.dumps({name: round(value, 4) for name, value in metrics.items()})
    logger.info("%s: %s", checkpoint_path.stem, line)
    checkpoint_path.parent.mkdir(parents=True, exist_ok=True)
    with checkpoint_path.with_suffix(".jsonl").open("a") as file:
        print(line, file=file)


class _SeededBatches(Dataset[tuple[int, Batch]], Generic[Batch]):
    """Maps a step to its torch seed and its batch."""

    def __init__(self, sample_batch: Callable[[np.random.Generator], Batch], seed: int) -> None:
        self._sample_batch = sample_batch
        self._seed = seed

    def __getitem__(self, step: int) -> tuple[int, Batch]:
        rng = np.random.default_rng([self._seed, step])
        return int(rng.integers(2**31)), self._sample_batch(rng)


def _create_loader(
    sample_batch: Callable[[np.random.Generator], Batch],
    config: OptimizationConfig,
    first_step: int,
    device: torch.device,
) -> DataLoader[tuple[int, Batch]]:
    # Workers inherit `sample_batch` by forking; on a CPU they would compete with the training.
    use_workers = device.type == "cuda" and hasattr(os, "fork")
    return DataLoader(
        _SeededBatches(sample_batch, config.seed),
        batch_size=None,
        sampler=range(first_step, config.steps),
        num_workers=min(os.cpu_count() or 1, _MAX_LOADER_WORKERS) if use_workers else 0,
        multiprocessing_context="fork" if use_workers else None,
        pin_memory=device.type == "cuda",
    )
