"""The Viterbi search and the built-in graphs."""

import gc
import itertools

import numpy as np
import pytest
from decoder_fixtures import BUILDER, FILLER, UNITS, make_scores, search_words
from hmmlearn.base import BaseHMM

from lipread.decoding import viterbi
from lipread.decoding.arcs import ArcBuilder
from lipread.decoding.grammars import build_grid_grammar, build_length_grammar, build_number_grammar
from lipread.decoding.graph import Arc, DecodingGraph
from lipread.decoding.rescoring import compute_sequence_margin
from lipread.decoding.viterbi import FINALIZATION_STEPS, ViterbiDecoder
from lipread.text.lexicon import DIGITS
from lipread.text.units import build_unit_inventory


class UnnormalizedHMM(BaseHMM):
    """hmmlearn's search, on given log scores and transition weights that need not sum to 1."""

    def _check(self):
        pass

    def _compute_log_likelihood(self, scores):
        return scores


def make_random_graph(rng):
    node_count, arcs = int(rng.integers(2, 5)), []
    edges = [(node, node) for node in range(node_count)]
    edges += [(node, node + 1) for node in range(node_count - 1)] * 3
    for index, (source, target) in enumerate([*edges, (node_count - 1, 0)]):
        units = tuple(range(4 * index + 1, 4 * index + int(rng.integers(3, 6))))
        arcs.append(Arc(source, target, f"w{index}", units, rng.uniform(0, 3)))
    return DecodingGraph(tuple(arcs), (0, node_count - 1))


def decode_with_hmmlearn(graph, scores):
    """Expand the graph to one dense HMM, with an extra final state."""
    states = [(arc, position) for arc in graph.arcs for position in range(len(arc.units))]
    transitions = np.eye(len(states) + 1)
    for (row, (arc, position)), (column, (next_arc, next_position)) in itertools.product(
        enumerate(states), repeat=2
    ):
        is_last = position == len(arc.units) - 1
        if arc is next_arc and next_position == position + 1:
            transitions[row, column] = 1
        elif is_last and next_position == 0 and next_arc.source == arc.target:
            transitions[row, column] = np.exp(-next_arc.cost)
        transitions[row, -1] = is_last and arc.target in graph.final_nodes
    hmm = UnnormalizedHMM(len(transitions))
    hmm.transmat_ = transitions
    start_weights = [np.exp(-arc.cost) * (arc.source == position == 0) for arc, position in states]
    hmm.startprob_ = np.array([*start_weights, 0])
    emissions = np.full((len(scores) + 1, len(transitions)), -1e9)
    emissions[:-1, :-1] = scores[:, [arc.units[position] for arc, position in states]]
    emissions[-1, -1] = 0
    path = hmm.decode(emissions)[1][:-1]
    starts = [
        step
        for step, state in enumerate(path)
        if states[state][1] == 0 and (step == 0 or path[step - 1] != state)
    ]
    spans = itertools.pairwise([*starts, len(path)])
    return [(states[path[start]][0].word, start, end) for start, end in spans]


@pytest.mark.parametrize("seed", range(40))
def test_search_agrees_with_hmmlearn(seed, monkeypatch):
    monkeypatch.setattr(viterbi, "_MAX_LATTICE_STEPS", 1 + 2 * seed)
    rng = np.random.default_rng(seed)
    graph, scores = make_random_graph(rng), rng.normal(0, 2, (60, len(UNITS) + 2))
    hypotheses = search_words(graph, scores, np.sort(rng.integers(60, size=4)))
    assert [hypothesis[:3] for hypothesis in hypotheses] == decode_with_hmmlearn(graph, scores)


@pytest.mark.parametrize("seed", range(10))
def test_sequence_margin_agrees_with_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    chains = {"a": (1, 2, 3), "b": (4, 5, 6), "c": (7, 8, 9, 10)}
    scores = rng.normal(0, 2, (14, 11))

    def build_graph(edges, node_count):
        silences = [Arc(node, node, "", (0,)) for node in range(node_count)]
        words = [Arc(source, target, word, chains[word], 1.0) for source, target, word in edges]
        return DecodingGraph((*silences, *words), (node_count - 1,))

    def score_sequence(words):
        edges = [(node, node + 1, word) for node, word in enumerate(words)]
        decoder = ViterbiDecoder(build_graph(edges, len(words) + 1))
        decoder.push(scores)
        return decoder.final_score

    sequences = [words for count in range(5) for words in itertools.product(chains, repeat=count)]
    best = max(sequences, key=score_sequence)
    competitor = max(
        (words for words in sequences if sorted(words) != sorted(best)), key=score_sequence
    )
    margin = score_sequence(best) - score_sequence(competitor)
    loop = build_graph([(0, 0, word) for word in chains], 1)
    assert compute_sequence_margin(loop, scores, best) == pytest.approx(margin)
    assert compute_sequence_margin(loop, scores, competitor) == pytest.approx(-margin)


@pytest.mark.parametrize("seed", range(10))
def test_result_does_not_depend_on_chunking(seed):
    rng = np.random.default_rng(seed)
    words = rng.choice(list(DIGITS), 6).tolist()
    gaps = [rng.choice(np.array([0, 15, FILLER], object)) for _ in words]
    scores = make_scores(*itertools.chain(*zip(words, gaps, strict=True)))
    graph = build_number_grammar(BUILDER).graph
    hypotheses = search_words(graph, scores)
    assert [hypothesis.word for hypothesis in hypotheses] == words
    assert search_words(graph, scores, np.arange(1, len(scores))) == hypotheses


def test_word_is_final_after_the_finalization_delay():
    decoder = ViterbiDecoder(build_number_grammar(BUILDER).graph)
    hypotheses = decoder.push(make_scores(10, "two", FINALIZATION_STEPS + 2))
    assert [hypothesis[:3] for hypothesis in hypotheses] == [("two", 10, 22)]
    assert decoder.finish() == []


def test_length_graph_gives_that_many_digits_or_none():
    graph = build_length_grammar(BUILDER, 3, 3).graph
    assert len(search_words(graph, make_scores(9, "one", "two", 9, "six", "nine", 9))) == 3
    assert search_words(graph, make_scores(50, FILLER, 50)) == []


def test_grid_letter_o_is_not_a_digit():
    sentence = "bin blue at o six now".split()
    hypotheses = search_words(build_grid_grammar(BUILDER).graph, make_scores(9, *sentence, 9))
    assert [hypothesis.word for hypothesis in hypotheses] == sentence


@pytest.mark.parametrize("number_units", [False, True])
def test_graph_uses_the_inventory_of_its_model(number_units):
    units = build_unit_inventory(number_units=number_units)
    graph = build_number_grammar(ArcBuilder(units, BUILDER.costs)).graph
    arc = next(arc for arc in graph.arcs if arc.word == "ten")
    owner = "number" if number_units else ""
    assert {units.names[unit] for unit in arc.units} == {f"{owner}/{p}" for p in ("T", "EH", "N")}


def test_memory_does_not_grow_with_the_stream():
    def count_search_objects():
        gc.collect()
        types = (viterbi._Backpointer, viterbi._LatticeColumn)
        return sum(type(item) in types for item in gc.get_objects())

    initial_count, decoder = (
        count_search_objects(),
        ViterbiDecoder(build_number_grammar(BUILDER).graph),
    )
    scores = make_scores(10, FILLER, "five", 8)
    for _ in range(100):
        decoder.push(scores)
    assert count_search_objects() - initial_count < 2 * viterbi._MAX_LATTICE_STEPS
