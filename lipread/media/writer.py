"""Writing images, recordings with replaced audio, and overlay videos."""

import heapq
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.container import OutputContainer

from lipread.core.constants import FRAME_RATE, SAMPLE_RATE
from lipread.core.errors import LipreadError, MediaError, UsageError
from lipread.core.filesystem import open_atomic
from lipread.core.overwrite import check_output_paths
from lipread.core.types import FloatArray, Image
from lipread.media.reader import MediaReader
from lipread.media.source import ResolvedSource
from lipread.media.stream_decoder import VideoFrame


class RecordingFormat(NamedTuple):
    container: str
    audio_codec: str
    has_video: bool


class _OverlayFormat(NamedTuple):
    container: str
    video_codec: str
    video_options: dict[str, str]
    audio_codec: str


_RECORDING_FORMATS = {
    ".mp4": RecordingFormat("mp4", "aac", True),
    ".mov": RecordingFormat("mov", "aac", True),
    ".mkv": RecordingFormat("matroska", "flac", True),
    ".webm": RecordingFormat("webm", "libopus", True),
    ".flv": RecordingFormat("flv", "aac", True),
    ".wav": RecordingFormat("wav", "pcm_s16le", False),
    ".flac": RecordingFormat("flac", "flac", False),
    ".m4a": RecordingFormat("ipod", "aac", False),
}
_H264_OPTIONS = {"preset": "ultrafast", "crf": "23"}
_VP9_OPTIONS = {"deadline": "realtime", "cpu-used": "8", "crf": "30", "b": "0"}
_OVERLAY_FORMATS = {
    ".mp4": _OverlayFormat("mp4", "libx264", _H264_OPTIONS, "aac"),
    ".mov": _OverlayFormat("mov", "libx264", _H264_OPTIONS, "aac"),
    ".mkv": _OverlayFormat("matroska", "libx264", _H264_OPTIONS, "aac"),
    ".webm": _OverlayFormat("webm", "libvpx-vp9", _VP9_OPTIONS, "libopus"),
}
_OVERLAY_TAG = "drawn by lipread"  # stored in every overlay, to recognize it later
_OVERLAY_TIME_BASE = Fraction(1, 1000)
_CONTAINER_HINT = "use the input's suffix, .mkv, or .wav for the audio alone"
_BIT_RATE_PER_CHANNEL = 96_000  # for lossy codecs
_UNIVERSAL_SAMPLE_RATE = 48_000  # supported by every audio codec above


def write_png(path: Path, image: Image) -> None:
    """Write a grayscale or BGR image as PNG."""
    with open_atomic(path) as file:
        file.write(cv2.imencode(".png", image)[1].tobytes())


def get_recording_format(path: Path) -> RecordingFormat:
    """Return the format for the suffix of `path`, or raise a `UsageError`."""
    if path.suffix.lower() not in _RECORDING_FORMATS:
        suffixes = ", ".join(_RECORDING_FORMATS)
        raise UsageError(f"{path}: the output's name must end in one of {suffixes}")
    return _RECORDING_FORMATS[path.suffix.lower()]


def write_recording(
    output_path: Path,
    source: ResolvedSource,
    audio_blocks: Iterable[FloatArray],
    sample_rate: int,
) -> None:
    """Mux contiguous (N, channels) `audio_blocks` from time zero with the video of `source`.

    The video packets are copied, not re-encoded.
    """
    output_format = get_recording_format(output_path)
    try:
        with ExitStack() as stack:
            reader = stack.enter_context(
                MediaReader(source, video=output_format.has_video, audio=False)
            )
            file = stack.enter_context(open_atomic(output_path))
            container = stack.enter_context(av.open(file, "w", format=output_format.container))
            video_packets = _copy_video(container, reader, output_path) if reader.has_video else ()
            audio_packets = _encode_audio(
                container, output_format.audio_codec, iter(audio_blocks), sample_rate
            )
            for packet in heapq.merge(video_packets, audio_packets, key=_get_decode_time):
                container.mux(packet)
    except av.FFmpegError as error:
        raise MediaError(
            f"cannot write {output_path}: {error.strerror}; {_CONTAINER_HINT}"
        ) from error


def check_overlay_path(
    output_path: Path, input_paths: Iterable[object], *, overwrite: bool = False
) -> None:
    """Raise a `UsageError` unless `output_path` names a new video or an earlier overlay."""
    if output_path.suffix.lower() not in _OVERLAY_FORMATS:
        suffixes = ", ".join(_OVERLAY_FORMATS)
        raise UsageError(f"{output_path}: an overlay's name must end in one of {suffixes}")
    overwrite = overwrite or _is_overlay(output_path)
    check_output_paths([output_path], "binary", input_paths=input_paths, overwrite=overwrite)


