"""Steps that compute a result for each clip."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lipread.core.config import ConfigModel
from lipread.core.constants import FRAME_RATE, STEPS_PER_FRAME
from lipread.core.errors import MediaError
from lipread.core.results import Result, Segment, Transcript, Word
from lipread.core.warnings import ResultWarning
from lipread.decoding.forced_alignment import ForcedAligner
from lipread.features.optical_flow import CELL_SIZE
from lipread.features.visual import FLOW_DIM, ROI_SIZE, project_eigenmotions
from lipread.inference.model import load_model
from lipread.inference.offline import collect_scores
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.profile import load_profile
from lipread.inference.viseme_decoder import validate_output_fps
from lipread.pipeline.clip import PipelineClip
from lipread.pipeline.context import PipelineContext, convert_usage_errors
from lipread.tasks.align import align_clip
from lipread.tasks.transcribe import transcribe_clip
from lipread.tasks.verify import DEFAULT_THRESHOLD, Challenge, verify_clip
from lipread.tasks.visemes import decode_visemes
from lipread.text.dictionary import format_pronunciation_hint
from lipread.text.visemes import get_viseme_set
from lipread.writers.alignment import ALIGNMENT_FORMATS
from lipread.writers.arrays import write_arrays, write_mouth_crops
from lipread.writers.formats import JSON_FORMAT, OutputFormat, get_output_format
from lipread.writers.transcripts import TRANSCRIPT_FORMATS
from lipread.writers.verification import VERDICT_FORMATS
from lipread.writers.visemes import DEFAULT_DAT_RATE, get_viseme_formats

MAX_FEATURE_EXPORT_SECONDS = 300.0
FormatTable = Mapping[str, OutputFormat[Any]]


class ClipStep(ConfigModel):
    """Its results go to NAME.SUFFIX, or to one file per clip in the directory NAME."""

    formats: ClassVar[FormatTable]

    do: str
    name: str | None = Field(None, pattern=r"^\w[\w-]{0,59}$")
    mode: str = "auto"
    profile: Path | None = None
    format: str = "json"

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        with convert_usage_errors():
            self.validate_options()
        return self

    def validate_options(self) -> None:
        """Raise `UsageError` for an invalid key. This does no I/O."""
        self.get_input_options(PipelineContext())
        get_output_format(self.get_formats(), self.format)

    def get_formats(self) -> FormatTable:
        return self.formats

    @property
    def output_name(self) -> str:
        return self.name or self.do

    @property
    def output_format(self) -> OutputFormat[Any]:
        output_format = self.get_formats()[self.format]
        return output_format.multi_input_format or output_format

    @property
    def requires_text(self) -> bool:
        """Whether each clip needs a reference text."""
        return False

    def get_input_options(self, context: PipelineContext) -> InputOptions:
        return InputOptions(mode=self.mode, profile=context.resolve_config_path(self.profile))

    def list_inputs(self, context: PipelineContext) -> list[Path]:
        """List the files that the results depend on."""
        return context.resolve_config_paths(self.profile)

    def check(self, context: PipelineContext) -> None:
        """Raise any error that would otherwise fail every clip."""
        for path in context.resolve_config_paths(self.profile):
            load_profile(path)

    def run(self, clip: PipelineClip, context: PipelineContext) -> object:
        raise NotImplementedError

    def write_result(self, file: BinaryIO, path: str, result: Any) -> None:
        """Write the result of a format that needs one file per clip."""
        output_format = self.output_format
        file.write((output_format.header + output_format.format_result(path, result)).encode())


class TranscribeStep(ClipStep):
    formats: ClassVar[FormatTable] = TRANSCRIPT_FORMATS

    grammar: str = "digits"
    length: int | None = None
    min_length: int | None = None
    max_length: int | None = None
    endpoint_timeout: float | None = None
    min_confidence: float | None = None
    alternatives: int | None = None

    def validate_options(self) -> None:
        super().validate_options()
        self.get_decoding_options(PipelineContext())

    def get_decoding_options(self, context: PipelineContext) -> DecodingOptions:
        return DecodingOptions(
            grammar=context.resolve_grammar(self.grammar),
            length=self.length,
            min_length=self.min_length,
            max_length=self.max_length,
            endpoint_timeout=self.endpoint_timeout,
            min_confidence=self.min_confidence,
            alternatives=self.alternatives,
        )

    def list_inputs(self, context: PipelineContext) -> list[Path]:
        grammar_path = self.get_decoding_options(context).grammar_path
        return super().list_inputs(context) + ([grammar_path] if grammar_path else [])

    def check(self, context: PipelineContext) -> None:
        # The default model suffices to compile the grammar; an earlier step may build the other.
        load_model().create_word_decoder(
            self.get_input_options(context), self.get_decoding_options(context)
        )

    def run(self, clip: PipelineClip, context: PipelineContext) -> object:
        return self._transcribe(clip, context)

    def _transcribe(self, clip: PipelineClip, context: PipelineContext) -> Transcript:
        return transcribe_clip(
            clip.tracked_clip,
            clip.model,
            self.get_input_options(context),
            self.get_decoding_options(context),
        )


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """The result of a `ScoreStep`. The field names are JSON keys."""

    said: str  # the reference
    read: Transcript  # the hypothesis

    def to_dict(self) -> dict[str, Any]:
        # This output includes the fields that `Transcript.to_dict` omits when they are unset.
        return {"said": self.said, "read": dataclasses.asdict(self.read) | self.read.to_dict()}


def parse_comparison(json_line: str) -> Comparison:
    """Restore the fields of a `Comparison` that an evaluation report uses."""
    row = json.loads(json_line)
    fields = row["read"]
    transcript = Transcript(
        duration=fields["duration"],
        text=fields["text"],
        digits=fields["digits"],
        used=tuple(fields["used"]),
        words=tuple(Word(**word) for word in fields["words"]),
        segments=tuple(Segment(**segment) for segment in fields["segments"]),
        warnings=tuple(map(ResultWarning, fields["warning_codes"], fields["warnings"])),
        complete=fields["complete"],
    )
    return Comparison(row["said"], transcript)


class ScoreStep(TranscribeStep):
    """Stores each clip's reference and transcript, from which the runner builds a report."""

    formats: ClassVar[FormatTable] = {"json": JSON_FORMAT}

    @property
    def requires_text(self) -> bool:
        return True

    def run(self, clip: PipelineClip, context: PipelineContext) -> object:
        return Comparison(clip.text, self._transcribe(clip, context))


