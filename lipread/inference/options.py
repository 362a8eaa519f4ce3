"""The user's options. They are validated without I/O; files are opened by whoever uses them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING

from lipread.core.errors import UsageError
from lipread.core.types import Seconds
from lipread.decoding.grammars import MAX_LENGTH
from lipread.media.stream_decoder import MAX_FRAME_RATE

if TYPE_CHECKING:
    from lipread.inference.profile import Profile

MODES = ("auto", "fused", "lips", "audio")  # "fused" is another name for "auto"
BUILTIN_GRAMMARS = ("digits", "grid")
MAX_ALTERNATIVES = 100


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """Which parts of a source are encoded, and for which speaker."""

    mode: str = "auto"
    face: int | None = None  # counted from 1 at the left; None selects the active speaker
    mouth_width: float | None = None  # for pre-cropped video: a fraction of the frame width
    frame_rate: float | None = None  # for a directory of images
    audio_track: int | None = None  # counted from 1; None selects automatically
    audio_channel: int | None = None  # likewise
    profile: "str | os.PathLike[str] | Profile | None" = None

    def __post_init__(self) -> None:
        if not isinstance(self.mode, str) or self.mode not in MODES:
            raise UsageError(f"mode must be auto, fused, lips or audio, got {self.mode!r}")
        if self.mode == "fused":
            object.__setattr__(self, "mode", "auto")
        _check_integer("face", self.face)
        _check_integer("audio_track", self.audio_track)
        _check_integer("audio_channel", self.audio_channel)
        _check_number("mouth_width", self.mouth_width, 0.1, 1)
        _check_number("frame_rate", self.frame_rate, 5, MAX_FRAME_RATE)
        if self.mouth_width and self.face:
            raise UsageError("face cannot be used with mouth_width: a mouth crop has no faces")
        if self.frame_rate and not self.reads_lips:
            raise UsageError("frame_rate is for a directory of images, which has no audio to read")

    @property
    def reads_lips(self) -> bool:
        return self.mode != "audio"

    @property
    def reads_audio(self) -> bool:
        return self.mode != "lips"


@dataclass(frozen=True, kw_only=True)
class DecodingOptions:
    """Which word sequences are accepted, and how they are reported. None selects the default."""

    grammar: str | os.PathLike[str] = "digits"
    length: int | None = None
    min_length: int | None = None
    max_length: int | None = None
    endpoint_timeout: Seconds | None = None
    min_confidence: float | None = None
    alternatives: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.grammar, str | os.PathLike):
            raise UsageError(f"grammar must be digits, grid or a file, got {self.grammar!r}")
        _check_integer("length", self.length, MAX_LENGTH)
        _check_integer("min_length", self.min_length, MAX_LENGTH)
        _check_integer("max_length", self.max_length, MAX_LENGTH)
        _check_integer("alternatives", self.alternatives, MAX_ALTERNATIVES)
        _check_number("endpoint_timeout", self.endpoint_timeout, 0.2, 60)
        _check_number("min_confidence", self.min_confidence, 0, 1)
        if self.has_length_constraint and self.grammar != "digits":
            raise UsageError("length, min_length and max_length apply to the digits grammar only")
        if self.length and (self.min_length or self.max_length):
            raise UsageError("length cannot be used with min_length or max_length")
        if self.min_length and self.max_length and self.min_length > self.max_length:
            raise UsageError(
                f"min_length must be at most max_length, got {self.min_length} > {self.max_length}"
            )

    @property
    def has_length_constraint(self) -> bool:
        return bool(self.length or self.min_length or self.max_length)

    @property
    def grammar_path(self) -> Path | None:
        """The grammar file, or None for a built-in grammar."""
        return None if self.grammar in BUILTIN_GRAMMARS else Path(self.grammar)


def get_combined_mode(input_options: Iterable[InputOptions]) -> str:
    """Return the mode that reads every modality that any of `input_options` reads."""
    modes = {options.mode for options in input_options}
    return modes.pop() if len(modes) == 1 else "auto"


def _check_integer(name: str, value: object, maximum: int | None = None) -> None:
    if value is None:
        return
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or not 1 <= value <= (maximum or value):  # type: ignore[operator]
        expected = f"from 1 to {maximum}" if maximum else ">= 1"
        raise UsageError(f"{name} must be an integer {expected}, got {value!r}")


def _check_number(name: str, value: object, minimum: float, maximum: float) -> None:
    if value is not None and not (isinstance(value, Real) and minimum <= float(value) <= maximum):
        raise UsageError(f"{name} must be a number from {minimum} to {maximum}, got {value!r}")