def write_overlay_video(
    output_path: Path, frames: Iterable[VideoFrame], samples: FloatArray
) -> None:
    """Encode RGB `frames` at their timestamps, with (N,) 16 kHz `samples` unless empty."""
    output_format = _OVERLAY_FORMATS[output_path.suffix.lower()]
    try:
        with (
            open_atomic(output_path) as file,
            av.open(file, "w", output_format.container) as container,
        ):
            container.metadata["comment"] = _OVERLAY_TAG
            packet_streams = [_encode_video(container, output_format, iter(frames))]
            if len(samples):
                blocks = np.split(samples[:, None], range(SAMPLE_RATE, len(samples), SAMPLE_RATE))
                packet_streams.append(
                    _encode_audio(container, output_format.audio_codec, iter(blocks), SAMPLE_RATE)
                )
            for packet in heapq.merge(*packet_streams, key=_get_decode_time):
                container.mux(packet)
    except av.FFmpegError as error:
        raise LipreadError(f"cannot write {output_path}: {error.strerror}") from error


def _is_overlay(path: str | os.PathLike[str]) -> bool:
    try:
        with MediaReader(path, video=False, audio=False) as reader:
            return _OVERLAY_TAG in reader.metadata.values()
    except MediaError:
        return False


def _get_decode_time(packet: "av.Packet[Any]") -> Fraction:
    return (packet.dts or 0) * (packet.time_base or Fraction(0))


# The next three functions add their stream when called, because a container needs all of its
# streams before the first packet. They produce the packets lazily.


def _copy_video(
    container: OutputContainer, reader: MediaReader, output_path: Path
) -> "Iterator[av.Packet[Any]]":
    input_stream, packets = reader.read_video_packets()
    try:
        output_stream = container.add_stream_from_template(input_stream, opaque=True)
    except ValueError as error:
        raise MediaError(
            f"a {output_path.suffix} file cannot hold this clip's {input_stream.cctx.name} video; "
            + _CONTAINER_HINT
        ) from error

    def assign_stream(packet: "av.Packet[Any]") -> "av.Packet[Any]":
        packet.stream = output_stream
        return packet

    return map(assign_stream, packets)


def _encode_video(
    container: OutputContainer, output_format: _OverlayFormat, frames: Iterator[VideoFrame]
) -> "Iterator[av.Packet[Any]]":
    if (first_frame := next(frames, None)) is None:
        raise MediaError("the file has no video to draw on")
    stream = container.add_stream(
        output_format.video_codec, FRAME_RATE, output_format.video_options
    )
    assert isinstance(stream, av.VideoStream)
    # 4:2:0 chroma subsampling requires even dimensions.
    height, width = (side + side % 2 for side in first_frame.image.shape[:2])
    stream.cctx.width, stream.cctx.height = width, height
    stream.cctx.pix_fmt, stream.cctx.time_base = "yuv420p", _OVERLAY_TIME_BASE

    def generate_packets() -> "Iterator[av.Packet[Any]]":
        pts = -1
        for time, image in itertools.chain([first_frame], frames):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts = pts = max(round(time / _OVERLAY_TIME_BASE), pts + 1)
            frame.time_base = _OVERLAY_TIME_BASE
            yield from stream.encode(frame)
        yield from stream.encode()

    return generate_packets()


def _encode_audio(
    container: OutputContainer, codec: str, blocks: Iterator[FloatArray], sample_rate: int
) -> "Iterator[av.Packet[Any]]":
    first_block = next(blocks)
    channel_count = first_block.shape[1]
    layout = f"{channel_count}c"  # FFmpeg's default layout for that channel count
    is_supported = sample_rate in (av.Codec(codec, "w").audio_rates or [sample_rate])
    stream = container.add_stream(
        codec, sample_rate if is_supported else _UNIVERSAL_SAMPLE_RATE, layout=layout
    )
    assert isinstance(stream, av.AudioStream)
    stream.cctx.bit_rate = _BIT_RATE_PER_CHANNEL * channel_count

    def generate_packets() -> "Iterator[av.Packet[Any]]":
        offset = 0
        for block in filter(len, itertools.chain([first_block], blocks)):
            interleaved = np.ascontiguousarray(block.clip(-1, 1), np.float32).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", layout)
            frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
            frame.pts = offset
            offset += len(block)
            yield from stream.encode(frame)
        yield from stream.encode()

    return generate_packets()
