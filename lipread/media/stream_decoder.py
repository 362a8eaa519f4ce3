"""Decoding a container's streams to timestamped images and samples."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from lipread.core.constants import FRAME_RATE, MAX_GAP_SECONDS
from lipread.core.errors import MediaError, UsageError
from lipread.core.parallel import count_cores, is_worker_process
from lipread.core.types import FloatArray, Image, Seconds
from lipread.media.audio import check_audio_format
from lipread.media.image import (
    MAX_PHOTO_PIXELS,
    MAX_PIXELS,
    check_image_size,
    extract_gray_image,
    extract_rgb_image,
)

MAX_FRAME_RATE = 1000
_MIN_RESET_SECONDS = 0.5  # a timestamp that goes back this far starts a concatenated recording
_MIN_GAP_SECONDS = 2.0  # shorter gaps do not count towards MAX_GAP_SECONDS
_MAX_CONTIGUOUS_ERROR_SECONDS = 0.005
_MAX_LEADING_AUDIO_ERRORS = 3  # a capture starts inside a frame, without the bit reservoir
_TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX")  # metadata that a parser passes on as a packet
_MIN_THREADED_PIXELS = 640 * 480  # below this, decoding is a small part of the work
_MAX_THREADS = 4


class VideoFrame(NamedTuple):
    time: Seconds
    image: Image  # upright, with square pixels; grayscale unless color was requested


class AudioChunk(NamedTuple):
    time: Seconds
    samples: FloatArray  # (N, channels), in the codec's dtype
    sample_rate: int


class _Timestamped(Protocol):
    @property
    def time(self) -> Seconds: ...


FrameT = TypeVar("FrameT", bound=_Timestamped)
OutputT = TypeVar("OutputT", VideoFrame, AudioChunk)


class StreamDecoder(ABC, Generic[OutputT]):
    """Decodes one stream's packets. Time zero is the container's start time, as in a player."""

    def __init__(self, stream: av.VideoStream | av.AudioStream) -> None:
        assert isinstance(stream.container, InputContainer)
        self.stream = stream
        self.end_time: Seconds = 0.0  # of the frames decoded so far
        self.error_time: Seconds | None = None  # where content was first lost
        self.is_error_trailing = False  # no packet has been decoded since that error
        self._time_base = float(stream.time_base)
        self._time_origin = (stream.container.start_time or 0) / av.time_base
        self._expected_time: Seconds = 0.0  # of the next frame
        self._packet_count = 0
        self._has_output = False

    def decode(self, packet: "av.Packet[Any]") -> Iterator[OutputT]:
        """Yield the content of `packet`. An undecodable packet is recorded and skipped."""
        if not packet.size:  # FFmpeg would reject it, or take it for the end of the stream
            return
        self._packet_count += 1
        self._prepare_packet(packet)
        try:
            frames = packet.decode()
        except av.FFmpegError:
            is_tag = bytes(packet).startswith(_TAG_SIGNATURES)
            if not is_tag and not self._is_before_entry_point():
                self.record_error()
            return
        if packet.is_corrupt and not self._is_before_entry_point():
            self.record_error()
        elif frames:
            self.is_error_trailing = False
        yield from self._convert_frames(frames)

    def flush(self) -> Iterator[OutputT]:
        """Yield the frames that the codec still buffers at the end of the stream."""
        try:
            frames = self.stream.decode(None)
        except av.FFmpegError:
            self.record_error()
            return
        yield from self._convert_frames(frames)

    def record_error(self) -> None:
        """Record that content was lost at the current position."""
        if self.error_time is None:
            self.error_time, self.is_error_trailing = self.end_time, True

    def _convert_frames(self, frames: Iterable[av.AudioFrame | av.VideoFrame]) -> Iterator[OutputT]:
        for frame in frames:
            if frame.is_corrupt and not self._is_before_entry_point():
                self.record_error()
            self._has_output = self._has_output or not frame.is_corrupt
            time = self._get_frame_time(frame)
            output, duration = self._convert_frame(frame, time)
            self._expected_time = time + duration
            self.end_time = max(self.end_time, self._expected_time)
            yield output

    def _prepare_packet(self, packet: "av.Packet[Any]") -> None:
        """Inspect a packet before it is decoded."""

    @abstractmethod
    def _is_before_entry_point(self) -> bool:
        """Return whether the current packet may depend on data from before the recording."""

    @abstractmethod
    def _convert_frame(self, frame: Any, time: Seconds) -> tuple[OutputT, Seconds]:
        """Return the output for a decoded frame, and its duration."""

    def _get_frame_time(self, frame: av.AudioFrame | av.VideoFrame) -> Seconds:
        if frame.best_effort_timestamp is None:
            return self._expected_time
        time = frame.best_effort_timestamp * self._time_base - self._time_origin
        if self.end_time and time < self._expected_time - _MIN_RESET_SECONDS:
            self._time_origin -= self._expected_time - time
            return self._expected_time
        return time


class VideoDecoder(StreamDecoder[VideoFrame]):
    """Decodes video. `threaded` adds frame threads, each of which delays the output by a frame."""

    def __init__(self, stream: av.VideoStream, *, threaded: bool = False) -> None:
        super().__init__(stream)
        codec = stream.cctx
        self.is_photo = stream.frames == 1 or stream.container.format.name.endswith("_pipe")
        check_image_size(codec.width, codec.height, is_photo=self.is_photo)
        codec.options = {"max_pixels": str(MAX_PHOTO_PIXELS if self.is_photo else MAX_PIXELS)}
        codec.thread_count = 1
        is_large = codec.width * codec.height > _MIN_THREADED_PIXELS
        has_idle_cores = count_cores() > 1 and not is_worker_process()
        if threaded and is_large and has_idle_cores and not self.is_photo:
            codec.thread_type, codec.thread_count = "AUTO", min(count_cores() + 1, _MAX_THREADS)
        self.color = False
        self.min_interval: Seconds = 0.0  # between the frames that the consumer uses
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._frame_rate = float(stream.guessed_rate or FRAME_RATE)
        self._starts_with_keyframe = True
        self._current_second = 0
        self._frames_in_second = 0

    def _is_before_entry_point(self) -> bool:
        return not self._starts_with_keyframe and not self._has_output

    def _prepare_packet(self, packet: "av.Packet[Any]") -> None:
        if self._packet_count == 1:
            # The parser does not flag a corrupt keyframe, but the container's index still does.
            entries = self.stream.index_entries
            is_indexed = (
                len(entries) > 0 and entries[0].pos == packet.pos and entries[0].is_keyframe
            )
            self._starts_with_keyframe = packet.is_keyframe or is_indexed
        stride = math.ceil(self.min_interval * self._frame_rate)
        if stride > 1 and packet.pts is not None:
            # The consumer uses every `stride`-th frame. Of the others, only reference frames are
            # decoded. Where a variable frame rate drops, every frame is needed.
            duration = (packet.duration or 0) * self._time_base
            is_nominal = 0 < duration * self._frame_rate < 1.25
            time = (packet.pts - (self.stream.start_time or 0)) * self._time_base
            is_unused = is_nominal and round(time * self._frame_rate) % stride != 0
            self.stream.cctx.skip_frame = "NONREF" if is_unused else "DEFAULT"

    def _convert_frame(self, frame: av.VideoFrame, time: Seconds) -> tuple[VideoFrame, Seconds]:
        self._check_frame_rate(time)
        check_image_size(frame.width, frame.height, is_photo=self.is_photo)
        extract_image = extract_rgb_image if self.color else extract_gray_image
        duration = frame.duration * self._time_base or 1 / FRAME_RATE
        return VideoFrame(time, extract_image(frame, self._pixel_aspect)), duration

    def _check_frame_rate(self, time: Seconds) -> None:
        if int(time) != self._current_second:
            self._current_second, self._frames_in_second = int(time), 0
        self._frames_in_second += 1
        if self._frames_in_second > MAX_FRAME_RATE:
            raise MediaError(f"the video exceeds the limit of {MAX_FRAME_RATE} frames per second")


class AudioDecoder(StreamDecoder[AudioChunk]):
    """Decodes all channels, or only `channel`, which counts from 1."""

    def __init__(self, stream: av.AudioStream, channel: int | None = None) -> None:
        super().__init__(stream)
        channel_count = stream.cctx.layout.nb_channels
        if stream.cctx.sample_rate:  # PyAV cannot decode a layout far above the limit
            check_audio_format(stream.cctx.sample_rate, channel_count)
        if channel and channel > channel_count:
            raise MediaError(
                f"audio channel {channel} was requested, but the track has {channel_count}"
            )
        self._channel = channel

    def _is_before_entry_point(self) -> bool:
        # In a container with an index, the first packet is whole.
        is_raw = not self.stream.frames and not self.stream.cctx.name.startswith("pcm_")
        return is_raw and not self._has_output and self._packet_count <= _MAX_LEADING_AUDIO_ERRORS

    def _convert_frame(self, frame: av.AudioFrame, time: Seconds) -> tuple[AudioChunk, Seconds]:
        samples = frame.to_ndarray().T.reshape(frame.samples, -1)
        if self._channel:
            # A broadcast can switch to fewer channels part of the way through.
            samples = samples[:, [min(self._channel, samples.shape[1]) - 1]]
        return AudioChunk(time, samples, frame.sample_rate), frame.samples / frame.sample_rate


def check_audio_selection(audio_track: int | None, audio_channel: int | None) -> None:
    """Raise a `UsageError` unless each argument is None or an index that counts from 1."""
    for name, value in (("audio_track", audio_track), ("audio_channel", audio_channel)):
        if value is not None and (type(value) is not int or value < 1):
            raise UsageError(f"{name} must be an integer >= 1, got {value!r}")


def create_video_decoder(
    container: InputContainer, *, threaded: bool = False
) -> VideoDecoder | None:
    """Return a decoder for the main video stream, if there is one. Cover art is ignored."""
    streams = [
        stream
        for stream in container.streams.video
        if stream.cctx and not stream.disposition & Disposition.attached_pic
    ]
    if not streams:
        return None
    if sum(bool(stream.disposition & Disposition.dependent) for stream in streams) > 1:
        # FFmpeg exposes the tiles as separate streams, and PyAV does not expose their layout.
        raise MediaError("tiled HEIC and AVIF photos are not supported; export it as JPEG or PNG")
    return VideoDecoder(max(streams, key=_rank_video_stream), threaded=threaded)


def _rank_video_stream(stream: av.VideoStream) -> tuple[bool, bool, int]:
    """Prefer a stream that is not a thumbnail, then the default one, then the largest."""
    is_thumbnail = (
        stream.frames == 1
        or stream.metadata.get("DURATION", "").startswith("00:00:00.")  # Matroska has no count
        or bool(stream.disposition & (Disposition.still_image | Disposition.timed_thumbnails))
    )
    is_default = bool(stream.disposition & Disposition.default)
    return not is_thumbnail, is_default, stream.cctx.width * stream.cctx.height


def list_audio_tracks(container: InputContainer) -> list[int]:
    """Return the numbers, from 1, of the decodable audio streams, with the default one first."""
    streams = container.streams.audio
    tracks = [track for track, stream in enumerate(streams, 1) if stream.cctx]
    return sorted(
        tracks, key=lambda track: not streams[track - 1].disposition & Disposition.default
    )


def create_audio_decoder(
    container: InputContainer, track: int | None = None, channel: int | None = None
) -> AudioDecoder | None:
    """Return a decoder for audio stream number `track`, or else for the default one, if any."""
    streams, tracks = container.streams.audio, list_audio_tracks(container)
    if track and track > len(streams):
        raise MediaError(f"audio track {track} was requested, but the input has {len(streams)}")
    if track and track not in tracks:
        raise MediaError(f"audio track {track} has an unsupported codec")
    return AudioDecoder(streams[(track or tracks[0]) - 1], channel) if tracks else None


def merge_by_time(
    frames: Iterable[FrameT], chunks: Iterable[AudioChunk]
) -> Iterator[FrameT | AudioChunk]:
    """Interleave a file's video and audio by timestamp.

    Gaps in both streams are limited in total, because they take time to process but no file size.
    """
    latest_time = total_gap = 0.0
    items: Iterable[FrameT | AudioChunk] = heapq.merge(frames, chunks, key=lambda item: item.time)
    for item in items:
        if (gap := item.time - latest_time) > _MIN_GAP_SECONDS:
            total_gap += gap
        if total_gap > MAX_GAP_SECONDS:
            raise MediaError(f"the timestamp gaps exceed the limit of {MAX_GAP_SECONDS:.0f} s")
        latest_time = max(latest_time, item.time)
        yield item


def batch_chunks(chunks: Iterable[AudioChunk], batch_seconds: Seconds) -> Iterator[AudioChunk]:
    """Concatenate contiguous chunks of one format, to amortize the overhead per codec packet."""
    batch: list[AudioChunk] = []
    end_time: Seconds = 0.0
    for chunk in chunks:
        if batch and (
            _get_chunk_format(chunk) != _get_chunk_format(batch[0])
            or abs(chunk.time - end_time) > _MAX_CONTIGUOUS_ERROR_SECONDS
            or end_time - batch[0].time >= batch_seconds
        ):
            yield _concatenate_chunks(batch)
            batch = []
        end_time = (end_time if batch else chunk.time) + len(chunk.samples) / chunk.sample_rate
        batch.append(chunk)
    if batch:
        yield _concatenate_chunks(batch)


def _get_chunk_format(chunk: AudioChunk) -> tuple[object, ...]:
    return chunk.sample_rate, chunk.samples.shape[1], chunk.samples.dtype


def _concatenate_chunks(chunks: list[AudioChunk]) -> AudioChunk:
    return chunks[0]._replace(samples=np.concatenate([chunk.samples for chunk in chunks]))
