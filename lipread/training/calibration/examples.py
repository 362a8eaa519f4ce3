"""Held-out examples for calibration, and the comparison of hypotheses with their references."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from lipread.core.types import BoolArray
from lipread.datasets.scoring import align_digit_words
from lipread.decoding.confidence import ScoredWord
from lipread.decoding.graph import get_meaning
from lipread.models.fusion import CONDITIONS, FusedFrames
from lipread.text.lexicon import DIGITS, HOMOPHONES, REPEAT_COUNTS
from lipread.text.numbers import CONJUNCTION, NUMERIC_WORDS, convert_to_digits, spell_out_digits

FITTED_CONDITIONS = CONDITIONS[1:]
ExampleKind: TypeAlias = Literal[
    "digit_string", "single_digit", "number_words", "digits_in_sentence", "speech", "non_speech"
]


@dataclass(frozen=True, eq=False)
class CalibrationExample:
    """One short sequence of a speaker that the encoders were not trained on."""

    frames: FusedFrames
    words: tuple[str, ...]  # everything that is said; empty for a resting face or noise

    @cached_property
    def condition(self) -> str:
        """The modalities that are present at most steps, ignoring steps with none."""
        counts = np.bincount(self.frames.condition_ids, minlength=len(CONDITIONS))
        return FITTED_CONDITIONS[int(counts[1:].argmax())]

    @cached_property
    def digits(self) -> str:
        return convert_to_digits(self.words)

    @cached_property
    def kind(self) -> ExampleKind:
        words = set(self.words)
        if not self.digits:
            return "speech" if words else "non_speech"
        if words <= DIGITS.keys():
            return "digit_string" if len(self.words) > 1 else "single_digit"
        if words <= {*NUMERIC_WORDS, *REPEAT_COUNTS, CONJUNCTION}:
            return "number_words"
        return "digits_in_sentence"

    def align_digits(self, digits: str) -> list[tuple[str, str]]:
        """Return (reference, hypothesis) pairs, in which homophones such as "to" are optional."""
        return align_digit_words(spell_out_digits(self.words), digits, homophones=True)

    def label_words(self, words: Sequence[ScoredWord]) -> list[tuple[ScoredWord, bool]]:
        """Return whether each word is correct, omitting digits that match only a homophone."""
        hypothesis = [get_meaning(word.hypothesis.word) for word in words]
        is_correct = _match_tokens(list(map(get_meaning, self.words)), hypothesis)
        lenient_reference = [HOMOPHONES.get(word) or get_meaning(word) for word in self.words]
        is_homophone = _match_tokens(lenient_reference, hypothesis) & ~is_correct
        return [
            (word, bool(is_correct[index]))
            for index, word in enumerate(words)
            if not is_homophone[index]
        ]


def select_examples(
    examples: Sequence[CalibrationExample], max_steps: int, seed: int = 0
) -> list[CalibrationExample]:
    """Return a random subset with at most `max_steps` steps in total."""
    order = np.random.default_rng(seed).permutation(len(examples))
    total_steps = np.cumsum([len(examples[index].frames) for index in order])
    return [examples[index] for index in order[total_steps <= max_steps]]


def _match_tokens(reference: Sequence[str], hypothesis: Sequence[str]) -> BoolArray:
    mask = np.zeros(len(hypothesis), bool)
    for block in difflib.SequenceMatcher(None, reference, hypothesis, False).get_matching_blocks():
        mask[block.b : block.b + block.size] = True
    return mask
