"""Video and audio degradations for benchmarks/unseen_speakers.py."""

import io
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from numpy.random import Generator

from lipread.core.constants import SAMPLE_RATE
from lipread.core.types import FloatArray, Image, Seconds
from lipread.media.reader import MediaReader, read_audio

TELEPHONE_SAMPLE_RATE = 8000


class VideoDegradation(NamedTuple):
    # Called with a frame, its time and the mouth width in pixels.
    transform: Callable[[Image, Seconds, float], Image] = lambda image, *_: image
    frame_rate: int | None = None
    crf: int = 20

    def encode_video(self, path: Path, mouth_width: float) -> bytes:
        """Return the degraded video of `path` as H.264 in Matroska, without audio."""
        with MediaReader(path, audio=False) as reader:
            frames = list(reader.read_frames())
        source_times = times = np.array([frame.time for frame in frames])
        if self.frame_rate:  # a slower camera captures the nearest frame
            times = np.arange(source_times[0], source_times[-1], 1 / self.frame_rate)
            frames = [frames[abs(source_times - time).argmin()] for time in times]
        images = [self.transform(frame.image, frame.time, mouth_width) for frame in frames]
        frame_rate = round((len(times) - 1) / (times[-1] - times[0]))
        preset = "superfast" if self.crf > 20 else "ultrafast"
        buffer = io.BytesIO()
        with av.open(buffer, "w", "matroska") as container:
            options = {"preset": preset, "crf": str(self.crf), "threads": "1"}
            stream = container.add_stream("libx264", frame_rate, options)
            stream.height, stream.width = images[0].shape
            stream.codec_context.time_base = Fraction(1, 1000)
            for image, time in zip(images, times, strict=True):
                frame = av.VideoFrame.from_ndarray(image, "gray")
                frame.pts, frame.time_base = round(1000 * time), Fraction(1, 1000)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return buffer.getvalue()


def move_head(image: Image, time: Seconds, mouth_width: float) -> Image:
    """Roll by up to 6 degrees, zoom by up to 5%, and shift by up to a quarter of the mouth."""
    height, width = image.shape
    roll, zoom = 6 * np.sin(2.5 * time), 1 + 0.05 * np.sin(2 * time)
    matrix = cv2.getRotationMatrix2D((width / 2, 0.9 * height), roll, zoom)
    matrix[:, 2] += mouth_width * np.array([np.sin(3.1 * time) / 4, np.sin(4.3 * time) / 8])
    return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)


def shrink_mouth(image: Image, _time: Seconds, mouth_width: float) -> Image:
    """Scale the frame so that the mouth is 30 pixels wide."""
    size = [round(side * 15 / mouth_width) * 2 for side in image.shape[::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def blur_image(image: Image, *_: float) -> Image:
    return cv2.GaussianBlur(image, (0, 0), 2)


def underexpose_image(image: Image, time: Seconds, _mouth_width: float) -> Image:
    """Scale the brightness by a quarter, and add sensor noise."""
    noise = np.random.default_rng(round(1000 * abs(time))).standard_normal(image.shape, np.float32)
    return (image * np.float32(0.25) + 2 * noise).clip(0, 255).astype(np.uint8)


def prepend_beep(samples: FloatArray) -> FloatArray:
    """Attenuate the speech to a peak of 0.015, and put 0.4 s of a 1 kHz tone at 0.7 before it."""
    tone = 0.7 * np.sin(2 * np.pi * 1000 * np.arange(int(0.4 * SAMPLE_RATE)) / SAMPLE_RATE)
    return np.concatenate([tone, _attenuate_speech(samples)])


def prepend_prompt(samples: FloatArray, prompt: FloatArray) -> FloatArray:
    """Attenuate the speech as `prepend_beep` does, and put `prompt` at a peak of 0.7 before it."""
    return np.concatenate([0.7 * prompt / np.abs(prompt).max(), _attenuate_speech(samples)])


def add_echo(samples: FloatArray, rng: Generator) -> FloatArray:
    """Add one reflection, delayed by 100 to 600 ms, at 0.1 to 0.3 times the amplitude."""
    delay = int(rng.uniform(0.1, 0.6) * SAMPLE_RATE)
    return np.pad(samples, (0, delay)) + rng.uniform(0.1, 0.3) * np.pad(samples, (delay, 0))


def transcode_telephone(samples: FloatArray, codec: str, bit_rate: int) -> FloatArray:
    """Encode and decode 16 kHz `samples` with an 8 kHz codec."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", "wav") as container:
        stream = container.add_stream(codec, TELEPHONE_SAMPLE_RATE, layout="mono")
        stream.bit_rate = bit_rate
        normalized = (0.5 * samples / np.abs(samples).max()).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(normalized[None], "flt", "mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return read_audio(buffer.getvalue())


def _attenuate_speech(samples: FloatArray) -> FloatArray:
    return 0.015 * samples / np.abs(samples).max()
