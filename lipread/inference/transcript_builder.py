"""Collects final words into segments, stream events and a transcript."""

import math
from collections.abc import Sequence

from lipread.core.constants import STEP_RATE
from lipread.core.results import Event, Segment, Transcript, Word
from lipread.core.types import Seconds
from lipread.core.warnings import ResultWarning
from lipread.inference.frame_decoder import StreamSummary
from lipread.text.numbers import (
    CONJUNCTION,
    NUMERIC_WORDS,
    SINGLE_DIGITS,
    convert_to_digits,
    insert_pauses,
)

DEFAULT_ENDPOINT_TIMEOUT: Seconds = 1.5  # the pause that ends a number or a sentence
_NUMBER_VOCABULARY = NUMERIC_WORDS | {CONJUNCTION}


def convert_words_to_digits(words: Sequence[Word]) -> str:
    return convert_to_digits(insert_pauses((word.word, word.start, word.end) for word in words))


class TranscriptBuilder:
    """The digits of the final events always concatenate to those of the transcript.

    A number word is therefore held back until its digits are certain: "twenty" may become 21.
    """

    def __init__(
        self,
        *,
        endpoint_timeout: Seconds | None = None,
        min_confidence: float = 0.0,
        spans_sentences: bool = False,
    ) -> None:
        """With `spans_sentences`, a segment covers all its words, and need not have digits."""
        self.words: list[Word] = []  # the final words
        self.warnings: list[ResultWarning] = []
        self.timeout_steps = round((endpoint_timeout or DEFAULT_ENDPOINT_TIMEOUT) * STEP_RATE)
        self._min_confidence = min_confidence
        self._spans_sentences = spans_sentences
        self._segments: list[Segment] = []
        self._digit_groups: list[str] = []
        self._segment_group_index = 0  # where the open segment starts in `_digit_groups`
        # Where the open segment, the open group and the held words start in `words`.
        self._segment_word_index = self._group_word_index = self._held_word_index = 0
        # What the final events so far have reported: words, digit groups, segments and warnings.
        self._emitted_counts = (0, 0, 0, 0)
        self._partial_text = ""

    def add_word(self, word: Word) -> None:
        """Append a word to the open segment, or to a new one after the endpoint timeout."""
        if (
            self.words
            and round((word.start - self.words[-1].end) * STEP_RATE) >= self.timeout_steps
        ):
            self.end_segment()
        self.words.append(word)
        held_words = [held.word for held in self.words[self._held_word_index :]]
        if word.word not in _NUMBER_VOCABULARY or all(
            held in SINGLE_DIGITS for held in held_words[-2:]
        ):
            self._release_words()

    def add_utterance(self, words: Sequence[Word], digits: str | None = None) -> None:
        """Append all the words of a segment, however long its pauses."""
        self.words += words
        self._digit_groups.append(convert_words_to_digits(words) if digits is None else digits)
        self._held_word_index = len(self.words)

    def end_group(self) -> None:
        """Prevent the next word from combining with the previous ones into one cardinal."""
        self._release_words()
        self._group_word_index = len(self.words)

    def end_segment(self, confidence: float | None = None, min_confidence: float = 0.0) -> None:
        """Close the open segment. The default `confidence` is the product of its words'."""
        self.end_group()
        words = self.words[self._segment_word_index :]
        digits = "".join(self._digit_groups[self._segment_group_index :])
        self._segment_word_index = len(self.words)
        self._segment_group_index = len(self._digit_groups)
        if not self._spans_sentences:
            words = [word for word in words if word.word in _NUMBER_VOCABULARY]
        if not words:
            return
        if confidence is None:
            confidence = round(math.prod(word.confidence for word in words), 3)
        start, end = words[0].start, words[-1].end
        self._segments.append(Segment(digits, start, end, confidence, _join_words(words)))
        if confidence < max(min_confidence, self._min_confidence):
            message = (
                f"the {'sentence' if self._spans_sentences else 'number'} at {start:.1f} s may be "
                f"wrong: its confidence is {confidence:g}, under "
                f"{max(min_confidence, self._min_confidence):g}"
            )
            self.warnings.append(ResultWarning("low_confidence", message))

    def get_events(self, partial_words: list[Word] | None) -> list[Event]:
        """Return what has become final, then the partial words if their text has changed.

        `partial_words` is None at the end of the input.
        """
        if partial_words is None:
            self.end_segment()
        events = []
        word_index, group_index, segment_index, warning_index = self._emitted_counts
        words = tuple(self.words[word_index : self._held_word_index])
        segments, warnings = self._segments[segment_index:], self.warnings[warning_index:]
        if words or segments or warnings:
            digits = "".join(self._digit_groups[group_index:])
            events.append(
                Event("final", _join_words(words), digits, words, (*segments,), (*warnings,))
            )
            self._emitted_counts = (
                self._held_word_index,
                len(self._digit_groups),
                len(self._segments),
                len(self.warnings),
            )
            self._partial_text = ""
        if partial_words is not None:
            words = (*self.words[self._held_word_index :], *partial_words)
            if (text := _join_words(words)) != self._partial_text:
                events.append(Event("partial", text, self._convert_new_words(words), words))
                self._partial_text = text
        return events

    def build_transcript(self, summary: StreamSummary) -> Transcript:
        self.end_segment()
        return Transcript(
            duration=summary.duration,
            text=_join_words(self.words),
            digits="".join(self._digit_groups),
            used=summary.modalities,
            words=tuple(self.words),
            segments=tuple(self._segments),
            warnings=(*summary.warnings, *self.warnings),
            complete=summary.complete,
        )

    def _release_words(self) -> None:
        if held_words := self.words[self._held_word_index :]:
            self._digit_groups.append(self._convert_new_words(held_words))
            self._held_word_index = len(self.words)

    def _convert_new_words(self, words: Sequence[Word]) -> str:
        """Return the digits that `words` add to the released ones: 00 for "hundred" after 4."""
        context_index = max(self._held_word_index - 1, self._group_word_index)
        context = self.words[context_index : self._held_word_index]
        context_digits = convert_words_to_digits(context)
        return convert_words_to_digits([*context, *words]).removeprefix(context_digits)


def _join_words(words: Sequence[Word]) -> str:
    return " ".join(word.word for word in words)
