"""Selecting the audio track and channel that contain the expected speech."""

import dataclasses
import functools
import math
from collections.abc import Iterator

from lipread.core.constants import STEP_RATE
from lipread.core.results import Event
from lipread.core.types import Seconds
from lipread.face.tracked_clip import ClipReader, open_clip
from lipread.inference.frame_decoder import StreamSummary
from lipread.inference.model import Model
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.stream import Stream
from lipread.inference.word_decoder import WordDecoder
from lipread.media.audio_selection import select_audio
from lipread.media.reader import MediaReader
from lipread.media.source import MediaSource, ResolvedSource, resolve_source
from lipread.media.stream_decoder import AudioChunk
from lipread.models.fusion import FusedFrames

# Speech outside the grammar counts for less than one word, however long it lasts.
_MAX_OTHER_SPEECH_SCORE = 0.2
_OTHER_SPEECH_SCALE_SECONDS = 10.0


def resolve_audio_selection(
    source: MediaSource,
    model: Model,
    input_options: InputOptions,
    decoding_options: DecodingOptions | None = None,
    *,
    max_duration: Seconds | None = None,
) -> InputOptions:
    """Return `input_options` with the `audio_track` and `audio_channel` that contain the speech.

    Both parties of a call speak, so the signals are ranked by the words of the grammar that they
    contain. A file past `max_duration` is refused.
    """
    if not input_options.reads_audio or input_options.frame_rate:
        return input_options
    source = resolve_source(source)
    with MediaReader(source, video=False, audio=False, max_duration=max_duration) as reader:
        if not reader.has_audio_alternatives:
            return input_options
    track, channel = select_audio(
        source,
        functools.partial(_score_audio, model, decoding_options or DecodingOptions()),
        audio_track=input_options.audio_track,
        audio_channel=input_options.audio_channel,
        max_duration=max_duration,
    )
    return dataclasses.replace(input_options, audio_track=track, audio_channel=channel)


def open_speech_clip(
    source: ResolvedSource,
    model: Model,
    input_options: InputOptions,
    decoding_options: DecodingOptions | None = None,
    *,
    max_duration: Seconds | None = None,
) -> ClipReader:
    """Open a clip with the audio that `resolve_audio_selection` selects."""
    reader = open_clip(source, input_options, max_duration=max_duration)
    # Most files have one signal, and are opened only once.
    if not (reader.has_audio and reader.has_audio_alternatives):
        return reader
    with reader:
        input_options = resolve_audio_selection(
            source, model, input_options, decoding_options, max_duration=max_duration
        )
    return open_clip(source, input_options, max_duration=max_duration)


def _score_audio(model: Model, options: DecodingOptions, chunks: Iterator[AudioChunk]) -> float:
    scorer = _SpeechScorer(WordDecoder(model.sessions, options))
    stream = Stream(model.sessions, InputOptions(mode="audio"), scorer, is_live=False)
    for chunk in chunks:
        stream.push(chunk)
    return stream.finish()


class _SpeechScorer:
    """Sums the confidences of the recognized words, and a little for any other speech."""

    def __init__(self, word_decoder: WordDecoder) -> None:
        self._word_decoder = word_decoder
        self._speech_step_count = 0

    def push(self, frames: FusedFrames) -> None:
        self._word_decoder.push(frames)
        self._speech_step_count += int(frames.audio.detect_speech().sum())

    def get_events(self, *, is_final: bool) -> list[Event]:
        return self._word_decoder.get_events(is_final=is_final)

    def get_result(self, summary: StreamSummary) -> float:
        word_score = sum(word.confidence for word in self._word_decoder.get_result(summary).words)
        speech_amount = math.tanh(self._speech_step_count / STEP_RATE / _OTHER_SPEECH_SCALE_SECONDS)
        return word_score + _MAX_OTHER_SPEECH_SCORE * speech_amount
