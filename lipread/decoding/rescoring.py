"""The score margin of a whole word sequence over every other sequence.

This is token passing with two tokens per state: the best path, and the best path whose words
differ from it. The competitor may substitute, insert or delete a word anywhere, which comparing
words one at a time cannot detect.
"""

import functools
import zlib
from collections.abc import Iterable

import numpy as np

from lipread.core.types import FloatArray, IntArray
from lipread.decoding.graph import DecodingGraph, get_meaning
from lipread.text.numbers import CONJUNCTION

# The rows of the token array. A path's words are identified by the sum of their hashes, which
# ignores their order: a transposition takes two errors, so it is never the closest competitor.
_BEST = 0
_SECOND = 1
_WORDS_HASH = 2


def compute_sequence_margin(
    graph: DecodingGraph, scores: FloatArray, words: Iterable[str]
) -> float:
    """Return the score of `words` minus that of the best other sequence, on (T, columns) scores.

    If `words` is not among the two best sequences, the result is an upper bound.
    """
    tables = graph.tables
    entry_offsets, exit_offsets, incoming_states, incoming_nodes = _build_token_tables(graph)
    group_starts, state_count = tables.incoming_offsets[:-1], len(tables.units)
    tokens = np.zeros((3, len(graph.initial_scores)))
    tokens[_BEST], tokens[_SECOND] = graph.initial_scores, -np.inf
    state_scores = tokens[:_WORDS_HASH, :state_count]
    best, second, hashes = tokens[:, :state_count]
    node_best, node_second, node_hashes = tokens[:, state_count:]

    for emissions in tables.gather_emissions(scores):
        entering = tokens.take(tables.predecessors, 1) - entry_offsets
        losers = np.minimum(entering[_BEST], best)
        np.putmask(losers, entering[_WORDS_HASH] == hashes, -np.inf)
        np.putmask(hashes, entering[_BEST] > best, entering[_WORDS_HASH])
        np.maximum(state_scores, entering[:_WORDS_HASH], out=state_scores)
        np.maximum(second, losers, out=second)
        state_scores += emissions

        incoming_best, incoming_second, incoming_hashes = (
            tokens.take(incoming_states, 1) - exit_offsets
        )
        np.maximum.reduceat(incoming_best, group_starts, out=node_best)
        is_winner = incoming_best == node_best[incoming_nodes]
        np.maximum.reduceat(incoming_hashes * is_winner, group_starts, out=node_hashes)
        np.putmask(incoming_second, incoming_hashes != node_hashes[incoming_nodes], incoming_best)
        np.maximum.reduceat(incoming_second, group_starts, out=node_second)

    final_nodes = np.array(graph.final_nodes)
    winner = final_nodes[node_best[final_nodes].argmax()]
    is_same = node_hashes[final_nodes] == node_hashes[winner]
    competitor_score = np.where(is_same, node_second[final_nodes], node_best[final_nodes]).max()
    margin = float(node_best[winner] - competitor_score)
    return margin if node_hashes[winner] == sum(map(_hash_word, words)) else -margin


def _hash_word(word: str) -> int:
    return 0 if word == CONJUNCTION else zlib.crc32(get_meaning(word).encode())  # 0 for ""


@functools.lru_cache(maxsize=8)
def _build_token_tables(graph: DecodingGraph) -> tuple[FloatArray, FloatArray, IntArray, IntArray]:
    """Return what entering a state and leaving an arc subtract from a token.

    Also return the last state and the node of each of `tables.incoming_arcs`.
    """
    tables = graph.tables
    word_hashes = np.array([_hash_word(arc.word) for arc in graph.arcs], float)
    entry_costs, epsilon_costs = tables.entry_costs, tables.epsilon_costs
    return (
        np.array([entry_costs, entry_costs, np.zeros_like(entry_costs)]),
        np.array([epsilon_costs, epsilon_costs, -word_hashes[tables.incoming_arcs]]),
        tables.last_states[tables.incoming_arcs],
        np.arange(graph.node_count).repeat(np.diff(tables.incoming_offsets)),
    )
