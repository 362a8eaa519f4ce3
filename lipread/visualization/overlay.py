"""Drawing mouth ROIs, their optical flow and captions on video frames."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import cv2
import numpy as np

from lipread.core.constants import FRAME_RATE
from lipread.core.results import Word
from lipread.core.types import Image, IntArray, Points, Seconds
from lipread.face.mouth_roi import MouthCrop, TrackedFrame
from lipread.features.optical_flow import CELL_SIZE
from lipread.features.visual import (
    CELL_GRID,
    ROI_CORNERS,
    VisualFeatureExtractor,
    crop_mouth_roi,
    get_flow_field,
    map_roi_to_image,
)
from lipread.media.stream_decoder import VideoFrame
from lipread.visualization.trace import InferenceTrace
from lipread.writers.escaping import escape_control_characters

_MouthFlows: TypeAlias = list[tuple[MouthCrop, Points]]

_BLOCK_FRAMES = 32  # whose flow is computed in one call
# Frames are scaled so that their short side is in this range, which keeps the arrows legible.
_MIN_SHORT_SIDE = 480
_MAX_SHORT_SIDE = 1080
_MAX_LONG_SIDE = 4 * _MAX_SHORT_SIDE
_ARROW_GAIN = 6.0  # relative to the displacement in one frame at FRAME_RATE
_SUBPIXEL_BITS = 4
_CAPTION_HOLD_SECONDS = 1.5  # a caption remains for this long after its last word
_MAX_CAPTION_WORDS = 5
_OUTLINE_COLOR = (70, 230, 170)  # RGB
_ARROW_COLOR = (255, 255, 255)
_PAST_WORD_COLOR = (255, 255, 255)
_CURRENT_WORD_COLOR = (255, 210, 63)


def draw_overlay(frames: Iterable[VideoFrame], trace: InferenceTrace) -> Iterator[VideoFrame]:
    """Annotate the RGB `frames` of the clip that `trace` was recorded from."""
    words = trace.transcript.words
    word_starts = [word.start for word in words]
    timed_flows = _iter_mouth_flows(trace.clip.read_frames())
    next_time, next_flows = next(timed_flows, (math.inf, []))
    mouth_flows: _MouthFlows = []
    font = cv2.FontFace("sans")
    for time, image in frames:
        while next_time <= time:
            mouth_flows = next_flows
            next_time, next_flows = next(timed_flows, (math.inf, []))
        short_side, long_side = sorted(image.shape[:2])
        target_side = min(max(short_side, _MIN_SHORT_SIDE), _MAX_SHORT_SIDE)
        scale = min(target_side / short_side, _MAX_LONG_SIDE / long_side)
        canvas = cv2.resize(image, None, fx=scale, fy=scale)
        for mouth, field in mouth_flows:
            _draw_mouth(canvas, mouth, field, scale)
        started_count = bisect.bisect_right(word_starts, time)
        recent_words = words[max(started_count - _MAX_CAPTION_WORDS, 0) : started_count]
        _draw_caption(canvas, recent_words, time, font)
        yield VideoFrame(time, canvas)


def _iter_mouth_flows(frames: Iterable[TrackedFrame]) -> Iterator[tuple[Seconds, _MouthFlows]]:
    """Compute every mouth's flow as the visual encoder does, but at the source's frame rate."""
    extractors: dict[int, VisualFeatureExtractor] = {}
    last_time = -math.inf
    frames = iter(frames)
    while block := list(itertools.islice(frames, _BLOCK_FRAMES)):
        extractors = {
            track_id: extractors.get(track_id) or VisualFeatureExtractor()
            for track_id in {track_id for frame in block for track_id in frame.mouths}
        }
        flows = {}
        for track_id, extractor in extractors.items():
            mouths = [frame.mouths.get(track_id) for frame in block]
            rois = np.array([crop_mouth_roi(mouth.image) for mouth in mouths if mouth])
            flows[track_id] = iter(extractor.push(rois, np.array(list(map(bool, mouths))))[1])
        for frame in block:
            elapsed_frames, last_time = (frame.time - last_time) * FRAME_RATE, frame.time
            mouth_flows = [
                (mouth, get_flow_field(next(flows[track_id])) / elapsed_frames)
                for track_id, mouth in frame.mouths.items()
            ]
            yield frame.time, mouth_flows


def _draw_mouth(canvas: Image, mouth: MouthCrop, field: Points, scale: float) -> None:
    def convert_to_fixed_point(roi_points: Points) -> IntArray:
        points = map_roi_to_image(mouth.transform, roi_points) * scale * 2**_SUBPIXEL_BITS
        return np.stack([points.real, points.imag], -1).round().astype(np.int32)

    thickness = max(round(abs(mouth.transform.axis) * scale / 130), 1)
    outline = convert_to_fixed_point(ROI_CORNERS)
    cv2.polylines(
        canvas, [outline], True, _OUTLINE_COLOR, thickness + 1, cv2.LINE_AA, _SUBPIXEL_BITS
    )
    arrows = _ARROW_GAIN * field
    arrows /= (np.abs(arrows) / (2 * CELL_SIZE)).clip(1)
    is_moving = np.abs(arrows) > CELL_SIZE / 5
    tails = convert_to_fixed_point(CELL_GRID[is_moving])
    heads = convert_to_fixed_point((CELL_GRID + arrows)[is_moving])
    for tail, head in zip(tails.tolist(), heads.tolist(), strict=True):
        cv2.arrowedLine(
            canvas, tail, head, _ARROW_COLOR, thickness, cv2.LINE_AA, _SUBPIXEL_BITS, 0.3
        )


def _draw_caption(canvas: Image, words: Sequence[Word], time: Seconds, font: cv2.FontFace) -> None:
    """Draw the last run of `words` without a long pause, and highlight the current word."""
    caption: list[Word] = []
    for word in reversed(words):
        if (caption[0].start if caption else time) - word.end > _CAPTION_HOLD_SECONDS:
            break
        caption.insert(0, word)
    if not caption:
        return
    height, width = canvas.shape[:2]
    texts = [escape_control_characters(word.word) + " " for word in caption]
    size = max(min(height, width) // 14, 1)
    text_width = cv2.getTextSize((width, height), "".join(texts).strip(), (0, size), font, size)[2]
    canvas[-2 * size :] //= 3
    # A caption that is too wide is clipped on the left, so that the newest word stays visible.
    x = min((width - text_width) // 2, width - text_width - size // 2)
    y = height - round(0.65 * size)
    for word, text in zip(caption, texts, strict=True):
        color = _CURRENT_WORD_COLOR if time < word.end else _PAST_WORD_COLOR
        (x, y), _ = cv2.putText(canvas, text, (x, y), color, font, size)