class _VisemeSetStep(ClipStep):
    set: str = "oculus"
    pronunciations: dict[str, str] = Field(default_factory=dict)

    def validate_options(self) -> None:
        super().validate_options()
        get_viseme_set(self.set)

    def _create_aligner(self, text: str) -> ForcedAligner:
        hint = format_pronunciation_hint('pronunciations.{} = "PHONES"')
        return ForcedAligner(text, self.pronunciations, hint)


class VisemesStep(_VisemeSetStep):
    dat_rate: float = Field(DEFAULT_DAT_RATE, ge=10, le=100)
    output_fps: float = FRAME_RATE
    text: str | None = None  # a known script

    def validate_options(self) -> None:
        super().validate_options()
        validate_output_fps(self.output_fps)

    def check(self, context: PipelineContext) -> None:
        super().check(context)
        if self.text is not None:
            self._create_aligner(self.text)

    def get_formats(self) -> FormatTable:
        return get_viseme_formats(self.dat_rate)

    def run(self, clip: PipelineClip, context: PipelineContext) -> object:
        return decode_visemes(
            clip.tracked_clip,
            clip.model,
            self.get_input_options(context),
            self.set,
            output_fps=self.output_fps,
            aligner=None if self.text is None else self._create_aligner(self.text),
        )


class AlignStep(_VisemeSetStep):
    formats: ClassVar[FormatTable] = ALIGNMENT_FORMATS

    text: str | None = None  # by default, each clip's text

    @property
    def requires_text(self) -> bool:
        return self.text is None

    def check(self, context: PipelineContext) -> None:
        super().check(context)
        self._create_aligner("one" if self.text is None else self.text)

    def run(self, clip: PipelineClip, context: PipelineContext) -> object:
        options = self.get_input_options(context)
        aligner = self._create_aligner(self.text or clip.text)
        return align_clip(clip.tracked_clip, clip.model, options, aligner, self.set)


class VerifyStep(ClipStep):
    formats: ClassVar[FormatTable] = VERDICT_FORMATS

    digits: str | None = None  # by default, each clip's text
    threshold: float = Field(DEFAULT_THRESHOLD, gt=0, lt=1)

    @property
    def requires_text(self) -> bool:
        return self.digits is None

    def check(self, context: PipelineContext) -> None:
        super().check(context)
        Challenge("1" if self.digits is None else self.digits, self.threshold)

    def run(self, clip: PipelineClip, context: PipelineContext) -> object:
        options = self.get_input_options(context)
        challenge = Challenge(self.digits or clip.text, self.threshold)
        return verify_clip(clip.tracked_clip, clip.model, options, challenge)


class ExportStep(ClipStep):
    """Its result is a function that writes the archive, so that crops can be streamed to disk."""

    formats: ClassVar[FormatTable] = {
        "npz": OutputFormat(".npz", lambda *_: "", supports_multiple_inputs=False)
    }

    what: Literal["crops", "features"]
    format: str = "npz"

    @property
    def output_name(self) -> str:
        return self.name or self.what

    def get_input_options(self, context: PipelineContext) -> InputOptions:
        if self.what == "crops":
            return InputOptions(mode="lips")
        return super().get_input_options(context)

    def run(self, clip: PipelineClip, context: PipelineContext) -> Callable[[BinaryIO], None]:
        if self.what == "features":
            arrays = _compute_feature_arrays(clip, self.get_input_options(context))
            return functools.partial(write_arrays, arrays=arrays)
        visibility_mask = np.array([crop is not None for crop in clip.mouths()], bool)
        if not visibility_mask.any():
            raise MediaError("no mouth was detected; the face must be in view and lit")
        return lambda file: write_mouth_crops(file, visibility_mask, clip.mouths())

    def write_result(self, file: BinaryIO, path: str, result: Any) -> None:
        result(file)


def _compute_feature_arrays(clip: PipelineClip, options: InputOptions) -> dict[str, Any]:
    frames = collect_scores(
        clip.tracked_clip,
        clip.model,
        options,
        task_name="exporting features",
        max_duration=MAX_FEATURE_EXPORT_SECONDS,
        resynchronize=False,
    ).frames
    sessions = clip.model.sessions
    flow = frames.visual.motion[::STEPS_PER_FRAME, :FLOW_DIM]
    width, height = ROI_SIZE
    return {
        "seen": frames.visual.present[::STEPS_PER_FRAME],
        "flow": flow.reshape(-1, height // CELL_SIZE, width // CELL_SIZE, 2),
        "eigenmotions": project_eigenmotions(flow, sessions.visual_encoder.eigenmotion_basis),
        "heard": frames.audio.present,
        "spectra": frames.audio.spectra,
        "lip_scores": frames.visual.log_posteriors,
        "audio_scores": frames.audio.log_posteriors,
        "units": np.array(sessions.units.names),
    }
