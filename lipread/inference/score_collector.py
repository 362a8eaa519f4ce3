"""Collecting all of a short clip's fused frames, for tasks that need the whole clip."""

from dataclasses import dataclass

from lipread.core.constants import STEP_RATE
from lipread.core.errors import MediaError
from lipread.core.types import FloatArray, Seconds
from lipread.decoding.emissions import compute_emission_scores
from lipread.decoding.graph import GrammarType
from lipread.inference.frame_decoder import StreamSummary
from lipread.models.encoder_output import concatenate_steps
from lipread.models.fusion import FusedFrames
from lipread.models.inference_sessions import InferenceSessions

_DURATION_TOLERANCE_SECONDS = 1.0


@dataclass(frozen=True)
class CollectedScores:
    frames: FusedFrames
    summary: StreamSummary
    sessions: InferenceSessions

    def get_emission_scores(
        self, grammar_type: GrammarType, modality: str | None = None
    ) -> FloatArray:
        """Return the decoder's scores: fused, or as if only "lips" or "audio" were present."""
        sessions, frames = self.sessions, self.frames
        if modality:
            frames = sessions.fusion.fuse_single_modality(frames, modality)
        return compute_emission_scores(
            frames, sessions.log_prior, sessions.manifest.decoder, grammar_type
        )


class ScoreCollector:
    """A frame decoder that stores its input. `task_name` is for the error past `max_duration`."""

    def __init__(
        self, sessions: InferenceSessions, *, task_name: str, max_duration: Seconds
    ) -> None:
        self._sessions = sessions
        self._task_name = task_name
        self._max_duration = max_duration
        self._blocks: list[FusedFrames] = []
        self._step_count = 0

    def push(self, frames: FusedFrames) -> None:
        self._blocks.append(frames)
        self._step_count += len(frames)
        if self._step_count / STEP_RATE > self._max_duration + _DURATION_TOLERANCE_SECONDS:
            raise MediaError(
                f"the clip is past the limit of {self._max_duration:g} s for {self._task_name}"
            )

    def get_events(self, *, is_final: bool) -> list[None]:
        return []

    def get_result(self, summary: StreamSummary) -> CollectedScores:
        return CollectedScores(concatenate_steps(self._blocks), summary, self._sessions)
