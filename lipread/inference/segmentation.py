"""Turns emission scores into the numbers or sentences of a transcript, each with a confidence."""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lipread.core.constants import STEP_RATE
from lipread.core.results import Word
from lipread.core.types import FloatArray, Seconds
from lipread.core.warnings import ResultWarning
from lipread.decoding.confidence import (
    ConfidenceEstimator,
    ScoredWord,
    SegmentEvidence,
    compute_segment_features,
    get_segment_condition,
    predict_probability,
)
from lipread.decoding.emissions import compute_emission_scores, get_condition_config
from lipread.decoding.endpointing import Utterance, UtteranceSearch, split_at_multiples
from lipread.decoding.grammars import Grammar
from lipread.decoding.nbest import ConfusionNetwork
from lipread.decoding.viterbi import ViterbiDecoder, WordHypothesis
from lipread.inference.digit_postprocessing import (
    DigitFilter,
    Omission,
    Token,
    convert_step_to_time,
    group_repeats,
)
from lipread.inference.options import DecodingOptions
from lipread.inference.transcript_builder import TranscriptBuilder
from lipread.models.decoder_config import DecoderConfig
from lipread.models.fusion import FusedFrames
from lipread.text.lexicon import DIGITS
from lipread.text.numbers import PAUSE, convert_to_digits, insert_pauses

_ENDPOINT_CHECK_STEPS = 10
_MAX_CONTEXT_STEPS = 75  # on each side of a number, searched for a dropped digit
_IDLE_HISTORY_STEPS = 10 * STEP_RATE
_MAX_OCCLUDED_STEPS = 8  # a digit fits into a longer occlusion
# The limit for a segment with a defect that the calibration data does not represent.
_MAX_DOUBTFUL_CONFIDENCE = 0.5
_MAX_QUOTED_CHARACTERS = 100


class DecodedSegment(NamedTuple):
    """A number or a sentence before calibration and rejection."""

    words: Sequence[ScoredWord]
    evidence: SegmentEvidence
    digits: str


class Segmenter(abc.ABC):
    """Decodes one stream's fused frames into `builder`."""

    def __init__(
        self,
        config: DecoderConfig,
        log_prior: FloatArray,
        grammar: Grammar,
        options: DecodingOptions,
    ) -> None:
        self._start_time: Seconds = 0.0  # of step 0
        self._estimator = ConfidenceEstimator(config, grammar)
        self.builder = TranscriptBuilder(
            endpoint_timeout=options.endpoint_timeout, spans_sentences=grammar.kind == "sentence"
        )
        self.confusion_network = ConfusionNetwork(grammar, config.costs.word)
        self.on_segment: Callable[[DecodedSegment], None] = lambda _segment: None
        self._config = config
        self._log_prior = log_prior
        self._has_started = False
        self._grammar = grammar
        self._options = options
        self._timeout_steps = self.builder.timeout_steps

    def push(self, frames: FusedFrames) -> None:
        if not self._has_started:
            self._has_started, self._start_time = True, frames.start_time
        grammar_type = self._grammar.graph.grammar_type
        scores = compute_emission_scores(frames, self._log_prior, self._config, grammar_type)
        self._estimator.push(frames, scores)
        self._push_scores(scores)

    @abc.abstractmethod
    def finish(self) -> None:
        """End the input."""

    @abc.abstractmethod
    def get_partial_words(self) -> list[Word]:
        """Return the best hypothesis for the words that are not final."""

    @abc.abstractmethod
    def _push_scores(self, scores: FloatArray) -> None: ...

    def _expand_token(self, token: Token) -> list[Word]:
        """Return the words of a final token, and add it to the confusion network."""
        words = token.expand(self._start_time)
        if self._options.alternatives:
            self.confusion_network.add_word(token.word.hypothesis, words)
        return words

    def _end_segment(self, segment: DecodedSegment, confidence: float) -> None:
        if segment.evidence.occluded_steps > _MAX_OCCLUDED_STEPS:
            confidence = min(confidence, _MAX_DOUBTFUL_CONFIDENCE)
        min_confidence = self._options.min_confidence
        if min_confidence is None:
            condition = get_condition_config(self._config, get_segment_condition(segment.words))
            min_confidence = condition.min_segment_confidence
        self.builder.end_segment(confidence, min_confidence)
        self.confusion_network.end_segment()

    def _get_time(self, step: int) -> Seconds:
        return convert_step_to_time(step, self._start_time)


