"""H.264 compression of grayscale frames."""

import io

import av
import numpy as np

from lipread.core.constants import FRAME_RATE
from lipread.core.types import Image


def encode_frames(frames: Image, crf: int, preset: str = "veryfast") -> bytes:
    """Encode (N, height, width) frames as an H.264 stream at the constant rate factor `crf`."""
    file = io.BytesIO()
    with av.open(file, "w", "h264") as container:
        options = {"crf": str(crf), "preset": preset, "threads": "1"}
        height, width = frames.shape[1:]
        stream = container.add_stream("libx264", FRAME_RATE, options, width=width, height=height)
        # Neutral chroma planes are appended, so that the luma values are not rescaled.
        planes = np.pad(frames, ((0, 0), (0, height // 2), (0, 0)), constant_values=128)
        for plane in planes:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(plane, "yuv420p")))
        container.mux(stream.encode(None))
    return file.getvalue()


def decode_frames(data: bytes) -> Image:
    """Return the luma planes of an H.264 stream."""
    with av.open(io.BytesIO(data), "r", "h264") as container:
        container.streams.video[0].codec_context.thread_count = 1
        return np.array([frame.to_ndarray()[: frame.height] for frame in container.decode(video=0)])


def compress_frames(frames: Image, crf: int) -> Image:
    """Return `frames` with the artifacts of H.264 at the constant rate factor `crf`."""
    return decode_frames(encode_frames(frames, crf))
