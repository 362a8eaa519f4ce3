"""The schemas of requests and responses. No request field can name a file or a URL.

The response schemas serve the OpenAPI document only: the command line's writers produce the bodies.
"""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field, create_model

from lipread.core.constants import FRAME_RATE
from lipread.core.results import Span, Transcript, Verdict
from lipread.core.warnings import WarningCode
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.profile import Profile
from lipread.tasks.verify import DEFAULT_THRESHOLD

Mode = Annotated[
    Literal["auto", "fused", "lips", "audio"],
    Field(description="Auto, or fused, uses whichever modalities the clip has."),
]
VisemeSetName = Literal["oculus", "rhubarb", "preston-blair", "arkit", "vrm"]
SnrDb = Annotated[
    float | None,
    Field(ge=-30, le=60, description="Add speech-shaped noise at this SNR, in dB."),
]


class _Schema(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def _select_fields(self, options_class: Any) -> dict[str, Any]:
        """Return the values of the fields that the dataclass `options_class` also has."""
        names = {field.name for field in dataclasses.fields(options_class)}
        return self.model_dump(include=names - {"profile"})


class InputFields(_Schema):
    face: int | None = Field(None, description="The face to read, counted from 1 at the left.")
    mouth_width: float | None = Field(
        None, description="For video cropped to the mouth: its width as a fraction of the frame's."
    )

    def create_input_options(self, profile: Path | Profile | None) -> InputOptions:
        return InputOptions(**self._select_fields(InputOptions), profile=profile)


class DecodingFields(_Schema):
    grammar: Literal["digits", "grid"] = "digits"
    length: int | None = Field(None, description="The number of digits in each number.")
    min_length: int | None = Field(None, description="The minimum number of digits.")
    max_length: int | None = Field(None, description="The maximum number of digits.")
    endpoint_timeout: float | None = Field(
        None, description="The pause that ends a number, in seconds."
    )
    min_confidence: float | None = Field(
        None, description="A number with a lower confidence gets the low_confidence warning."
    )

    def create_decoding_options(self) -> DecodingOptions:
        return DecodingOptions(**self._select_fields(DecodingOptions))


class ClipForm(InputFields):
    file: UploadFile = Field(description="A video or audio file.")
    profile: UploadFile | None = Field(
        None, description="A profile file. It replaces the server's profile for this request."
    )
    audio_track: int | None = Field(None, description="The audio track, counted from 1.")
    audio_channel: int | None = Field(None, description="The audio channel, counted from 1.")


class TranscribeForm(ClipForm, DecodingFields):
    mode: Mode = "auto"
    alternatives: int | None = Field(None, description="The number of hypotheses to return.")
    snr: SnrDb = None
    format: Literal["json", "text", "srt", "vtt", "ctm", "textgrid", "csv", "tsv"] = "json"


class VisemesForm(ClipForm):
    mode: Mode = "auto"
    set: VisemeSetName = "oculus"
    output_fps: float = Field(FRAME_RATE, description="The frame rate of the blend weights.")
    text: str | None = Field(None, max_length=4000, description="A script that guides the shapes.")
    format: Literal["json", "tsv", "xml", "dat", "csv"] = "json"


class VerifyForm(ClipForm):
    digits: str = Field(max_length=200, description="The challenge, such as 471903.")
    threshold: float = Field(
        DEFAULT_THRESHOLD, description="The score that each modality must reach."
    )
    mode: Mode = Field("auto", description="Auto, or fused, requires both the voice and the lips.")


class CompareForm(ClipForm, DecodingFields):
    set: VisemeSetName = "oculus"
    snr: SnrDb = None


class EnrollForm(ClipForm):
    text: str = Field(max_length=4000, description="The transcript of the recording.")
    profile: UploadFile | None = Field(None, description="A profile file to add the recording to.")


class ChallengeQuery(_Schema):
    length: int = Field(6, description="The number of digits.")


class StreamQuery(InputFields, DecodingFields):
    mode: Mode = "auto"
    visemes: VisemeSetName | None = None  # send viseme events in place of words
    view: bool = False  # send view events: mouth positions, modality weights and hints


class _ClipResponse(_Schema):
    path: str = Field(description="The uploaded file's name.")


def _create_response_schema(result_class: Any, *, exclude: str = "") -> type[BaseModel]:
    """Return the schema of `result_class.to_dict()` with the key "path" added."""
    fields: dict[str, Any] = {
        field.name: (field.type, ... if field.default is dataclasses.MISSING else field.default)
        for field in dataclasses.fields(result_class)
        if field.name != exclude
    }
    fields["warning_codes"] = (list[WarningCode], ...)
    return create_model(result_class.__name__, __base__=_ClipResponse, **fields)


TranscriptResponse = _create_response_schema(Transcript, exclude="vocabulary")
VerdictResponse = _create_response_schema(Verdict)


class ErrorResponse(_Schema):
    path: str | None = Field(None, description="The file's name, if the clip caused the error.")
    error: str = Field(description="A one-line message.")


class VisemeMetadata(_Schema):
    soundFile: str
    duration: float
    set: str
    used: list[str]
    warnings: list[str]
    warning_codes: list[WarningCode]
    complete: bool


class Interval(_Schema):
    start: float
    end: float


class BlendWeights(_Schema):
    rate: float
    shapes: list[str]
    frames: list[list[float]]


class VisemesResponse(_ClipResponse):
    metadata: VisemeMetadata
    mouthCues: list[Span]
    speaking: list[Interval]
    weights: BlendWeights


class ComparisonResponse(_ClipResponse):
    lips: TranscriptResponse | ErrorResponse  # type: ignore[valid-type]
    audio: TranscriptResponse | ErrorResponse  # type: ignore[valid-type]
    fused: TranscriptResponse  # type: ignore[valid-type]
    mouthCues: list[Span]
    sound: str | None = Field(description="With `snr`, the noisy audio as a WAV file in base64.")
    has_video: bool


class ChallengeResponse(_Schema):
    digits: str


class HealthResponse(_Schema):
    status: Literal["ok"] = "ok"
