"""Running whole clips through a stream."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar

from lipread.core.errors import MediaError
from lipread.core.types import Seconds
from lipread.core.warnings import ResultWarning
from lipread.face.mouth_roi import TrackedFrame
from lipread.face.tracked_clip import (
    ClipReader,
    TrackedClip,
    check_required_streams,
    track_clip,
)
from lipread.inference.frame_decoder import FrameDecoder, StreamSummary
from lipread.inference.model import Model
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.score_collector import CollectedScores, ScoreCollector
from lipread.inference.speech_selection import open_speech_clip
from lipread.inference.stream import Stream
from lipread.media.source import MediaSource, resolve_source
from lipread.media.stream_decoder import AudioChunk, merge_by_time

ResultT = TypeVar("ResultT")
ClipSource: TypeAlias = MediaSource | TrackedClip


def run_offline(
    source: ClipSource,
    model: Model,
    input_options: InputOptions,
    decoder: FrameDecoder[Any, ResultT],
    *,
    decoding_options: DecodingOptions | None = None,
    resynchronize: bool = True,
    max_duration: Seconds | None = None,
) -> ResultT:
    """Return the result of `decoder` for a clip, which is decoded and encoded once.

    `decoding_options` describes the speech by which an audio track and channel are selected.
    `resynchronize` corrects an audio-video offset. A file past `max_duration` is refused.
    """
    stream = Stream(
        model.sessions,
        input_options,
        decoder,
        is_live=False,
        adapter=model.get_adapter(input_options),
        resynchronize=resynchronize,
    )
    if isinstance(source, TrackedClip):
        items = merge_by_time(source.read_frames(), source.read_audio_chunks())
        return decoder.get_result(_push_clip(stream, source, items, input_options))
    with open_speech_clip(
        resolve_source(source), model, input_options, decoding_options, max_duration=max_duration
    ) as reader:
        items = track_clip(reader, model.sessions.faces, input_options)
        summary = _push_clip(stream, reader, items, input_options)
    return decoder.get_result(summary)


def collect_scores(
    source: ClipSource,
    model: Model,
    input_options: InputOptions,
    *,
    task_name: str,
    max_duration: Seconds,
    resynchronize: bool = True,
) -> CollectedScores:
    """Return all fused frames of a clip. `task_name` is for the error past `max_duration`."""
    collector = ScoreCollector(model.sessions, task_name=task_name, max_duration=max_duration)
    return run_offline(
        source,
        model,
        input_options,
        collector,
        resynchronize=resynchronize,
        max_duration=max_duration,
    )


def _push_clip(
    stream: Stream[Any, Any],
    clip: ClipReader | TrackedClip,
    items: Iterable[TrackedFrame | AudioChunk],
    options: InputOptions,
) -> StreamSummary:
    """Push the `items` of `clip`, and return the stream's summary with the clip's properties."""
    check_required_streams(clip, options)
    for item in items:
        stream.push(item)
    summary, decode_error = stream.get_summary(), clip.decode_error
    if summary.duration <= 0:
        raise MediaError(decode_error or "the file holds no video or audio that can be decoded")
    stream.check_input_present()
    warnings = summary.warnings
    if decode_error:
        warnings = (ResultWarning("incomplete_file", decode_error), *warnings)
    return dataclasses.replace(
        summary,
        duration=round(clip.duration, 3) or summary.duration,
        warnings=warnings,
        complete=not decode_error,
    )