class NumberSegmenter(Segmenter):
    """For the default grammar: a word is final at once, and a number after the timeout."""

    def __init__(
        self,
        config: DecoderConfig,
        log_prior: FloatArray,
        grammar: Grammar,
        options: DecodingOptions,
    ) -> None:
        super().__init__(config, log_prior, grammar, options)
        self._search = ViterbiDecoder(grammar.graph)
        self._filter = DigitFilter(config, self._timeout_steps)
        self._step = 0
        self._previous_word: WordHypothesis | None = None
        self._tokens: list[Token] = []  # of the open number
        self._previous_number_end = 0
        self._has_skip_warning = False  # in the open number
        self._has_rejection_warning = False
        self._partial_hypotheses: list[WordHypothesis] = []
        self._partial_words: list[ScoredWord] = []

    def _push_scores(self, scores: FloatArray) -> None:
        for block in split_at_multiples(scores, self._step, _ENDPOINT_CHECK_STEPS):
            self._push_final_words(self._search.push(block))
            self._step += len(block)
            if self._step % _ENDPOINT_CHECK_STEPS == 0:
                self._check_endpoint()

    def finish(self) -> None:
        self._push_final_words(self._search.finish())
        self._report(self._filter.flush())
        self._end_number()

    def get_partial_words(self) -> list[Word]:
        hypotheses = [word for word in self._search.get_partial_words() if word.word]
        if hypotheses != self._partial_hypotheses:
            self._partial_hypotheses = hypotheses
            self._partial_words = self._estimator.score_words(hypotheses, self._previous_word)
        tokens = self._filter.filter_partial(self._partial_words)
        return [word for token in tokens for word in token.expand(self._start_time)]

    def _push_final_words(self, hypotheses: list[WordHypothesis]) -> None:
        for hypothesis in hypotheses:
            if hypothesis.word:
                word = self._estimator.score_word(hypothesis, self._previous_word)
                self._previous_word = hypothesis
                self._report(self._filter.push_word(word))
            else:
                self._report(self._filter.push_filler(hypothesis))

    def _report(self, items: Sequence[Token | Omission]) -> None:
        for item in items:
            if isinstance(item, Omission):
                self._warn_omission(item)
                continue
            if self._tokens and item.start - self._tokens[-1].end >= self._timeout_steps:
                self._end_number()
            self._tokens.append(item)
            if item.repeat:
                self.builder.end_group()  # "twenty double five" is not "twenty-five five"
            for word in self._expand_token(item):
                self.builder.add_word(word)

    def _warn_omission(self, omission: Omission) -> None:
        time = self._get_time(omission.hypothesis.start)
        if omission.is_in_number and not self._has_skip_warning:
            self._has_skip_warning = True
            message = (
                f"other speech at {time:.1f} s was passed over inside a number; "
                "a digit may be missing"
            )
            self.builder.warnings.append(ResultWarning("skipped_speech", message))
        elif not omission.is_in_number and not self._has_rejection_warning:
            self._has_rejection_warning = True
            message = (
                f"a possible digit at {time:.1f} s was too doubtful to give; "
                "if you know the length, give it"
            )
            self.builder.warnings.append(ResultWarning("digit_rejected", message))

    def _check_endpoint(self) -> None:
        if self._previous_word and self._has_timed_out(self._previous_word.end):
            self._report(self._filter.flush())
        if not self._tokens:
            self._estimator.discard_before(self._step - _IDLE_HISTORY_STEPS)
        elif not self._filter.has_pending_words and self._has_timed_out(self._tokens[-1].end):
            self._end_number()

    def _has_timed_out(self, word_end: int) -> bool:
        return self._search.is_settled_until(word_end + self._timeout_steps)

    def _end_number(self) -> None:
        if not self._tokens:
            return
        tokens, self._tokens, self._has_skip_warning = self._tokens, [], False
        words = [word for token in tokens for word in token.get_parts()]
        context_steps = min(self._timeout_steps, _MAX_CONTEXT_STEPS)
        start = max(tokens[0].start - context_steps, self._previous_number_end)
        evidence = self._estimator.collect_evidence(words, start, tokens[-1].end + context_steps)
        self._previous_number_end = tokens[-1].end
        self._estimator.discard_before(self._previous_number_end)
        segment = DecodedSegment(words, evidence, convert_scored_words(words))
        self.on_segment(segment)
        weights = get_condition_config(self._config, get_segment_condition(words)).number
        features = compute_segment_features(words, evidence)
        self._end_segment(segment, predict_probability(weights.confidence_weights, features))


