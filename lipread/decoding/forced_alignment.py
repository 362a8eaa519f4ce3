"""Forced alignment of a known text with emission scores."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from lipread.core.constants import STEP_RATE
from lipread.core.errors import MediaError, UsageError
from lipread.core.types import FloatArray, IntArray
from lipread.decoding.arcs import ArcBuilder
from lipread.decoding.graph import FILLER_COLUMN, Arc, DecodingGraph
from lipread.decoding.viterbi import ViterbiDecoder
from lipread.text.dictionary import get_pronunciations
from lipread.text.normalization import tokenize_text
from lipread.text.units import SILENCE_UNIT

MAX_WORD_COUNT = 1000
_PAUSE_COST = 3.0
_MIN_PAUSE_STEPS = 3
_FILLER_STEP_COST = 3.0  # for other speech before and after the text
_BEAM = 400.0
_MIN_MEAN_SCORE = -2.0  # per step of speech; the filler scores 0


class AlignedPhone(NamedTuple):
    word_index: int
    phone: str
    unit_ids: tuple[int, ...]
    start_step: int = 0
    end_step: int = 0


class AlignedWord(NamedTuple):
    word: str
    start_step: int
    end_step: int


@dataclass(frozen=True)
class ForcedAlignment:
    phones: tuple[AlignedPhone, ...]
    words: tuple[AlignedWord, ...]
    is_good_fit: bool  # False if the speech is probably not the text

    def get_unit_ids(self, step_count: int) -> IntArray:
        """Return the unit at each step. A phone's steps are divided evenly among its units."""
        unit_ids = np.full(step_count, SILENCE_UNIT)
        for phone in self.phones:
            length = phone.end_step - phone.start_step
            states = np.arange(length) * len(phone.unit_ids) // length
            unit_ids[phone.start_step : phone.end_step] = np.take(phone.unit_ids, states)
        return unit_ids


class ForcedAligner:
    """Aligns one text. It does not depend on a model, so a bad text fails before any decoding."""

    def __init__(self, text: str, pronunciations: Mapping[str, str], hint: str) -> None:
        """`hint` ends the error message for a word without a pronunciation."""
        if not isinstance(text, str):
            raise UsageError(f"text must be a string, got {type(text).__name__}")
        self.words = tokenize_text(text)
        if not 1 <= len(self.words) <= MAX_WORD_COUNT:
            raise UsageError(f"text must have 1 to {MAX_WORD_COUNT} words, got {len(self.words)}")
        self._pronunciations = get_pronunciations(self.words, pronunciations, hint)

    def align(self, scores: FloatArray, builder: ArcBuilder) -> ForcedAlignment:
        """Align the text with (steps, units + 2) emission `scores`."""
        graph, graph_phones = self._build_graph(builder)
        decoder = ViterbiDecoder(graph)
        # Blocks of one second bound the decoder's (steps, states) emission matrix.
        for block in np.array_split(scores, len(scores) // STEP_RATE + 1):
            decoder.push(block)
        phones = tuple(
            graph_phones[int(hypothesis.word)]._replace(
                start_step=hypothesis.start, end_step=hypothesis.end
            )
            for hypothesis in decoder.finish()
            if hypothesis.word
        )
        if not phones:
            raise MediaError(
                "the text does not fit the clip: it is too long, or differs from the speech"
            )
        if (scores[:, SILENCE_UNIT] >= scores[:, :FILLER_COLUMN].max(1)).all():
            raise MediaError("no speech was found to align the text with")
        words = []
        for word_index, group in itertools.groupby(phones, attrgetter("word_index")):
            word_phones = list(group)
            start_step, end_step = word_phones[0].start_step, word_phones[-1].end_step
            words.append(AlignedWord(self.words[word_index], start_step, end_step))
        speech_step_count = sum(phone.end_step - phone.start_step for phone in phones)
        is_good_fit = decoder.final_score / speech_step_count > _MIN_MEAN_SCORE
        return ForcedAlignment(phones, tuple(words), is_good_fit)

    def _build_graph(self, builder: ArcBuilder) -> tuple[DecodingGraph, list[AlignedPhone]]:
        """Return a graph with one arc per phone, labeled with its index in the returned list.

        Node n follows n words. The nodes inside words are numbered after those.
        """
        final_node = len(self.words)
        inner_nodes = itertools.count(final_node + 1)
        arcs = [
            arc
            for node in (0, final_node)
            for arc in builder.build_gap_arcs(node, _FILLER_STEP_COST)
        ]
        pause_units = (SILENCE_UNIT,) * _MIN_PAUSE_STEPS
        arcs += [Arc(node, node, "", pause_units, _PAUSE_COST) for node in range(1, final_node)]
        graph_phones: list[AlignedPhone] = []
        for word_index, word in enumerate(self.words):
            for phones in self._pronunciations[word]:
                nodes = [word_index, *(next(inner_nodes) for _ in phones[1:]), word_index + 1]
                phone_units = np.array_split(builder.units.get_unit_ids(word, phones), len(phones))
                for (source, target), phone, unit_array in zip(
                    itertools.pairwise(nodes), phones, phone_units, strict=True
                ):
                    # A custom pronunciation of a digit may have more phones than it has units.
                    if unit_ids := tuple(unit_array.tolist()):
                        arcs.append(Arc(source, target, str(len(graph_phones)), unit_ids))
                        graph_phones.append(AlignedPhone(word_index, phone, unit_ids))
        return DecodingGraph(tuple(arcs), (final_node,), beam=_BEAM), graph_phones
