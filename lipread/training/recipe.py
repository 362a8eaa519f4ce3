"""Recipes: the data, the network sizes and the training schedule of a model build."""

import zlib
from pathlib import Path
from typing import Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from lipread.core.config import ConfigModel
from lipread.training.config import (
    DEFAULT_AUDIO_NETWORK,
    DEFAULT_VISUAL_NETWORK,
    AudioTrainingConfig,
    TDNNConfig,
    VisualNetworkConfig,
    VisualTrainingConfig,
)

_HOLD_OUT_MODULUS = 8


class CorpusConfig(ConfigModel):
    path: Path
    splits: tuple[str, ...] = ()  # by default, all except `test`
    weight: PositiveFloat = 1.0  # relative, in the audio encoder's training
    lip_weight: PositiveFloat = 1.0  # relative, in the visual encoder's training
    babble: bool = False  # whether its voices also serve as noise
    synthetic: bool = False  # it is never held out, and its path is relative to the pipeline file

    @field_validator("splits")
    @classmethod
    def _reject_test_split(cls, splits: tuple[str, ...]) -> tuple[str, ...]:
        if "test" in map(str.lower, splits):
            raise ValueError("a test split is never trained on")
        return splits


class DataRecipe(ConfigModel):
    """Paths are relative to the data directory."""

    corpora: tuple[CorpusConfig, ...] = Field(min_length=1)
    folds: tuple[str, ...] = Field(min_length=1)  # splits whose speakers are held out
    noise: Path | None = None  # a directory of recordings
    stills: Path | None = None  # a manifest of photographs, whose `train` rows are used
    seed: NonNegativeInt = 0

    def list_data_paths(self) -> list[Path]:
        return [*(corpus.path for corpus in self.corpora), *filter(None, [self.noise, self.stills])]

    def resolve_config_paths(self, config_directory: Path) -> Self:
        """Resolve the paths that are relative to the pipeline file, in `config_directory`."""
        corpora = tuple(
            corpus.model_copy(update={"path": (config_directory / corpus.path).resolve()})
            if corpus.synthetic
            else corpus
            for corpus in self.corpora
        )
        return self.model_copy(update={"corpora": corpora})


class Recipe(DataRecipe):
    lip_network: VisualNetworkConfig = DEFAULT_VISUAL_NETWORK
    lip_teacher_network: VisualNetworkConfig | None = None  # trained first, then distilled
    lip_training: VisualTrainingConfig = VisualTrainingConfig()
    lip_teacher_steps: PositiveInt = 7_000
    lip_steps: PositiveInt = 7_000  # without the held-out speakers
    lip_fold_steps: PositiveInt = 1_500  # further steps, with them
    audio_network: TDNNConfig = DEFAULT_AUDIO_NETWORK
    # A model file, relative to the pipeline file, whose audio encoder initializes audio_network.
    audio_start: Path | None = None
    audio_training: AudioTrainingConfig = AudioTrainingConfig()
    audio_steps: PositiveInt = 20_000
    audio_fold_steps: PositiveInt = 1_500
    tuning_takes: PositiveInt = 1_280  # held-out sequences with video; as many have audio alone
    fusion_steps: PositiveInt = 1_500

    def resolve_config_paths(self, config_directory: Path) -> Self:
        start = self.audio_start and config_directory / self.audio_start
        return (
            super().resolve_config_paths(config_directory).model_copy(update={"audio_start": start})
        )


def is_held_out_name(name: str) -> bool:
    """Return whether a hash of `name` selects this audio-only speaker or noise file."""
    return zlib.crc32(name.encode()) % _HOLD_OUT_MODULUS == 0
