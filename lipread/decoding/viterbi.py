"""Streaming Viterbi search by token passing (Young, Russell and Thornton 1989).

A token is a score and the step at which its path entered the current arc, so that one step of the
search is a few array operations. Backpointers are created only when a path is traced back. The
lattice that they are created from is discarded at intervals, so memory does not grow with time.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lipread.core.types import FloatArray, IntArray
from lipread.decoding.graph import Arc, DecodingGraph, get_meaning

FINALIZATION_STEPS = 8  # in a loop graph, a word is final this long after its end
_FINALIZATION_INTERVAL_STEPS = 2
_MAX_LATTICE_STEPS = 250


class WordHypothesis(NamedTuple):
    """A word on the best path, with its evidence."""

    word: str  # empty for filler
    start: int  # in steps
    end: int
    log_likelihood_ratio: float = 0.0  # against the better of silence and filler at each step
    # Competing words that end at the same step, with the score margin over each, ascending.
    competitors: tuple[tuple[str, float], ...] = ()
    arc: Arc | None = None  # of the word's pronunciation

    @property
    def score_margin(self) -> float:
        return self.competitors[0][1] if self.competitors else math.inf


class _LatticeColumn(NamedTuple):
    """The token in the last state of every arc at one step."""

    scores: FloatArray
    entry_steps: IntArray


@dataclass(slots=True)
class _Backpointer:
    """The best path's arrival at a node."""

    previous: "_Backpointer | None"
    arc_index: int
    step: int
    score: float
    arc_scores: FloatArray  # of all arcs that end at `step`
    competitors: tuple[tuple[str, float], ...] | None = None  # computed on first use