class UtteranceSegmenter(Segmenter):
    """For a length or a grammar: an utterance's words are final together, at its endpoint."""

    def __init__(
        self,
        config: DecoderConfig,
        log_prior: FloatArray,
        grammar: Grammar,
        options: DecodingOptions,
    ) -> None:
        super().__init__(config, log_prior, grammar, options)
        self._search = UtteranceSearch(grammar, self._timeout_steps)
        self._partial_hypotheses: list[WordHypothesis] = []
        self._partial_words: list[Word] = []

    def _push_scores(self, scores: FloatArray) -> None:
        for utterance in self._search.push(scores):
            self._report(utterance)
        self._estimator.discard_before(self._search.start_step)

    def finish(self) -> None:
        for utterance in self._search.finish():
            self._report(utterance)

    def get_partial_words(self) -> list[Word]:
        if (hypotheses := self._search.get_partial_words()) != self._partial_hypotheses:
            self._partial_hypotheses = hypotheses
            tokens = group_repeats(self._estimator.score_words(hypotheses))
            self._partial_words = [
                word for token in tokens for word in token.expand(self._start_time)
            ]
        return self._partial_words

    def _report(self, utterance: Utterance) -> None:
        words = self._estimator.score_words(utterance.words)
        if not words:
            free_words = self._estimator.score_words(utterance.free_words)
            if any(map(DigitFilter(self._config, 0).can_start_number, free_words)):
                self._warn_mismatch(utterance)
            return
        digits, is_doubtful = convert_scored_words(words), utterance.is_truncated
        if not self._grammar.allows_length(len(digits)):
            # The pause in "twenty, one" may be a hesitation.
            digits, is_doubtful = convert_scored_words(words, split_at_pauses=False), True
            if not self._grammar.allows_length(len(digits)):
                self._warn_mismatch(utterance)
                return

        if self._grammar.kind == "grid":
            segment = DecodedSegment(words, SegmentEvidence(0.0, 0.0, 0, 0), digits)
            self.on_segment(segment)
            confidence = next(word.confidence for word in words if word.hypothesis.word in DIGITS)
        else:
            evidence = self._estimator.collect_evidence(
                words, utterance.start, utterance.end, utterance.score_gap
            )
            self.on_segment(segment := DecodedSegment(words, evidence, digits))
            condition = get_condition_config(self._config, get_segment_condition(words))
            config = condition.length if self._grammar.kind == "length" else condition.sentence
            features = compute_segment_features(words, evidence)
            confidence = predict_probability(config.confidence_weights, features)
            mismatch_probability = predict_probability(config.mismatch_weights, features)
            if mismatch_probability > config.mismatch_warning_threshold:
                self._warn_mismatch(utterance)
                if mismatch_probability > config.mismatch_rejection_threshold:
                    return
        if is_doubtful:
            confidence = min(confidence, _MAX_DOUBTFUL_CONFIDENCE)
        expanded = [word for token in group_repeats(words) for word in self._expand_token(token)]
        self.builder.add_utterance(expanded, digits)
        self._end_segment(segment, confidence)

    def _warn_mismatch(self, utterance: Utterance) -> None:
        self.builder.warnings.append(
            create_mismatch_warning(self._grammar, utterance, self._start_time)
        )


def create_segmenter(
    config: DecoderConfig, log_prior: FloatArray, grammar: Grammar, options: DecodingOptions
) -> Segmenter:
    segmenter_type = NumberSegmenter if grammar.graph.is_loop else UtteranceSegmenter
    return segmenter_type(config, log_prior, grammar, options)


def create_mismatch_warning(
    grammar: Grammar, utterance: Utterance, start_time: Seconds
) -> ResultWarning:
    """Return the warning that an utterance may not fit `grammar`, quoting its free path."""
    time = convert_step_to_time((utterance.free_words or utterance.words)[0].start, start_time)
    if grammar.kind != "length":
        message = f"the speech at {time:.1f} s may not be a sentence of the grammar"
        return ResultWarning("grammar_mismatch", message)
    expected = f"{grammar.min_length} to {grammar.max_length}"
    if grammar.max_length is None:
        expected = f"at least {grammar.min_length}"
    elif grammar.max_length == grammar.min_length:
        expected = str(grammar.min_length)
    message = f"the speech at {time:.1f} s may not be a number of length {expected}"
    free_digits = convert_to_digits(_get_tokens(utterance.free_words))
    if 0 < len(free_digits) <= _MAX_QUOTED_CHARACTERS and not grammar.allows_length(
        len(free_digits)
    ):
        message += f"; without the constraint it reads as {free_digits}"
    return ResultWarning("length_mismatch", message)


def _get_tokens(hypotheses: Sequence[WordHypothesis]) -> list[str]:
    return insert_pauses(
        (hypothesis.word, hypothesis.start / STEP_RATE, hypothesis.end / STEP_RATE)
        for hypothesis in hypotheses
    )


def convert_scored_words(words: Sequence[ScoredWord], *, split_at_pauses: bool = True) -> str:
    tokens = _get_tokens([word.hypothesis for word in words])
    return convert_to_digits(token for token in tokens if split_at_pauses or token != PAUSE)
