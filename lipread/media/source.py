"""The types that a media input can have."""

import io
import os
from pathlib import Path
from typing import BinaryIO, TypeAlias

from lipread.core.errors import MediaError, UsageError

MediaSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO
ResolvedSource: TypeAlias = Path | bytes  # can be opened repeatedly, and pickled


def resolve_source(source: MediaSource) -> ResolvedSource:
    """Validate a caller's input. A file object is read into memory from its current position."""
    if isinstance(source, str | os.PathLike):
        return Path(os.fsdecode(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, io.TextIOBase):
        raise UsageError("the file object is in text mode; open it with mode 'rb'")
    if not callable(getattr(source, "read", None)):
        raise UsageError(
            f"the input must be a path, bytes or a binary file object, got {type(source).__name__}"
        )
    try:
        content = source.read()
    except (TypeError, ValueError) as error:  # closed, write-only, or not a file at all
        raise UsageError(f"the file object cannot be read: {error}") from error
    except OSError as error:
        raise MediaError(f"the file object cannot be read: {error}") from error
    if not isinstance(content, bytes):
        raise UsageError(
            f"the file object's read() must return bytes, got {type(content).__name__}"
        )
    return content


def describe_source(source: ResolvedSource) -> str:
    """Return the name of `source` for messages and results."""
    return "<bytes>" if isinstance(source, bytes) else str(source)
