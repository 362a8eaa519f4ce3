"""Confidence estimation for words and segments: logistic regression on the search's evidence."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lipread.core.constants import STEP_RATE
from lipread.core.types import FloatArray
from lipread.decoding.emissions import get_condition_config
from lipread.decoding.endpointing import MAX_UTTERANCE_STEPS
from lipread.decoding.grammars import Grammar
from lipread.decoding.graph import FILLER_COLUMN
from lipread.decoding.rescoring import compute_sequence_margin
from lipread.decoding.step_buffer import StepBuffer
from lipread.decoding.viterbi import WordHypothesis
from lipread.models.decoder_config import DecoderConfig
from lipread.models.fusion import CONDITIONS, FusedFrames
from lipread.text.lexicon import DIGITS
from lipread.text.numbers import CONJUNCTION
from lipread.text.units import SILENCE_UNIT

_MAX_SCORE_MARGIN = 1e3
_MIN_PROBABILITY = 1e-3  # confidences are rounded to this
_MAX_HISTORY_STEPS = MAX_UTTERANCE_STEPS + 10 * STEP_RATE
_MAX_ADJACENT_GAP_STEPS = STEP_RATE // 2
# Rescoring omits the steps at which silence is the best unit by this margin, except near speech.
_SILENCE_MARGIN = 1.0
_SPEECH_PADDING_STEPS = 5


class ScoredWord(NamedTuple):
    hypothesis: WordHypothesis
    confidence: float
    condition_id: int  # an index into CONDITIONS: the modalities that were present
    normalized_snr: float  # 0 without audio
    features: tuple[float, ...]
    level_db: float  # the maximum of AudioOutput.level_db; -inf without audio


class SegmentEvidence(NamedTuple):
    """What the search knows about a number or a sentence, besides its words."""

    sequence_margin: float  # over the best other word sequence
    score_gap: float  # of the free path over the constrained one
    filler_steps: int  # of other speech inside and around it
    occluded_steps: int  # inside it, without audio while the mouth was not visible


def convert_logit_to_confidence(logit: float) -> float:
    """Return the probability, rounded as results report it."""
    return round((1 + math.tanh(logit / 2)) / 2, 3)


def predict_probability(weights: Sequence[float], features: Sequence[float]) -> float:
    return convert_logit_to_confidence(sum(map(operator.mul, weights, features)))


def are_adjacent(first: WordHypothesis, second: WordHypothesis) -> bool:
    return second.start - first.end <= _MAX_ADJACENT_GAP_STEPS


def get_segment_condition(words: Sequence[ScoredWord]) -> int:
    """Return the index into CONDITIONS of the modalities that were present in any word."""
    return int(np.bitwise_or.reduce([word.condition_id for word in words]))


def compute_segment_features(
    words: Sequence[ScoredWord], evidence: SegmentEvidence
) -> tuple[float, ...]:
    """Return the features that the weights of a SegmentConfig apply to."""
    words = [word for word in words if word.hypothesis.word != CONJUNCTION] or words
    joint_confidence = math.prod(word.confidence for word in words)
    joint_confidence = min(max(joint_confidence, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
    return (
        1.0,
        _compress_score(evidence.sequence_margin, 4),
        math.log(joint_confidence / (1 - joint_confidence)) / 2,
        math.log(len(words)),
        sum(word.normalized_snr for word in words) / len(words),
        math.log1p(evidence.filler_steps / 10),
        _compress_score(min(word.hypothesis.log_likelihood_ratio for word in words), 5),
        _compress_score(evidence.score_gap, 4),
    )


def _compress_score(score: float, scale: float) -> float:
    return math.asinh(min(max(score, -_MAX_SCORE_MARGIN), _MAX_SCORE_MARGIN) / scale)


def _compress_posteriors(posteriors: FloatArray) -> float:
    """Return a feature that is about 0 for a typical word, and 0 if the modality is missing."""
    posteriors = posteriors[posteriors > 0]
    return 1 + math.asinh(np.log(posteriors).mean()) if len(posteriors) else 0.0


class ConfidenceEstimator:
    """Holds one stream's recent emission scores and conditions, and scores hypotheses on them."""

    def __init__(self, config: DecoderConfig, grammar: Grammar) -> None:
        self._config = config
        self._grammar = grammar
        self._scores = StepBuffer()
        self._conditions = StepBuffer()  # rows of (condition ID, normalized SNR, level)
        self._audio_posteriors, self._visual_posteriors = StepBuffer(), StepBuffer()

    def push(self, frames: FusedFrames, scores: FloatArray) -> None:
        self.discard_before(self._scores.end_step - _MAX_HISTORY_STEPS)
        self._scores.append(scores)
        self._audio_posteriors.append(frames.audio.get_posteriors())
        self._visual_posteriors.append(frames.visual.get_posteriors())
        self._conditions.append(
            np.column_stack(
                [frames.condition_ids, frames.audio.normalized_snr, frames.audio.level_db]
            )
        )

    def discard_before(self, step: int) -> None:
        self._scores.discard_before(step)
        self._conditions.discard_before(step)
        self._audio_posteriors.discard_before(step)
        self._visual_posteriors.discard_before(step)

    def score_word(self, hypothesis: WordHypothesis, previous: WordHypothesis | None) -> ScoredWord:
        """`previous` is the preceding word on the same path."""
        condition_ids, snrs, levels = self._conditions.get_rows(hypothesis.start, hypothesis.end).T
        condition_id = int(np.bitwise_or.reduce(condition_ids.astype(int)))
        normalized_snr = float(snrs.sum()) / max(len(snrs), 1)
        features = (
            1.0,
            _compress_score(hypothesis.log_likelihood_ratio, 5),
            _compress_score(hypothesis.score_margin, 2),
            math.log(max(hypothesis.end - hypothesis.start, 1) / 16),
            normalized_snr,
            float(previous is not None and are_adjacent(previous, hypothesis)),
            float(hypothesis.word not in DIGITS),
            *self._compute_posterior_features(hypothesis),
        )
        condition = get_condition_config(self._config, condition_id)
        weights = condition.word_confidence_weights[self._grammar.graph.grammar_type]
        confidence = predict_probability(weights, features) if condition_id else 0.0
        level_db = float(levels.max(initial=-np.inf))
        return ScoredWord(hypothesis, confidence, condition_id, normalized_snr, features, level_db)

    def score_words(
        self, hypotheses: Sequence[WordHypothesis], previous: WordHypothesis | None = None
    ) -> list[ScoredWord]:
        return list(map(self.score_word, hypotheses, [previous, *hypotheses]))

    def _compute_posterior_features(self, hypothesis: WordHypothesis) -> tuple[float, ...]:
        """Return the log posteriors of the word's units: fused, from audio and from the lips.

        The fused one is the mean of each unit's peak, so a word with one unit missing, such as a
        rhyme, scores low. The lips' is low for a digit that another person says.
        """
        steps, arc = (hypothesis.start, hypothesis.end), hypothesis.arc
        unit_scores = self._scores.get_rows(*steps)[:, :FILLER_COLUMN]
        if not arc or not len(unit_scores):
            return 0.0, 0.0, 0.0
        units = list(set(arc.units))
        likelihoods = np.exp(unit_scores - unit_scores.max(1, keepdims=True))
        peaks = (likelihoods[:, units] / likelihoods.sum(1, keepdims=True)).max(0)
        audio, visual = (
            buffer.get_rows(*steps)[:, units].sum(1)
            for buffer in (self._audio_posteriors, self._visual_posteriors)
        )
        return (
            _compress_posteriors(peaks),
            _compress_posteriors(audio),
            0.0 if arc.requires_audio else _compress_posteriors(visual),
        )

    def collect_evidence(
        self, words: Sequence[ScoredWord], start: int, end: int, score_gap: float = 0.0
    ) -> SegmentEvidence:
        """Rescore the steps from `start` to `end`, which contain `words` and no other segment."""
        if end - start > _MAX_HISTORY_STEPS or start < self._scores.start_step:
            return SegmentEvidence(0.0, score_gap, 0, 0)
        hypotheses = [word.hypothesis for word in words]
        scores = self._scores.get_rows(start, end)
        word_mask = np.zeros(len(scores), bool)
        for hypothesis in hypotheses:
            word_mask[hypothesis.start - start : hypothesis.end - start] = True
        silence_scores = scores[:, SILENCE_UNIT]
        filler_steps = np.count_nonzero((scores[:, FILLER_COLUMN] > silence_scores) & ~word_mask)

        best_unit_scores = scores[:, SILENCE_UNIT + 1 : FILLER_COLUMN].max(1)
        speech_mask = word_mask | (best_unit_scores > silence_scores - _SILENCE_MARGIN)
        window = np.ones(2 * _SPEECH_PADDING_STEPS + 1)
        padded_mask = np.convolve(np.pad(speech_mask, _SPEECH_PADDING_STEPS), window, "valid") > 0
        # A number competes with numbers of any length, and a sentence with the other sentences.
        grammar = self._grammar
        graph = (grammar.kind == "length" and grammar.free_graph) or grammar.graph
        margin = compute_sequence_margin(
            graph, scores[padded_mask], (hypothesis.word for hypothesis in hypotheses)
        )

        # Missing audio is digital silence, but a missing mouth can hide a digit.
        occluded_steps = 0
        if CONDITIONS[get_segment_condition(words)] == "lips":
            rows = self._conditions.get_rows(hypotheses[0].start, hypotheses[-1].end)
            occluded_steps = int(np.count_nonzero(rows[:, 0] == 0))
        return SegmentEvidence(margin, score_gap, int(filler_steps), occluded_steps)
