"""Resampling timestamped audio, with gaps and overlaps, to a continuous 16 kHz signal."""

from collections.abc import Iterable, Iterator

import av
import numpy as np

from lipread.core.constants import SAMPLE_RATE
from lipread.core.errors import MediaError, UsageError
from lipread.core.types import FloatArray, Seconds

SAMPLE_RATE_RANGE = range(4_000, 384_001)
MAX_CHANNELS = 32
MAX_JITTER_SECONDS = 0.03  # a timestamp this close to the sample count is not a discontinuity
_MAX_AMPLITUDE = np.float32(1e6)  # keeps powers finite in float32


def check_audio_format(sample_rate: int, channel_count: int) -> None:
    """Raise a `MediaError` if the sample rate or the channel count exceeds its limit."""
    if sample_rate not in SAMPLE_RATE_RANGE:
        raise MediaError(
            f"the sample rate {sample_rate} is outside the limits of "
            f"{SAMPLE_RATE_RANGE[0]} to {SAMPLE_RATE_RANGE[-1]} Hz"
        )
    if channel_count > MAX_CHANNELS:
        raise MediaError(f"the audio has {channel_count} channels; the limit is {MAX_CHANNELS}")


def validate_samples(samples: FloatArray) -> FloatArray:
    """Validate the shape of a caller's samples, and return them as (N, channels)."""
    samples = np.asarray(samples)
    if samples.ndim == 1:
        return samples[:, None]
    if samples.ndim != 2 or not 1 <= samples.shape[1] <= MAX_CHANNELS:
        raise UsageError(
            f"samples must have shape (N,) or (N, channels) with at most {MAX_CHANNELS} channels, "
            f"got shape {samples.shape}"
        )
    return samples


def convert_to_float(samples: FloatArray) -> FloatArray:
    """Return float32 samples with a full scale of 1. Non-finite values become 0."""
    if samples.dtype.kind == "f":
        if not np.abs(samples).max(initial=0) <= _MAX_AMPLITUDE:  # also true for NaN
            samples = np.nan_to_num(samples, posinf=0, neginf=0)
            samples = samples.clip(-_MAX_AMPLITUDE, _MAX_AMPLITUDE)
        return samples.astype(np.float32)
    if samples.dtype.kind not in "iu":
        raise UsageError(f"samples must have a float or integer dtype, got {samples.dtype}")
    scaled: FloatArray = samples.astype(np.float32) / 2 ** (8 * samples.itemsize - 1)
    return scaled - 1 if samples.dtype.kind == "u" else scaled


class AudioResampler:
    """Produces continuous 16 kHz samples from time zero. Gaps become zeros; overlaps are dropped.

    A segment is a run of input with one format and no discontinuity. Channels are not mixed,
    because they would cancel if one of them is inverted.
    """

    def __init__(self) -> None:
        self._sample_rate = 0
        self._channel_count = 0
        self._resamplers: list[av.AudioResampler] = []  # one per channel; none at 16 kHz
        self._segment_start: Seconds = 0.0
        self._segment_length = 0  # in input samples
        self._write_offset = 0  # the output index of the segment's next resampled sample
        self._output_count = 0

    @property
    def end_time(self) -> Seconds:
        """The end time of the last pushed samples."""
        if not self._segment_length:
            return self._segment_start
        return self._segment_start + self._segment_length / self._sample_rate

    def push(self, samples: FloatArray, sample_rate: int, time: Seconds) -> Iterator[FloatArray]:
        """Resample (N, channels) float32 `samples`, and yield blocks of at most about 1 s."""
        channel_count = samples.shape[1]
        check_audio_format(sample_rate, channel_count)
        sample_rate = int(sample_rate)
        format_changed = (sample_rate, channel_count) != (self._sample_rate, self._channel_count)
        if format_changed or abs(time - self.end_time) > MAX_JITTER_SECONDS:
            yield from self.flush()
            self._sample_rate, self._channel_count = sample_rate, channel_count
            self._segment_start, self._write_offset = time, round(time * SAMPLE_RATE)
            if sample_rate != SAMPLE_RATE:
                self._resamplers = [
                    av.AudioResampler(rate=SAMPLE_RATE, threads=1) for _ in range(channel_count)
                ]
        for offset in range(0, len(samples), sample_rate):
            block = samples[offset : offset + sample_rate]
            self._segment_length += len(block)
            if self._resamplers:
                yield from self._resample(_create_frame(column, sample_rate) for column in block.T)
            else:
                yield from self._append_output(block)

    def flush(self) -> Iterator[FloatArray]:
        """End the current segment, and yield the samples that the filters still buffer."""
        if self._resamplers:
            yield from self._resample([None] * len(self._resamplers))
        self._segment_start = self.end_time
        self._resamplers, self._segment_length, self._sample_rate = [], 0, 0

    def pad_to(self, sample_count: int) -> Iterator[FloatArray]:
        """Yield zeros until the output has `sample_count` samples. Later input there is dropped."""
        while self._output_count < sample_count:
            block_length = min(sample_count - self._output_count, SAMPLE_RATE)
            self._output_count += block_length
            yield np.zeros((block_length, 1), np.float32)

    def _resample(self, frames: Iterable[av.AudioFrame | None]) -> Iterator[FloatArray]:
        channels = [
            [resampled.to_ndarray()[0] for resampled in resampler.resample(frame)]
            for resampler, frame in zip(self._resamplers, frames, strict=True)
        ]
        if channels[0]:
            samples = np.stack([np.concatenate(blocks) for blocks in channels], 1)
            yield from self._append_output(samples)

    def _append_output(self, samples: FloatArray) -> Iterator[FloatArray]:
        yield from self.pad_to(self._write_offset)
        new_samples = samples[self._output_count - self._write_offset :]
        self._write_offset += len(samples)
        self._output_count += len(new_samples)
        yield new_samples


def resample_chunks(chunks: Iterable[tuple[Seconds, FloatArray, int]]) -> Iterator[FloatArray]:
    """Yield (N, channels) blocks of 16 kHz audio from time zero. A gap has one channel."""
    resampler = AudioResampler()
    for time, samples, sample_rate in chunks:
        yield from resampler.push(convert_to_float(samples), sample_rate, time)
    yield from resampler.flush()


def resample_to_mono(chunks: Iterable[tuple[Seconds, FloatArray, int]]) -> FloatArray:
    """Return (N,) 16 kHz samples from time zero, taking each block's most powerful channel."""
    blocks = [block[:, np.square(block).sum(0).argmax()] for block in resample_chunks(chunks)]
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def _create_frame(samples: FloatArray, sample_rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
    frame.sample_rate = sample_rate
    return frame
