"""Detection of a user's enrolled facial gestures in a stream."""

from collections import deque

import numpy as np

from lipread.core.constants import FRAME_RATE
from lipread.core.results import Event, Word
from lipread.core.types import Image, Seconds
from lipread.decoding.dtw import TemplateMatch, TemplateMatcher, TemplateSet
from lipread.face.mouth_roi import TrackedFrame
from lipread.features.facial_motion import (
    FACIAL_FLOW_DIM,
    SMOOTHING_FRAMES,
    FacialFlowExtractor,
    pool_facial_flow,
)
from lipread.models.context_buffer import Context, ContextBuffer

_BOUNDARY_FRACTION = 0.3  # of a gesture's peak flow magnitude
_HISTORY_FRAMES = 60 * FRAME_RATE


class GestureDetector:
    """Matches pooled facial flow against templates. Its events are not part of the transcript.

    `origin` is the time, on the caller's clock, of the tracked frames' time zero.
    """

    def __init__(self, templates: TemplateSet) -> None:
        self._extractor = FacialFlowExtractor()
        self._pooling = ContextBuffer(pool_facial_flow, Context(SMOOTHING_FRAMES - 1, 0))
        self._matcher = TemplateMatcher(templates)
        self._magnitudes: deque[float] = deque(maxlen=_HISTORY_FRAMES)
        self._frame_count = 0

    def push(self, image: Image, tracked_frame: TrackedFrame, origin: Seconds) -> list[Event]:
        """Return the gestures that the grayscale `image` completes."""
        events = []
        for _, flow in self._extractor.push(image, tracked_frame):
            row = np.zeros(FACIAL_FLOW_DIM, np.float32) if flow is None else flow
            pooled = self._pooling.push(row.reshape(1, -1))
            self._magnitudes.append(float(np.linalg.norm(pooled)))
            self._frame_count += 1
            matches = self._matcher.push({"face": (pooled, np.array([flow is not None]))})
            events += [self._create_event(match, origin) for match in matches]
        return events

    def flush(self, origin: Seconds) -> list[Event]:
        """Return the gestures that are pending at the end of the input."""
        return [self._create_event(match, origin) for match in self._matcher.finish()]

    def _create_event(self, match: TemplateMatch, origin: Seconds) -> Event:
        """Trim the resting frames at both ends, which DTW includes at no cost."""
        history = np.array(self._magnitudes)[match.start_frame - self._frame_count :]
        magnitudes = history[: match.end_frame - match.start_frame]
        active = match.start_frame + np.flatnonzero(
            magnitudes >= _BOUNDARY_FRACTION * magnitudes.max()
        )
        start = round(origin + int(active[0]) / FRAME_RATE, 2)
        end = round(origin + int(active[-1] + 1) / FRAME_RATE, 2)
        word = Word(match.label, start, end, round(match.confidence, 3))
        return Event("gesture", match.label, "", (word,))
