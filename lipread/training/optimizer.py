"""The Muon optimizer (Jordan and others 2024), with a choice of precision.

torch.optim.Muon always orthogonalizes in bfloat16, which CPUs without AVX-512 BF16 emulate at a
fraction of the float32 speed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
_ADAMW_UPDATE_RMS = 0.2  # matching it lets Muon and AdamW share a learning rate


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Map the singular values of (N, rows, columns) matrices to approximately one."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    result: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.baddbmm(result, polynomial, result, beta=linear)
    return result


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalized updates. Kernels are flattened to matrices."""

    def __init__(
        self, parameters: Iterable[Tensor], *, lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        (group,) = self.param_groups
        # Weights of one shape are orthogonalized together, in fewer kernel launches.
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                by_shape[weight.shape].append((weight, weight.grad.lerp(momentum, _MOMENTUM)))
        for shape, pairs in by_shape.items():
            directions = torch.stack([direction for _, direction in pairs]).flatten(2)
            step_size = group["lr"] * _ADAMW_UPDATE_RMS * max(directions.shape[1:]) ** 0.5
            updates = orthogonalize_matrices(directions.to(self._dtype))
            for (weight, _), update in zip(pairs, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(shape), alpha=step_size)
