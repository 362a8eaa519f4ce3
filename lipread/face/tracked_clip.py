"""The tracking loop, and a clip that is decoded and tracked once and then iterated repeatedly."""

import dataclasses
import math
import os
import pickle
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from lipread.core.constants import FRAME_RATE, SAMPLE_RATE
from lipread.core.errors import MediaError
from lipread.core.parallel import send_heartbeat
from lipread.core.types import FloatArray, Seconds
from lipread.datasets.noise import NoiseCondition, mix_at_snr, read_noise, sample_noise_segment
from lipread.datasets.utterance import Utterance
from lipread.face.mouth_roi import (
    MIN_FRAME_INTERVAL_SECONDS,
    FrameRateConverter,
    MouthCrops,
    TrackedFrame,
    create_mouth_extractor,
)
from lipread.face.tracking import FaceSessions
from lipread.media.audio import resample_to_mono
from lipread.media.reader import ImageSequenceReader, MediaReader
from lipread.media.source import MediaSource, resolve_source
from lipread.media.stream_decoder import AudioChunk, VideoFrame, merge_by_time

Item = TypeVar("Item")
ClipReader: TypeAlias = MediaReader | ImageSequenceReader
FrameCallback: TypeAlias = Callable[[VideoFrame, TrackedFrame], None]

_MAX_BUFFER_BYTES = 8_000_000  # per stream, about 30 s; a longer stream is spooled to disk
_WARMUP_SECONDS = 1.0  # tracked before a span, so that the filters have converged at its start
_MISSING_STREAMS_BY_MODE = {
    "lips": "no video, which lips mode needs",
    "audio": "no sound, which audio mode needs",
    "auto": "neither video nor sound",
}


class ClipOptions(Protocol):
    """The fields of `InputOptions` that decoding and tracking depend on."""

    @property
    def mode(self) -> str: ...
    @property
    def face(self) -> int | None: ...
    @property
    def mouth_width(self) -> float | None: ...
    @property
    def frame_rate(self) -> float | None: ...
    @property
    def audio_track(self) -> int | None: ...
    @property
    def audio_channel(self) -> int | None: ...
    @property
    def reads_lips(self) -> bool: ...
    @property
    def reads_audio(self) -> bool: ...


def open_clip(
    source: MediaSource, options: ClipOptions, *, max_duration: Seconds | None = None
) -> ClipReader:
    """Open the streams that `options.mode` uses."""
    if options.frame_rate:
        return ImageSequenceReader(resolve_source(source), options.frame_rate)
    return MediaReader(
        source,
        video=options.reads_lips,
        audio=options.reads_audio,
        audio_track=options.audio_track,
        audio_channel=options.audio_channel,
        max_duration=max_duration,
    )


def check_required_streams(clip: "ClipReader | TrackedClip", options: ClipOptions) -> None:
    """Raise MediaError if `clip` has none of the streams that `options.mode` uses."""
    if not (clip.has_video and options.reads_lips) and not (clip.has_audio and options.reads_audio):
        raise MediaError(f"the file has {_MISSING_STREAMS_BY_MODE[options.mode]}")


def track_frames(
    frames: Iterable[VideoFrame], sessions: FaceSessions, options: ClipOptions
) -> Iterator[tuple[VideoFrame, TrackedFrame]]:
    """Yield each frame that the mouth extractor does not skip, with its tracking result."""
    extractor = create_mouth_extractor(sessions, face=options.face, mouth_width=options.mouth_width)
    for frame in frames:
        if tracked_frame := extractor.extract(frame.image, frame.time):
            yield frame, tracked_frame


def track_clip(
    reader: ClipReader,
    sessions: FaceSessions,
    options: ClipOptions,
    *,
    start: Seconds = -math.inf,
    on_frame: FrameCallback | None = None,
) -> Iterator[TrackedFrame | AudioChunk]:
    """Yield the tracked frames after `start` and all audio chunks, in time order."""

    def iter_tracked_frames() -> Iterator[TrackedFrame]:
        frames = reader.read_frames(min_interval=MIN_FRAME_INTERVAL_SECONDS)
        frames = (frame for frame in frames if frame.time > start)
        for frame, tracked_frame in track_frames(frames, sessions, options):
            if on_frame:
                on_frame(frame, tracked_frame)
            yield tracked_frame

    return merge_by_time(iter_tracked_frames(), reader.read_audio_chunks())


