"""The subgraph of a spoken number: digits, "double five", teens, tens and multipliers."""

from collections.abc import Callable, Iterable

from lipread.decoding.arcs import ArcBuilder
from lipread.decoding.graph import Arc, EpsilonArc
from lipread.text.lexicon import REPEAT_COUNTS
from lipread.text.numbers import CONJUNCTION, MULTIPLIERS, NOUGHT, TEENS, TENS

_MIN_CONJUNCTION_STEPS = 4
# How many digits a word can add, depending on its context: "twenty" adds one in "twenty one",
# and "thousand" adds none in "one thousand two hundred".
_TENS_DIGIT_COUNTS = (1, 2)
_MULTIPLIER_DIGIT_COUNTS = (0, 1, 2, 3)


class NumberArcs:
    """Accumulates the arcs of numbers. `add_node` allocates a node of the enclosing graph."""

    def __init__(self, builder: ArcBuilder, add_node: Callable[[], int]) -> None:
        self.arcs: list[Arc] = []
        self.epsilon_arcs: list[EpsilonArc] = []
        self._builder = builder
        self._add_node = add_node
        self._repeat_nodes: dict[int, int] = {}  # by the node that the repeated digit leads to

    def add_groups(
        self, source: int, get_target: Callable[[int], int | None], extra_cost: float = 0.0
    ) -> None:
        """Add one number word from `source`.

        `get_target` maps the number of digits that a word adds to its target node, or to None if
        that many are not allowed. The subgraph accepts a superset of the word sequences with a
        given length, so the caller checks the length after text.numbers.convert_to_digits.
        """
        builder, costs = self._builder, self._builder.costs
        number_cost = costs.number_word + extra_cost

        def get_targets(digit_counts: Iterable[int]) -> set[int]:
            return {node for node in map(get_target, digit_counts) if node is not None}

        for target in get_targets([1]):
            self._add_digits(source, target, extra_cost)
        for word, count in REPEAT_COUNTS.items():
            for target in get_targets([count]):
                repeat_node = self._get_repeat_node(target, extra_cost)
                cost = costs.repeat_word + extra_cost
                self.arcs += builder.build_audio_word_arcs(source, repeat_node, [word], cost)
        if get_target(2) is not None:
            for words, digit_counts in ((TEENS, [2]), (TENS, _TENS_DIGIT_COUNTS)):
                node = self._add_fan_out(get_targets(digit_counts))
                self.arcs += builder.build_audio_word_arcs(source, node, words, number_cost)
            after_multiplier = self._add_fan_out(get_targets(_MULTIPLIER_DIGIT_COUNTS))
            self.arcs += builder.build_audio_word_arcs(
                source, after_multiplier, MULTIPLIERS, number_cost
            )
            after_conjunction = self._add_fan_out(get_targets(_MULTIPLIER_DIGIT_COUNTS[:-1]))
            self.arcs.append(builder.build_pause_arc(after_multiplier))
            self.arcs += builder.build_audio_word_arcs(
                after_multiplier, after_conjunction, [CONJUNCTION], 0.0, _MIN_CONJUNCTION_STEPS
            )

    def _add_digits(self, source: int, target: int, extra_cost: float) -> None:
        builder, costs = self._builder, self._builder.costs
        self.arcs += builder.build_digit_arcs(source, target, extra_cost)
        nought_cost = costs.number_word + costs.oh + extra_cost
        self.arcs += builder.build_audio_word_arcs(source, target, [NOUGHT], nought_cost)

    def _get_repeat_node(self, target: int, extra_cost: float) -> int:
        if target not in self._repeat_nodes:
            node = self._repeat_nodes[target] = self._add_node()
            self.arcs.append(self._builder.build_pause_arc(node))
            self._add_digits(node, target, extra_cost)
        return self._repeat_nodes[target]

    def _add_fan_out(self, targets: set[int]) -> int:
        node = self._add_node()
        self.epsilon_arcs += [EpsilonArc(node, target) for target in sorted(targets)]
        return node
