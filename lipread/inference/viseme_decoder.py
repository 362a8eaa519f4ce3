"""Streaming viseme decoding: fused unit scores to cues, blend weights and speech activity."""

import functools
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipread.core.constants import FRAME_RATE, STEP_RATE
from lipread.core.errors import UsageError
from lipread.core.results import Span, VisemeFrame, Visemes
from lipread.core.types import FloatArray, IntArray, Seconds
from lipread.decoding.graph import Arc, DecodingGraph
from lipread.decoding.viterbi import ViterbiDecoder
from lipread.inference.frame_decoder import StreamSummary
from lipread.models.fusion import FusedFrames
from lipread.models.inference_sessions import InferenceSessions
from lipread.text.units import SILENCE_UNIT
from lipread.text.visemes import VisemeSet

MAX_OUTPUT_FPS = 240
_MIN_CUE_STEPS = 3
_MIN_CUE_SECONDS = _MIN_CUE_STEPS / STEP_RATE
_TRANSITION_COST = 0.5
# Bilabial and labiodental contacts are the most visible visemes, and too brief to win unaided.
_CONTACT_PHONES = ("P", "F")
_CONTACT_STEP_BONUS = 0.8
_MISSING_INPUT_SILENCE_BONUS = 20
_DECISION_LAG_STEPS = 6
# Hysteresis on the mean speech probability within _DECISION_LAG_STEPS of a step.
_SPEECH_ONSET_PROBABILITY = 0.6
_SPEECH_OFFSET_PROBABILITY = 0.3
_MIN_SPEECH_SECONDS = 0.2
_COARTICULATION_KERNEL = np.array([0.05, 0.15, 0.6, 0.15, 0.05])  # blends aligned visemes
_STEP_TOLERANCE = 1e-6  # for the rounding error in a frame's position


def validate_output_fps(output_fps: float) -> float:
    if not isinstance(output_fps, int | float) or not 1 <= output_fps <= MAX_OUTPUT_FPS:
        raise UsageError(f"output_fps must be from 1 to {MAX_OUTPUT_FPS}, got {output_fps!r}")
    return int(output_fps) if output_fps % 1 == 0 else output_fps  # JSON has 25, not 25.0


class _DecidedStep(NamedTuple):
    viseme: str
    weights: FloatArray  # (shapes,)
    is_speaking: bool


