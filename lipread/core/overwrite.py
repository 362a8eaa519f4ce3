"""The check that decides whether an output may replace an existing file."""

import codecs
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypeAlias

from lipread.core.archive import ArchiveKind, get_archive_kind
from lipread.core.errors import UsageError
from lipread.core.filesystem import IMAGE_SUFFIXES, MEDIA_SUFFIXES

OutputKind: TypeAlias = ArchiveKind | Literal["text", "binary"]

# Text files that people write, and that no command writes as a result.
_SOURCE_SUFFIXES = frozenset(".align .cfg .ini .ipynb .js .md .py .sh .toml .yaml .yml".split())
_SOURCE_NAMES = ("manifest.csv", "manifest.jsonl")
_PROBE_BYTES = 65_536


def check_output_paths(
    output_paths: Iterable[str | os.PathLike[str]],
    kind: OutputKind,
    *,
    input_paths: Iterable[object] = (),
    overwrite: bool = False,
) -> None:
    """Raise a `UsageError`, before any work, if writing an output of `kind` could lose data.

    A text result may replace a text result, and an archive may replace one of the same kind.
    Replacing any other non-empty file requires `overwrite`. An input is never replaced.
    Entries of `input_paths` that are not paths, such as None and bytes, are ignored.
    """
    input_ids = {_get_file_id(path) for path in input_paths if isinstance(path, str | os.PathLike)}
    for path in map(Path, output_paths):
        if os.path.isdir(path):
            raise UsageError(f"{path} is a directory; the output must be a file")
        if _get_file_id(path) in input_ids:
            raise UsageError(f"{path} is an input, and will not be overwritten")
        if not overwrite:
            _check_replaceable(path, kind)


def _get_file_id(path: str | os.PathLike[str]) -> object:
    """Return a key that is equal for all names of one file, including links and case variants."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return os.path.abspath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _check_replaceable(path: Path, kind: OutputKind) -> None:
    if os.path.isfile(path) and os.path.getsize(path):
        existing_kind = _detect_kind(path)
        if existing_kind != kind or kind == "binary":
            article = "an" if existing_kind == "enhancer" else "a"
            reason = (
                "already exists"
                if existing_kind in ("text", "binary")
                else f"is {article} {existing_kind}"
            )
            raise UsageError(
                f"{path} {reason}, and will not be overwritten; pass --overwrite to replace it"
            )
    # This catches `--out *.mp4`, and an argument order that the user did not intend.
    if kind != "binary" and path.suffix.lower() in MEDIA_SUFFIXES | IMAGE_SUFFIXES:
        raise UsageError(
            f"{path} is named like a recording or an image, but the output is not one; "
            "choose another suffix, or pass --overwrite"
        )


def _detect_kind(path: Path) -> OutputKind:
    """Classify an existing file. Anything that lipread cannot identify counts as "binary"."""
    if path.suffix.lower() in _SOURCE_SUFFIXES or path.name.lower() in _SOURCE_NAMES:
        return "binary"
    if archive_kind := get_archive_kind(path):
        return archive_kind
    try:
        with path.open("rb") as file:
            prefix = codecs.getincrementaldecoder("utf-8")().decode(file.read(_PROBE_BYTES))
    except (OSError, UnicodeDecodeError):
        return "binary"
    return "binary" if "\0" in prefix else "text"
