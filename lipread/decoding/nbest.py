"""N-best lists from a confusion network: each word may be one of its competitors, or absent."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

from lipread.core.results import Alternative, Word
from lipread.core.types import Seconds
from lipread.decoding.grammars import Grammar
from lipread.decoding.viterbi import WordHypothesis
from lipread.text.numbers import (
    NUMERIC_WORDS,
    PAUSE,
    SINGLE_DIGITS,
    convert_to_digits,
    insert_pauses,
)

_TEMPERATURE = 5.0  # the steps' receptive fields overlap, so scores overstate a margin
_MIN_PROBABILITY = 1e-9
_SEGMENT_END = "."  # a token that ends a number, like any word that is not part of one


class _Candidate(NamedTuple):
    probability: float
    tokens: tuple[str, ...]


class ConfusionNetwork:
    """A sequence of candidate sets, one for each final word."""

    def __init__(self, grammar: Grammar, word_cost: float) -> None:
        self._grammar = grammar
        self._word_cost = word_cost
        self._candidate_sets: list[list[_Candidate]] = []
        self._previous_word: tuple[str, Seconds, Seconds] | None = None

    def add_word(self, hypothesis: WordHypothesis, words: Sequence[Word]) -> None:
        """Distribute 1 - confidence over the competitors of `hypothesis`.

        `words` are its copies in the transcript: two after "double", and otherwise one.
        """
        timed_word = hypothesis.word, words[0].start, words[-1].end
        if self._previous_word and (
            len(words) > 1 or PAUSE in insert_pauses([self._previous_word, timed_word])
        ):
            self._candidate_sets.append([_Candidate(1.0, (PAUSE,))])
        self._previous_word = timed_word

        margins = {
            (word,) * len(words): margin
            for word, margin in hypothesis.competitors
            if self._can_substitute(hypothesis.word, word, is_repeated=len(words) > 1)
        }
        if self._grammar.graph.is_loop:
            margins[()] = hypothesis.log_likelihood_ratio - self._word_cost
        min_margin, confidence = min(margins.values(), default=0.0), words[0].confidence
        weights = {
            tokens: math.exp((min_margin - margin) / _TEMPERATURE)
            for tokens, margin in margins.items()
        }
        scale = (1 - confidence) / (sum(weights.values()) or 1)
        # No competitor is more probable than the word that the search chose.
        competitors = (
            _Candidate(min(scale * weight, confidence), tokens)
            for tokens, weight in weights.items()
        )
        best = _Candidate(confidence, (hypothesis.word,) * len(words))
        self._candidate_sets.append([best, *competitors])

    def end_segment(self) -> None:
        self._candidate_sets.append([_Candidate(1.0, (_SEGMENT_END,))])

    def find_alternatives(self, count: int) -> tuple[Alternative, ...]:
        """Return the `count` most probable distinct word sequences, starting with the best path."""
        # A prefix is an index into a trie, so extending it takes constant time.
        trie_nodes: list[tuple[int, str]] = [(0, "")]  # (parent, token)
        trie_indices: dict[tuple[int, str], int] = {}
        beam = {0: 0.0}
        for candidates in self._candidate_sets:
            extensions = [
                (score + math.log(max(candidate.probability, _MIN_PROBABILITY)), prefix, candidate)
                for prefix, score in beam.items()
                for candidate in candidates
            ]
            beam = {}
            # Deletions can make extensions equal, so more than `count` are considered.
            for score, prefix, candidate in heapq.nlargest(2 * count, extensions, lambda e: e[0]):
                for token in candidate.tokens:
                    if (prefix, token) not in trie_indices:
                        trie_indices[prefix, token] = len(trie_nodes)
                        trie_nodes.append((prefix, token))
                    prefix = trie_indices[prefix, token]
                if len(beam) < count:
                    beam.setdefault(prefix, score)

        alternatives: dict[str, Alternative] = {}
        for prefix, score in beam.items():
            tokens = []
            while prefix:
                prefix, token = trie_nodes[prefix]
                tokens.append(token)
            tokens.reverse()
            text = " ".join(token for token in tokens if token not in (PAUSE, _SEGMENT_END))
            probability = float(f"{math.exp(score):.3g}")
            alternatives.setdefault(text, Alternative(text, convert_to_digits(tokens), probability))
        return tuple(alternatives.values())

    def _can_substitute(self, word: str, competitor: str, *, is_repeated: bool) -> bool:
        if is_repeated or self._grammar.kind == "length":
            # Only a single digit for a single digit is certain to preserve the length.
            return word in SINGLE_DIGITS and competitor in SINGLE_DIGITS
        return self._grammar.kind != "number" or competitor in NUMERIC_WORDS
