"""One source of video and audio, processed as it arrives."""

import math
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Generic, Protocol

from lipread.core.constants import FRAME_RATE, MAX_GAP_SECONDS, STEP_RATE, STEPS_PER_FRAME
from lipread.core.errors import MediaError, UsageError
from lipread.core.types import FloatArray, Image, Seconds
from lipread.core.warnings import ResultWarning
from lipread.face.mouth_roi import MouthCrop, TrackedFrame, create_mouth_extractor
from lipread.inference.av_sync import AVSynchronizer
from lipread.inference.block_scheduler import MIN_BLOCK_FRAMES
from lipread.inference.channels import MAX_BLOCK_FRAMES, AudioChannel, TrackOutputs, VisualChannel
from lipread.inference.frame_decoder import EventT, FrameDecoder, ResultT, StreamSummary
from lipread.inference.fusion_stage import FusionStage
from lipread.inference.input_monitor import MAX_SKEW_SECONDS, InputMonitor
from lipread.inference.options import InputOptions
from lipread.media.audio import convert_to_float, validate_samples
from lipread.media.image import convert_to_gray
from lipread.media.stream_decoder import AudioChunk, VideoFrame
from lipread.models.encoder_output import AudioOutput, concatenate_steps
from lipread.models.fusion import FusedFrames
from lipread.models.inference_sessions import InferenceSessions
from lipread.models.speaker_adaptation import SpeakerAdapter

_MAX_BACKLOG_FRAMES = MAX_BLOCK_FRAMES // 2
_FILE_HOLDBACK_STEPS = 60 * STEP_RATE  # from which a file's A/V offset is estimated
_TIME_TOLERANCE_FRAMES = 1e-3


class ImageEventDetector(Protocol[EventT]):
    """Detects events in the video frames themselves. Frame times are relative to `origin`."""

    def push(self, image: Image, tracked_frame: TrackedFrame, origin: Seconds) -> list[EventT]: ...

    def flush(self, origin: Seconds) -> list[EventT]: ...