class ViterbiDecoder:
    """Finds the best word sequence for a stream of (T, columns) emission scores."""

    def __init__(self, graph: DecodingGraph, start_step: int = 0) -> None:
        self._graph = graph
        self._tables = graph.tables
        self._state_count = len(self._tables.units)
        self._scores = graph.initial_scores.copy()
        self._entry_steps = np.full(len(self._scores), start_step)
        self._step = start_step
        self._finalized_step = start_step
        self._lattice: dict[int, _LatticeColumn] = {}  # by step
        self._backpointers = {  # by (node, step)
            (node, start_step): _Backpointer(None, 0, start_step, -cost, np.zeros(0))
            for node, cost in graph.get_epsilon_closure(0).items()
        }

    def push(self, scores: FloatArray) -> list[WordHypothesis]:
        """Advance by one step per row of `scores`, and return the words that became final."""
        final_words: list[WordHypothesis] = []
        tables, beam = self._tables, self._graph.beam
        predecessors, last_states = tables.predecessors, tables.last_states
        group_starts = tables.incoming_offsets[:-1]
        token_scores, entry_steps, state_count = self._scores, self._entry_steps, self._state_count
        state_scores, node_scores = token_scores[:state_count], token_scores[state_count:]
        state_entry_steps, node_steps = entry_steps[:state_count], entry_steps[state_count:]
        for emissions in tables.gather_emissions(scores):
            self._step = step = self._step + 1
            entering_scores = token_scores[predecessors] - tables.entry_costs
            np.putmask(state_entry_steps, entering_scores > state_scores, entry_steps[predecessors])
            np.maximum(state_scores, entering_scores, out=state_scores)
            state_scores += emissions
            if beam:
                state_scores[state_scores < state_scores.max() - beam] = -np.inf
            arc_scores = state_scores[last_states]
            self._lattice[step] = _LatticeColumn(arc_scores, entry_steps[last_states])
            incoming_scores = arc_scores[tables.incoming_arcs] - tables.epsilon_costs
            np.maximum.reduceat(incoming_scores, group_starts, out=node_scores)
            node_steps.fill(step)
            if self._graph.is_loop and step % _FINALIZATION_INTERVAL_STEPS == 0:
                final_words += self._finalize_words()
            if step % _MAX_LATTICE_STEPS == 0:
                self._discard_lattice()
        return final_words

    @property
    def final_score(self) -> float:
        """The score of the best complete path, or -inf if there is none."""
        return float(self._scores[self._get_final_token()])

    @property
    def node_scores(self) -> FloatArray:
        """The score of the best path to each node."""
        return self._scores[self._state_count :]

    def get_current_arc(self) -> tuple[Arc, int]:
        """Return the arc that the best path is in, and the step at which it entered."""
        state, arc_index = self._get_best_state()
        return self._graph.arcs[arc_index], self._entry_steps.item(state)

    def get_last_word_end(self) -> int | None:
        """Return the end step of the best path's last word that is not final, if there is one."""
        state, arc_index = self._get_best_state()
        if self._graph.arcs[arc_index].word:
            return self._step
        backpointer = self._get_backpointer(state)
        while backpointer.previous:
            if self._graph.arcs[backpointer.arc_index].word:
                return backpointer.step
            backpointer = backpointer.previous
        return None

    def is_settled_until(self, step: int) -> bool:
        """Return whether all words that start before `step` are final, in a loop graph."""
        if self._step < step + FINALIZATION_STEPS:
            return False
        arc, entry_step = self.get_current_arc()
        starts = [hypothesis.start for hypothesis in self.get_partial_words() if hypothesis.word]
        if arc.word:
            starts.append(entry_step)
        return all(start >= step for start in starts)

    def get_word_at(self, lag: int) -> str:
        """Return the best path's word `lag` steps ago, where `lag` < FINALIZATION_STEPS."""
        state, arc_index = self._get_best_state()
        backpointer = self._get_backpointer(state)
        while backpointer.previous and backpointer.step >= self._step - lag:
            arc_index, backpointer = backpointer.arc_index, backpointer.previous
        return self._graph.arcs[arc_index].word

    def get_partial_words(self) -> list[WordHypothesis]:
        """Return the completed words on the best path that are not yet final."""
        return self._trace_words(self._get_backpointer(int(self._scores.argmax())))

    def finish(self) -> list[WordHypothesis]:
        """Return the words on the best complete path that are not yet final."""
        if self.final_score == -np.inf:
            return []
        return self._trace_words(self._get_backpointer(self._get_final_token()))

    def _get_best_state(self) -> tuple[int, int]:
        """Return the best state and the index of its arc."""
        state = int(self._scores[: self._state_count].argmax())
        return state, int(self._tables.last_states.searchsorted(state))

    def _get_final_token(self) -> int:
        tokens = (self._state_count + node for node in self._graph.final_nodes)
        return max(tokens, key=self._scores.__getitem__)

    def _get_backpointer(self, token: int) -> _Backpointer:
        """Return the last node arrival of a token, creating the missing backpointers before it."""
        tables = self._tables
        key = tables.source_nodes.item(token), self._entry_steps.item(token)
        missing = []
        while key not in self._backpointers:
            node, step = key
            column = self._lattice[step]
            group = slice(*tables.incoming_offsets[node : node + 2])
            incoming_arcs = tables.incoming_arcs[group]
            incoming_scores = column.scores[incoming_arcs] - tables.epsilon_costs[group]
            best_index = int(incoming_scores.argmax())
            arc_index = incoming_arcs.item(best_index)
            missing.append((key, arc_index, incoming_scores.item(best_index), column.scores))
            key = self._graph.arcs[arc_index].source, column.entry_steps.item(arc_index)
        backpointer = self._backpointers[key]
        for key, arc_index, score, arc_scores in reversed(missing):
            backpointer = _Backpointer(backpointer, arc_index, key[1], score, arc_scores)
            self._backpointers[key] = backpointer
        return backpointer

    def _discard_lattice(self) -> None:
        """Keep only the backpointers of the active tokens."""
        tokens = np.flatnonzero(self._scores > -np.inf)
        nodes, steps = self._tables.source_nodes[tokens], self._entry_steps[tokens]
        keys = zip(nodes.tolist(), steps.tolist(), strict=True)
        token_by_key = dict(zip(keys, tokens.tolist(), strict=True))
        self._backpointers = {
            key: self._get_backpointer(token) for key, token in token_by_key.items()
        }
        self._lattice.clear()

    def _finalize_words(self) -> list[WordHypothesis]:
        backpointer = self._get_backpointer(int(self._scores.argmax()))
        while backpointer.step > self._step - FINALIZATION_STEPS and backpointer.previous:
            backpointer = backpointer.previous
        if backpointer.step <= self._finalized_step or not backpointer.previous:
            return []
        hypotheses = self._trace_words(backpointer)
        self._finalized_step = max(
            (hypothesis.end for hypothesis in hypotheses if hypothesis.word),
            default=self._finalized_step,
        )
        backpointer.previous = None
        return hypotheses

    def _trace_words(self, backpointer: _Backpointer) -> list[WordHypothesis]:
        hypotheses = []
        while previous := backpointer.previous:
            arc, end = self._graph.arcs[backpointer.arc_index], backpointer.step
            if arc.is_filler:
                hypotheses.append(WordHypothesis("", previous.step, end))
            # A path that becomes the best one late can contain a duplicate of a final word.
            elif arc.word and (previous.step + end) / 2 > self._finalized_step:
                arc_score = backpointer.arc_scores.item(backpointer.arc_index)
                ratio = arc_score - previous.score + arc.cost
                start = max(previous.step, self._finalized_step)
                competitors = self._get_competitors(backpointer)
                hypotheses.append(WordHypothesis(arc.word, start, end, ratio, competitors, arc))
            backpointer = previous
        return hypotheses[::-1]

    def _get_competitors(self, backpointer: _Backpointer) -> tuple[tuple[str, float], ...]:
        if backpointer.competitors is None:
            arcs, arc_scores = self._graph.arcs, backpointer.arc_scores
            indices = self._graph.get_competitor_arcs(arcs[backpointer.arc_index])
            margins = arc_scores[backpointer.arc_index] - arc_scores[indices]
            competitors: dict[str, tuple[str, float]] = {}
            for margin, index in sorted(zip(margins.tolist(), indices, strict=True)):
                if margin < math.inf:
                    word = arcs[index].word
                    competitors.setdefault(get_meaning(word), (word, margin))
            backpointer.competitors = tuple(competitors.values())
        return backpointer.competitors
