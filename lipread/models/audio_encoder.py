"""The audio encoder: 16 kHz samples to unit posteriors and an SNR estimate."""

import numpy as np
from pydantic import Field

from lipread.core.config import ConfigModel
from lipread.core.constants import SAMPLES_PER_STEP, STEP_RATE
from lipread.core.onnx_session import OnnxSession
from lipread.core.types import FloatArray, Seconds
from lipread.features.log_mel import (
    COARSE_PEAK_DECAY_DB_PER_SECOND,
    SpectrumNormalizer,
    StreamingMelSpectrogram,
    compute_coarse_spectra,
)
from lipread.models.context_buffer import create_delay_line
from lipread.models.encoder_output import AudioOutput, get_step_time
from lipread.models.tdnn import TDNN, ContextField


class AudioEncoderConfig(ConfigModel):
    context: ContextField  # steps
    # Of the reference level. With None, each step is normalized by its own level.
    peak_decay_db_per_second: float | None = Field(ge=0)


class AudioEncoder:
    """Normalized log-mel spectra, followed by a TDNN. It is shared by streams.

    The TDNN returns one row of (presence, log posteriors, normalized SNR) per step.
    """

    def __init__(
        self, config: AudioEncoderConfig, tdnn: OnnxSession, mel_filters: FloatArray
    ) -> None:
        self.config = config
        self.tdnn = TDNN(tdnn, config.context)
        self.mel_filters = mel_filters

    @property
    def lookahead_steps(self) -> int:
        """The TDNN's right context, and one step for the overhang of the analysis window."""
        return self.config.context.right + 1

    @property
    def lookahead_seconds(self) -> Seconds:
        return self.lookahead_steps / STEP_RATE

    def create_stream(self, start_time: Seconds = 0.0) -> "AudioEncoderStream":
        """Start encoding one source, whose first sample is at `start_time`."""
        return AudioEncoderStream(self, start_time)

    def encode(self, samples: FloatArray) -> AudioOutput:
        """Encode a whole (samples,) or (samples, channels) array, to its last complete step."""
        channels = samples[:, None] if samples.ndim == 1 else samples
        padding = (0, (self.lookahead_steps + 1) * SAMPLES_PER_STEP), (0, 0)
        output = self.create_stream().push(np.pad(channels.astype(np.float32), padding))
        assert output is not None  # the padding alone completes a step
        return output[self.config.context.right :][: len(samples) // SAMPLES_PER_STEP]

    def encode_features(self, features: FloatArray) -> AudioOutput:
        """Encode whole (T, AUDIO_FEATURE_DIM) features. Its `spectra` use their normalization."""
        return _unpack_rows(0.0, self.tdnn.run(features), compute_coarse_spectra(features))


class AudioEncoderStream:
    """The encoder's state for one source."""

    def __init__(self, encoder: AudioEncoder, start_time: Seconds) -> None:
        config = encoder.config
        self._start_time = start_time
        self._step_index = -config.context.right  # of the next output
        self._spectrogram = StreamingMelSpectrogram(encoder.mel_filters)
        self._normalizer = SpectrumNormalizer(config.peak_decay_db_per_second)
        # Profiles store the coarse spectra, so their normalization does not depend on the model.
        self._coarse_normalizer = SpectrumNormalizer(COARSE_PEAK_DECAY_DB_PER_SECOND)
        self._tdnn = encoder.tdnn.create_stream()
        self._spectra_delay = create_delay_line(config.context.right)

    def count_steps(self, sample_count: int) -> int:
        """Return the length of the output if `sample_count` samples are pushed next."""
        return self._spectrogram.count_steps(sample_count)

    def push(self, samples: FloatArray) -> AudioOutput | None:
        """Encode (samples, channels). Return None if they complete no step.

        The output ends `lookahead_seconds` before the input, at most.
        """
        power = self._spectrogram.push(samples)
        if not len(power):
            return None
        rows = self._tdnn.push(self._normalizer.push(power))
        spectra = compute_coarse_spectra(self._coarse_normalizer.push(power))
        start_time = get_step_time(self._start_time, self._step_index)
        self._step_index += len(rows)
        return _unpack_rows(start_time, rows, self._spectra_delay.push(spectra))


def _unpack_rows(start_time: Seconds, rows: FloatArray, spectra: FloatArray) -> AudioOutput:
    return AudioOutput(start_time, rows[:, 0] > 0, rows[:, 1:-1], rows[:, -1], spectra)
