"""The hyperparameters of the networks and their training. Importing this needs no torch."""

from pydantic import Field, PositiveFloat, PositiveInt

from lipread.core.config import ConfigModel
from lipread.models.context_buffer import Context


class OptimizationConfig(ConfigModel):
    steps: PositiveInt
    learning_rate: PositiveFloat
    weight_decay: float = Field(default=0.05, ge=0)
    seed: int = Field(default=0, ge=0)


class TDNNConfig(ConfigModel):
    width: PositiveInt
    offsets: tuple[tuple[int, ...], ...]  # for each layer, the ascending row offsets that it reads
    hidden_width: PositiveInt | None = None  # inside each layer; None omits the output projection
    dropout: float = Field(default=0.0, ge=0, lt=1)

    @property
    def context(self) -> Context:
        return Context(-sum(o[0] for o in self.offsets), sum(o[-1] for o in self.offsets))


class VisualNetworkConfig(ConfigModel):
    convolutions: tuple[tuple[PositiveInt, PositiveInt], ...]  # (channels, stride)
    embedding_width: PositiveInt
    eigenmotion_count: PositiveInt = 32
    tdnn: TDNNConfig


class SamplerConfig(ConfigModel):
    """The fractions are of sequences. The remainder is unedited speech."""

    frame_count: PositiveInt = Field(default=96, ge=24)
    spliced_fraction: float = Field(default=0.45, ge=0, le=1)
    single_word_fraction: float = Field(default=0.08, ge=0, le=1)
    silence_fraction: float = Field(default=0.04, ge=0, le=1)
    # Each spliced sequence draws one of these probabilities of a word other than a digit.
    other_word_probabilities: tuple[float, ...] = Field(
        default=(0.0, 0.0, 0.3, 0.6, 0.9), min_length=1
    )
    join_clips: bool = True  # whether unedited speech continues with another clip
    min_speed: PositiveFloat = Field(default=0.45, le=0.9)
    # A speaker's probability within a corpus is proportional to clip_count ** speaker_exponent.
    speaker_exponent: float = 0.5


class VideoAugmentationConfig(ConfigModel):
    """The probabilities apply to each sequence."""

    warp_strength: float = Field(default=1.0, ge=0)
    compression_probability: float = Field(default=0.35, ge=0, le=1)
    texture_probability: float = Field(default=0.4, ge=0, le=1)
    motion_scale_deviation: float = Field(default=0.2, ge=0)  # log scale
    occlusion_probability: float = Field(default=0.5, ge=0, le=1)


class AudioAugmentationConfig(ConfigModel):
    """The probabilities apply to each sequence."""

    noise_probability: float = Field(default=0.7, ge=0, le=1)
    snr_range_db: tuple[float, float] = (-10.0, 25.0)  # low values are likelier
    interferer_probability: float = Field(default=0.15, ge=0, le=1)  # of one competing voice
    reverberation_probability: float = Field(default=0.3, ge=0, le=1)
    echo_probability: float = Field(default=0.2, ge=0, le=1)
    burst_probability: float = Field(
        default=0.2, ge=0, le=1
    )  # of a beep or a sound event in a pause
    level_step_probability: float = Field(default=0.25, ge=0, le=1)
    telephone_probability: float = Field(default=0.25, ge=0, le=1)
    max_frequency_warp: float = Field(default=0.17, ge=0, lt=0.3)  # log scale


class EncoderTrainingConfig(ConfigModel):
    learning_rate: PositiveFloat = 4e-3
    weight_decay: float = Field(default=0.1, ge=0)
    batch_size: PositiveInt = 8  # sequences
    mmi_weight: float = Field(default=1.0, ge=0)  # relative to the cross-entropy
    sampler: SamplerConfig = SamplerConfig()

    def get_optimization(self, steps: int, seed: int, rate_scale: float = 1) -> OptimizationConfig:
        rate, decay = self.learning_rate * rate_scale, self.weight_decay
        return OptimizationConfig(steps=steps, learning_rate=rate, weight_decay=decay, seed=seed)


class VisualTrainingConfig(EncoderTrainingConfig):
    augmentation: VideoAugmentationConfig = VideoAugmentationConfig()
    mixup: float = Field(default=1.0, ge=0, le=1)  # scales the weight of the second sequence
    time_mask_count: int = Field(default=4, ge=0)  # per sequence
    distillation_weight: float = Field(default=3.0, ge=0)  # if there is a teacher


class AudioTrainingConfig(EncoderTrainingConfig):
    learning_rate: PositiveFloat = 2.5e-3
    weight_decay: float = Field(default=0.05, ge=0)
    augmentation: AudioAugmentationConfig = AudioAugmentationConfig()
    sampler: SamplerConfig = SamplerConfig(
        spliced_fraction=0.35, single_word_fraction=0.12, silence_fraction=0.1, min_speed=0.6
    )


# fmt: off
DEFAULT_VISUAL_NETWORK = VisualNetworkConfig(
    convolutions=((16, 2), (32, 2), (48, 1), (64, 2), (64, 1)),
    embedding_width=128,
    tdnn=TDNNConfig(
        width=192,
        hidden_width=192,
        dropout=0.1,
        offsets=(
            (-1, 0, 1), (-1, 0, 1), (-2, 0, 2), (-2, 0, 2),
            (-4, 0, 2), (-8, -4, 0), (-6, -3, 0), (-1, 0, 1),
        ),
    ),
)
DEFAULT_AUDIO_NETWORK = TDNNConfig(
    width=256,
    offsets=(
        (-1, 0, 1), (-1, 0, 1), (-2, 0, 2), (-2, 0, 2),
        (-3, 0, 3), (-5, 0, 3), (-6, 0, 2), (-22, -11, 0, 2),
    ),
)
# fmt: on
