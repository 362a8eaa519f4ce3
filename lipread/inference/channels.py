"""A stream's two input channels. Each resamples its input, encodes it and queues the outputs.

A channel collects MAX_BLOCK_FRAMES frames before it runs its encoder, unless a live stream calls
`encode_pending` sooner. The outputs do not depend on the block size.

Frame indices are on the stream's clock: frame i is at time i / FRAME_RATE. `push` and `pad_to` are
generators that yield after each encoded block, so that the queues stay short during a long gap.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from lipread.core.constants import FRAME_RATE, SAMPLES_PER_FRAME, STEPS_PER_FRAME
from lipread.core.types import FloatArray, Seconds
from lipread.face.mouth_roi import FrameRateConverter, MouthCrops, TrackedFrame
from lipread.features.visual import MEMORY_FRAMES, ROI_SHAPE, crop_mouth_roi
from lipread.inference.step_queue import StepQueue
from lipread.media.audio import AudioResampler
from lipread.models.audio_encoder import AudioEncoder
from lipread.models.encoder_output import AudioOutput, VisualOutput
from lipread.models.speaker_adaptation import SpeakerAdapter
from lipread.models.visual_encoder import VisualEncoder, VisualEncoderStream

MAX_BLOCK_FRAMES = 42


@dataclass(frozen=True, eq=False)
class TrackOutputs:
    """The visual encoder's outputs for every face track, over the same N frames."""

    mouths: list[MouthCrops]  # for each frame
    outputs: dict[int, VisualOutput]  # by track ID; each has 2 * N steps

    def __len__(self) -> int:
        return len(self.mouths) * STEPS_PER_FRAME

    def __getitem__(self, steps: slice) -> Self:
        start, stop, _ = steps.indices(len(self))
        return type(self)(
            self.mouths[start // STEPS_PER_FRAME : stop // STEPS_PER_FRAME],
            {track_id: output[steps] for track_id, output in self.outputs.items()},
        )


class VisualChannel:
    """Encodes the mouth of every face track, from `start_frame` on."""

    def __init__(
        self, encoder: VisualEncoder, adapter: SpeakerAdapter | None, start_frame: int
    ) -> None:
        self.start_frame = start_frame
        self.start_time = self.end_time = start_frame / FRAME_RATE  # of the input so far
        self.lookahead_frames = encoder.lookahead_frames
        self.queue = StepQueue[TrackOutputs]()
        self.queue.discard(self.lookahead_frames * STEPS_PER_FRAME)  # outputs before the start
        self._encoder = encoder
        self._adapter = adapter
        self._converter = FrameRateConverter()
        self._pending: list[MouthCrops] = []
        self._delayed_mouths: list[MouthCrops] = [{}] * self.lookahead_frames
        self._next_frame = start_frame  # to be encoded
        self._streams: dict[int, VisualEncoderStream] = {}
        self._expiry_frames: dict[int, int] = {}

    @property
    def available_steps(self) -> int:
        """The length of the queue after `encode_pending`."""
        return self.queue.get_step_count_after(len(self._pending) * STEPS_PER_FRAME)

    def push(self, frame: TrackedFrame) -> Iterator[None]:
        self.end_time = max(self.end_time, frame.time + 1 / FRAME_RATE)
        relative_frame = frame._replace(time=frame.time - self.start_time)
        return self._collect(self._converter.push(relative_frame))

    def pad_to(self, frame_index: int) -> Iterator[None]:
        """Treat the video as missing up to `frame_index`."""
        return self._collect(self._converter.fill(frame_index - self.start_frame))

    def encode_pending(self) -> None:
        frames, self._pending = self._pending, []
        if not frames:
            return
        start_time = self._next_frame / FRAME_RATE
        self._next_frame += len(frames)
        # After this long without its mouth, a stream is in the same state as a new one.
        expiry_frame = self._next_frame + MEMORY_FRAMES + sum(self._encoder.config.context)
        for track_id in set[int]().union(*frames):
            self._expiry_frames[track_id] = expiry_frame
            if track_id not in self._streams:
                self._streams[track_id] = self._encoder.create_stream(
                    start_time, track_id=track_id, adapter=self._adapter
                )
        outputs = {track_id: self._encode_track(track_id, frames) for track_id in self._streams}
        mouths = self._delayed_mouths + frames
        self._delayed_mouths = mouths[len(frames) :]
        self.queue.append(TrackOutputs(mouths[: len(frames)], outputs))
        for track_id in outputs:
            if self._expiry_frames[track_id] < self._next_frame:
                del self._streams[track_id], self._expiry_frames[track_id]

    def _encode_track(self, track_id: int, frames: list[MouthCrops]) -> VisualOutput:
        rois = [crop_mouth_roi(mouths[track_id].image) for mouths in frames if track_id in mouths]
        visibility_mask = np.array([track_id in mouths for mouths in frames])
        return self._streams[track_id].push(np.array(rois).reshape(-1, *ROI_SHAPE), visibility_mask)

    def _collect(self, frames: Iterable[MouthCrops]) -> Iterator[None]:
        for mouths in frames:
            self._pending.append(mouths)
            if len(self._pending) >= MAX_BLOCK_FRAMES:
                self.encode_pending()
                yield


class AudioChannel:
    """Encodes the audio, from `start_frame` on."""

    def __init__(self, encoder: AudioEncoder, start_frame: int) -> None:
        self.start_frame = start_frame
        self.start_time = start_frame / FRAME_RATE
        self.lookahead_frames = math.ceil(encoder.lookahead_steps / STEPS_PER_FRAME)
        self.queue = StepQueue[AudioOutput]()
        self.queue.discard(encoder.config.context.right)  # outputs before the start
        self._resampler = AudioResampler()
        self._stream = encoder.create_stream(self.start_time)
        self._pending: list[FloatArray] = []
        self._pending_sample_count = 0

    @property
    def end_time(self) -> Seconds:
        """The end of the input so far."""
        return self.start_time + self._resampler.end_time

    @property
    def available_steps(self) -> int:
        """The length of the queue after `encode_pending`."""
        return self.queue.get_step_count_after(self._stream.count_steps(self._pending_sample_count))

    def push(self, samples: FloatArray, sample_rate: int, time: Seconds) -> Iterator[None]:
        return self._collect(self._resampler.push(samples, sample_rate, time - self.start_time))

    def pad_to(self, frame_index: int) -> Iterator[None]:
        """Treat the audio as missing up to `frame_index`."""
        yield from self._collect(self._resampler.flush())
        sample_count = (frame_index - self.start_frame) * SAMPLES_PER_FRAME
        yield from self._collect(self._resampler.pad_to(sample_count))

    def encode_pending(self) -> None:
        chunks, self._pending, self._pending_sample_count = self._pending, [], 0
        if chunks and (output := self._stream.push(np.concatenate(chunks))):
            self.queue.append(output)

    def _collect(self, chunks: Iterable[FloatArray]) -> Iterator[None]:
        for chunk in chunks:
            if self._pending and self._pending[0].shape[1] != chunk.shape[1]:
                self.encode_pending()
            self._pending.append(chunk)
            self._pending_sample_count += len(chunk)
            if self._pending_sample_count >= MAX_BLOCK_FRAMES * SAMPLES_PER_FRAME:
                self.encode_pending()
                yield
