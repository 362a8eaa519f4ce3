"""Fits the confidence of whole numbers and sentences, and the detection of a grammar mismatch.

Examples are decoded by the product's Segmenter, under grammars that do and do not fit them.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lipread.core.errors import UsageError
from lipread.datasets.grid import is_grid_sentence
from lipread.datasets.scoring import count_errors, count_word_errors
from lipread.decoding.arcs import ArcBuilder
from lipread.decoding.confidence import compute_segment_features, predict_probability
from lipread.decoding.grammar_parser import GrammarFile, compile_grammar
from lipread.decoding.grammars import (
    MAX_LENGTH,
    Grammar,
    build_grid_grammar,
    build_length_grammar,
    build_number_grammar,
)
from lipread.decoding.graph import GrammarType
from lipread.inference.options import DecodingOptions
from lipread.inference.segmentation import DecodedSegment, create_segmenter
from lipread.models.decoder_config import DecoderConfig, SegmentConfig
from lipread.models.model_file import ModelFile
from lipread.text.dictionary import get_pronunciations
from lipread.text.lexicon import DIGITS, Phones
from lipread.training.calibration.examples import CalibrationExample, select_examples
from lipread.training.calibration.logistic import (
    Observation,
    fit_logistic_weights,
    fit_word_confidence,
    rescore_word,
    update_condition,
)

MAX_UNWARNED_MISMATCH_RATE = 0.012  # of the wrong lengths; the margin is for unseen data
_MIN_WARNING_THRESHOLD = 0.025  # a lower mismatch probability is common among correct numbers
MAX_FALSE_REJECTION_RATE = 0.005  # of the correct results
# The assumed prior probabilities that speech does not fit, in each of the two regressions.
_MISMATCH_PRIOR = 0.25
_CONFIDENCE_MISMATCH_PRIOR = 0.05
_CONSTRAINED_PRIOR_SCALES = (0.0, 0.25, 0.5, 0.75, 1.0)
_GRID_DIGIT_ERROR_COST = 2.0  # in addition to its word error
_LENGTH_ERRORS = (-1, 1, -1, 1, -2, 2)
_MAX_SENTENCE_WORDS = 8
_DISTRACTOR_COUNT = 3  # per slot
_MAX_VOCABULARY_SIZE = 500


class _Trial(NamedTuple):
    example: CalibrationExample
    grammar: Grammar
    fits: bool = True  # whether the grammar accepts the reference


class _Outcome(NamedTuple):
    trial: _Trial
    segments: list[DecodedSegment]


def fit_segment_settings(
    model_file: ModelFile,
    config: DecoderConfig,
    condition: str,
    examples: Sequence[CalibrationExample],
    max_steps: int,
) -> DecoderConfig:
    """Return `config` with one condition's constrained and segment settings fitted.

    `examples` are those of `condition`. Each regression decodes at most `max_steps` steps.
    """
    builder, rng = ArcBuilder(model_file.units, config.costs), np.random.default_rng(0)
    number_grammar = build_number_grammar(builder)
    number_trials = [_Trial(item, number_grammar) for item in select_examples(examples, max_steps)]
    number_outcomes = _decode_trials(model_file, config, number_trials)
    config = update_condition(
        config, condition, number=_fit_segment_config(config, condition, number_outcomes)
    )

    config = _fit_constrained_prior_scale(model_file, config, condition, examples, max_steps // 6)
    length_outcomes = _decode_trials(
        model_file, config, _create_length_trials(builder, examples, max_steps // 2, rng)
    )
    sentence_outcomes = _decode_trials(
        model_file, config, _create_sentence_trials(builder, examples, max_steps // 8, rng)
    )
    observations = _observe_words([*length_outcomes, *sentence_outcomes])
    config = fit_word_confidence(config, condition, GrammarType.EXPECTED, observations)
    return update_condition(
        config,
        condition,
        length=_fit_segment_config(config, condition, length_outcomes),
        sentence=_fit_segment_config(config, condition, sentence_outcomes),
    )


def _decode_trials(
    model_file: ModelFile, config: DecoderConfig, trials: Iterable[_Trial]
) -> list[_Outcome]:
    outcomes = []
    for trial in trials:
        outcomes.append(outcome := _Outcome(trial, []))
        segmenter = create_segmenter(config, model_file.log_prior, trial.grammar, DecodingOptions())
        segmenter.on_segment = outcome.segments.append
        segmenter.push(trial.example.frames)
        segmenter.finish()
    return outcomes


def _fit_constrained_prior_scale(
    model_file: ModelFile,
    config: DecoderConfig,
    condition: str,
    examples: Sequence[CalibrationExample],
    max_steps: int,
) -> DecoderConfig:
    """Choose the scale on GRID sentences, and fit the closed grammar's word confidence there."""
    grammar = build_grid_grammar(ArcBuilder(model_file.units, config.costs))
    sentences = [example for example in examples if is_grid_sentence(" ".join(example.words))]
    trials = [_Trial(example, grammar) for example in select_examples(sentences, max_steps)]
    current_scale = getattr(config, condition).constrained_prior_scale
    results = []
    for scale in _CONSTRAINED_PRIOR_SCALES if trials else ():
        candidate = update_condition(config, condition, constrained_prior_scale=scale)
        outcomes = _decode_trials(model_file, candidate, trials)
        loss = sum(
            count_word_errors(outcome.trial.example.words, _get_words(outcome.segments))
            + _GRID_DIGIT_ERROR_COST
            * (_get_digits(outcome.segments) != outcome.trial.example.digits)
            for outcome in outcomes
        )
        results.append((loss, abs(scale - current_scale), candidate, outcomes))
    if not results:
        return config
    *_, config, outcomes = min(results, key=lambda result: result[:2])
    return fit_word_confidence(config, condition, GrammarType.CLOSED, _observe_words(outcomes))


