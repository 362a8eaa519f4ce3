"""Converting decoded frames and callers' arrays to upright images with square pixels."""

import av
import cv2
import numpy as np

from lipread.core.errors import MediaError, UsageError
from lipread.core.types import Image

MAX_PIXELS = 8192 * 4352  # 8K video
MAX_PHOTO_PIXELS = 8192 * 8192  # covers 48, 50 and 64 megapixel sensors
_MAX_ASPECT_ERROR = 0.02
# Pixel formats whose first plane is luma, with its number of significant bits.
_LUMA_BIT_DEPTHS = {
    **dict.fromkeys("gray nv12 yuv420p yuvj420p yuv422p yuvj422p yuv444p yuvj444p".split(), 8),
    **dict.fromkeys("yuv420p10le yuv422p10le yuv444p10le".split(), 10),
    **dict.fromkeys("yuv420p12le yuv422p12le yuv444p12le".split(), 12),
}
# The color matrices that swscale converts, as ITU-T H.273 code points.
_SUPPORTED_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)
_UNSPECIFIED_MATRIX = 2


def check_image_size(width: int, height: int, *, is_photo: bool = False) -> None:
    """Raise a `MediaError` if a video frame or a photo exceeds its pixel limit."""
    if width * height > (MAX_PHOTO_PIXELS if is_photo else MAX_PIXELS):
        limit = f"{MAX_PHOTO_PIXELS // 10**6} megapixels" if is_photo else "8K (8192x4352)"
        raise MediaError(f"the image is {width}x{height}, which exceeds the limit of {limit}")


def extract_gray_image(frame: av.VideoFrame, pixel_aspect: float = 1.0) -> Image:
    """Return the (height, width) luma of `frame` as displayed. For 8-bit YUV, this is a view."""
    bit_depth = _LUMA_BIT_DEPTHS.get(frame.format.name)
    plane = (frame if bit_depth else _reformat(frame, "gray")).planes[0]
    is_wide = bit_depth is not None and bit_depth > 8
    buffer: Image = np.frombuffer(plane, np.uint8, plane.line_size * plane.height)  # type: ignore[call-overload]
    luma = buffer.view("<u2" if is_wide else "u1").reshape(plane.height, -1)[:, : plane.width]
    if bit_depth and is_wide:
        luma = cv2.convertScaleAbs(luma, alpha=2.0 ** (8 - bit_depth))
    return _apply_display_geometry(luma, frame, pixel_aspect)


def extract_rgb_image(frame: av.VideoFrame, pixel_aspect: float = 1.0) -> Image:
    """Return the (height, width, 3) RGB image of `frame` as displayed."""
    return _apply_display_geometry(_reformat(frame, "rgb24").to_ndarray(), frame, pixel_aspect)


def _reformat(frame: av.VideoFrame, pixel_format: str) -> av.VideoFrame:
    if frame.colorspace not in _SUPPORTED_MATRICES:
        frame.colorspace = _UNSPECIFIED_MATRIX  # approximates the chroma, and keeps the luma
    return frame.reformat(format=pixel_format)


def _apply_display_geometry(image: Image, frame: av.VideoFrame, pixel_aspect: float) -> Image:
    """Apply the pixel aspect ratio, then the rotation and flip of the frame's display matrix."""
    if abs(pixel_aspect - 1) > _MAX_ASPECT_ERROR:
        # Shrink one side instead of stretching the other, so that metadata cannot add pixels.
        width, height = frame.width * min(pixel_aspect, 1), frame.height / max(pixel_aspect, 1)
        image = cv2.resize(image, (max(round(width), 1), max(round(height), 1)))
    if (display_matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        matrix = np.frombuffer(bytes(display_matrix), np.int32).reshape(3, 3).tolist()
        x_scale, y_scale = matrix[0][0], matrix[1][1]
        if abs(matrix[0][1]) > abs(x_scale):
            image, x_scale, y_scale = image.swapaxes(0, 1), matrix[1][0], matrix[0][1]
        image = image[:: -1 if y_scale < 0 else 1, :: -1 if x_scale < 0 else 1]
    return image


def convert_to_gray(frame: Image) -> Image:
    """Validate a caller's grayscale, RGB or RGBA array, and return it as (height, width)."""
    frame = np.asarray(frame)
    channel_count = frame.shape[2] if frame.ndim == 3 else 1
    if frame.ndim not in (2, 3) or channel_count not in (1, 3, 4) or frame.size == 0:
        raise UsageError(
            "frame must have shape (height, width) or (height, width, channels) with 1, 3 or 4 "
            f"channels, got shape {frame.shape}"
        )
    if frame.dtype != np.uint8:
        raise UsageError(f"frame must have dtype uint8, got {frame.dtype}")
    check_image_size(frame.shape[1], frame.shape[0])
    if channel_count == 1:
        return frame.reshape(frame.shape[:2])
    return cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY if channel_count == 3 else cv2.COLOR_RGBA2GRAY)
