"""Deriving test media from a clean recording."""

import subprocess
import sys
from dataclasses import dataclass, replace
from fractions import Fraction

import av
import cv2
import numpy as np

from lipread.core.constants import FRAME_RATE, SAMPLE_RATE, SAMPLES_PER_FRAME
from lipread.media.reader import read_audio

LIPREAD_COMMAND = [sys.executable, "-m", "lipread"]
_VIDEO_TIME_BASE = Fraction(1, 90_000)


def run_command(*arguments, **options):
    """Run the command line in a subprocess, and capture its output."""
    return subprocess.run([*LIPREAD_COMMAND, *map(str, arguments)], capture_output=True, **options)


@dataclass(frozen=True)
class Recording:
    frames: list  # RGB
    times: np.ndarray
    samples: np.ndarray  # (N, channels), at SAMPLE_RATE

    @classmethod
    def read(cls, path):
        with av.open(path) as container:
            frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        sample_count = len(frames) * SAMPLES_PER_FRAME
        samples = read_audio(path)[:sample_count]
        samples = np.pad(samples, (0, sample_count - len(samples)))
        return cls(frames, np.arange(len(frames)) / FRAME_RATE, samples[:, None])

    @property
    def duration(self):
        return len(self.samples) / SAMPLE_RATE

    def map_frames(self, transform):
        frames = [np.ascontiguousarray(transform(frame)) for frame in self.frames]
        return replace(self, frames=frames)

    def map_frames_between(self, start, end, transform):
        pairs = zip(self.frames, self.times, strict=True)
        frames = [transform(frame) if start <= time < end else frame for frame, time in pairs]
        return replace(self, frames=frames)

    def map_audio(self, transform):
        return replace(self, samples=transform(self.samples).astype(np.float32))

    def resample_frames(self, times):
        """Return the video at `times`, interpolated linearly between the nearest frames."""
        frames = []
        for position in np.interp(times, self.times, np.arange(len(self.frames))):
            before, after = self.frames[int(position)], self.frames[int(np.ceil(position))]
            frames.append(cv2.addWeighted(before, 1 - position % 1, after, position % 1, 0))
        return replace(self, frames=frames, times=np.asarray(times))

    def convert_frame_rate(self, frame_rate):
        return self.resample_frames(np.arange(0, self.duration, 1 / frame_rate))

    def freeze(self):
        """Repeat the first frame, and mute the audio."""
        return replace(self, frames=self.frames[:1] * len(self.frames), samples=self.samples * 0)

    def concatenate(self, other):
        times = np.append(self.times, other.times + self.duration)
        samples = np.vstack([self.samples, other.samples])
        return Recording(self.frames + other.frames, times, samples)

    def stack_horizontally(self, other):
        frames = [np.hstack(pair) for pair in zip(self.frames, other.frames, strict=True)]
        return replace(self, frames=frames, samples=self.samples + other.samples)

    def write(
        self,
        path,
        *,
        video="libx264",
        audio="aac",
        sample_rate=48_000,
        start=0.0,
        audio_spans=((0, None),),
        pixel_format="yuv420p",
        codec_options=None,
        configure_stream=lambda stream: None,
        container_format=None,
        **container_options,
    ):
        """Encode to `path`. Audio packets exist only within `audio_spans`, in seconds."""
        with av.open(
            path, "w", format=container_format, container_options=container_options
        ) as container:
            packets = []
            if video:
                preset = {"preset": "ultrafast", "crf": "16"} if video.startswith("libx") else {}
                video_stream = container.add_stream(
                    video, FRAME_RATE, preset | (codec_options or {})
                )
                codec = video_stream.cctx
                codec.height, codec.width = self.frames[0].shape[:2]
                codec.pix_fmt, codec.bit_rate = pixel_format, 0 if preset else 3_000_000
                if not video.startswith("mpeg"):
                    codec.time_base = _VIDEO_TIME_BASE
                configure_stream(video_stream)
            if audio:
                layout = {1: "mono", 2: "stereo", 6: "5.1"}[self.samples.shape[1]]
                audio_stream = container.add_stream(audio, sample_rate, layout=layout)
                for span_start, span_end in audio_spans:
                    end_index = span_end and int(span_end * SAMPLE_RATE)
                    samples = self.samples[int(span_start * SAMPLE_RATE) : end_index]
                    frame = create_audio_frame(samples, layout, start)
                    packets += _encode_audio_span(audio_stream, frame, span_start)
            if video:
                for image, time in zip(self.frames, self.times, strict=True):
                    frame = av.VideoFrame.from_ndarray(image, "rgb24")
                    frame.pts = round((start + time) / _VIDEO_TIME_BASE)
                    frame.time_base = _VIDEO_TIME_BASE
                    packets += video_stream.encode(frame)
                packets += video_stream.encode()
            container.start_encoding()
            container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
        return path


def write_audio_tracks(path, tracks):
    """Write one FLAC track for each (N, channels) array. The first is the default track."""
    with av.open(path, "w") as container:
        layouts = [f"{samples.shape[1]}c" for samples in tracks]
        streams = [container.add_stream("flac", SAMPLE_RATE, layout=layout) for layout in layouts]
        for stream, samples, layout in zip(streams, tracks, layouts, strict=True):
            container.mux([*stream.encode(create_audio_frame(samples, layout)), *stream.encode()])
    return path


def create_audio_frame(samples, layout="mono", time=0.0):
    """Wrap (N, channels) float32 samples at SAMPLE_RATE in a PyAV frame."""
    frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
    frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
    frame.pts = round(time * SAMPLE_RATE)
    return frame


def _encode_audio_span(stream, frame, delay):
    """Encode a delayed span with its own encoder, which would otherwise close the gap."""
    if not delay:
        return [*stream.encode(frame), *stream.encode()]
    encoder = av.CodecContext.create(stream.cctx.name, "w")
    encoder.sample_rate, encoder.layout = stream.cctx.sample_rate, stream.cctx.layout
    encoder.format = stream.cctx.format
    frame.pts += round(delay * SAMPLE_RATE)
    packets = [*encoder.encode(frame), *encoder.encode()]
    for packet in packets:
        packet.stream = stream
    return packets


def place_on_canvas(image, size, *, scale=1.0, angle=0.0, center=(0.5, 0.5)):
    """Scale and rotate `image`, and place it at the relative position `center` in a new frame."""
    if scale < 1:
        image, scale = cv2.resize(image, None, None, scale, scale, cv2.INTER_AREA), 1.0
    image_center = np.array(image.shape[1::-1]) / 2
    matrix = cv2.getRotationMatrix2D(image_center, angle, scale)
    matrix[:, 2] += np.multiply(size, center) - image_center
    return cv2.warpAffine(image, matrix, size, borderValue=(90, 110, 120))


def assert_same_words(actual, expected, *, delay=0.0, tolerance=0.13):
    """Assert that two transcripts have the same digits, at times that differ by `delay`."""
    assert expected.digits
    assert actual.digits == expected.digits
    for actual_segment, expected_segment in zip(actual.segments, expected.segments, strict=True):
        assert abs(actual_segment.start - delay - expected_segment.start) <= tolerance
        assert abs(actual_segment.end - delay - expected_segment.end) <= tolerance
