"""Logistic regression that is regularized toward given weights, and the word confidence fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from lipread.core.types import FloatArray
from lipread.decoding.confidence import ScoredWord, predict_probability
from lipread.decoding.emissions import get_condition_config
from lipread.decoding.graph import GrammarType
from lipread.models.decoder_config import ConditionConfig, DecoderConfig

# The precision of the Gaussian prior. With few errors to learn from, the weights stay near it.
_PRIOR_PRECISION = 1.5
_BIAS_PRIOR_PRECISION = 0.3


class Observation(NamedTuple):
    features: Sequence[float]  # the first is the constant 1
    label: bool
    weight: float = 1.0


def fit_logistic_weights(
    observations: Sequence[Observation], prior_weights: Sequence[float]
) -> tuple[float, ...]:
    """Return the maximum a posteriori weights under a Gaussian prior at `prior_weights`."""
    if not observations:
        return tuple(prior_weights)
    features, labels, sample_weights = map(np.array, zip(*observations, strict=True))
    prior = np.array(prior_weights)
    precisions = np.append(_BIAS_PRIOR_PRECISION, np.full(len(prior) - 1, _PRIOR_PRECISION))

    def compute_loss(weights: FloatArray) -> tuple[float, FloatArray]:
        logits, deviations = features @ weights, weights - prior
        loss = sample_weights @ (np.logaddexp(0, logits) - labels * logits)
        gradient = (sample_weights * (scipy.special.expit(logits) - labels)) @ features
        return loss + precisions @ deviations**2 / 2, gradient + precisions * deviations

    weights = scipy.optimize.minimize(compute_loss, prior, jac=True, method="L-BFGS-B").x
    return tuple(weights.round(4).tolist())


def update_condition(config: DecoderConfig, condition: str, **changes: object) -> DecoderConfig:
    """Return `config` with the named fields of one condition replaced."""
    return config.model_copy(
        update={condition: getattr(config, condition).model_copy(update=changes)}
    )


def fit_word_confidence(
    config: DecoderConfig,
    condition: str,
    grammar_type: GrammarType,
    observations: Sequence[Observation],
) -> DecoderConfig:
    """Return `config` with the word confidence weights of one condition and grammar type fitted."""
    weights = list(getattr(config, condition).word_confidence_weights)
    prior_weights = ConditionConfig().word_confidence_weights[grammar_type]
    weights[grammar_type] = fit_logistic_weights(observations, prior_weights)
    return update_condition(config, condition, word_confidence_weights=tuple(weights))


def rescore_word(word: ScoredWord, config: DecoderConfig, grammar_type: GrammarType) -> ScoredWord:
    """Return `word` with the confidence that the weights in `config` give it."""
    if not word.condition_id:
        return word
    weights = get_condition_config(config, word.condition_id).word_confidence_weights[grammar_type]
    return word._replace(confidence=predict_probability(weights, word.features))
