"""The metadata of a labeled clip, apart from its media."""

from dataclasses import dataclass
from pathlib import Path

from lipread.core.types import Seconds


@dataclass(frozen=True, slots=True)
class TimedWord:
    word: str
    start: Seconds
    end: Seconds


@dataclass(frozen=True, slots=True)
class TimedPhone:
    phone: str  # in the corpus's own phone set
    start: Seconds
    end: Seconds


@dataclass(frozen=True, slots=True)
class Utterance:
    """One clip. The times of `words` and `phones` are relative to the start of `span`."""

    path: Path
    text: str
    speaker: str = ""
    split: str = ""
    words: tuple[TimedWord, ...] = ()
    span: tuple[Seconds, Seconds] | None = None  # within a longer recording; the end may be inf
    audio_path: Path | None = None  # used if the video has no audio of its own
    phones: tuple[TimedPhone, ...] = ()
    has_transcript: bool = True  # if False, the empty `text` does not mean silence
