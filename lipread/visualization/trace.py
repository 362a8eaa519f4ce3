"""Transcription that also records the intermediate values that plots and overlays show."""

from dataclasses import dataclass

import numpy as np

from lipread.core.constants import STEP_RATE, STEPS_PER_FRAME
from lipread.core.results import Event, Transcript
from lipread.core.types import FloatArray, Seconds
from lipread.face.tracked_clip import TrackedClip
from lipread.features.visual import FLOW_DIM, project_eigenmotions
from lipread.inference.frame_decoder import FrameDecoder, StreamSummary
from lipread.inference.model import Model
from lipread.inference.offline import run_offline
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.media.source import ResolvedSource
from lipread.models.fusion import FusedFrames

TRACED_EIGENMOTIONS = 4


@dataclass(frozen=True)
class InferenceTrace:
    clip: TrackedClip
    transcript: Transcript
    step_times: FloatArray  # (T,)
    modality_weights: FloatArray  # (T, 2): audio, lips
    eigenmotions: FloatArray  # (N, TRACED_EIGENMOTIONS); NaN where no mouth is visible


def trace_clip(
    source: ResolvedSource,
    model: Model,
    input_options: InputOptions,
    decoding_options: DecodingOptions,
    *,
    max_duration: Seconds,
) -> InferenceTrace:
    """Transcribe as `transcribe_clip` does, and keep the intermediate values."""
    clip = TrackedClip.from_file(
        source, model.sessions.faces, input_options, max_duration=max_duration
    )
    word_decoder = model.create_word_decoder(input_options, decoding_options)
    basis = model.sessions.visual_encoder.eigenmotion_basis[:, :TRACED_EIGENMOTIONS]
    return run_offline(clip, model, input_options, _TracingDecoder(clip, word_decoder, basis))


class _TracingDecoder:
    """Forwards frames to a word decoder, and records them."""

    def __init__(
        self, clip: TrackedClip, word_decoder: FrameDecoder[Event, Transcript], basis: FloatArray
    ) -> None:
        self._clip = clip
        self._word_decoder = word_decoder
        self._basis = basis
        self._step_times: list[FloatArray] = []
        self._modality_weights: list[FloatArray] = []
        self._eigenmotions: list[FloatArray] = []

    def push(self, frames: FusedFrames) -> None:
        self._word_decoder.push(frames)
        self._step_times.append(frames.start_time + np.arange(len(frames)) / STEP_RATE)
        self._modality_weights.append(frames.modality_weights)
        eigenmotions = project_eigenmotions(frames.visual.motion[:, :FLOW_DIM], self._basis)
        eigenmotions = np.where(frames.visual.present[:, None], eigenmotions, np.nan)
        self._eigenmotions.append(eigenmotions[::STEPS_PER_FRAME])

    def get_events(self, *, is_final: bool) -> list[Event]:
        return self._word_decoder.get_events(is_final=is_final)

    def get_result(self, summary: StreamSummary) -> InferenceTrace:
        return InferenceTrace(
            self._clip,
            self._word_decoder.get_result(summary),
            np.concatenate(self._step_times),
            np.concatenate(self._modality_weights),
            np.concatenate(self._eigenmotions),
        )
