"""The visual encoder: mouth ROIs to unit posteriors."""

import numpy as np

from lipread.core.config import ConfigModel
from lipread.core.constants import FRAME_RATE, STEPS_PER_FRAME
from lipread.core.onnx_session import OnnxSession
from lipread.core.types import BoolArray, FloatArray, Image, Seconds
from lipread.features.visual import (
    MOTION_DIM,
    VisualFeatureExtractor,
    compute_motion_features,
    mirror_features,
    project_eigenmotions,
)
from lipread.models.context_buffer import Context, ContextBuffer, create_delay_line
from lipread.models.encoder_output import VisualOutput, get_step_time
from lipread.models.speaker_adaptation import CONTEXT_FRAMES, SpeakerAdapter
from lipread.models.tdnn import TDNN, ContextField


class VisualEncoderConfig(ConfigModel):
    context: ContextField  # frames
    mirror_average: bool  # whether to average the log posteriors with the mirror image's


class VisualEncoder:
    """A per-frame CNN and eigenmotion projection, followed by a TDNN. It is shared by streams.

    The TDNN's input row is (presence, eigenmotions, appearance embedding). It returns two rows of
    (presence, log posteriors) per frame.
    """

    def __init__(
        self,
        config: VisualEncoderConfig,
        appearance: OnnxSession,
        tdnn: OnnxSession,
        eigenmotion_basis: FloatArray,
    ) -> None:
        self.config = config
        self.tdnn = TDNN(tdnn, config.context)
        self.eigenmotion_basis = eigenmotion_basis
        self._appearance = appearance

    @property
    def lookahead_frames(self) -> int:
        return self.config.context.right

    @property
    def lookahead_seconds(self) -> Seconds:
        return self.lookahead_frames / FRAME_RATE

    def create_stream(
        self, start_time: Seconds = 0.0, *, track_id: int = 1, adapter: SpeakerAdapter | None = None
    ) -> "VisualEncoderStream":
        """Start encoding one mouth, whose first frame is at `start_time`."""
        return VisualEncoderStream(self, start_time, track_id, adapter)

    def encode(
        self,
        rois: Image,
        visibility_mask: BoolArray | None = None,
        *,
        adapter: SpeakerAdapter | None = None,
    ) -> VisualOutput:
        """Encode a whole (N, 40, 48) sequence. ROIs outside `visibility_mask` are ignored."""
        if visibility_mask is None:
            visibility_mask = np.ones(len(rois), bool)
        padded_mask = np.pad(visibility_mask, (0, self.lookahead_frames))
        output = self.create_stream(adapter=adapter).push(rois[visibility_mask], padded_mask)
        return output[self.lookahead_frames * STEPS_PER_FRAME :]

    def pack_tdnn_input(
        self, appearance: FloatArray, flow: FloatArray, visibility_mask: BoolArray
    ) -> FloatArray:
        """Return one TDNN input row per frame, given the features of the visible frames."""
        rows = np.zeros((len(visibility_mask), self.tdnn.input_dim), np.float32)
        if len(flow):
            presence = np.ones((len(flow), 1), np.float32)
            eigenmotions = project_eigenmotions(flow, self.eigenmotion_basis)
            embeddings = self._appearance.run(appearance)
            rows[visibility_mask] = np.concatenate([presence, eigenmotions, embeddings], 1)
        return rows


class VisualEncoderStream:
    """The encoder's state for one mouth."""

    def __init__(
        self,
        encoder: VisualEncoder,
        start_time: Seconds,
        track_id: int,
        adapter: SpeakerAdapter | None,
    ) -> None:
        lookahead = encoder.lookahead_frames
        self._encoder = encoder
        self._start_time = start_time
        self._track_id = track_id
        self._step_index = -lookahead * STEPS_PER_FRAME  # of the next output
        self._feature_extractor = VisualFeatureExtractor()
        self._tdnn = encoder.tdnn.create_stream()
        self._mirror_tdnn = encoder.tdnn.create_stream() if encoder.config.mirror_average else None
        self._motion_delay = create_delay_line(lookahead)
        self._adaptation = _AdaptationStream(adapter, lookahead) if adapter else None

    def push(self, rois: Image, visibility_mask: BoolArray) -> VisualOutput:
        """Encode N >= 1 frames, with one ROI for each frame that is true in `visibility_mask`.

        The output has 2 * N steps, and ends `lookahead_seconds` before the input.
        """
        features = self._feature_extractor.push(rois, visibility_mask)
        rows = self._tdnn.push(self._encoder.pack_tdnn_input(*features, visibility_mask))
        if self._mirror_tdnn:
            mirrored = self._encoder.pack_tdnn_input(*mirror_features(*features), visibility_mask)
            rows = (rows + self._mirror_tdnn.push(mirrored)) / 2
        present, log_posteriors = rows[:, 0] > 0, rows[:, 1:]
        motion = np.zeros((len(visibility_mask), MOTION_DIM), np.float32)
        motion[visibility_mask] = compute_motion_features(*features)
        if self._adaptation:
            log_posteriors = self._adaptation.push(motion, log_posteriors, present)
        start_time = get_step_time(self._start_time, self._step_index)
        self._step_index += len(rows)
        return VisualOutput(
            start_time,
            present,
            log_posteriors,
            self._motion_delay.push(motion).repeat(STEPS_PER_FRAME, 0),
            present * self._track_id,
        )


class _AdaptationStream:
    """Applies a speaker adapter, whose biases are delayed to match the TDNN's outputs."""

    def __init__(self, adapter: SpeakerAdapter, lookahead_frames: int) -> None:
        self._adapter = adapter
        self._delay = create_delay_line(max(lookahead_frames - CONTEXT_FRAMES, 0))
        self._biases = ContextBuffer(
            adapter.compute_biases, Context(CONTEXT_FRAMES, CONTEXT_FRAMES)
        )

    def push(
        self, motion: FloatArray, log_posteriors: FloatArray, present: BoolArray
    ) -> FloatArray:
        biases = self._biases.push(self._delay.push(motion)) * present[:, None]
        return self._adapter.adapt_posteriors(log_posteriors, biases)
