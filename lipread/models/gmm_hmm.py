"""Whole-word GMM-HMMs over eigenmotions: the acoustic models of the classic recognizers.

A word has one or more left-to-right chains of states, and each state is a diagonal Gaussian
mixture. A DTW template is a chain with one isotropic Gaussian for each of its frames.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lipread.core.types import FloatArray
from lipread.features.visual import FLOW_DIM, project_eigenmotions
from lipread.models.context_buffer import Context

CLASSIC_METHODS = ("dtw", "hmm")
FEATURE_CONTEXT = Context(2, 2)  # in frames
SILENCE_STATE = 0
# Each of these fields is stored as the archive member "words_<field>".
_ARRAY_FIELDS = ("basis", "projection", "log_weights", "means", "variances")


def stack_eigenmotions(flows: FloatArray, basis: FloatArray) -> FloatArray:
    """Concatenate each frame's eigenmotions with its neighbors'. N frames give N - 4 rows."""
    eigenmotions = project_eigenmotions(flows, basis)
    context_frames = FEATURE_CONTEXT.left + FEATURE_CONTEXT.right
    row_count = len(eigenmotions) - context_frames
    return np.hstack(
        [eigenmotions[offset : offset + row_count] for offset in range(context_frames + 1)]
    )


@dataclass(frozen=True, eq=False)
class WordModels:
    method: str
    chains: dict[str, list[list[int]]]  # state IDs, each repeated for its minimum number of steps
    basis: FloatArray  # from flow to eigenmotions
    projection: FloatArray  # from stacked eigenmotions to features
    log_weights: FloatArray  # (states, mixtures)
    means: FloatArray  # (states, mixtures, features)
    variances: FloatArray  # (states, mixtures, features)

    def compute_log_likelihoods(self, flows: FloatArray) -> FloatArray:
        """Return (N - 4, states) log likelihoods, up to a constant, for (N, FLOW_DIM) flows."""
        features = (stack_eigenmotions(flows, self.basis) @ self.projection).astype(np.float64)
        # The log density is linear in (x, x ** 2), so one product scores all Gaussians.
        precisions = 1 / self.variances
        biases = (np.log(precisions) - self.means**2 * precisions).sum(2) / 2 + self.log_weights
        coefficients = np.concatenate([self.means * precisions, -precisions / 2], 2)
        log_densities = np.tensordot(np.hstack([features, features**2]), coefficients, (1, 2))
        log_likelihoods: FloatArray = np.logaddexp.reduce(log_densities + biases, 2)
        return log_likelihoods

    def to_archive(self) -> tuple[dict[str, object], dict[str, FloatArray]]:
        """Return the manifest entry and the archive members."""
        arrays = {f"words_{name}": getattr(self, name) for name in _ARRAY_FIELDS}
        return {"method": self.method, "chains": self.chains}, arrays

    @classmethod
    def from_archive(cls, metadata: Mapping[str, Any], members: Mapping[str, Any]) -> Self:
        """Invert `to_archive`. Raises a ValueError if the parts are inconsistent."""
        arrays = [members[f"words_{name}"] for name in _ARRAY_FIELDS]
        models = cls(metadata["method"], dict(metadata["chains"]), *arrays)
        if models.method not in CLASSIC_METHODS:
            raise ValueError(f"method must be one of {CLASSIC_METHODS}, got {models.method!r}")
        if not (models.variances > 0).all():
            raise ValueError("variances must be positive")
        log_likelihoods = models.compute_log_likelihoods(np.zeros((9, FLOW_DIM), np.float32))
        if not np.isfinite(log_likelihoods).all():
            raise ValueError("the word models give non-finite log likelihoods")
        chains = [chain for word_chains in models.chains.values() for chain in word_chains]
        word_states = range(SILENCE_STATE + 1, log_likelihoods.shape[1])
        if not chains or not all(
            chain and all(type(state) is int and state in word_states for state in chain)
            for chain in chains
        ):
            raise ValueError(f"chains must be non-empty lists of state IDs in {word_states}")
        return models
