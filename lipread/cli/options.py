"""Options that several commands share. A parameter's name is the name of its option."""

from pathlib import Path
from typing import Annotated

import typer


def create_option(
    help_text: str,
    metavar: str | None = None,
    *,
    minimum: int | None = None,
    maximum: int | None = None,
) -> object:
    return typer.Option(help=help_text, metavar=metavar, min=minimum, max=maximum)


def create_flag(name: str, help_text: str) -> object:
    return typer.Option(name, help=help_text)


def create_format_option(format_names: str) -> object:
    return create_option("By default from the suffix of --out, else text.", format_names)


def parse_pronunciations(assignments: list[str] | None) -> dict[str, str]:
    """Parse the WORD=PHONES values of --say."""
    return dict(assignment.partition("=")[::2] for assignment in assignments or ())


Inputs = Annotated[list[str], typer.Argument(help="Video or audio files, or directories of them.")]
SingleInput = Annotated[str, typer.Argument(help="A video or audio file.")]
Dataset = Annotated[
    Path, typer.Argument(help="A manifest, a directory with a subdirectory per label, or a corpus.")
]

VISEME_SET_NAMES = "oculus|rhubarb|preston-blair|arkit|vrm"
MODE_NAMES = "auto|fused|lips|audio"
Mode = Annotated[str, create_option("Auto, or fused, uses every available modality.", MODE_NAMES)]
Face = Annotated[
    int | None, create_option("Use the Nth face from the left, not the active speaker.", "N")
]
MouthWidth = Annotated[
    float | None,
    create_option("For pre-cropped video: mouth width over frame width, often 0.5.", "FRACTION"),
]
FrameRate = Annotated[
    float | None, create_option("Each input is a directory of images at this frame rate.", "FPS")
]
AudioTrack = Annotated[
    int | None, create_option("Use the Nth audio track, not the automatic choice.", "N")
]
AudioChannel = Annotated[
    int | None, create_option("Use the Nth audio channel, not the automatic choice.", "N")
]

Grammar = Annotated[
    str, create_option("Any digits, the GRID sentence, or a grammar file.", "digits|grid|FILE")
]
Length = Annotated[int | None, create_option("Each number has exactly N digits.", "N")]
MinLength = Annotated[int | None, create_option("Each number has at least N digits.", "N")]
MaxLength = Annotated[int | None, create_option("Each number has at most N digits.", "N")]
EndpointTimeout = Annotated[
    float | None, create_option("The pause that ends a number or a sentence.", "SECONDS")
]
MinConfidence = Annotated[
    float | None, create_option("A number below this confidence gets a warning.", "P")
]
Pronunciations = Annotated[
    list[str] | None, create_option("A word's ARPAbet phones. Can be repeated.", "WORD=PHONES")
]

ModelPath = Annotated[Path | None, create_option("A model file, not the default one.", "FILE")]
ProfilePath = Annotated[Path | None, create_option("A profile from `lipread enroll`.", "FILE")]
JobCount = Annotated[
    int | None, create_option("Worker processes; by default, one per core.", "N", minimum=1)
]
Splits = Annotated[list[str] | None, create_option("Use only this split. Can be repeated.", "NAME")]
CacheDirectory = Annotated[Path | None, create_option("For caches and checkpoints.", "DIRECTORY")]
Output = Annotated[
    str | None, create_option("An output file, or a directory for one file per input.", "PATH")
]
Overwrite = Annotated[
    bool, create_flag("--overwrite", "Replace an existing output that would be refused.")
]