class VisemeDecoder:
    """Decodes one stream. If `live`, frames are emitted as events and not kept for the result."""

    def __init__(
        self,
        sessions: InferenceSessions,
        viseme_set: VisemeSet,
        *,
        live: bool = False,
        frame_rate: float = FRAME_RATE,
    ) -> None:
        self._viseme_set = viseme_set
        self._unit_matrix = viseme_set.get_unit_matrix(sessions.units)
        self._log_prior = sessions.log_prior
        self._is_live = live
        self._frame_rate = validate_output_fps(frame_rate)
        self._viterbi = ViterbiDecoder(_build_viseme_loop(viseme_set))
        self._start_time: Seconds | None = None
        self._pending_posteriors: deque[FloatArray] = deque()  # of the undecided steps
        window_length = 2 * _DECISION_LAG_STEPS
        self._speech_probabilities = deque([0.0] * window_length, window_length)
        self._decided_step_count = 0
        self._last_step: _DecidedStep | None = None
        self._cue_starts: list[tuple[int, str]] = []  # (step, viseme)
        self._speech_boundaries: list[int] = []  # steps: onsets and offsets alternate
        self._frames: list[VisemeFrame] = []
        self._frame_count = 0

    def push(self, frames: FusedFrames) -> None:
        logits = frames.scores + self._log_prior
        logits[:, SILENCE_UNIT] += _MISSING_INPUT_SILENCE_BONUS * (frames.condition_ids == 0)
        posteriors = np.exp(logits - logits.max(1, keepdims=True)) @ self._unit_matrix
        self._push_posteriors(frames, posteriors / posteriors.sum(1, keepdims=True))

    def push_aligned(self, frames: FusedFrames, unit_ids: IntArray) -> None:
        """Consume a whole clip whose unit at each step is known from a forced alignment."""
        padding = len(_COARTICULATION_KERNEL) // 2
        one_hot = self._unit_matrix[np.pad(unit_ids, padding, "edge")]
        windows = sliding_window_view(one_hot, len(_COARTICULATION_KERNEL), 0)
        self._push_posteriors(frames, windows @ _COARTICULATION_KERNEL)

    def get_events(self, *, is_final: bool) -> list[VisemeFrame]:
        if is_final:
            for remaining_steps in range(_DECISION_LAG_STEPS, 0, -1):
                self._advance_search(np.zeros(len(self._viseme_set.visemes)), 0.0)
                if len(self._pending_posteriors) >= remaining_steps:
                    self._decide_step()
            if self._last_step:
                self._emit_frames(self._last_step, self._decided_step_count - _STEP_TOLERANCE)
        if not self._is_live:
            return []
        frames, self._frames = self._frames, []
        return frames

    def get_result(self, summary: StreamSummary) -> Visemes:
        end_time = int(summary.duration * 100 + 1e-6) / 100
        return Visemes(
            duration=summary.duration,
            set=self._viseme_set.name,
            shapes=self._viseme_set.shapes,
            cues=self._get_cues(end_time),
            frames=tuple(self._frames),
            speaking=self._get_speech_spans(end_time),
            used=summary.modalities,
            warnings=summary.warnings,
            complete=summary.complete,
            frame_rate=self._frame_rate,
        )

    def _push_posteriors(self, frames: FusedFrames, posteriors: FloatArray) -> None:
        """Consume (steps, visemes) `posteriors`, and the lips' speech activity from `frames`."""
        if self._start_time is None:
            self._start_time = frames.start_time
        visual = frames.visual
        speech_probabilities = (1 - np.exp(visual.log_posteriors[:, SILENCE_UNIT])) * visual.present
        for posterior, probability in zip(posteriors, speech_probabilities.tolist(), strict=True):
            self._pending_posteriors.append(posterior)
            self._advance_search(np.log(posterior + 1e-4), probability)
            if len(self._pending_posteriors) > _DECISION_LAG_STEPS:
                self._decide_step()

    def _advance_search(self, log_posterior: FloatArray, speech_probability: float) -> None:
        self._viterbi.push(log_posterior[None])
        self._speech_probabilities.append(speech_probability)

    def _decide_step(self) -> None:
        step, posterior = self._decided_step_count, self._pending_posteriors.popleft()
        best_viseme = self._viterbi.get_word_at(_DECISION_LAG_STEPS)
        # The best path may revise steps that were already emitted, so enforce the duration here.
        cue_start, viseme = self._cue_starts[-1] if self._cue_starts else (-_MIN_CUE_STEPS, "")
        if best_viseme != viseme and step - cue_start >= _MIN_CUE_STEPS:
            viseme = best_viseme
            self._cue_starts.append((step, viseme))
        self._update_speech_activity(step)
        poses, is_rest = self._viseme_set.poses, viseme == self._viseme_set.visemes[0]
        decided = _DecidedStep(
            viseme, poses[0] if is_rest else posterior @ poses, self._is_speaking
        )
        self._emit_frames(decided, step - _STEP_TOLERANCE)
        self._last_step = decided
        self._decided_step_count += 1
        self._emit_frames(decided, step + _STEP_TOLERANCE)

    def _emit_frames(self, next_step: _DecidedStep, end_position: float) -> None:
        """Append the frames before the step `end_position`, interpolated towards `next_step`."""
        while (position := self._frame_count * STEP_RATE / self._frame_rate) < end_position:
            viseme, weights, is_speaking = self._last_step or next_step
            if viseme != self._viseme_set.visemes[0]:  # the rest pose stays exact
                fraction = position - (self._decided_step_count - 1)
                weights = weights + fraction * (next_step.weights - weights)
            time = round((self._start_time or 0.0) + position / STEP_RATE, 4)
            rounded_weights = tuple(weights.round(3).tolist())
            self._frames.append(VisemeFrame(time, viseme, rounded_weights, is_speaking))
            self._frame_count += 1

    @property
    def _is_speaking(self) -> bool:
        return len(self._speech_boundaries) % 2 == 1

    def _update_speech_activity(self, step: int) -> None:
        probability = sum(self._speech_probabilities) / len(self._speech_probabilities)
        if self._is_speaking:
            is_boundary = probability < _SPEECH_OFFSET_PROBABILITY
        else:
            is_boundary = probability > _SPEECH_ONSET_PROBABILITY
        if is_boundary:
            self._speech_boundaries.append(step)

    def _get_cues(self, end_time: Seconds) -> tuple[Span, ...]:
        starts = [(self._get_time(step), viseme) for step, viseme in self._cue_starts]
        while len(starts) > 1 and end_time - starts[-1][0] < _MIN_CUE_SECONDS - 1e-3:
            starts.pop()
        ends = [*(start for start, _ in starts[1:]), end_time]
        return tuple(
            Span(start, end, viseme) for (start, viseme), end in zip(starts, ends, strict=False)
        )

    def _get_speech_spans(self, end_time: Seconds) -> tuple[Span, ...]:
        steps = (*self._speech_boundaries, self._decided_step_count)
        times = [min(self._get_time(step), end_time) for step in steps]
        return tuple(
            Span(start, end, "speaking")
            for start, end in zip(times[::2], times[1::2], strict=False)
            if end - start >= _MIN_SPEECH_SECONDS
        )

    def _get_time(self, step: int) -> Seconds:
        return round((self._start_time or 0.0) + step / STEP_RATE, 2)


@functools.cache
def _build_viseme_loop(viseme_set: VisemeSet) -> DecodingGraph:
    """Return a loop over the visemes. Its units index the visemes, not the model's inventory."""
    contacts = {viseme_set.viseme_by_phone[phone] for phone in _CONTACT_PHONES}
    arcs = tuple(
        Arc(
            source=0,
            target=0,
            word=viseme,
            units=(index,) * _MIN_CUE_STEPS,
            cost=_TRANSITION_COST,
            step_cost=-_CONTACT_STEP_BONUS if viseme in contacts else 0.0,
        )
        for index, viseme in enumerate(viseme_set.visemes)
    )
    return DecodingGraph(arcs, (0,), is_loop=True)
