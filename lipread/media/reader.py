"""Reading a media file, or a directory of images, as timestamped frames and samples."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

import av
from av.container import InputContainer
from av.stream import Discard

from lipread.core.errors import MediaError
from lipread.core.filesystem import IMAGE_SUFFIXES
from lipread.core.parallel import send_heartbeat
from lipread.core.types import FloatArray, Seconds
from lipread.media.audio import resample_to_mono
from lipread.media.image import MAX_PHOTO_PIXELS
from lipread.media.integrity import (
    FORMATS_WITH_DURATION,
    MAX_SHORTFALL_SECONDS,
    ends_with_padding,
    get_stated_duration,
    is_truncated,
    is_wav_header_counted,
)
from lipread.media.source import MediaSource, ResolvedSource, resolve_source
from lipread.media.stream_decoder import (
    AudioChunk,
    OutputT,
    StreamDecoder,
    VideoFrame,
    batch_chunks,
    check_audio_selection,
    create_audio_decoder,
    create_video_decoder,
    list_audio_tracks,
    merge_by_time,
)

_AUDIO_BATCH_SECONDS = 1.0
# With no protocol allowed, a playlist or concat list cannot open another file or a URL.
_CONTAINER_OPTIONS = {"protocol_whitelist": "none"}


class MediaReader:
    """A context manager that opens a media file for one pass over each stream.

    `audio_track` and `audio_channel` count from 1; by default, all channels of the default track
    are read. A file longer than `max_duration` seconds is refused: at once if its header states
    the duration, and otherwise when decoding passes the limit.
    """

    def __init__(
        self,
        source: MediaSource,
        *,
        video: bool = True,
        audio: bool = True,
        audio_track: int | None = None,
        audio_channel: int | None = None,
        max_duration: Seconds | None = None,
    ) -> None:
        check_audio_selection(audio_track, audio_channel)
        self._source = resolve_source(source)
        self._max_duration = max_duration
        self._files: dict[int, BinaryIO] = {}  # by the ID of the container that reads each
        with ExitStack() as self._resources:
            container = self._open_container()
            # Zero if the header has none. Matroska's includes the time before the first packet.
            start_time = max((container.start_time or 0) / av.time_base, 0.0)
            self.header_duration: Seconds = max(get_stated_duration(container) - start_time, 0.0)
            self._check_duration(self.header_duration)
            self.metadata = dict(container.metadata)
            self.audio_tracks = list_audio_tracks(container)
            self.has_audio_alternatives = len(self.audio_tracks) > 1 or any(
                stream.cctx.layout.nb_channels > 1
                for stream in container.streams.audio
                if stream.cctx
            )
            self._video = create_video_decoder(container, threaded=True) if video else None
            if self._video and audio and self.audio_tracks:
                # One demuxer per stream keeps them in step, however the file interleaves them.
                container = self._open_container()
            self._audio = (
                create_audio_decoder(container, audio_track, audio_channel) if audio else None
            )
            self._decoders = [decoder for decoder in (self._video, self._audio) if decoder]
            self._resources = self._resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def has_video(self) -> bool:
        return self._video is not None

    @property
    def has_audio(self) -> bool:
        return self._audio is not None

    @property
    def duration(self) -> Seconds:
        """The end time of the content decoded so far."""
        return max((decoder.end_time for decoder in self._decoders), default=0.0)

    @property
    def decode_error(self) -> str | None:
        """A message with the time at which content was first lost, or None."""
        times = [decoder.error_time for decoder in self._decoders if decoder.error_time is not None]
        return f"the file is damaged or cut off at {min(times):.1f} s" if times else None

    def read_frames(
        self, *, color: bool = False, min_interval: Seconds = 0.0
    ) -> Iterator[VideoFrame]:
        """Yield grayscale frames, or RGB frames if `color` is set.

        A consumer that uses frames at least `min_interval` apart allows those in between to be
        omitted, where that saves decoding.
        """
        if not self._video:
            return
        self._video.color, self._video.min_interval = color, min_interval
        yield from self._decode_stream(self._video)
        if self._video.is_photo and not self._video.end_time and not self._audio:
            # FFmpeg reports neither the size of an oversized image nor a distinct error.
            raise MediaError(
                "the image is damaged, or exceeds the limit of "
                f"{MAX_PHOTO_PIXELS // 10**6} megapixels"
            )

    def read_audio_chunks(self) -> Iterator[AudioChunk]:
        if not self._audio:
            return iter(())
        return batch_chunks(self._decode_stream(self._audio), _AUDIO_BATCH_SECONDS)

    def read_video_packets(self) -> "tuple[av.VideoStream, Iterator[av.Packet[Any]]]":
        """Return the video stream and its encoded packets, with timestamps from time zero."""
        assert self._video
        stream, container = self._video.stream, self._video.stream.container
        assert isinstance(stream, av.VideoStream) and isinstance(container, InputContainer)
        origin = round((container.start_time or 0) / av.time_base / float(stream.time_base or 1))

        def shift_packets() -> "Iterator[av.Packet[Any]]":
            with suppress(av.FFmpegError):  # the decoding pass has already reported the error
                for packet in container.demux(stream):
                    packet.pts = None if packet.pts is None else packet.pts - origin
                    packet.dts = None if packet.dts is None else packet.dts - origin
                    if packet.size:
                        yield packet

        return stream, shift_packets()

    def _open_file(self) -> BinaryIO:
        if isinstance(self._source, bytes):
            return io.BytesIO(self._source)
        if self._source.is_dir():
            raise MediaError("this is a directory with no video or audio file in it")
        if self._source.exists() and not self._source.is_file():
            raise MediaError("this is not a regular file")
        # Without a name, FFmpeg probes the content and cannot read the name as an image pattern.
        descriptor = self._resources.enter_context(self._source.open("rb")).fileno()
        return self._resources.enter_context(open(descriptor, "rb", closefd=False))

    def _open_container(self) -> InputContainer:
        try:
            file = self._open_file()
            if file.seek(0, io.SEEK_END) == 0:
                raise MediaError("the file is empty")
            file.seek(0)
            options = {"max_pixels": str(MAX_PHOTO_PIXELS), "threads": "1"}
            container = av.open(file, "r", options=options, container_options=_CONTAINER_OPTIONS)
        except av.FFmpegError as error:
            raise MediaError("the file is damaged, or is not video or audio") from error
        except FileNotFoundError as error:
            raise MediaError("no such file") from error
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise MediaError(f"the file cannot be read: {reason}") from error
        self._files[id(container)] = file
        return self._resources.enter_context(container)

    def _check_duration(self, duration: Seconds) -> None:
        # The tolerance covers codec padding at the end of a recording of exactly that duration.
        if self._max_duration and duration > self._max_duration + MAX_SHORTFALL_SECONDS:
            raise MediaError(f"the duration exceeds the limit of {self._max_duration:g} s")

    def _decode_stream(self, decoder: StreamDecoder[OutputT]) -> Iterator[OutputT]:
        stream, container = decoder.stream, decoder.stream.container
        assert isinstance(container, InputContainer)
        if container.format.name.startswith("mov,"):  # the index lets FFmpeg skip their bytes
            for other_stream in container.streams:
                other_stream.discard = Discard.default if other_stream is stream else Discard.all
        demuxed_time: Seconds = 0.0  # the latest packet end in any stream
        needs_demuxed_time = container.format.name in FORMATS_WITH_DURATION
        data_offset: int | None = None
        has_partial_packet = False
        try:
            for packet in container.demux():
                if needs_demuxed_time and packet.pts is not None and packet.time_base:
                    end_pts = packet.pts + (packet.duration or 0)
                    demuxed_time = max(demuxed_time, end_pts * float(packet.time_base))
                if packet.stream is stream:
                    send_heartbeat()
                    data_offset = data_offset or packet.pos
                    has_partial_packet |= packet.is_corrupt
                    yield from decoder.decode(packet)
                    self._check_duration(decoder.end_time)
        except (av.FFmpegError, OSError):
            decoder.record_error()
        yield from decoder.flush()
        file = self._files[id(container)]
        if decoder.is_error_trailing and decoder.end_time:
            # An error after the last frame loses nothing if it came from a known, harmless flaw.
            if container.format.name == "wav":
                is_harmless = is_wav_header_counted(file, data_offset or 0)
            else:
                is_complete = decoder.end_time >= self.header_duration - MAX_SHORTFALL_SECONDS
                is_padded = ends_with_padding(file, container.format.name)
                is_harmless = is_complete and is_padded and not has_partial_packet
            if is_harmless:
                decoder.error_time = None
        # A truncated file often ends without any error.
        if is_truncated(file, stream, demuxed_time) or (data_offset and not decoder.end_time):
            decoder.record_error()


class ImageSequenceReader:
    """Reads a directory of images like a `MediaReader`, in natural order: 2 before 10."""

    has_video = True
    has_audio = False
    has_audio_alternatives = False

    def __init__(self, directory: ResolvedSource, frame_rate: float) -> None:
        if isinstance(directory, bytes) or not directory.is_dir():
            raise MediaError("with a frame rate, the input must be a directory of images")
        paths = (path for path in directory.glob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES)
        self._paths = sorted(paths, key=_get_natural_sort_key)
        if not self._paths:
            raise MediaError("the directory contains no images")
        self._frame_rate = frame_rate
        self.duration: Seconds = len(self._paths) / frame_rate
        self.header_duration = self.duration
        self.decode_error: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Do nothing: each image is closed as soon as it is read."""

    def read_frames(
        self, *, color: bool = False, min_interval: Seconds = 0.0
    ) -> Iterator[VideoFrame]:
        stride = max(math.ceil(min_interval * self._frame_rate), 1)
        for index, path in list(enumerate(self._paths))[::stride]:
            try:
                with MediaReader(path, audio=False) as reader:
                    frame = next(reader.read_frames(color=color), None)
                if frame is None:
                    raise MediaError("it is not an image")
            except MediaError as error:
                message = f"the frame {path.name!r} was not read: {error}"
                self.decode_error = self.decode_error or message
            else:
                yield VideoFrame(index / self._frame_rate, frame.image)

    def read_audio_chunks(self) -> Iterator[AudioChunk]:
        return iter(())


def read_audio(
    source: MediaSource, *, audio_track: int | None = None, audio_channel: int | None = None
) -> FloatArray:
    """Return a file's audio as (N,) float32 samples at 16 kHz; empty if it has none."""
    with MediaReader(
        source, video=False, audio_track=audio_track, audio_channel=audio_channel
    ) as reader:
        return resample_to_mono(merge_by_time((), reader.read_audio_chunks()))


def _get_natural_sort_key(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", path.stem)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