def _create_length_trials(
    builder: ArcBuilder,
    examples: Sequence[CalibrationExample],
    max_steps: int,
    rng: np.random.Generator,
) -> Iterator[_Trial]:
    """Yield numbers with their own length, and with a wrong one; and some input without digits."""
    numbers = [
        example
        for example in examples
        if example.kind in ("digit_string", "single_digit", "number_words")
        and len(example.digits) + max(_LENGTH_ERRORS) <= MAX_LENGTH
    ]
    others = [example for example in examples if not example.digits]
    cases = [(example, len(example.digits)) for example in select_examples(numbers, max_steps)]
    for example in select_examples(numbers, max_steps // 2, seed=1):
        error = int(rng.choice(_LENGTH_ERRORS))
        length = len(example.digits) + error
        cases.append((example, length if length > 0 else len(example.digits) - error))
    cases += [(item, int(rng.integers(1, 5))) for item in select_examples(others, max_steps // 4)]
    for example, length in sorted(cases, key=lambda case: case[1]):
        grammar = build_length_grammar(builder, length, length)
        yield _Trial(example, grammar, length == len(example.digits))


def _create_sentence_trials(
    builder: ArcBuilder,
    examples: Sequence[CalibrationExample],
    max_steps: int,
    rng: np.random.Generator,
) -> Iterator[_Trial]:
    """Yield sentences with a grammar of their words and distractors, and with a defective one."""
    sentences = [
        example
        for example in examples
        if 1 <= len(example.words) <= _MAX_SENTENCE_WORDS and not set(example.words) <= {*DIGITS}
    ]
    sentences = select_examples(sentences, max_steps)
    lexicon = _find_pronunciations({word for example in sentences for word in example.words})
    vocabulary = sorted(lexicon)
    if len(vocabulary) <= _DISTRACTOR_COUNT:
        return

    def draw_distractors(word: str) -> tuple[str, ...]:
        candidates = [other for other in vocabulary if lexicon[other] != lexicon[word]]
        return tuple(rng.permutation(candidates)[:_DISTRACTOR_COUNT].tolist())

    def build_grammar(slots: Sequence[tuple[str, ...]]) -> Grammar:
        grammar_file = GrammarFile(
            sentences=(" ".join(f"<{index}>" for index in range(len(slots))),),
            slots={str(index): slot for index, slot in enumerate(slots)},
            pronunciations={word: " ".join(lexicon[word]) for slot in slots for word in slot},
        )
        return compile_grammar(grammar_file, builder)

    for example in sentences:
        if not set(example.words) <= lexicon.keys():
            continue
        slots = [(word, *draw_distractors(word)) for word in example.words]
        yield _Trial(example, build_grammar(slots))
        # One slot lacks the spoken word, or the grammar requires a word that is not spoken.
        index = int(rng.integers(len(slots)))
        slots[index : index + int(rng.integers(2))] = [draw_distractors(example.words[index])]
        yield _Trial(example, build_grammar(slots), fits=False)


def _find_pronunciations(words: set[str]) -> dict[str, Phones]:
    """Return the first pronunciation of each word that the dictionary has."""
    lexicon = {}
    for word in sorted(words, key=len)[:_MAX_VOCABULARY_SIZE]:
        try:
            lexicon[word] = get_pronunciations([word], {}, "")[word][0]
        except UsageError:
            continue
    return lexicon


def _get_words(segments: Sequence[DecodedSegment]) -> list[str]:
    return [word.hypothesis.word for segment in segments for word in segment.words]


def _get_digits(segments: Sequence[DecodedSegment]) -> str:
    return "".join(segment.digits for segment in segments)


def _observe_words(outcomes: Sequence[_Outcome]) -> list[Observation]:
    return [
        Observation(word.features, is_correct, 1.0 if trial.fits else _MISMATCH_PRIOR)
        for trial, segments in outcomes
        for word, is_correct in trial.example.label_words(
            [word for segment in segments for word in segment.words]
        )
    ]


def _is_correct(outcome: _Outcome, segment: DecodedSegment) -> bool:
    example, kind = outcome.trial.example, outcome.trial.grammar.kind
    if kind == "sentence":
        return _get_words([segment]) == list(example.words)
    if kind == "number" and not count_errors(example.align_digits(_get_digits(outcome.segments))):
        return True
    return segment.digits == example.digits


def _fit_segment_config(
    config: DecoderConfig, condition: str, outcomes: Sequence[_Outcome]
) -> SegmentConfig:
    defaults = SegmentConfig()
    rows = []
    for outcome in outcomes:
        grammar_type = outcome.trial.grammar.graph.grammar_type
        for segment in outcome.segments:
            words = [rescore_word(word, config, grammar_type) for word in segment.words]
            features = compute_segment_features(words, segment.evidence)
            rows.append((features, _is_correct(outcome, segment), outcome.trial.fits))
    fit_count = sum(outcome.trial.fits for outcome in outcomes)
    mismatch_count = len(outcomes) - fit_count

    def get_weight(fits: bool, mismatch_prior: float) -> float:
        """Return the weight that gives the mismatched trials their prior probability."""
        return 1.0 if fits else mismatch_prior / (1 - mismatch_prior) * fit_count / mismatch_count

    confidence_weights = fit_logistic_weights(
        [
            Observation(features, is_correct, get_weight(fits, _CONFIDENCE_MISMATCH_PRIOR))
            for features, is_correct, fits in rows
        ],
        defaults.confidence_weights,
    )
    if not mismatch_count or not any(is_correct for _, is_correct, _ in rows):
        return SegmentConfig(confidence_weights=confidence_weights)
    mismatch_weights = fit_logistic_weights(
        [
            Observation(features, not fits, get_weight(fits, _MISMATCH_PRIOR))
            for features, _, fits in rows
        ],
        defaults.mismatch_weights,
    )

    correct_probabilities = [
        predict_probability(mismatch_weights, features)
        for features, is_correct, _ in rows
        if is_correct
    ]
    rejection_threshold = float(np.quantile(correct_probabilities, 1 - MAX_FALSE_REJECTION_RATE))
    warning_threshold = defaults.mismatch_warning_threshold
    if outcomes[0].trial.grammar.kind == "length":
        min_confidence = getattr(config, condition).min_segment_confidence
        unwarned_probabilities = sorted(
            predict_probability(mismatch_weights, features)
            for features, _, fits in rows
            if not fits and predict_probability(confidence_weights, features) >= min_confidence
        )
        number_count = sum(
            not trial.fits and bool(trial.example.digits) for trial, _segments in outcomes
        )
        allowed_count = int(MAX_UNWARNED_MISMATCH_RATE * number_count)
        for probability in unwarned_probabilities[allowed_count : allowed_count + 1]:
            warning_threshold = min(
                warning_threshold, max(probability - 0.001, _MIN_WARNING_THRESHOLD)
            )
    return SegmentConfig(
        confidence_weights=confidence_weights,
        mismatch_weights=mismatch_weights,
        mismatch_warning_threshold=round(warning_threshold, 3),
        mismatch_rejection_threshold=round(min(max(rejection_threshold, 0.7), 0.99), 3),
    )
