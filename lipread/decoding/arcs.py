"""The arcs for words, silence and filler, in one model's units and costs."""

import string
from collections.abc import Iterable
from dataclasses import dataclass

from lipread.decoding.graph import FILLER_COLUMN, Arc
from lipread.models.decoder_config import GraphCosts
from lipread.models.inference_sessions import InferenceSessions
from lipread.text.lexicon import DIGITS, PRONUNCIATIONS, Phones
from lipread.text.numbers import EXTRA_PRONUNCIATIONS
from lipread.text.units import SILENCE_UNIT, UnitInventory

_MIN_FILLER_STEPS = 3


@dataclass(frozen=True)
class ArcBuilder:
    """Hashable, so that graphs can be cached by model."""

    units: UnitInventory
    costs: GraphCosts

    def build_gap_arcs(self, node: int, filler_step_cost: float = 0.0) -> list[Arc]:
        """Return the self-loops that consume silence and out-of-grammar speech at `node`."""
        filler_units = (FILLER_COLUMN,) * _MIN_FILLER_STEPS
        return [
            Arc(node, node, "", (SILENCE_UNIT,)),
            Arc(node, node, "", filler_units, self.costs.filler_entry, filler_step_cost),
        ]

    def build_pause_arc(self, node: int) -> Arc:
        """Return the self-loop for silence inside a number."""
        return Arc(node, node, "", (SILENCE_UNIT,), step_cost=self.costs.pause_step)

    def build_word_arcs(
        self,
        source: int,
        target: int,
        word: str,
        pronunciations: Iterable[Phones],
        cost: float,
        min_steps: int | None = None,
    ) -> list[Arc]:
        """Return one arc per pronunciation, with states repeated to last at least `min_steps`."""
        arcs = []
        sequences = (tuple(self.units.get_unit_ids(word, phones)) for phones in pronunciations)
        for unit_ids in dict.fromkeys(sequences):
            state_count = max(len(unit_ids), min_steps or self.costs.min_word_steps)
            chain = tuple(
                unit_ids[(2 * state + 1) * len(unit_ids) // (2 * state_count)]
                for state in range(state_count)
            )
            arcs.append(Arc(source, target, word, chain, cost))
        return arcs

    def build_digit_arcs(
        self, source: int, target: int, extra_cost: float = 0.0, numerals: str = string.digits
    ) -> list[Arc]:
        """Return the arcs of the digit words whose value is in `numerals`."""
        arcs = []
        for word, numeral in DIGITS.items():
            if numeral in numerals:
                cost = self.costs.word + extra_cost + (self.costs.oh if word == "oh" else 0.0)
                arcs += self.build_word_arcs(source, target, word, PRONUNCIATIONS[word], cost)
        return arcs

    def build_audio_word_arcs(
        self,
        source: int,
        target: int,
        words: Iterable[str],
        cost: float,
        min_steps: int | None = None,
    ) -> list[Arc]:
        """Return the arcs of built-in `words` that are recognized only with audio."""
        lexicon = PRONUNCIATIONS | EXTRA_PRONUNCIATIONS
        return [
            arc._replace(requires_audio=True)
            for word in words
            for arc in self.build_word_arcs(source, target, word, lexicon[word], cost, min_steps)
        ]


def create_arc_builder(sessions: InferenceSessions) -> ArcBuilder:
    return ArcBuilder(sessions.units, sessions.manifest.decoder.costs)
