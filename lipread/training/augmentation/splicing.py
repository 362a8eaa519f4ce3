"""Composing sequences from one speaker's clips, words and silences.

A GRID clip has one digit, always between a letter and an adverb. Splicing puts digits after
digits, after pauses and alone, as users say them. Other words are spliced in the same way, and
some splice points lie inside words and pauses, so that a splice is no evidence of a digit.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from lipread.core.constants import FRAME_RATE
from lipread.core.types import IntArray
from lipread.text.lexicon import DIGITS, HOMOPHONES, NUMBER_WORDS, REPEAT_COUNTS
from lipread.text.units import SILENCE_UNIT
from lipread.training.data.dataset import PackedClip

Item = TypeVar("Item")

_MIN_SILENCE_FRAMES = 4
_REPEAT_PROBABILITY = 0.12  # that a digit is followed by the same digit
_INNER_SPLICE_PROBABILITY = 0.15  # that a word changes to another token of the same word
_NUMBER_WORD_PROBABILITY = 0.15


def choose_random(items: Sequence[Item], rng: Generator) -> Item:
    return items[int(rng.random() * len(items))]


class Segment(NamedTuple):
    """Frames that are played in order, and the words in them."""

    frames: IntArray  # indices into the dataset
    words: tuple[str, ...] = ()


class SpeakerSegments:
    """An index of one speaker's clips, word tokens and silences."""

    def __init__(self, clips: Sequence[PackedClip], labels: IntArray) -> None:
        self.clips = clips
        self.silences: list[range] = []
        self._tokens: dict[str, list[range]] = defaultdict(list)
        self._other_words: list[str] = []  # one entry per token
        for clip in clips:
            for word, frames in zip(clip.words, _get_word_frames(clip), strict=True):
                name = "oh" if word.word == "o" else word.word
                if frames and name not in HOMOPHONES:
                    self._tokens[name].append(frames)
                    if name not in DIGITS:
                        self._other_words.append(name)
            clip_labels = labels[clip.start_frame : clip.start_frame + clip.frame_count]
            is_silent = (clip_labels == SILENCE_UNIT).all(1)
            edges = np.flatnonzero(np.diff(is_silent, prepend=False, append=False))
            spans = (range(*span) for span in (clip.start_frame + edges.reshape(-1, 2)).tolist())
            self.silences += [span for span in spans if len(span) >= _MIN_SILENCE_FRAMES]
        # "oh" is rarer than the other digits, in speech and in the corpora.
        self._digits = [w for w in self._tokens if w in DIGITS for _ in range(2 - (w == "oh"))]
        self._number_words = [w for w in self._tokens if w in NUMBER_WORDS or w in REPEAT_COUNTS]

    @property
    def has_words(self) -> bool:
        return bool(self._tokens)

    def sample_silence(self, rng: Generator, max_frames: int, min_frames: int = 2) -> list[Segment]:
        """Return a silence, looped forward and backward; nothing if the speaker has none."""
        if not self.silences:
            return []
        # The longer of two is likelier to show a resting mouth.
        silence = max((choose_random(self.silences, rng) for _ in range(2)), key=len)
        period = 2 * len(silence) - 2
        phases = np.arange(rng.integers(min_frames, max_frames + 1)) + rng.integers(period)
        return [Segment(silence.start + abs(phases % period - period // 2))]

    def sample_word(self, rng: Generator, other_probability: float) -> list[Segment]:
        """Return one digit or, with `other_probability`, another word."""
        return self._sample_token(self._choose_word(rng, other_probability), rng)

    def iter_string(self, rng: Generator, other_probability: float) -> Iterator[list[Segment]]:
        """Yield an endless string of words, and pauses between them."""
        pause_probability = choose_random((0.0, 0.15, 0.5, 1.0), rng)
        word = ""
        while True:
            if word not in DIGITS or rng.random() > _REPEAT_PROBABILITY:
                word = self._choose_word(rng, other_probability)
            yield self._sample_token(word, rng)
            if rng.random() < pause_probability:
                yield self.sample_silence(rng, choose_random((4, 10, 16), rng))

    def iter_clip(self, rng: Generator, max_frames: int) -> Iterator[list[Segment]]:
        """Yield one unedited clip, a word at a time. A long clip starts at a random word."""
        clip = choose_random(self.clips, rng)
        start, end = clip.start_frame, clip.start_frame + clip.frame_count
        word_frames, first = _get_word_frames(clip), 0
        if not word_frames:
            start += int(rng.integers(max(clip.frame_count - max_frames, 1)))
            yield [Segment(np.arange(start, min(start + max_frames // 2, end)))]
            return
        if clip.frame_count > max_frames or rng.random() < 0.2:
            first = int(rng.integers(len(word_frames)))
        if first or rng.random() < 0.15:
            start = word_frames[first].start
        start = min(max(start, word_frames[first].start - max_frames // 3), end - 1)
        for word, frames in zip(clip.words[first:], word_frames[first:], strict=True):
            yield [Segment(np.arange(start, frames.stop), (word.word,))]
            start = max(start, frames.stop)
        yield [Segment(np.arange(start, min(end, start + max_frames // 3)))]

    def _choose_word(self, rng: Generator, other_probability: float) -> str:
        if self._number_words and rng.random() < _NUMBER_WORD_PROBABILITY:
            return choose_random(self._number_words, rng)
        if self._other_words and (not self._digits or rng.random() < other_probability):
            return choose_random(self._other_words, rng)
        return choose_random(self._digits, rng)

    def _sample_token(self, word: str, rng: Generator) -> list[Segment]:
        token = choose_random(self._tokens[word], rng)
        if rng.random() > _INNER_SPLICE_PROBABILITY:
            return [Segment(np.arange(token.start, token.stop), (word,))]
        other, fraction = choose_random(self._tokens[word], rng), rng.uniform(0.2, 0.8)
        head, tail = token[: round(fraction * len(token))], other[round(fraction * len(other)) :]
        return [Segment(np.array([*head, *tail] or token), (word,))]


def _get_word_frames(clip: PackedClip) -> list[range]:
    """Return each word's frames, as indices into the dataset."""
    frames = range(clip.start_frame, clip.start_frame + clip.frame_count)
    return [frames[round(w.start * FRAME_RATE) : round(w.end * FRAME_RATE)] for w in clip.words]
