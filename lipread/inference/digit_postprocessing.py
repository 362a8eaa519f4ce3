"""Post-processing of the search's words: rejection under the default grammar, and repeat words."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lipread.core.constants import STEP_RATE
from lipread.core.results import Word
from lipread.core.types import Seconds
from lipread.decoding.confidence import ScoredWord, are_adjacent
from lipread.decoding.emissions import get_condition_config
from lipread.decoding.viterbi import WordHypothesis
from lipread.models.decoder_config import DecoderConfig
from lipread.models.encoder_output import normalize_snr
from lipread.text.lexicon import REPEAT_COUNTS
from lipread.text.numbers import CONJUNCTION, MULTIPLIERS, NOUGHT, SINGLE_DIGITS

_MIN_SKIPPED_WORD_STEPS = 12  # shorter filler is not reported
_MAX_REPEAT_GAP_STEPS = STEP_RATE  # between "double" and its digit
# An echo repeats a word soon after it, at a level that a speaker's own repetition rarely falls to.
_MAX_ECHO_DELAY_STEPS = round(0.7 * STEP_RATE)
_MIN_ECHO_ATTENUATION_DB = 7.0
_MAX_ECHO_SOURCES = 4  # the words that can end within that delay


class Token(NamedTuple):
    """A word, with the "double" or "triple" that precedes it."""

    word: ScoredWord
    repeat: ScoredWord | None = None

    @property
    def start(self) -> int:
        return (self.repeat or self.word).hypothesis.start

    @property
    def end(self) -> int:
        return self.word.hypothesis.end

    def get_parts(self) -> list[ScoredWord]:
        return [self.repeat, self.word] if self.repeat else [self.word]

    def expand(self, start_time: Seconds) -> list[Word]:
        """Return the word after its copies, which share the time of the repeat word."""
        hypothesis = self.word.hypothesis
        spans = [(hypothesis.start, hypothesis.end)]
        if self.repeat:
            repeat = self.repeat.hypothesis
            boundaries = np.linspace(repeat.start, repeat.end, REPEAT_COUNTS[repeat.word])
            spans[:0] = itertools.pairwise(boundaries.round().tolist())
        return [
            Word(
                hypothesis.word,
                convert_step_to_time(start, start_time),
                convert_step_to_time(end, start_time),
                self.word.confidence,
            )
            for start, end in spans
        ]


class Omission(NamedTuple):
    """Speech that was not transcribed, and may have been part of a number."""

    hypothesis: WordHypothesis  # a rejected word, or filler
    is_in_number: bool


def convert_step_to_time(step: float, start_time: Seconds) -> Seconds:
    return round(start_time + step / STEP_RATE, 2) + 0.0  # the sum turns -0.0 into 0.0


def group_repeats(words: Sequence[ScoredWord]) -> Iterator[Token]:
    """Attach each repeat word to the digit that follows it."""
    index = 0
    while index < len(words):
        pair = words[index : index + 2]
        if len(pair) == 2 and _is_repetition(*pair):
            yield Token(pair[1], pair[0])
            index += 2
        else:
            yield Token(pair[0])
            index += 1


def _is_repetition(first: ScoredWord, second: ScoredWord) -> bool:
    return first.hypothesis.word in REPEAT_COUNTS and second.hypothesis.word in SINGLE_DIGITS


def _is_echo(word: ScoredWord, source: ScoredWord) -> bool:
    return (
        word.hypothesis.word == source.hypothesis.word
        and word.hypothesis.end - source.hypothesis.end <= _MAX_ECHO_DELAY_STEPS
        and -math.inf < word.level_db <= source.level_db - _MIN_ECHO_ATTENUATION_DB
    )


class DigitFilter:
    """Decides which of the default grammar's final words are reported.

    A word needs a high confidence to start a number, and a low one next to an accepted word. A
    rejected word is held, because an accepted word may still follow it.
    """

    def __init__(self, config: DecoderConfig, timeout_steps: int) -> None:
        self._config = config
        self._timeout_steps = timeout_steps
        self._last_accepted: Token | None = None
        self._recent_words: deque[ScoredWord] = deque(maxlen=_MAX_ECHO_SOURCES)  # accepted ones
        self._pending_repeat: ScoredWord | None = None
        self._held_tokens: list[Token] = []  # adjacent to each other
        self._skipped: WordHypothesis | None = None  # the first omission since the last word

    def push_filler(self, filler: WordHypothesis) -> list[Omission]:
        previous_end = self._last_accepted.end if self._last_accepted else 0
        if filler.end - filler.start < _MIN_SKIPPED_WORD_STEPS or filler.start < previous_end:
            return []
        omissions = self.flush()
        self._skipped = self._skipped or filler
        return omissions

    def push_word(self, word: ScoredWord) -> list[Token | Omission]:
        """Return, in time order, the tokens that are accepted and the omissions now certain."""
        if any(_is_echo(word, source) for source in self._recent_words):
            return [Omission(word.hypothesis, is_in_number=True)]
        output: list[Token | Omission] = []
        hypothesis, repeat = word.hypothesis, self._pending_repeat
        if repeat and not (
            _is_repetition(repeat, word)
            and hypothesis.start - repeat.hypothesis.end <= _MAX_REPEAT_GAP_STEPS
        ):
            output += self.flush()
        token, self._pending_repeat = Token(word, self._pending_repeat), None
        if self._held_tokens and not _are_adjacent(self._held_tokens[-1], token):
            output += self.flush()

        if hypothesis.word in REPEAT_COUNTS:
            self._pending_repeat = word
        elif hypothesis.word == CONJUNCTION:
            last = self._last_accepted
            if last and last.word.hypothesis.word in MULTIPLIERS and self._continues_number(token):
                output += self._accept_token(token)
        elif not self._is_plausible(token):
            self._held_tokens.append(token)
            output += self.flush()
        elif self.can_start_number(word) or (
            self._continues_number(token) and not self._skipped and not self._held_tokens
        ):
            for accepted in (*self._held_tokens, token):
                output += self._accept_token(accepted)
            self._held_tokens = []
        else:
            self._held_tokens.append(token)
        return output

    def flush(self) -> list[Omission]:
        """Reject the held words."""
        tokens, self._held_tokens = self._held_tokens, []
        if self._pending_repeat:
            tokens.append(Token(self._pending_repeat))
            self._pending_repeat = None
        if not tokens:
            return []
        self._skipped = tokens[-1].word.hypothesis
        return [Omission(tokens[0].word.hypothesis, self._continues_number(tokens[0]))]

    @property
    def has_pending_words(self) -> bool:
        """Whether any word is neither accepted nor rejected yet."""
        return bool(self._held_tokens or self._pending_repeat)

    def filter_partial(self, words: Sequence[ScoredWord]) -> list[Token]:
        """Return the tokens of non-final `words`, from the first that would be accepted."""
        if self._pending_repeat:
            words = [self._pending_repeat, *words]
        tokens: list[Token] = []
        for token in group_repeats(words):
            if token.word.hypothesis.word not in REPEAT_COUNTS and (
                tokens or self._continues_number(token) or self.can_start_number(token.word)
            ):
                tokens.append(token)
        return tokens

    def can_start_number(self, word: ScoredWord) -> bool:
        condition = get_condition_config(self._config, word.condition_id)
        min_snr_db = condition.min_snr_db
        return (
            word.confidence >= condition.min_isolated_confidence
            and (min_snr_db is None or word.normalized_snr >= normalize_snr(min_snr_db))
            and word.hypothesis.word not in (NOUGHT, CONJUNCTION)  # alone, it is usually "not"
        )

    def _is_plausible(self, token: Token) -> bool:
        condition = get_condition_config(self._config, token.word.condition_id)
        return token.word.confidence >= condition.min_adjacent_confidence

    def _continues_number(self, token: Token) -> bool:
        last = self._last_accepted
        return last is not None and token.start - last.end < self._timeout_steps

    def _accept_token(self, token: Token) -> list[Token | Omission]:
        skipped, self._skipped = self._skipped, None
        output: list[Token | Omission] = []
        if skipped and (
            self._continues_number(token)
            or (skipped.word and token.start - skipped.end < self._timeout_steps)
        ):
            output.append(Omission(skipped, is_in_number=True))
        self._last_accepted = token
        self._recent_words.append(token.word)
        return [*output, token]


def _are_adjacent(first: Token, second: Token) -> bool:
    return are_adjacent(first.word.hypothesis, (second.repeat or second.word).hypothesis)
