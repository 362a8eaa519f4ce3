"""The built-in grammars: any numbers, numbers of a known length, and the GRID sentence."""

import functools
import itertools
from typing import Literal, NamedTuple

from lipread.datasets.grid import SENTENCE_SLOTS
from lipread.decoding.arcs import ArcBuilder
from lipread.decoding.graph import Arc, DecodingGraph, EpsilonArc
from lipread.decoding.number_arcs import NumberArcs
from lipread.text.lexicon import PRONUNCIATIONS
from lipread.text.units import SILENCE_UNIT

MAX_LENGTH = 100  # digits
_MIN_GRID_WORD_STEPS = (9, 8, 4, 9, 9, 15)  # by slot
_IDLE_NODE = 0  # before a number or a sentence
_ACTIVE_NODE = 1


class Grammar(NamedTuple):
    kind: Literal["number", "length", "sentence", "grid"]
    graph: DecodingGraph
    # Any sequence of the same words at the same costs. Its best path shows whether the speech
    # fits `graph`. It is None if `graph` is unconstrained, or allows no other speech.
    free_graph: DecodingGraph | None = None
    min_length: int = 0  # in digits
    max_length: int | None = None

    def allows_length(self, digit_count: int) -> bool:
        return self.min_length <= digit_count <= (self.max_length or digit_count)


@functools.lru_cache(maxsize=4)
def build_number_grammar(builder: ArcBuilder) -> Grammar:
    """Return the default grammar: any numbers, among other speech."""
    numbers = NumberArcs(builder, itertools.count(_ACTIVE_NODE + 1).__next__)
    numbers.add_groups(_ACTIVE_NODE, lambda _digit_count: _ACTIVE_NODE)
    arcs = *builder.build_gap_arcs(_IDLE_NODE), builder.build_pause_arc(_ACTIVE_NODE), *numbers.arcs
    epsilon_arcs = (
        EpsilonArc(_IDLE_NODE, _ACTIVE_NODE, builder.costs.begin),
        EpsilonArc(_ACTIVE_NODE, _IDLE_NODE),
        *numbers.epsilon_arcs,
    )
    return Grammar("number", DecodingGraph(arcs, (_IDLE_NODE,), epsilon_arcs, is_loop=True))


@functools.lru_cache(maxsize=16)
def build_length_grammar(builder: ArcBuilder, min_length: int, max_length: int | None) -> Grammar:
    """Return the grammar for one number of that many digits, or none, per utterance."""
    graph = _build_length_graph(builder, min_length, max_length)
    return Grammar("length", graph, _build_length_graph(builder, 0, None), min_length, max_length)


@functools.lru_cache(maxsize=32)
def _build_length_graph(
    builder: ArcBuilder, min_length: int, max_length: int | None
) -> DecodingGraph:
    """Node _ACTIVE_NODE + n follows n digits. Without `max_length`, the last one loops."""
    costs = builder.costs
    last_node = _ACTIVE_NODE + (max_length or min_length)

    def get_target(source: int, digit_count: int) -> int | None:
        if source + digit_count <= last_node:
            return source + digit_count
        return None if max_length else last_node

    arcs: list[Arc] = []
    for node in range(last_node + 1):
        arcs += builder.build_gap_arcs(node, costs.expected_filler_step)
    numbers = NumberArcs(builder, itertools.count(last_node + 1).__next__)
    for node in range(_ACTIVE_NODE, last_node + 1):
        numbers.add_groups(node, functools.partial(get_target, node), costs.expected_digit)
    begin = EpsilonArc(_IDLE_NODE, _ACTIVE_NODE, max(costs.begin - costs.expected_digit, 0.0))
    final_nodes = _IDLE_NODE, *range(_ACTIVE_NODE + min_length, last_node + 1)
    return DecodingGraph((*arcs, *numbers.arcs), final_nodes, (begin, *numbers.epsilon_arcs))


def build_word_loop(builder: ArcBuilder, graph: DecodingGraph) -> DecodingGraph:
    """Return the graph for any sequence of the words in `graph`."""
    costs, nodes = builder.costs, (_IDLE_NODE, _ACTIVE_NODE)
    gap_arcs = (
        arc for node in nodes for arc in builder.build_gap_arcs(node, costs.expected_filler_step)
    )
    word_arcs = dict.fromkeys(
        arc._replace(source=_ACTIVE_NODE, target=_ACTIVE_NODE) for arc in graph.arcs if arc.word
    )
    begin = EpsilonArc(_IDLE_NODE, _ACTIVE_NODE, costs.begin)
    return DecodingGraph((*gap_arcs, *word_arcs), nodes, (begin,))


@functools.lru_cache(maxsize=4)
def build_grid_grammar(builder: ArcBuilder) -> Grammar:
    """Return the grammar for one six-word GRID sentence, or none, per utterance."""
    final_nodes = (0, len(SENTENCE_SLOTS))
    arcs = [
        Arc(node, node, "", (SILENCE_UNIT,), 0 if node in final_nodes else builder.costs.grid_pause)
        for node in range(len(SENTENCE_SLOTS) + 1)
    ]
    slots = zip(SENTENCE_SLOTS, _MIN_GRID_WORD_STEPS, strict=True)
    for node, (slot, min_steps) in enumerate(slots):
        for word in slot.values():
            pronunciations = PRONUNCIATIONS[word]
            arcs += builder.build_word_arcs(node, node + 1, word, pronunciations, 0.0, min_steps)
    return Grammar("grid", DecodingGraph(tuple(arcs), final_nodes))
