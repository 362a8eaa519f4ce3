"""Endpoint detection: splits a stream into utterances, each decoded under a constrained grammar.

The constrained search and a free one run side by side. The free path decides where speech ends,
because the constrained path omits any words that the grammar has no room for.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lipread.core.constants import STEP_RATE
from lipread.core.types import FloatArray
from lipread.decoding.grammars import Grammar
from lipread.decoding.viterbi import ViterbiDecoder, WordHypothesis

MAX_UTTERANCE_STEPS = 120 * STEP_RATE
COMPLETION_PAUSE_STEPS = 20  # ends an utterance to which the grammar allows no further word
_CHECK_INTERVAL_STEPS = 4
_MAX_IDLE_STEPS = 10 * STEP_RATE  # a search without words is then restarted, to bound its memory
# The next utterance may have begun before its first word is on the best path.
_OVERLAP_STEPS = 10
_IDLE_OVERLAP_STEPS = STEP_RATE
# Other speech can match a shorter sequence by chance, so only silence completes one.
_MIN_WORDS_BEFORE_FILLER = 3
_SCORE_TOLERANCE = 1e-6
_PARTIALS_PER_UTTERANCE_AGE = 32  # the interval between partial results grows with the utterance


class Utterance(NamedTuple):
    words: list[WordHypothesis]  # on the constrained path, without filler
    free_words: list[WordHypothesis]
    score_gap: float  # by which the free path exceeds the constrained one
    start: int  # in steps
    end: int
    is_truncated: bool  # at MAX_UTTERANCE_STEPS


def split_at_multiples(scores: FloatArray, start_step: int, interval: int) -> Iterator[FloatArray]:
    """Split rows at the steps that are multiples of `interval`, whatever the caller's chunking."""
    for start in range(-(start_step % interval), len(scores), interval):
        yield scores[max(start, 0) : start + interval]


class UtteranceSearch:
    """Ends an utterance after `timeout_steps` without a word, or soon after it is complete."""

    def __init__(self, grammar: Grammar, timeout_steps: int) -> None:
        self._grammar = grammar
        self._timeout_steps = timeout_steps
        self._step = 0
        self._recent_scores: list[FloatArray] = []  # rows
        self._partial_words: list[WordHypothesis] = []
        self._partial_step = 0
        self._restart_searches(0)

    def push(self, scores: FloatArray) -> list[Utterance]:
        """Return the utterances with words that ended within `scores`."""
        utterances = []
        for block in split_at_multiples(scores, self._step, _CHECK_INTERVAL_STEPS):
            self._advance_searches(block)
            self._step += len(block)
            self._recent_scores = [*self._recent_scores[-_IDLE_OVERLAP_STEPS:], *block]
            if self._step % _CHECK_INTERVAL_STEPS == 0:
                utterances += self._check_endpoint()
        return utterances

    def finish(self) -> list[Utterance]:
        """Return the last utterance, if it has words."""
        return self._end_utterance(is_truncated=False)

    def get_partial_words(self) -> list[WordHypothesis]:
        """Return the current utterance's words so far.

        They are updated less often as it grows, which keeps time and output linear in its length.
        """
        interval = (self._step - self.start_step) // _PARTIALS_PER_UTTERANCE_AGE
        if not self._partial_words or self._step - self._partial_step >= interval:
            self._partial_words = _remove_filler(self._search.get_partial_words())
            self._partial_step = self._step
        return self._partial_words

    def _restart_searches(self, overlap_steps: int) -> None:
        self.start_step = self._step - overlap_steps
        self._search = self._free_search = ViterbiDecoder(self._grammar.graph, self.start_step)
        if self._grammar.free_graph:
            self._free_search = ViterbiDecoder(self._grammar.free_graph, self.start_step)
        self._partial_words = []
        self._partial_step = self._step
        if overlap_steps:
            self._advance_searches(np.array(self._recent_scores[-overlap_steps:]))

    def _advance_searches(self, scores: FloatArray) -> None:
        self._search.push(scores)
        if self._free_search is not self._search:
            self._free_search.push(scores)

    def _check_endpoint(self) -> list[Utterance]:
        age = self._step - self.start_step
        last_word_end = self._free_search.get_last_word_end()
        if last_word_end is None:
            if age >= _MAX_IDLE_STEPS:
                self._restart_searches(_IDLE_OVERLAP_STEPS)
            return []
        pause_steps = self._step - last_word_end
        has_ended = pause_steps >= self._timeout_steps or (
            pause_steps >= COMPLETION_PAUSE_STEPS and self._is_complete()
        )
        if not has_ended and age < MAX_UTTERANCE_STEPS:
            return []
        utterances = self._end_utterance(is_truncated=not has_ended)
        self._restart_searches(min(_OVERLAP_STEPS, pause_steps))
        return utterances

    def _is_complete(self) -> bool:
        """Return whether no further word can follow the best constrained path."""
        node_scores, extensible_mask = self._search.node_scores, self._grammar.graph.extensible_mask
        complete_score = node_scores[~extensible_mask].max(initial=-np.inf)
        if complete_score <= node_scores[extensible_mask].max() + _SCORE_TOLERANCE:
            return False
        arc, entry_step = self._free_search.get_current_arc()
        if not arc.is_filler and self._step - entry_step >= COMPLETION_PAUSE_STEPS:
            return True
        return (
            self._get_score_gap() < _SCORE_TOLERANCE
            and len(_remove_filler(self._search.finish())) >= _MIN_WORDS_BEFORE_FILLER
        )

    def _get_score_gap(self) -> float:
        return max(self._free_search.final_score - self._search.final_score, 0.0)

    def _end_utterance(self, *, is_truncated: bool) -> list[Utterance]:
        words = _remove_filler(self._search.finish())
        free_words = _remove_filler(self._free_search.finish())
        if not words and not free_words:
            return []
        score_gap = self._get_score_gap()
        return [Utterance(words, free_words, score_gap, self.start_step, self._step, is_truncated)]


def _remove_filler(hypotheses: list[WordHypothesis]) -> list[WordHypothesis]:
    return [hypothesis for hypothesis in hypotheses if hypothesis.word]
