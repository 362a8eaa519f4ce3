"""Keyword spotting: a profile's enrolled phrases in a stream of fused frames."""

import dataclasses
import math
from collections import deque

from lipread.core.constants import FRAME_RATE, STEPS_PER_FRAME
from lipread.core.results import Event, Transcript, Word
from lipread.core.types import Seconds
from lipread.decoding.dtw import TemplateMatch, TemplateMatcher, TemplateSet
from lipread.inference.frame_decoder import StreamSummary
from lipread.inference.profile import compute_phrase_features
from lipread.inference.transcript_builder import TranscriptBuilder
from lipread.inference.word_decoder import WordDecoder
from lipread.models.fusion import FusedFrames

_MIN_SNR_DB = 5.0  # for the audio to take part in a match
_MAX_OVERLAP_SECONDS = 0.1  # of a digit with the preceding word


class KeywordSpotter:
    """Finds phrases. With a `word_decoder`, it also reports the digits outside the phrases."""

    def __init__(
        self,
        templates: TemplateSet,
        word_decoder: WordDecoder | None,
        *,
        endpoint_timeout: Seconds | None = None,
    ) -> None:
        self._matcher = TemplateMatcher(templates)
        self._word_decoder = word_decoder
        self._builder = TranscriptBuilder(endpoint_timeout=endpoint_timeout)
        self._start_time: Seconds | None = None
        self._pending_digits: deque[Word] = deque()  # a phrase may still overlap these
        self._pending_warning_events: list[Event] = []
        self._last_digit_end = -math.inf

    def push(self, frames: FusedFrames) -> None:
        if self._start_time is None:
            self._start_time = frames.start_time
        visual, audio = frames.visual, frames.audio
        features = compute_phrase_features(visual.motion[::STEPS_PER_FRAME], audio.frame_spectra)
        # A mouthed phrase, or one in noise, is matched on the lips alone.
        has_clear_voice = audio.detect_speech() & (audio.snr_db > _MIN_SNR_DB)
        matches = self._matcher.push(
            {
                "motion": (features["motion"], visual.present[::STEPS_PER_FRAME]),
                "spectra": (features["spectra"], has_clear_voice[::STEPS_PER_FRAME]),
            }
        )
        if self._word_decoder:
            self._word_decoder.push(frames)
        self._merge_words(matches, is_final=False)

    def get_events(self, *, is_final: bool) -> list[Event]:
        if is_final:
            self._merge_words(self._matcher.finish(), is_final=True)
            return self._builder.get_events(None)
        return self._builder.get_events(list(map(self._create_word, self._matcher.get_partial())))

    def get_result(self, summary: StreamSummary) -> Transcript:
        return dataclasses.replace(self._builder.build_transcript(summary), vocabulary="phrases")

    def _merge_words(self, matches: list[TemplateMatch], *, is_final: bool) -> None:
        """Append the matched phrases and the settled digits to the transcript, in time order."""
        if self._word_decoder:
            for event in self._word_decoder.get_events(is_final=is_final):
                if event.event == "final":
                    self._pending_digits += event.words
                if event.warnings:
                    self._pending_warning_events.append(event)
        for phrase in map(self._create_word, matches):
            self._release_digits(phrase.start)
            self._builder.add_word(phrase)
        self._release_digits(math.inf if is_final else self._get_time(self._matcher.settled_frame))
        if not self._pending_digits:
            self._release_warnings()

    def _release_warnings(self) -> None:
        """Append the word decoder's warnings, except those for numbers that phrases replaced."""
        for event in self._pending_warning_events:
            if not event.segments or event.segments[0].start < self._last_digit_end:
                self._builder.warnings += event.warnings
        self._pending_warning_events.clear()

    def _release_digits(self, max_end_time: Seconds) -> None:
        """Append the pending digits that end by `max_end_time`, except those inside a phrase."""
        while self._pending_digits and self._pending_digits[0].end <= max_end_time:
            digit, words = self._pending_digits.popleft(), self._builder.words
            if not words or digit.start >= words[-1].end - _MAX_OVERLAP_SECONDS:
                self._builder.add_word(digit)
                self._last_digit_end = digit.end

    def _create_word(self, match: TemplateMatch) -> Word:
        start, end = self._get_time(match.start_frame), self._get_time(match.end_frame)
        return Word(match.label, start, end, round(match.confidence, 3))

    def _get_time(self, frame_index: int) -> Seconds:
        return round((self._start_time or 0.0) + frame_index / FRAME_RATE, 2)
