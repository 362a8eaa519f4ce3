"""The interface between a stream and the decoder that consumes its fused frames."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

from lipread.core.types import Seconds
from lipread.core.warnings import ResultWarning
from lipread.models.fusion import FusedFrames

EventT = TypeVar("EventT")
ResultT = TypeVar("ResultT", covariant=True)


@dataclass(frozen=True)
class StreamSummary:
    """The properties of a source that every result reports."""

    duration: Seconds  # the end time, on the source's clock
    modalities: tuple[str, ...]  # which of "lips" and "audio" were present
    warnings: tuple[ResultWarning, ...]
    complete: bool = True
    av_offset: Seconds | None = None  # how late the audio is, if both modalities show speech
    is_resynchronized: bool = False  # whether the visual outputs were shifted by an offset
    is_unvoiced: bool = False  # whether the lips speak while the audio has no voice
    multi_face_frame_count: int = 0  # video frames with more than one candidate face


class FrameDecoder(Protocol[EventT, ResultT]):
    """Converts one stream's fused frames to words, visemes or another result."""

    def push(self, frames: FusedFrames) -> None:
        """Process the next steps. They are contiguous, and span one or more whole frames."""

    def get_events(self, *, is_final: bool) -> list[EventT]:
        """Return the events since the last call. With `is_final`, the input has ended."""

    def get_result(self, summary: StreamSummary) -> ResultT:
        """Return the result for the whole input, after the final call of `get_events`."""
