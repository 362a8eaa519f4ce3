"""Frame-level and sequence-level losses over (B, T, U) log posteriors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lipread.core.types import FloatArray
from lipread.text.lexicon import DIGITS
from lipread.text.units import SILENCE_UNIT, UnitInventory
from lipread.training.data.dataset import UNLABELED

# The graph's costs, in nats. No transition or label is impossible, so the loss is always finite.
_DIGIT_ENTRY_COST = 3.0
_PHONE_ENTRY_COST = 2.0
_SKIP_COST = 3.0
_ILLEGAL_COST = 12.0
_PRIOR_SCALE = 0.5
_MIN_LOG_EMISSION = -25.0


class WeightedLabels(NamedTuple):
    """One set of labels. Under mixup there are two, whose weights sum to one."""

    labels: Tensor  # (B, T) unit IDs, or UNLABELED
    weights: Tensor  # (B, T), zero where unlabeled


def weight_labels(labels: Tensor, weights: Tensor) -> WeightedLabels:
    return WeightedLabels(labels, weights.float() * (labels != UNLABELED))


def shift_log_prior(log_posteriors: Tensor, shift: Tensor) -> Tensor:
    """Add the (U,) log ratio of two unit priors, and renormalize (Menon and others 2021)."""
    return (log_posteriors + shift).log_softmax(-1)


def compute_cross_entropy(
    log_posteriors: Tensor, targets: Sequence[WeightedLabels], smoothing: float = 0.02
) -> Tensor:
    """Return the label-smoothed cross-entropy per labeled step."""
    uniform = log_posteriors.mean(2)
    terms = []
    for labels, weights in targets:
        selected = log_posteriors.gather(2, labels.clamp(min=0)[..., None])[..., 0]
        terms.append(weights * selected.lerp(uniform, smoothing))
    return -torch.stack(terms).sum() / _sum_weights(targets).sum().clamp(min=1)


def compute_distillation_loss(
    log_posteriors: Tensor, teacher_log_posteriors: Tensor, mask: Tensor
) -> Tensor:
    """Return the KL divergence from the teacher, per step in the (B, T) `mask`."""
    terms = functional.kl_div(
        log_posteriors, teacher_log_posteriors, reduction="none", log_target=True
    )
    return (terms.sum(2) * mask).sum() / mask.sum().clamp(min=1)


class MMILoss:
    """Lattice-free MMI (Povey and others 2016).

    The denominator graph has the topology of the default grammar: a loop over the digits' HMMs,
    silence, and single phones as the filler. The numerator is the same graph, restricted to the
    units that the alignment has within `tolerance_steps` of each step.
    """

    def __init__(
        self,
        units: UnitInventory,
        log_prior: FloatArray,
        tolerance_steps: int,
        device: torch.device,
    ) -> None:
        transitions = (-_build_transition_costs(units)).exp().to(device)
        self._transitions = torch.stack([transitions, transitions.T])  # forward, backward
        self._log_prior = torch.tensor(log_prior, device=device)
        self._tolerance_steps = tolerance_steps

    def __call__(self, log_posteriors: Tensor, targets: Sequence[WeightedLabels]) -> Tensor:
        """Return the loss per labeled step."""
        total_weights = _sum_weights(targets)
        emissions = (log_posteriors - _PRIOR_SCALE * self._log_prior) * (total_weights > 0)[
            ..., None
        ]
        with torch.no_grad(), torch.autocast(emissions.device.type, enabled=False):
            numerators = [emissions + self._get_penalties(labels) for labels, _ in targets]
            occupancies, log_scores = self._run_forward_backward(
                torch.cat([emissions, *numerators])
            )
            occupancies = occupancies.reshape(-1, *emissions.shape)
            log_scores = log_scores.reshape(-1, *total_weights.shape)
            weights = torch.stack([total_weights, *(-target.weights for target in targets)])
            gradient = (occupancies * weights[..., None]).sum(0)
            value = (log_scores * weights).sum()
        surrogate = (emissions * gradient).sum()
        loss: Tensor = value + surrogate - surrogate.detach()
        return loss / total_weights.sum().clamp(min=1)

    def _get_penalties(self, labels: Tensor) -> Tensor:
        unit_ids = torch.arange(len(self._log_prior), device=labels.device)[:, None]
        is_allowed = (labels[:, None] == unit_ids) | (labels[:, None] == UNLABELED)
        radius = self._tolerance_steps
        is_allowed = functional.max_pool1d(is_allowed.float(), 2 * radius + 1, 1, radius)
        return (is_allowed.mT - 1) * _ILLEGAL_COST

    def _run_forward_backward(self, emissions: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, T, U) state occupancies, and (B, T) terms that sum to the log score."""
        maxima = emissions.amax(2, keepdim=True)
        likelihoods = (emissions - maxima).clamp(min=_MIN_LOG_EMISSION).exp().transpose(0, 1)
        # Both directions advance in one matrix product: (T, 2, B, U).
        likelihoods = torch.stack([likelihoods, likelihoods.flip(0)], 1)
        messages = torch.ones_like(likelihoods)  # into each step
        scales = torch.empty_like(likelihoods[..., :1])
        for step, (message, likelihood, scale) in enumerate(
            zip(messages, likelihoods, scales, strict=True)
        ):
            joint = message * likelihood
            torch.sum(joint, 2, keepdim=True, out=scale)
            if step + 1 < len(messages):
                torch.bmm(joint / scale, self._transitions, out=messages[step + 1])
        occupancies = messages[:, 0] * likelihoods[:, 0] * messages[:, 1].flip(0)
        occupancies = occupancies / occupancies.sum(2, keepdim=True)
        return occupancies.transpose(0, 1), scales[:, 0, :, 0].log().T + maxima[..., 0]


def _sum_weights(targets: Sequence[WeightedLabels]) -> Tensor:
    return torch.stack([target.weights for target in targets]).sum(0)


def _build_transition_costs(units: UnitInventory) -> Tensor:
    """Return the (U, U) cost of moving from one unit to another."""
    chains: dict[str, list[int]] = {}
    for unit_id, (name, owner) in enumerate(zip(units.names, units.owners, strict=True)):
        chains.setdefault(owner if owner in DIGITS else name, []).append(unit_id)
    costs = torch.full((len(units), len(units)), _ILLEGAL_COST)
    last_units = [chain[-1] for chain in chains.values()]
    for name, chain in chains.items():
        entry_cost = _DIGIT_ENTRY_COST if name in DIGITS else _PHONE_ENTRY_COST
        costs[last_units, chain[0]] = 0 if chain[0] == SILENCE_UNIT else entry_cost
        costs[chain[:-1], chain[1:]] = 0
        costs[chain[:-2], chain[2:]] = _SKIP_COST
    return costs.fill_diagonal_(0)
