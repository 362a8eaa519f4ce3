"""Fits the default grammar's scales, costs and rejection thresholds by coordinate descent.

The loss is a weighted sum of error rates, one for each kind of example, so it does not depend on
how many examples of each kind there are. Errors are counted after the product's DigitFilter.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lipread.core.progress import logger
from lipread.datasets.scoring import HOMOPHONE_MARK
from lipread.decoding.arcs import ArcBuilder
from lipread.decoding.confidence import ConfidenceEstimator, ScoredWord
from lipread.decoding.emissions import compute_emission_scores
from lipread.decoding.grammars import build_number_grammar
from lipread.decoding.graph import GrammarType
from lipread.decoding.viterbi import ViterbiDecoder, WordHypothesis
from lipread.inference.digit_postprocessing import DigitFilter, Token
from lipread.inference.segmentation import convert_scored_words
from lipread.inference.transcript_builder import TranscriptBuilder
from lipread.models.decoder_config import DecoderConfig
from lipread.models.model_file import ModelFile
from lipread.training.calibration.examples import (
    FITTED_CONDITIONS,
    CalibrationExample,
    ExampleKind,
)
from lipread.training.calibration.logistic import (
    Observation,
    fit_word_confidence,
    rescore_word,
    update_condition,
)

# For kinds with digits, the rate is of digit errors; otherwise it is of clips with a false digit.
KIND_WEIGHTS: Mapping[ExampleKind, float] = {
    "digit_string": 1.0,
    "single_digit": 0.5,
    "number_words": 0.4,
    "digits_in_sentence": 0.15,
    "speech": 0.7,
    "non_speech": 1.0,
}
FALSE_DIGIT_COST = 1.3  # of a substitution or an insertion, relative to a deletion
_MIN_RATE_DENOMINATOR = 100  # limits the influence of one example of a rare kind
_MIN_RELATIVE_GAIN = 0.01  # a smaller improvement is treated as noise
_MAX_MOVES = 4  # per parameter and round
_TIMEOUT_STEPS = TranscriptBuilder().timeout_steps

_ISOLATED_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_MAX_AUDIO_ISOLATED_THRESHOLD = 0.8  # a higher one rejects many clean single digits
# A doubtful digit inside a number is better reported, with the low confidence that it causes.
_ADJACENT_THRESHOLDS = (0.0, 0.1, 0.2)


class _Parameter(NamedTuple):
    section: str  # a condition, "costs", or "" for a field of DecoderConfig itself
    name: str
    increment: float
    minimum: float
    maximum: float
    conditions: Sequence[str] = FITTED_CONDITIONS  # those that it affects

    def shift(self, config: DecoderConfig, direction: int) -> DecoderConfig | None:
        """Return `config` with the parameter moved by one increment, or None at its bound."""
        section = getattr(config, self.section) if self.section else config
        value = round(getattr(section, self.name) + direction * self.increment, 3)
        if not self.minimum <= value <= self.maximum:
            return None
        if not self.section:
            return config.model_copy(update={self.name: value})
        return update_condition(config, self.section, **{self.name: value})


# Above these bounds, the lips drop slow or faint digits on unfamiliar video, for no clear gain.
_MAX_FILLER_PENALTIES = {"audio": 2.0, "lips": 0.7, "both": 2.0}
_MAX_PRIOR_SCALES = {"audio": 1.25, "lips": 0.75, "both": 1.25}
_AUDIO_CONDITIONS = ("audio", "both")
_CONDITION_PARAMETERS = [
    parameter
    for condition in FITTED_CONDITIONS
    for parameter in (
        _Parameter(condition, "prior_scale", 0.25, 0.0, _MAX_PRIOR_SCALES[condition], [condition]),
        _Parameter(condition, "acoustic_scale", 0.25, 0.25, 2.0, [condition]),
        _Parameter(
            condition, "filler_penalty", 0.4, -1.0, _MAX_FILLER_PENALTIES[condition], [condition]
        ),
    )
]
_SHARED_PARAMETERS = [
    _Parameter("", "clean_audio_bonus", 0.35, -1.0, 1.5, _AUDIO_CONDITIONS),
    _Parameter("", "noisy_audio_bonus", 0.5, -2.0, 1.0, _AUDIO_CONDITIONS),
    _Parameter("costs", "word", 2.0, 0.0, 12.0),
    _Parameter("costs", "begin", 3.0, 2.0, 20.0),
    _Parameter("costs", "oh", 1.5, 0.0, 9.0),
    _Parameter("costs", "number_word", 3.0, 0.0, 15.0, _AUDIO_CONDITIONS),
]


class _Trial(NamedTuple):
    example: CalibrationExample
    error_weight: float  # of one error in the loss


_Path = list[ScoredWord | WordHypothesis]  # words and filler


def fit_decoder_costs(
    model_file: ModelFile, examples: Sequence[CalibrationExample]
) -> DecoderConfig:
    """Return the model's decoder settings, with those of the default grammar refitted.

    Every candidate is evaluated on all examples, since on a subsample noise decides between them.
    """
    config, losses = model_file.manifest.decoder, {}
    trials = {condition: _create_trials(examples, condition) for condition in FITTED_CONDITIONS}
    for condition, condition_trials in trials.items():
        paths = _search_trials(model_file, config, condition_trials)
        config = _fit_thresholds(config, condition, condition_trials, paths)
        losses[condition] = _compute_loss(config, condition_trials, paths)
    logger.info("decoder loss before fitting: %s", _format_losses(losses))

    for parameter in (*_CONDITION_PARAMETERS, *_SHARED_PARAMETERS, *_CONDITION_PARAMETERS):
        for direction in (1, -1):
            move_count = 0
            while move_count < _MAX_MOVES and (candidate := parameter.shift(config, direction)):
                candidate_losses = dict(losses)
                for condition in parameter.conditions:
                    paths = _search_trials(model_file, candidate, trials[condition])
                    candidate = _fit_word_weights(candidate, condition, trials[condition], paths)
                    candidate_losses[condition] = _compute_loss(candidate, trials[condition], paths)
                if _compute_gain(losses, candidate_losses) < _MIN_RELATIVE_GAIN:
                    break
                config, losses, move_count = candidate, candidate_losses, move_count + 1
            if move_count:
                name = f"{parameter.section}.{parameter.name}".lstrip(".")
                shift = direction * move_count * parameter.increment
                logger.info("%s %+.2f: %s", name, shift, _format_losses(losses))
                break

    for condition, condition_trials in trials.items():
        paths = _search_trials(model_file, config, condition_trials)
        config = _fit_thresholds(config, condition, condition_trials, paths)
        losses[condition] = _compute_loss(config, condition_trials, paths)
    logger.info("decoder loss after fitting: %s", _format_losses(losses))
    return config


def _create_trials(examples: Sequence[CalibrationExample], condition: str) -> list[_Trial]:
    examples = [example for example in examples if example.condition == condition]
    totals: Counter[ExampleKind] = Counter()
    for example in examples:
        totals[example.kind] += len(example.digits) or 1
    return [
        _Trial(
            example,
            KIND_WEIGHTS[example.kind] / max(totals[example.kind], _MIN_RATE_DENOMINATOR),
        )
        for example in examples
    ]


def _search_trials(
    model_file: ModelFile, config: DecoderConfig, trials: Sequence[_Trial]
) -> list[_Path]:
    grammar = build_number_grammar(ArcBuilder(model_file.units, config.costs))
    paths = []
    for trial in trials:
        frames = trial.example.frames
        scores = compute_emission_scores(frames, model_file.log_prior, config, GrammarType.OPEN)
        estimator, search = ConfidenceEstimator(config, grammar), ViterbiDecoder(grammar.graph)
        estimator.push(frames, scores)
        hypotheses = search.push(scores) + search.finish()
        words = iter(estimator.score_words([word for word in hypotheses if word.word]))
        paths.append([next(words) if hypothesis.word else hypothesis for hypothesis in hypotheses])
    return paths


def _get_words(path: _Path) -> list[ScoredWord]:
    return [item for item in path if isinstance(item, ScoredWord)]


def _fit_word_weights(
    config: DecoderConfig, condition: str, trials: Sequence[_Trial], paths: Sequence[_Path]
) -> DecoderConfig:
    observations = [
        Observation(word.features, is_correct)
        for trial, path in zip(trials, paths, strict=True)
        for word, is_correct in trial.example.label_words(_get_words(path))
    ]
    return fit_word_confidence(config, condition, GrammarType.OPEN, observations)


def _fit_thresholds(
    config: DecoderConfig, condition: str, trials: Sequence[_Trial], paths: Sequence[_Path]
) -> DecoderConfig:
    """Fit the word confidence, then the thresholds on it. Ties keep the current values."""
    config = _fit_word_weights(config, condition, trials, paths)
    # The thresholds cannot alter a path whose words are all above them.
    sensitive_mask = [
        any(
            rescore_word(word, config, GrammarType.OPEN).confidence < max(_ISOLATED_THRESHOLDS)
            for word in _get_words(path)
        )
        for path in paths
    ]
    trials = list(itertools.compress(trials, sensitive_mask))
    paths = list(itertools.compress(paths, sensitive_mask))
    limit = _MAX_AUDIO_ISOLATED_THRESHOLD if condition == "audio" else 1.0
    for name, values in (
        ("min_isolated_confidence", [value for value in _ISOLATED_THRESHOLDS if value <= limit]),
        ("min_adjacent_confidence", _ADJACENT_THRESHOLDS),
    ):
        candidates = [update_condition(config, condition, **{name: value}) for value in values]
        config = min(config, *candidates, key=lambda other: _compute_loss(other, trials, paths))
    return config


def _compute_loss(config: DecoderConfig, trials: Sequence[_Trial], paths: Sequence[_Path]) -> float:
    return sum(
        trial.error_weight * _count_errors(config, trial.example, path)
        for trial, path in zip(trials, paths, strict=True)
    )


def _count_errors(config: DecoderConfig, example: CalibrationExample, path: _Path) -> float:
    digit_filter, words = DigitFilter(config, _TIMEOUT_STEPS), []
    for item in path:
        if isinstance(item, WordHypothesis):
            digit_filter.push_filler(item)
            continue
        for output in digit_filter.push_word(rescore_word(item, config, GrammarType.OPEN)):
            if isinstance(output, Token):
                words += output.get_parts()
    if (digits := convert_scored_words(words)) == example.digits:
        return 0.0
    error_cost = sum(
        FALSE_DIGIT_COST if actual else 1.0
        for expected, actual in example.align_digits(digits)
        if expected not in (actual, HOMOPHONE_MARK)
    )
    return error_cost if example.digits else min(error_cost, FALSE_DIGIT_COST)


def _compute_gain(losses: Mapping[str, float], new_losses: Mapping[str, float]) -> float:
    """Sum the relative improvements, so that the least accurate condition does not dominate."""
    return sum(
        (loss - new_losses[condition]) / (loss + 1 / _MIN_RATE_DENOMINATOR)
        for condition, loss in losses.items()
    )


def _format_losses(losses: Mapping[str, float]) -> str:
    return ", ".join(f"{condition} {loss:.4f}" for condition, loss in losses.items())