class Stream(Generic[EventT, ResultT]):
    """Accepts video frames and audio samples in time order, in chunks of any size.

    It is not thread-safe.
    """

    def __init__(
        self,
        sessions: InferenceSessions,
        options: InputOptions,
        decoder: FrameDecoder[EventT, ResultT],
        *,
        is_live: bool,
        adapter: SpeakerAdapter | None = None,
        resynchronize: bool = True,
        gesture_detector: ImageEventDetector[EventT] | None = None,
        get_block_frames: Callable[[list[EventT], Seconds], int] | None = None,
    ) -> None:
        """A stream that is not live is faster, but returns no events before its end.

        `get_block_frames` sizes a live stream's next block from the last one's events and end time.
        """
        self.last_tracked_frame: TrackedFrame | None = None
        self.last_fused_frames: FusedFrames | None = None
        self._sessions = sessions
        self._options = options
        self._decoder = decoder
        self._is_live = is_live
        self._adapter = adapter
        self._gesture_detector = gesture_detector
        self._get_block_frames = get_block_frames
        self._block_frames = MIN_BLOCK_FRAMES
        self._backlog_frames = 0
        self._mouth_extractor = create_mouth_extractor(
            sessions.faces, face=options.face, mouth_width=options.mouth_width
        )
        self._monitor = InputMonitor()
        synchronizer = AVSynchronizer(
            sessions.manifest.sync,
            len(sessions.units),
            holdback_steps=0 if is_live else _FILE_HOLDBACK_STEPS,
            is_enabled=resynchronize and options.reads_lips and options.reads_audio,
        )
        self._fusion_stage = FusionStage(sessions, synchronizer)
        # Each channel starts with its first input. Fusion starts when all of them have.
        self._visual: VisualChannel | None = None
        self._audio: AudioChannel | None = None
        self._channels: list[VisualChannel | AudioChannel] = []
        self._next_frame: int | None = None  # to be fused
        self._end_frame = math.inf
        self._has_new_frames = False
        self._is_finished = False

    @property
    def has_face(self) -> bool:
        return self._monitor.has_face

    @property
    def has_audio(self) -> bool:
        return self._monitor.has_audio

    def push_video(self, frame: Image, time: Seconds) -> list[EventT]:
        """Process an RGB or grayscale uint8 array that is displayed at `time`."""
        image = convert_to_gray(frame)
        if not self._options.reads_lips:
            return []
        time = self._register_input("video", time)
        assert self._visual
        origin = self._visual.start_time
        if not (tracked_frame := self._mouth_extractor.extract(image, time - origin)):
            return []
        events = self._push_tracked_frame(tracked_frame._replace(time=time))
        if self._gesture_detector:
            events += self._gesture_detector.push(image, tracked_frame, origin)
        return events

    def push_audio(
        self, samples: FloatArray, rate: int, time: Seconds | None = None
    ) -> list[EventT]:
        """Process float or integer samples, mono or (samples, channels), that start at `time`.

        Without `time` they directly follow the previous samples.
        """
        samples = convert_to_float(validate_samples(samples))
        if not self._options.reads_audio or not len(samples):
            return []
        time = self._register_input("sound", self._get_next_audio_time() if time is None else time)
        assert self._audio
        return self._process(self._audio.push(samples, rate, time))

    def push(self, item: VideoFrame | TrackedFrame | AudioChunk) -> list[EventT]:
        """Process an item from a media reader, a live capture or a tracked clip."""
        if isinstance(item, VideoFrame):
            return self.push_video(item.image, item.time)
        if isinstance(item, AudioChunk):
            return self.push_audio(item.samples, item.sample_rate, item.time)
        if not self._options.reads_lips:
            return []
        self._register_input("video", item.time)
        return self._push_tracked_frame(item)

    def set_backlog(self, frame_count: int) -> None:
        """Declare how many video frames are waiting, so that they are encoded as one block."""
        self._backlog_frames = min(frame_count, _MAX_BACKLOG_FRAMES)

    def get_active_mouth(self) -> MouthCrop | None:
        """Return the active speaker's mouth in the latest frame, or any before one is selected."""
        mouths = self.last_tracked_frame.mouths if self.last_tracked_frame else {}
        fallback = next(iter(mouths.values()), None)
        return mouths.get(self._fusion_stage.speaker_selector.track_id, fallback)

    def flush(self) -> list[EventT]:
        """End the input, and return the last events."""
        if self._is_finished:
            return []
        self._is_finished = True
        if self._channels:
            self._flush_channels()
        events = self._decoder.get_events(is_final=True)
        if self._gesture_detector and self._visual:
            events += self._gesture_detector.flush(self._visual.start_time)
        return events

    def finish(self) -> ResultT:
        """End the input, and return the result for all of it."""
        return self._decoder.get_result(self.get_summary())

    def get_summary(self) -> StreamSummary:
        """End the input, and return its properties."""
        self.flush()
        stage = self._fusion_stage
        return StreamSummary(
            duration=round(self._get_end_time(), 3),
            modalities=stage.modalities,
            warnings=tuple(self._get_warnings()),
            av_offset=stage.synchronizer.estimator.get_offset(),
            is_resynchronized=stage.synchronizer.has_shifted,
            is_unvoiced=stage.is_unvoiced,
            multi_face_frame_count=self._monitor.multi_face_frame_count,
        )

    def check_input_present(self) -> None:
        """Raise MediaError if the source had neither a face nor audio that the mode reads."""
        if not self.has_audio and not self.has_face:
            face = f"no face number {self._options.face}" if self._options.face else "no face"
            audio = " and there is no sound" if self._options.reads_audio else ""
            raise MediaError(f"{face} was found{audio}; the face must be in view and lit")

    def _push_tracked_frame(self, frame: TrackedFrame) -> list[EventT]:
        assert self._visual
        self.last_tracked_frame = frame
        self._monitor.add_tracked_frame(frame)
        return self._process(self._visual.push(frame))

    def _get_next_audio_time(self) -> Seconds:
        if self._audio and self.has_audio:
            return self._audio.end_time
        # The first samples start at zero, unless the video shows that the clock did not.
        first_time = self._monitor.first_time or 0.0
        return 0.0 if 0 <= first_time <= MAX_SKEW_SECONDS else first_time

    def _get_end_time(self) -> Seconds:
        return max((channel.end_time for channel in self._channels), default=0.0)

    def _register_input(self, kind: str, time: object) -> Seconds:
        """Validate the time of a "video" or "sound" input, and start its channel if needed."""
        if self._is_finished:
            raise UsageError("the stream has finished; create a new one")
        if not isinstance(time, Real) or not math.isfinite(time):
            raise UsageError(f"time must be a finite number of seconds, got {time!r}")
        seconds = float(time)
        if self._channels and seconds - self._get_end_time() > MAX_GAP_SECONDS:
            raise MediaError(f"the time jumps ahead by more than {MAX_GAP_SECONDS:.0f} s")
        # Players do not show a file's content before time zero.
        self._monitor.add_input(kind, seconds if self._is_live else max(seconds, 0.0))
        if self._next_frame is None:
            self._start_channels(kind, seconds)
        return seconds

    def _start_channels(self, kind: str, time: Seconds) -> None:
        if self._is_live:
            # The clock may start anywhere, and either modality may start first.
            start_time = max(time, self._monitor.latest_time - MAX_SKEW_SECONDS)
            self._start_channel(kind, math.floor(start_time * FRAME_RATE + _TIME_TOLERANCE_FRAMES))
        else:
            self._start_all_channels(max(math.floor(time - MAX_SKEW_SECONDS), 0) * FRAME_RATE)

    def _start_all_channels(self, start_frame: int) -> None:
        self._start_channel("video", start_frame)
        self._start_channel("sound", start_frame)

    def _start_channel(self, kind: str, start_frame: int) -> None:
        sessions, options = self._sessions, self._options
        if kind == "video" and options.reads_lips and not self._visual:
            self._visual = VisualChannel(sessions.visual_encoder, self._adapter, start_frame)
            self._channels.append(self._visual)
        elif kind == "sound" and options.reads_audio and not self._audio:
            self._audio = AudioChannel(sessions.audio_encoder, start_frame)
            self._channels.append(self._audio)
        if self._next_frame is None and (
            len(self._channels) == options.reads_lips + options.reads_audio
        ):
            self._start_fusion(min(channel.start_frame for channel in self._channels))

    def _start_fusion(self, start_frame: int) -> None:
        """Mark the channel that starts later as missing from `start_frame`."""
        self._next_frame = start_frame
        if self._visual:
            self._visual.queue.prepend(_create_empty_tracks(self._visual.start_frame - start_frame))
        if self._audio:
            self._audio.queue.prepend(
                self._create_missing_audio(start_frame, self._audio.start_frame - start_frame)
            )

    def _create_missing_audio(self, start_frame: int, frame_count: int) -> AudioOutput:
        return AudioOutput.create_missing(
            start_frame / FRAME_RATE, frame_count * STEPS_PER_FRAME, len(self._sessions.units)
        )

    def _process(self, encoded_blocks: Iterator[None]) -> list[EventT]:
        for _ in encoded_blocks:
            self._pad_stalled_channels()
            self._fuse_queued_frames()
        self._pad_stalled_channels()
        if not self._is_live:
            return []
        self._process_live_block()
        if not self._has_new_frames:
            return []
        self._has_new_frames = False
        events = self._decoder.get_events(is_final=False)
        if self._get_block_frames and self.last_fused_frames:
            self._block_frames = self._get_block_frames(events, self.last_fused_frames.end_time)
        return events

    def _process_live_block(self) -> None:
        """Encode and fuse the pending input, once every channel has enough for a block."""
        frame_count = min(channel.available_steps for channel in self._channels) // STEPS_PER_FRAME
        if self._next_frame is None or frame_count < max(self._block_frames, self._backlog_frames):
            return
        for channel in self._channels:
            if channel.queue.step_count < frame_count * STEPS_PER_FRAME:
                channel.encode_pending()
        self._fuse_queued_frames()

    def _pad_stalled_channels(self) -> None:
        """Stop waiting for a modality that is more than MAX_SKEW_SECONDS behind the other."""
        latest_time = self._monitor.latest_time
        first_channel = self._channels[0]
        if self._next_frame is None and latest_time - first_channel.start_time > MAX_SKEW_SECONDS:
            self._start_all_channels(first_channel.start_frame)
        for channel in self._channels:
            if latest_time - channel.end_time > MAX_SKEW_SECONDS:
                for _ in channel.pad_to(math.floor(latest_time * FRAME_RATE)):
                    self._fuse_queued_frames()

    def _flush_channels(self) -> None:
        self._start_all_channels(self._channels[0].start_frame)
        end_frame = math.ceil(self._get_end_time() * FRAME_RATE - _TIME_TOLERANCE_FRAMES)
        self._end_frame = end_frame
        paddings = [
            channel.pad_to(end_frame + channel.lookahead_frames) for channel in self._channels
        ]
        while paddings := [padding for padding in paddings if next(padding, True) is None]:
            self._fuse_queued_frames()
        for channel in self._channels:
            channel.encode_pending()
        self._fuse_queued_frames()
        self._decode(self._fusion_stage.flush())

    def _fuse_queued_frames(self) -> None:
        if self._next_frame is None:
            return
        queued_steps = min(channel.queue.step_count for channel in self._channels)
        frame_count = int(min(queued_steps // STEPS_PER_FRAME, self._end_frame - self._next_frame))
        if frame_count <= 0:
            return
        step_count = frame_count * STEPS_PER_FRAME
        if self._visual:
            tracks = self._visual.queue.pop(step_count)
        else:
            tracks = [_create_empty_tracks(frame_count)]
        if self._audio:
            audio = concatenate_steps(self._audio.queue.pop(step_count))
        else:
            audio = self._create_missing_audio(self._next_frame, frame_count)
        self._next_frame += frame_count
        self._decode(self._fusion_stage.push(tracks, audio))

    def _decode(self, frames: FusedFrames | None) -> None:
        if frames:
            self.last_fused_frames = frames
            self._has_new_frames = True
            self._decoder.push(frames)

    def _get_warnings(self) -> Iterator[ResultWarning]:
        stage = self._fusion_stage
        yield from stage.synchronizer.get_warnings()
        yield from stage.face_quality.get_warnings(self._monitor.get_video_frame_count())
        yield from self._monitor.get_warnings(stage.modalities)


def _create_empty_tracks(frame_count: int) -> TrackOutputs:
    return TrackOutputs([{}] * frame_count, {})
