"""A model file's networks, loaded for inference."""

import numpy as np

from lipread.core.constants import SAMPLES_PER_FRAME, STEPS_PER_FRAME
from lipread.core.errors import ModelError
from lipread.core.onnx_session import OnnxSession
from lipread.features.visual import ROI_SHAPE
from lipread.models.audio_encoder import AudioEncoder
from lipread.models.fusion import FusionNetwork
from lipread.models.model_file import ModelFile
from lipread.models.visual_encoder import VisualEncoder


class InferenceSessions:
    """Holds no state of any stream, so it can be shared between threads."""

    def __init__(self, model_file: ModelFile) -> None:
        manifest, graphs = model_file.manifest, model_file.graphs
        self.manifest = manifest
        self.units = model_file.units
        self.log_prior = model_file.log_prior
        self.word_models = model_file.word_models
        self.faces = model_file.face_front_end.create_sessions()
        self.visual_encoder = VisualEncoder(
            manifest.visual,
            OnnxSession(graphs["appearance"]),
            OnnxSession(graphs["lips"]),
            model_file.eigenmotions,
        )
        self.audio_encoder = AudioEncoder(
            manifest.audio, OnnxSession(graphs["audio"]), model_file.mel_filters
        )
        self.fusion = FusionNetwork(manifest.fusion, OnnxSession(graphs["fusion"]))
        self._check_shapes()

    def _check_shapes(self) -> None:
        """Run one frame through the networks, to report a mismatch on loading."""
        message = "the model is damaged: its networks do not match its manifest"
        try:
            visual = self.visual_encoder.encode(np.zeros((1, *ROI_SHAPE), np.uint8))
            audio = self.audio_encoder.encode(np.zeros(SAMPLES_PER_FRAME, np.float32))
            scores = self.fusion.fuse(visual, audio).scores
        except (IndexError, TypeError, ValueError) as error:
            raise ModelError(message) from error
        shapes = {visual.log_posteriors.shape, audio.log_posteriors.shape, scores.shape}
        if shapes != {(STEPS_PER_FRAME, len(self.units))}:
            raise ModelError(message)
