"""Random draws on the training device, from torch's default generator."""

import torch
from torch import Tensor


class RowRandom:
    """Draws independent values for each row of a batch: (B, *shape)."""

    def __init__(self, batch_size: int, device: torch.device) -> None:
        self.batch_size = batch_size
        self.device = device

    def sample_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(self.batch_size, *shape, device=self.device).uniform_(low, high)

    def sample_normal(self, deviation: float, *shape: int) -> Tensor:
        return torch.empty(self.batch_size, *shape, device=self.device).normal_(0, deviation)

    def sample_bernoulli(self, probability: float, *shape: int) -> Tensor:
        return self.sample_uniform(0, 1, *shape) < probability

    def sample_integers(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, (self.batch_size, *shape), device=self.device)

    def sample_spans(self, length: int, min_width: float, max_width: float, count: int) -> Tensor:
        """Return a (B, length) mask that is the union of `count` random spans."""
        centers = self.sample_uniform(0, length, count, 1)
        radii = self.sample_uniform(min_width / 2, max_width / 2, count, 1)
        return ((torch.arange(length, device=self.device) - centers).abs() < radii).any(1)
