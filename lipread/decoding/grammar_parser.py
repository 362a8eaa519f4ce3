"""Grammar files: TOML sentences of words, slots and quantifiers, compiled to decoding graphs."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from lipread.core.config import ConfigModel, read_config
from lipread.core.errors import UsageError
from lipread.core.filesystem import get_file_signature
from lipread.decoding.arcs import ArcBuilder
from lipread.decoding.grammars import Grammar, build_word_loop
from lipread.decoding.graph import Arc, DecodingGraph, EpsilonArc
from lipread.decoding.number_arcs import NumberArcs
from lipread.text.dictionary import format_pronunciation_hint, get_pronunciations
from lipread.text.lexicon import DIGITS, PRONUNCIATIONS, Phones
from lipread.text.normalization import tokenize_text

# Both limits apply after the quantifiers are expanded.
MAX_WORDS = 2000
MAX_TERMS = 200
_TERM_PATTERN = re.compile(r"(?:<([^<>]+)>|([^<>?*+{}]+))(?:([?*+])|\{(\d{1,4})(?:,(\d{1,4}))?\})?")
_QUANTIFIERS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_NUMBER_SLOT = "number"
_ORDINARY_WORD = ""  # any word outside the built-in vocabulary has shared units
_START_NODE = 0
_END_NODE = 1


class GrammarFile(ConfigModel):
    sentences: tuple[str, ...] = Field(min_length=1)
    slots: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    pronunciations: dict[str, str] = Field(default_factory=dict)


class _Term(NamedTuple):
    """A word or a slot with its quantifier."""

    phrases: list[list[str]] | None  # None for the built-in <number> slot
    min_count: int
    max_count: int | None


def read_grammar_file(path: Path, builder: ArcBuilder) -> Grammar:
    """Compile a grammar file. The graph is cached until the file changes."""
    return _read_grammar_file(path, builder, get_file_signature(path))


@functools.lru_cache(maxsize=8)
def _read_grammar_file(path: Path, builder: ArcBuilder, _signature: object) -> Grammar:
    grammar = read_config(path, GrammarFile)
    try:
        return compile_grammar(grammar, builder)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def compile_grammar(grammar: GrammarFile, builder: ArcBuilder) -> Grammar:
    """Return the grammar for one of the file's sentences, or none, per utterance."""
    graph = _GrammarCompiler(grammar, builder).build_graph()
    return Grammar("sentence", graph, build_word_loop(builder, graph))


