"""Result types. Times are in seconds from the start of the clip, or on the stream's clock."""

import dataclasses
import reprlib
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from lipread.core.constants import FRAME_RATE
from lipread.core.types import Seconds
from lipread.core.warnings import ResultWarning, WarningCode

_MAX_REPR_ITEMS = 4
_MAX_REPR_CHARACTERS = 60


class Result:
    """The base class of result dataclasses, which are declared with `repr=False`."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def to_dict(self) -> dict[str, Any]:
        """Return the command's JSON object, without "path"."""
        return _convert_fields(self)

    def __repr__(self) -> str:
        """Show the scalar fields, and only the length of a sequence of records."""
        fields = ", ".join(
            f"{field.name}={_abbreviate_value(value)}"
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) is not field.default and field.repr
        )
        return f"{type(self).__name__}({fields})"


class ResultWithWarnings(Result):
    """The base class of results that declare a `warnings` field."""

    warnings: tuple[ResultWarning, ...]

    @property
    def warning_codes(self) -> tuple[WarningCode, ...]:
        """The stable code of each warning, in the same order."""
        return tuple(warning.code for warning in self.warnings)

    def to_dict(self) -> dict[str, Any]:
        fields = {}
        for name, value in super().to_dict().items():
            fields[name] = value
            if name == "warnings":
                fields["warning_codes"] = list(self.warning_codes)
        return fields


def _convert_fields(record: Any) -> dict[str, Any]:
    return {
        field.name: _convert_value(getattr(record, field.name))
        for field in dataclasses.fields(record)
    }


def _convert_value(value: Any) -> Any:
    if isinstance(value, Result):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return _convert_fields(value)
    if isinstance(value, tuple | list):
        return [_convert_value(item) for item in value]
    if isinstance(value, dict):
        return {key: _convert_value(item) for key, item in value.items()}
    if isinstance(value, str):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _abbreviate_value(value: Any) -> str:
    if getattr(value, "shape", None):
        return f"<array of shape {value.shape}>"
    if isinstance(value, tuple | list | dict) and value:
        if len(value) > _MAX_REPR_ITEMS or any(map(dataclasses.is_dataclass, value)):
            return f"<{len(value)} item{'s' if len(value) > 1 else ''}>"
        if all(isinstance(item, ResultWarning) for item in value):
            return repr(tuple(warning.code for warning in value))
    formatter = reprlib.Repr()
    formatter.maxstring = formatter.maxother = _MAX_REPR_CHARACTERS
    return formatter.repr(value)


@dataclass(frozen=True, repr=False)
class Word(Result):
    word: str
    start: Seconds
    end: Seconds
    confidence: float  # the estimated probability that the word is correct


@dataclass(frozen=True, repr=False)
class Segment(Result):
    """One number, or one sentence of a grammar."""

    digits: str
    start: Seconds
    end: Seconds
    confidence: float  # the estimated probability that the whole segment is correct
    text: str


@dataclass(frozen=True, repr=False)
class Alternative(Result):
    """One hypothesis for the whole clip."""

    text: str
    digits: str
    probability: float


@dataclass(frozen=True, repr=False)
class Transcript(ResultWithWarnings):
    duration: Seconds
    text: str
    digits: str
    used: tuple[str, ...]  # the modalities that were present: "lips", "audio" or both
    words: tuple[Word, ...]
    segments: tuple[Segment, ...]
    warnings: tuple[ResultWarning, ...]
    complete: bool = True  # false if part of the file could not be decoded
    alternatives: tuple[Alternative, ...] = ()  # on request; the best hypothesis is first
    talker: str | None = None  # the speaker's name in the gallery, if one was given
    vocabulary: Literal["digits", "sentence", "phrases"] = "digits"  # selects the text format

    def to_dict(self) -> dict[str, Any]:
        fields = super().to_dict()
        del fields["vocabulary"]
        for optional_name in ("alternatives", "talker"):
            if not fields[optional_name]:
                del fields[optional_name]
        return fields


@dataclass(frozen=True, repr=False)
class Event(ResultWithWarnings):
    """The words since the last final event. Partial words may change; final words never do."""

    event: Literal["partial", "final", "gesture"]  # a gesture has one word, its label
    text: str
    digits: str
    words: tuple[Word, ...]
    segments: tuple[Segment, ...] = ()  # the numbers or sentences that a final event completes
    warnings: tuple[ResultWarning, ...] = ()  # those raised since the last final event

    def to_dict(self) -> dict[str, Any]:
        fields = super().to_dict()
        if self.event != "final":
            for final_name in ("segments", "warnings", "warning_codes"):
                del fields[final_name]
        return fields


@dataclass(frozen=True, repr=False)
class Failure(Result):
    """Replaces the result of an input that could not be read."""

    error: str


@dataclass(frozen=True, repr=False)
class Span(Result):
    start: Seconds
    end: Seconds
    value: str


@dataclass(frozen=True, repr=False)
class VisemeFrame(Result):
    time: Seconds
    value: str  # the shape to display
    weights: tuple[float, ...]  # blend weights, in the order of `Visemes.shapes`
    speaking: bool  # estimated from the lips alone


@dataclass(frozen=True, repr=False)
class Visemes(ResultWithWarnings):
    duration: Seconds
    set: str
    shapes: tuple[str, ...]  # the neutral shape is first
    cues: tuple[Span, ...]  # contiguous, from 0 to `duration`
    frames: tuple[VisemeFrame, ...]
    speaking: tuple[Span, ...]
    used: tuple[str, ...]
    warnings: tuple[ResultWarning, ...]
    complete: bool
    frame_rate: float = FRAME_RATE  # of `frames`

    def to_dict(self) -> dict[str, Any]:
        """Return Rhubarb Lip Sync's JSON structure, extended with the blend weights."""
        fields = super().to_dict()
        metadata_names = ("set", "used", "warnings", "warning_codes", "complete")
        return {
            "metadata": {
                "soundFile": "",
                "duration": self.cues[-1].end if self.cues else 0.0,
                **{name: fields[name] for name in metadata_names},
            },
            "mouthCues": fields["cues"],
            "speaking": [{"start": span.start, "end": span.end} for span in self.speaking],
            "weights": {
                "rate": self.frame_rate,
                "shapes": fields["shapes"],
                "frames": [frame["weights"] for frame in fields["frames"]],
            },
        }


@dataclass(frozen=True, repr=False)
class Alignment(ResultWithWarnings):
    duration: Seconds
    words: tuple[Span, ...]
    phones: tuple[Span, ...]
    visemes: tuple[Span, ...]
    used: tuple[str, ...]
    warnings: tuple[ResultWarning, ...]
    complete: bool


@dataclass(frozen=True, repr=False)
class Verdict(ResultWithWarnings):
    """Whether a face says a challenge. The score of an absent modality is None."""

    match: bool
    lips: float | None
    audio: float | None
    offset: Seconds | None  # the delay of the audio relative to the video
    warnings: tuple[ResultWarning, ...]
    complete: bool
    rejection_reasons: tuple[str, ...] = ()  # empty only for a match
    recognized_digits: str = ""  # decoded without the challenge

    def __bool__(self) -> bool:
        return self.match


@dataclass(frozen=True, repr=False)
class Enrolment(ResultWithWarnings):
    added: int  # the number of clips added
    held: int  # the number of clips now in the profile
    failures: dict[str, str]  # error messages by path
    warnings: tuple[ResultWarning, ...]