class _SpooledList(Generic[Item]):
    """An append-only list that moves to an anonymous temporary file when it grows large."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_BUFFER_BYTES)  # noqa: SIM115
        self._item_count = 0
        weakref.finalize(self, self._file.close)

    def append(self, item: Item) -> None:
        try:
            pickle.dump(item, self._file)
        except OSError as error:
            raise MediaError(f"cannot write a temporary file: {error.strerror}") from error
        self._item_count += 1

    def iter_items(self) -> Iterator[Item]:
        offset = 0
        for _ in range(self._item_count):
            self._file.seek(offset)
            item, offset = pickle.load(self._file), self._file.tell()
            send_heartbeat()
            yield item


@dataclass(frozen=True)
class TrackedClip:
    """Has the interface of a `MediaReader`, but yields tracked frames and is re-iterable."""

    read_frames: Callable[[], Iterable[TrackedFrame]]
    read_audio_chunks: Callable[[], Iterable[AudioChunk]]
    duration: Seconds
    has_video: bool
    has_audio: bool
    decode_error: str | None = None

    @classmethod
    def from_file(
        cls,
        source: MediaSource,
        sessions: FaceSessions,
        options: ClipOptions,
        *,
        check_item: Callable[[TrackedFrame | AudioChunk], None] | None = None,
        on_frame: FrameCallback | None = None,
        span: tuple[Seconds, Seconds] | None = None,
        max_duration: Seconds | None = None,
    ) -> Self:
        """Decode and track the whole clip, or the `span` (start, end) of it.

        `check_item` is called with every item and may raise. `on_frame` is called with every
        tracked frame and its decoded image, which is not stored.
        """
        start, end = span or (0.0, math.inf)
        frames, chunks = _SpooledList[TrackedFrame](), _SpooledList[AudioChunk]()
        with open_clip(source, options, max_duration=max_duration) as reader:
            check_required_streams(reader, options)
            for item in track_clip(
                reader, sessions, options, start=start - _WARMUP_SECONDS, on_frame=on_frame
            ):
                if item.time > end:
                    break
                if check_item:
                    check_item(item)
                if isinstance(item, AudioChunk):
                    chunks.append(item)
                else:
                    frames.append(item)
        clip = cls(
            frames.iter_items,
            chunks.iter_items,
            reader.duration,
            reader.has_video,
            reader.has_audio,
            reader.decode_error,
        )
        return clip.slice_time(*span) if span else clip

    def iter_mouth_crops(self) -> Iterator[MouthCrops]:
        """Yield the crops of all tracks at FRAME_RATE, for the whole duration."""
        converter = FrameRateConverter()
        for frame in self.read_frames():
            yield from converter.push(frame)
        yield from converter.fill(round(self.duration * FRAME_RATE))

    def read_mono_samples(self) -> FloatArray:
        """Return all audio as mono samples at SAMPLE_RATE."""
        return resample_to_mono(self.read_audio_chunks())

    def with_audio(self, samples: FloatArray) -> Self:
        """Return a copy whose audio is `samples`, mono at SAMPLE_RATE."""

        def read_audio_chunks() -> Iterator[AudioChunk]:
            for offset in range(0, len(samples), SAMPLE_RATE):
                chunk = samples[offset : offset + SAMPLE_RATE, None]
                yield AudioChunk(offset / SAMPLE_RATE, chunk, SAMPLE_RATE)

        return dataclasses.replace(
            self, read_audio_chunks=read_audio_chunks, has_audio=bool(len(samples))
        )

    def with_noise(self, noise: NoiseCondition, utterance: Utterance) -> Self:
        """Return a copy with added noise. The file name seeds the choice of the noise segment."""
        speech, speech_slice = self.read_mono_samples(), slice(None)
        if words := utterance.words:
            speech_slice = slice(
                int(words[0].start * SAMPLE_RATE), int(words[-1].end * SAMPLE_RATE)
            )
        rng = np.random.default_rng(zlib.crc32(os.fsencode(utterance.path.name)))
        segment = sample_noise_segment(read_noise(noise.path), len(speech), rng)
        return self.with_audio(mix_at_snr(speech, segment, noise.snr_db, speech_slice))

    def slice_time(self, start: Seconds, end: Seconds) -> Self:
        """Return the interval from `start` to `end`, with `start` shifted to time zero."""
        if start >= self.duration:
            raise MediaError(f"the clip ends before the start time, {start:g} s")
        end = min(end, self.duration)

        def read_frames() -> Iterator[TrackedFrame]:
            for frame in self.read_frames():
                if start - 1e-6 <= frame.time < end - 1e-6:
                    yield frame._replace(time=max(frame.time - start, 0.0))

        def read_audio_chunks() -> Iterator[AudioChunk]:
            for time, samples, sample_rate in self.read_audio_chunks():
                first, last = (max(round((edge - time) * sample_rate), 0) for edge in (start, end))
                if len(selected := samples[first:last]):
                    yield AudioChunk(max(time - start, 0.0), selected, sample_rate)

        return dataclasses.replace(
            self, read_frames=read_frames, read_audio_chunks=read_audio_chunks, duration=end - start
        )
