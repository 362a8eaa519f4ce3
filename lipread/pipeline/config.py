"""The schema of a pipeline file: TOML with inputs and a list of steps."""

import itertools
from pathlib import Path
from typing import Annotated, Any, Self, Union

from pydantic import Discriminator, Field, PositiveFloat, Tag, model_validator

from lipread.core.config import ConfigModel, read_config
from lipread.core.parallel import DEFAULT_TIMEOUT_SECONDS
from lipread.inference.options import InputOptions, get_combined_mode
from lipread.pipeline.clip_steps import (
    AlignStep,
    ClipStep,
    ExportStep,
    ScoreStep,
    TranscribeStep,
    VerifyStep,
    VisemesStep,
)
from lipread.pipeline.context import DatasetStep, PipelineContext, convert_usage_errors
from lipread.pipeline.dataset_steps import (
    BuildModelStep,
    EvaluateStep,
    FineTuneStep,
    TrainEnhancerStep,
    TrainFaceNetworkStep,
)
from lipread.pipeline.python_step import PythonStep
from lipread.pipeline.transforms import NoiseStep, TransformStep, TrimStep

# A tag "DO:KEY" selects another step type if the step has that key.
_STEP_TYPES: dict[str, type[DatasetStep | TransformStep | ClipStep]] = {
    "trim": TrimStep,
    "noise": NoiseStep,
    "transcribe": TranscribeStep,
    "visemes": VisemesStep,
    "align": AlignStep,
    "verify": VerifyStep,
    "evaluate": ScoreStep,
    "evaluate:labelled": EvaluateStep,
    "export": ExportStep,
    "python": PythonStep,
    "train": FineTuneStep,
    "train:recipe": BuildModelStep,
    "train-detector": TrainFaceNetworkStep,
    "train-landmarks": TrainFaceNetworkStep,
    "train-enhancer": TrainEnhancerStep,
}


def _get_step_tag(step: Any) -> str | None:
    if not isinstance(step, dict) or not isinstance(action := step.get("do"), str):
        return None
    return next((tag for key in step if (tag := f"{action}:{key}") in _STEP_TYPES), action)


_ACTIONS = ", ".join(tag for tag in _STEP_TYPES if ":" not in tag)
_AnyStep: Any = Annotated[
    Union[*(Annotated[step_type, Tag(tag)] for tag, step_type in _STEP_TYPES.items())],
    Discriminator(
        _get_step_tag,
        custom_error_type="do",
        custom_error_message=f"`do` must be one of {_ACTIONS}",
    ),
]


class PipelineConfig(ConfigModel):
    inputs: tuple[str, ...] = ()
    splits: tuple[str, ...] = ()
    out: Path = Path("results")
    work: Path = Path("work")  # training caches and checkpoints
    model: Path | None = None
    face: int | None = None
    mouth_width: float | None = None
    frame_rate: float | None = None
    audio_track: int | None = None
    audio_channel: int | None = None
    timeout: PositiveFloat = Field(DEFAULT_TIMEOUT_SECONDS, le=1e6)  # between a worker's heartbeats
    steps: tuple[_AnyStep, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _validate_steps(self) -> Self:
        for number, (previous_step, step) in enumerate(itertools.pairwise(self.steps), 2):
            if isinstance(step, DatasetStep) and not isinstance(previous_step, DatasetStep):
                raise ValueError(f"steps.{number}: a step with its own data must come first")
        if isinstance(self.steps[-1], TransformStep):
            raise ValueError(f"steps.{len(self.steps)}: no later step reads the transformed clips")
        if self.inputs and not self.clip_steps:
            raise ValueError("inputs: no step reads them")
        if self.clip_steps and not self.inputs:
            raise ValueError("inputs: name the clips for the steps to read")
        with convert_usage_errors():
            self.get_tracking_options()
        return self

    @property
    def dataset_steps(self) -> tuple[DatasetStep, ...]:
        return tuple(step for step in self.steps if isinstance(step, DatasetStep))

    @property
    def clip_steps(self) -> tuple[TransformStep | ClipStep, ...]:
        return tuple(step for step in self.steps if not isinstance(step, DatasetStep))

    def get_tracking_options(self) -> InputOptions:
        """Return options that decode every stream that any step reads."""
        step_options = [
            step.get_input_options(PipelineContext())
            for step in self.steps
            if isinstance(step, ClipStep)
        ]
        return InputOptions(
            mode=get_combined_mode(step_options),
            face=self.face,
            mouth_width=self.mouth_width,
            frame_rate=self.frame_rate,
            audio_track=self.audio_track,
            audio_channel=self.audio_channel,
        )


def read_pipeline_config(path: Path) -> PipelineConfig:
    return read_config(path, PipelineConfig)
