"""Decoding graphs: nodes connected by left-to-right chains of HMM states."""

import enum
import functools
import heapq
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lipread.core.types import BoolArray, FloatArray, IntArray
from lipread.text.numbers import SINGLE_DIGITS

# Emission scores have one column for each unit, and then these two.
FILLER_COLUMN = -2  # speech that is not in the grammar
AUDIO_BONUS_COLUMN = -1  # added to the states of arcs with `requires_audio`


class GrammarType(enum.IntEnum):
    """How much a grammar assumes about its input."""

    OPEN = 0  # any number of words, and other speech
    EXPECTED = 1  # its words are present, possibly among other speech
    CLOSED = 2  # there is no other speech


class Arc(NamedTuple):
    """A chain of HMM states between two nodes. Each state has a self-loop at no cost."""

    source: int
    target: int
    word: str  # empty for silence and filler
    units: tuple[int, ...]  # each state's column in the emission scores
    cost: float = 0.0
    step_cost: float = 0.0
    requires_audio: bool = False  # only clean audio distinguishes this word from other speech

    @property
    def is_filler(self) -> bool:
        return self.units[0] == FILLER_COLUMN


class EpsilonArc(NamedTuple):
    """A transition between two nodes that consumes no step."""

    source: int
    target: int
    cost: float = 0.0


class SearchTables(NamedTuple):
    """A graph as arrays. Tokens are indexed by state (S), and after the states by node (N)."""

    units: IntArray  # (S,)
    step_costs: FloatArray  # (S,)
    audio_mask: FloatArray  # (S,), 1 for the states of arcs with `requires_audio`
    predecessors: IntArray  # (S,), the previous state, or the token of the arc's source node
    entry_costs: FloatArray  # (S,)
    source_nodes: IntArray  # (S + N,), the node from which each token entered its arc
    last_states: IntArray  # (arcs,)
    incoming_arcs: IntArray  # the arcs that reach each node, grouped by node
    epsilon_costs: FloatArray  # from the target of each of `incoming_arcs` to that node
    incoming_offsets: IntArray  # (N + 1,), the bounds of the groups

    def gather_emissions(self, scores: FloatArray) -> FloatArray:
        """Return the (T, S) score of each state, given (T, columns) emission scores."""
        audio_bonus = scores[:, [AUDIO_BONUS_COLUMN]] * self.audio_mask
        emissions: FloatArray = scores[:, self.units] - self.step_costs + audio_bonus
        return emissions


@dataclass(frozen=True, eq=False)
class DecodingGraph:
    """Paths start at node 0 and end at one of `final_nodes`."""

    arcs: tuple[Arc, ...]
    final_nodes: tuple[int, ...]
    epsilon_arcs: tuple[EpsilonArc, ...] = ()
    is_loop: bool = False  # paths are unbounded, so words are finalized after a fixed delay
    beam: float | None = None  # tokens this far below the best one are pruned

    @functools.cached_property
    def node_count(self) -> int:
        targets = [arc.target for arc in self.arcs] + [arc.target for arc in self.epsilon_arcs]
        return 1 + max(targets)

    @functools.cached_property
    def grammar_type(self) -> GrammarType:
        if self.is_loop:
            return GrammarType.OPEN
        has_filler = any(arc.is_filler for arc in self.arcs)
        return GrammarType.EXPECTED if has_filler else GrammarType.CLOSED

    def get_epsilon_closure(self, start_node: int) -> dict[int, float]:
        """Return the lowest cost of each node that epsilon arcs reach from `start_node`."""
        costs: dict[int, float] = {}
        queue = [(0.0, start_node)]
        while queue:
            cost, node = heapq.heappop(queue)
            if node not in costs:
                costs[node] = cost
                for arc in self._epsilon_arcs_by_source.get(node, ()):
                    heapq.heappush(queue, (cost + arc.cost, arc.target))
        return costs

    def get_competitor_arcs(self, arc: Arc) -> list[int]:
        """Return the indices of the words with another meaning and the same source or target."""
        if arc not in self._competitor_arcs:
            meaning = get_meaning(arc.word)
            self._competitor_arcs[arc] = [
                index
                for index, other in enumerate(self.arcs)
                if (other.source == arc.source or other.target == arc.target)
                and get_meaning(other.word) not in ("", meaning)
            ]
        return self._competitor_arcs[arc]

    @functools.cached_property
    def extensible_mask(self) -> BoolArray:
        """An (N,) mask of the nodes at which another word can follow."""
        sources = {arc.source for arc in self.arcs if arc.word}
        closures = map(self.get_epsilon_closure, range(self.node_count))
        return np.array([not sources.isdisjoint(closure) for closure in closures])

    @functools.cached_property
    def tables(self) -> SearchTables:
        lengths = [len(arc.units) for arc in self.arcs]
        state_count = sum(lengths)
        last_states = np.cumsum(lengths) - 1
        first_states = last_states + 1 - lengths
        sources = np.array([arc.source for arc in self.arcs])
        predecessors = np.arange(state_count) - 1
        predecessors[first_states] = state_count + sources
        entry_costs = np.zeros(state_count)
        entry_costs[first_states] = [arc.cost for arc in self.arcs]

        incoming: list[list[tuple[int, float]]] = [[] for _ in range(self.node_count)]
        get_closure = functools.cache(self.get_epsilon_closure)
        for index, arc in enumerate(self.arcs):
            for node, cost in get_closure(arc.target).items():
                incoming[node].append((index, cost))
        # np.maximum.reduceat does not support empty groups.
        incoming = [group or [(0, np.inf)] for group in incoming]
        return SearchTables(
            units=np.concatenate([arc.units for arc in self.arcs]),
            step_costs=np.repeat([arc.step_cost for arc in self.arcs], lengths),
            audio_mask=np.repeat([float(arc.requires_audio) for arc in self.arcs], lengths),
            predecessors=predecessors,
            entry_costs=entry_costs,
            source_nodes=np.append(sources.repeat(lengths), np.arange(self.node_count)),
            last_states=last_states,
            incoming_arcs=np.array([index for group in incoming for index, _ in group]),
            epsilon_costs=np.array([cost for group in incoming for _, cost in group]),
            incoming_offsets=np.cumsum([0, *map(len, incoming)]),
        )

    @functools.cached_property
    def initial_scores(self) -> FloatArray:
        """The (S + N,) token scores before the first step."""
        state_count = len(self.tables.units)
        scores = np.full(state_count + self.node_count, -np.inf)
        for node, cost in self.get_epsilon_closure(0).items():
            scores[state_count + node] = -cost
        return scores

    @functools.cached_property
    def _epsilon_arcs_by_source(self) -> dict[int, list[EpsilonArc]]:
        arcs_by_source = defaultdict(list)
        for arc in self.epsilon_arcs:
            arcs_by_source[arc.source].append(arc)
        return dict(arcs_by_source)

    @functools.cached_property
    def _competitor_arcs(self) -> dict[Arc, list[int]]:
        return {}


def get_meaning(word: str) -> str:
    """Return a key that is equal for synonyms such as "zero" and "oh"."""
    return SINGLE_DIGITS.get(word, word)
