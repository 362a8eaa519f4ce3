"""The fusion network, which combines the visual and audio posteriors step by step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import field_validator

from lipread.core.config import ConfigModel
from lipread.core.onnx_session import OnnxSession
from lipread.core.types import FloatArray, IntArray, Seconds
from lipread.models.context_buffer import Context
from lipread.models.encoder_output import AudioOutput, VisualOutput
from lipread.models.tdnn import TDNN, ContextField

CONDITIONS = ("none", "audio", "lips", "both")  # which modalities are present


class FusionConfig(ConfigModel):
    context: ContextField  # steps

    @field_validator("context")
    @classmethod
    def _check_causal(cls, context: Context) -> Context:
        if context.right:
            raise ValueError(f"the fusion network's right context must be 0, got {context.right}")
        return context


@dataclass(frozen=True, eq=False)
class FusedFrames:
    """Both encoders' outputs and their fused scores, for the same T steps."""

    visual: VisualOutput
    audio: AudioOutput
    scores: FloatArray  # (T, units): weighted log likelihood ratios
    stream_weights: FloatArray  # (T, 2): the weights of audio and lips in `scores`

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, steps: slice) -> Self:
        """Return a contiguous range of steps."""
        return type(self)(
            self.visual[steps], self.audio[steps], self.scores[steps], self.stream_weights[steps]
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join consecutive frames."""
        return cls(
            VisualOutput.concatenate([part.visual for part in parts]),
            AudioOutput.concatenate([part.audio for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.stream_weights for part in parts]),
        )

    @property
    def start_time(self) -> Seconds:
        return self.audio.start_time

    @property
    def end_time(self) -> Seconds:
        return self.audio.end_time

    @property
    def condition_ids(self) -> IntArray:
        """(T,) indices into CONDITIONS."""
        condition_ids: IntArray = self.audio.present + 2 * self.visual.present
        return condition_ids

    @property
    def modality_weights(self) -> FloatArray:
        """(T, 2) weights of audio and lips that sum to 1, or to 0 where both are missing."""
        totals = self.stream_weights.sum(1, keepdims=True).clip(1e-9)
        weights: FloatArray = self.stream_weights / totals
        return weights


def pack_fusion_input(visual: VisualOutput, audio: AudioOutput) -> FloatArray:
    """Return the graph's input rows: the audio TDNN's output row, then the visual TDNN's."""
    columns = [
        audio.present[:, None],
        audio.log_posteriors,
        audio.normalized_snr[:, None],
        visual.present[:, None],
        visual.log_posteriors,
    ]
    return np.concatenate(columns, 1, dtype=np.float32)


class FusionNetwork:
    """A causal TDNN that returns a row of (scores, audio weight, lip weight) per step."""

    def __init__(self, config: FusionConfig, session: OnnxSession) -> None:
        self.tdnn = TDNN(session, config.context)

    def create_stream(self) -> "FusionStream":
        return FusionStream(self.tdnn)

    def fuse(self, visual: VisualOutput, audio: AudioOutput) -> FusedFrames:
        """Fuse two whole sequences of equal length."""
        return self.create_stream().push(visual, audio)

    def fuse_single_modality(self, frames: FusedFrames, modality: str) -> FusedFrames:
        """Fuse a whole sequence again as if only `modality`, "lips" or "audio", were present."""
        if modality == "lips":
            return self.fuse(frames.visual, frames.audio.as_missing())
        return self.fuse(frames.visual.as_missing(), frames.audio)


class FusionStream:
    """The fusion network's state for one source."""

    def __init__(self, tdnn: TDNN) -> None:
        self._tdnn = tdnn.create_stream()

    def push(self, visual: VisualOutput, audio: AudioOutput) -> FusedFrames:
        """Fuse the same T >= 1 steps of both modalities."""
        rows = self._tdnn.push(pack_fusion_input(visual, audio))
        return FusedFrames(visual, audio, rows[:, :-2], rows[:, -2:])
