"""Likelihood-ratio tests of a claimed digit string against emission scores.

The claim is compared with every string that differs from it by one edit. A wrong claim loses to
the edit that corrects one of its errors, however many of its other digits are right.
"""

import functools
import math
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lipread.core.constants import STEP_RATE
from lipread.core.types import FloatArray
from lipread.decoding.arcs import ArcBuilder
from lipread.decoding.graph import Arc, DecodingGraph, EpsilonArc
from lipread.decoding.viterbi import ViterbiDecoder, WordHypothesis
from lipread.text.lexicon import DIGITS, NUMBER_WORDS, REPEAT_COUNTS

_MAX_MARGIN = 1000.0  # replaces the margin over an edit that does not fit the clip
_DIGIT_PADDING_STEPS = 5  # the lips may show a digit this long before and after the voice
_POSTERIOR_TEMPERATURE = 6.0  # steps are not independent, so path scores are overconfident
_MIN_LOG_RATIO = -5.0  # bounds the effect of one misread digit


class EditMargins(NamedTuple):
    """The claim's path score minus that of the best string with one edit of each kind."""

    substitution: float
    deletion: float
    insertion: float


class ClaimScores(NamedTuple):
    margins: EditMargins
    digit_words: list[WordHypothesis]  # on the claim's best path; "double five" has one


def score_claim(scores: FloatArray, digits: str, builder: ArcBuilder) -> ClaimScores | None:
    """Test `digits` against (steps, units + 2) emission `scores`. None if the clip is too short."""
    decoder = _run_decoder(_build_edit_graph(builder, digits), scores)
    words = [hypothesis for hypothesis in decoder.finish() if hypothesis.word in DIGITS]
    if not words:
        return None
    claim_score, *edit_scores = decoder.node_scores[len(digits) :: len(digits) + 1].tolist()
    margins = (min(claim_score - edit_score, _MAX_MARGIN) for edit_score in edit_scores)
    return ClaimScores(EditMargins(*margins), words)


def compute_digit_log_ratios(
    scores: FloatArray, words: Sequence[WordHypothesis], builder: ArcBuilder
) -> FloatArray:
    """Return (words, 10) log ratios of each digit's posterior to chance, at each word's time.

    The eleventh class is "no digit", so a resting mouth supports none of the ten.
    """
    graph, rows = _build_single_digit_graph(builder), []
    for word in words:
        window = scores[max(word.start - _DIGIT_PADDING_STEPS, 0) : word.end + _DIGIT_PADDING_STEPS]
        logits = _run_decoder(graph, window).node_scores / _POSTERIOR_TEMPERATURE
        rows.append(logits[1:] - np.logaddexp.reduce(logits) + math.log(len(logits)))
    log_ratios: FloatArray = np.maximum(rows, _MIN_LOG_RATIO)
    return log_ratios


def _run_decoder(graph: DecodingGraph, scores: FloatArray) -> ViterbiDecoder:
    decoder = ViterbiDecoder(graph)
    # Blocks of one second bound the decoder's (steps, states) emission matrix.
    for start in range(0, len(scores), STEP_RATE):
        decoder.push(scores[start : start + STEP_RATE])
    return decoder


@functools.lru_cache(maxsize=4)
def _build_edit_graph(builder: ArcBuilder, digits: str) -> DecodingGraph:
    """Return four copies of the claim's chain: unedited, then after each edit of `EditMargins`.

    Node `offset + n` of a copy follows n digits. Only the unedited copy has a final node.
    """
    chain_length = len(digits) + 1
    offsets = range(0, 4 * chain_length, chain_length)
    _, substituted, deleted, inserted = offsets
    arcs = [
        arc
        for node in range(offsets.stop)
        for arc in builder.build_gap_arcs(node, builder.costs.expected_filler_step)
    ]
    for word_arc in _build_vocabulary_arcs(builder):
        edges = [(node, inserted + node) for node in range(chain_length)]
        for index in range(len(digits)):
            if count := _count_matched_digits(word_arc.word, digits, index):
                edges += [(offset + index, offset + index + count) for offset in offsets]
            else:
                edges.append((index, substituted + index + 1))
        arcs += [word_arc._replace(source=source, target=target) for source, target in edges]
    deletions = tuple(EpsilonArc(index, deleted + index + 1) for index in range(len(digits)))
    return DecodingGraph(tuple(arcs), (len(digits),), deletions)


@functools.lru_cache(maxsize=4)
def _build_vocabulary_arcs(builder: ArcBuilder) -> list[Arc]:
    """Return an arc, with placeholder nodes, for each word that can be part of a number."""
    other_words = (*NUMBER_WORDS, *REPEAT_COUNTS)
    other_arcs = builder.build_audio_word_arcs(0, 0, other_words, builder.costs.word)
    return builder.build_digit_arcs(0, 0) + other_arcs


def _count_matched_digits(word: str, digits: str, index: int) -> int:
    """Return how many of `digits` from `index` the word stands for, or 0 if it contradicts them."""
    # "double" and "triple" stand for all but the last of the repeated digits.
    if word in REPEAT_COUNTS and digits.startswith(digits[index] * REPEAT_COUNTS[word], index):
        return REPEAT_COUNTS[word] - 1
    return int(DIGITS.get(word) == digits[index])


@functools.lru_cache(maxsize=4)
def _build_single_digit_graph(builder: ArcBuilder) -> DecodingGraph:
    """Node 0 follows no digit, and node 1 + n follows the digit n."""
    nodes = tuple(range(1 + len(string.digits)))
    filler_step_cost = builder.costs.expected_filler_step
    arcs = [arc for node in nodes for arc in builder.build_gap_arcs(node, filler_step_cost)]
    for node, digit in enumerate(string.digits, 1):
        arcs += builder.build_digit_arcs(0, node, numerals=digit)
    return DecodingGraph(tuple(arcs), nodes)
