"""Selecting the audio track and channel that carry the expected speech."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from lipread.core.errors import MediaError
from lipread.core.types import FloatArray, Seconds
from lipread.media.audio import convert_to_float
from lipread.media.reader import MediaReader
from lipread.media.source import ResolvedSource
from lipread.media.stream_decoder import AudioChunk, merge_by_time

MAX_CANDIDATES = 16  # bounds the cost of scoring
_MIN_DUPLICATE_CORRELATION = 0.9  # in magnitude, so that an inverted copy is a duplicate too
_MIN_RELATIVE_POWER = 1e-6  # 60 dB below the strongest channel
_MIN_SCORE_RATIO = 1.1  # by which a candidate must beat an earlier one


class AudioSelection(NamedTuple):
    """Numbers that count from 1. None means the default track, or all channels."""

    track: int | None = None
    channel: int | None = None


def select_audio(
    source: ResolvedSource,
    score_audio: Callable[[Iterator[AudioChunk]], float],
    *,
    audio_track: int | None = None,
    audio_channel: int | None = None,
    max_duration: Seconds | None = None,
) -> AudioSelection:
    """Return the track and channel with the highest score, among those that the arguments allow.

    `score_audio` returns a non-negative measure of the expected speech in its input. It is called
    only if the file has several distinct signals. If no score is positive, the arguments are
    returned unchanged. No track is decoded past `max_duration` seconds.
    """
    selection, best_score = AudioSelection(audio_track, audio_channel), 0.0
    all_candidates = _find_candidates(source, selection, max_duration)
    candidates = list(itertools.islice(all_candidates, MAX_CANDIDATES))
    if len(candidates) == 1:
        return candidates[0]
    for candidate in candidates:
        score = score_audio(_read_chunks(source, candidate, max_duration))
        if score > best_score * _MIN_SCORE_RATIO:
            selection, best_score = candidate, score
    return selection


def _find_candidates(
    source: ResolvedSource, requested: AudioSelection, max_duration: Seconds | None
) -> Iterator[AudioSelection]:
    """Yield one selection per distinct signal, starting with the default track."""
    with MediaReader(source, video=False, audio=False) as reader:
        tracks: list[int | None] = [*reader.audio_tracks]
    if requested.track or len(tracks) == 1:
        tracks = [requested.track]
    for track in tracks:
        # A track that is past a limit, or lacks the channel, must not hide the others.
        with suppress(MediaError):
            selection = AudioSelection(track, requested.channel)
            channels = _find_distinct_channels(_read_chunks(source, selection, max_duration))
            if len(channels) > 1:
                yield from (AudioSelection(track, channel) for channel in channels)
            else:
                yield selection


def _read_chunks(
    source: ResolvedSource, selection: AudioSelection, max_duration: Seconds | None
) -> Iterator[AudioChunk]:
    with MediaReader(
        source,
        video=False,
        audio_track=selection.track,
        audio_channel=selection.channel,
        max_duration=max_duration,
    ) as reader:
        yield from merge_by_time((), reader.read_audio_chunks())


def _find_distinct_channels(chunks: Iterator[AudioChunk]) -> list[int]:
    """Return the channels, strongest first, that are neither silent nor a copy of another."""
    first_chunk = next(chunks, None)
    if first_chunk is None or first_chunk.samples.shape[1] == 1:
        return [1]
    channel_count = first_chunk.samples.shape[1]
    covariance: FloatArray = np.zeros((channel_count, channel_count))
    for chunk in itertools.chain([first_chunk], chunks):
        if chunk.samples.shape[1] == channel_count:
            samples = convert_to_float(chunk.samples)
            samples -= samples.mean(0)
            covariance += samples.T @ samples
    power = covariance.diagonal()
    is_duplicate = np.abs(covariance) >= _MIN_DUPLICATE_CORRELATION * np.outer(power, power) ** 0.5
    indices: list[int] = []
    for index in np.argsort(-power, kind="stable").tolist():
        is_audible = power[index] > _MIN_RELATIVE_POWER * power.max()
        if is_audible and not is_duplicate[index, indices].any():
            indices.append(index)
    return [index + 1 for index in indices]
