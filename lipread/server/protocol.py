"""The binary messages of a stream: a type byte, a little-endian header and a payload."""

import math
import struct

import av
import numpy as np

from lipread.core.errors import MediaError, UsageError
from lipread.core.types import Seconds
from lipread.media.audio import SAMPLE_RATE_RANGE
from lipread.media.image import extract_gray_image
from lipread.media.stream_decoder import AudioChunk, VideoFrame

VIDEO_TYPE = b"V"
AUDIO_TYPE = b"A"
PROFILE_TYPE = b"P"  # no header; the payloads are concatenated

_VIDEO_HEADER = struct.Struct("<cd")  # type, time
_AUDIO_HEADER = struct.Struct("<cdI")  # type, time, sample rate


def encode_video_message(time: Seconds, jpeg: bytes) -> bytes:
    return _VIDEO_HEADER.pack(VIDEO_TYPE, time) + jpeg


def encode_audio_message(time: Seconds, sample_rate: int, pcm: bytes) -> bytes:
    """Encode mono, little-endian int16 samples that start at `time`."""
    return _AUDIO_HEADER.pack(AUDIO_TYPE, time, sample_rate) + pcm


class MessageDecoder:
    """Decodes the video and audio messages of one stream."""

    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._jpeg_decoder = av.VideoCodecContext.create("mjpeg", "r")
        self._jpeg_decoder.thread_count = 1
        # FFmpeg includes the row padding in its count, so the exact limit is checked afterward.
        self._jpeg_decoder.options = {"max_pixels": str(2 * max_pixels)}

    def decode_message(self, message: bytes) -> VideoFrame | AudioChunk:
        header = {VIDEO_TYPE: _VIDEO_HEADER, AUDIO_TYPE: _AUDIO_HEADER}.get(message[:1])
        if not header or len(message) <= header.size:
            raise UsageError(
                "a binary message must be V, a time and a JPEG; or A, a time, a rate and PCM"
            )
        _, time, *sample_rate = header.unpack_from(message)
        if not math.isfinite(time):
            raise UsageError(f"time must be a finite number of seconds, got {time!r}")
        payload = message[header.size :]
        if header is _VIDEO_HEADER:
            return self._decode_jpeg(time, payload)
        return _decode_pcm(time, sample_rate[0], payload)

    def _decode_jpeg(self, time: Seconds, jpeg: bytes) -> VideoFrame:
        try:
            frames = self._jpeg_decoder.decode(av.Packet(jpeg))
        except av.FFmpegError:
            frames = []
        if not frames or frames[0].width * frames[0].height > self._max_pixels:
            raise MediaError(f"a frame is not a JPEG of at most {self._max_pixels:,} pixels")
        return VideoFrame(time, extract_gray_image(frames[0]))


def _decode_pcm(time: Seconds, sample_rate: int, pcm: bytes) -> AudioChunk:
    if len(pcm) % 2 or sample_rate not in SAMPLE_RATE_RANGE:
        raise UsageError(
            f"audio must be 16-bit samples at {SAMPLE_RATE_RANGE[0]} to {SAMPLE_RATE_RANGE[-1]} "
            f"Hz, got {len(pcm)} bytes at {sample_rate} Hz"
        )
    return AudioChunk(time, np.frombuffer(pcm, "<i2")[:, None], sample_rate)