class _GrammarCompiler:
    """Thompson's construction. Each `_add_*` method returns the node at which its part ends."""

    def __init__(self, grammar: GrammarFile, builder: ArcBuilder) -> None:
        self._grammar = grammar
        self._builder = builder
        self._slots: dict[str, list[list[str]] | None] = {
            "digit": [[word] for word in DIGITS],
            _NUMBER_SLOT: None,
        }
        for name, phrases in grammar.slots.items():
            self._slots[name] = [tokenize_text(phrase) for phrase in phrases]
        self._word_edges: list[tuple[int, int, str]] = []
        self._epsilon_arcs: list[EpsilonArc] = []
        self._number_arcs = NumberArcs(builder, self._add_node)
        self._gap_nodes = {_START_NODE}
        self._node_count = 2
        self._term_count = 0

    def build_graph(self) -> DecodingGraph:
        builder, costs = self._builder, self._builder.costs
        for sentence in self._grammar.sentences:
            if not sentence.split():
                raise UsageError("sentences: a sentence is empty")
            node = self._add_epsilon(_START_NODE, costs.begin)
            for text in re.sub(r",\s+(?=\d+\})", ",", sentence).split():
                node = self._add_term(node, self._parse_term(text))
            self._epsilon_arcs.append(EpsilonArc(node, _END_NODE))
        lexicon = get_pronunciations(
            (word for *_, word in self._word_edges),
            self._grammar.pronunciations,
            format_pronunciation_hint('[pronunciations] {} = "PHONES"'),
        )
        arcs: list[Arc] = []
        for node in sorted(self._gap_nodes | {target for _, target, _ in self._word_edges}):
            arcs += builder.build_gap_arcs(node, costs.expected_filler_step)
        for source, target, word in self._word_edges:
            arcs += self._build_word_arcs(source, target, word, lexicon[word])
        return DecodingGraph(
            (*arcs, *self._number_arcs.arcs),
            (_START_NODE, _END_NODE),
            (*self._epsilon_arcs, *self._number_arcs.epsilon_arcs),
        )

    def _build_word_arcs(
        self, source: int, target: int, word: str, pronunciations: list[Phones]
    ) -> list[Arc]:
        """Return an arc for each unit sequence that the encoders may output for `word`."""
        spellings = [word]
        if word not in DIGITS:
            # The visual encoder has not learned the number words' own units, and a homophone
            # such as "to" can activate the units of its digit.
            homophones = [digit for digit in DIGITS if PRONUNCIATIONS[digit][0] in pronunciations]
            spellings += [_ORDINARY_WORD, *homophones]
        cost = self._builder.costs.word
        arcs = (
            arc._replace(word=word)
            for spelling in spellings
            for arc in self._builder.build_word_arcs(source, target, spelling, pronunciations, cost)
        )
        return list(dict.fromkeys(arcs))

    def _parse_term(self, text: str) -> _Term:
        if not (match := _TERM_PATTERN.fullmatch(text)):
            raise UsageError(
                f"sentences: {text!r} is not a word or a <slot> with an optional quantifier "
                "(? * + {3} {2,4})"
            )
        slot, word, quantifier, min_text, max_text = match.groups()
        if slot and slot not in self._slots:
            raise UsageError(f"sentences: there is no slot named {slot!r}")
        phrases = self._slots[slot] if slot else [tokenize_text(word)]
        if phrases is not None and not (phrases and all(phrases)):
            key = f"slots.{slot}" if slot else "sentences"
            raise UsageError(f"{key}: {text!r} is empty or has an entry without a word")
        min_count, max_count = _QUANTIFIERS.get(quantifier) or (
            int(min_text or 1),
            int(max_text or min_text or 1),
        )
        if max_count is not None and max_count < max(min_count, 1):
            raise UsageError(
                f"sentences: the maximum count in {text!r} must be >= 1 and >= the minimum count"
            )
        return _Term(phrases, min_count, max_count)

    def _add_term(self, node: int, term: _Term) -> int:
        for _ in range(term.min_count):
            node = self._add_phrases(node, term.phrases)
        if term.max_count is None:
            loop_node = self._add_epsilon(node)
            loop_end = self._add_phrases(loop_node, term.phrases)
            self._epsilon_arcs.append(EpsilonArc(loop_end, loop_node))
            return self._add_epsilon(loop_node)
        exit_nodes = [node]
        for _ in range(term.max_count - term.min_count):
            exit_nodes.append(self._add_phrases(exit_nodes[-1], term.phrases))
        self._epsilon_arcs += [EpsilonArc(source, exit_nodes[-1]) for source in exit_nodes[:-1]]
        return exit_nodes[-1]

    def _add_phrases(self, source: int, phrases: list[list[str]] | None) -> int:
        if phrases is None:
            loop_node, target = self._add_epsilon(source), self._add_node()
            self._number_arcs.add_groups(loop_node, lambda _digit_count: target)
            self._epsilon_arcs.append(EpsilonArc(target, loop_node))
            self._gap_nodes.add(target)
        else:
            target = self._add_node()
            for words in phrases:
                nodes = [source, *(self._add_node() for _ in words[1:]), target]
                self._word_edges += zip(nodes, nodes[1:], words, strict=False)
        self._term_count += 1
        word_count = len(self._word_edges) + len(self._number_arcs.arcs)
        if word_count > MAX_WORDS or self._term_count > MAX_TERMS:
            raise UsageError(
                f"with its quantifiers expanded, the grammar exceeds the limit of {MAX_WORDS} "
                f"words or {MAX_TERMS} terms"
            )
        return target

    def _add_epsilon(self, source: int, cost: float = 0.0) -> int:
        target = self._add_node()
        self._epsilon_arcs.append(EpsilonArc(source, target, cost))
        return target

    def _add_node(self) -> int:
        self._node_count += 1
        return self._node_count - 1
