"""Segmenting one facial gesture from a clip, as a profile's template."""

import numpy as np

from lipread.core.constants import FRAME_RATE
from lipread.core.errors import CorpusError, MediaError
from lipread.core.types import Seconds
from lipread.face_analysis.motion import iter_facial_flow
from lipread.face_analysis.track_reader import FaceTrackReader
from lipread.features.facial_motion import FACIAL_FLOW_DIM, SMOOTHING_FRAMES, pool_facial_flow
from lipread.features.pca import compute_principal_axes
from lipread.inference.model import Model
from lipread.inference.options import InputOptions
from lipread.inference.profile import EnrollmentSample
from lipread.media.source import MediaSource

MAX_GESTURE_CLIP_SECONDS = 30.0
MAX_GESTURE_SECONDS = 6.0
_MIN_PEAK_MAGNITUDE = 0.5  # of pooled flow; a resting face has about 0.1
_BOUNDARY_FRACTION = 0.35  # of the peak magnitude
_MARGIN_FRAMES = 3
_MAX_MISSING_FRACTION = 0.2


def extract_gesture_sample(
    source: MediaSource,
    text: str,
    model: Model,
    face: int | None,
    span: tuple[Seconds, Seconds] | None = None,
) -> EnrollmentSample:
    """Segment at `span` (start, end), or else from the first strong motion to the last."""
    if not (label := " ".join(text.split())):
        raise CorpusError("the clip has no label")
    reader = FaceTrackReader(
        source,
        model.sessions.faces,
        InputOptions(face=face),
        max_duration=MAX_GESTURE_CLIP_SECONDS,
        pose_only=True,
    )
    frames = list(iter_facial_flow(reader))
    if reader.warnings:
        raise MediaError(reader.warnings[0])
    is_missing = np.array([frame.flow is None for frame in frames])
    missing_flow = np.zeros(FACIAL_FLOW_DIM, np.float32)
    flows = np.array([missing_flow if flow is None else flow.ravel() for _, flow in frames])
    padding = (SMOOTHING_FRAMES // 2, (SMOOTHING_FRAMES - 1) // 2)
    pooled = pool_facial_flow(np.pad(flows, (padding, (0, 0))))
    # Projecting on the first principal axis excludes an unrelated blink before or after.
    magnitudes = np.abs(pooled @ compute_principal_axes(pooled, 1, 0.0))[:, 0]
    if span:
        first, last = (round(time * FRAME_RATE) for time in span)
        active = np.arange(len(flows))[first:last]
    else:
        active = np.flatnonzero(magnitudes > _BOUNDARY_FRACTION * magnitudes.max())
    if magnitudes[active].max(initial=0) < _MIN_PEAK_MAGNITUDE:
        raise MediaError("no facial motion was detected")
    if active[-1] - active[0] > MAX_GESTURE_SECONDS * FRAME_RATE:
        raise MediaError(
            f"a gesture must last at most {MAX_GESTURE_SECONDS:g} s; record one per clip"
        )
    segment = slice(max(active[0] - _MARGIN_FRAMES, 0), active[-1] + 1 + _MARGIN_FRAMES)
    if is_missing[segment].mean() > _MAX_MISSING_FRACTION:
        raise MediaError("the face was not in view throughout the gesture")
    return EnrollmentSample("gesture", label, {"face": flows[segment]})
