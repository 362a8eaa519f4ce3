"""Validation of the arguments of public functions."""

import os
from pathlib import Path

from lipread.core.errors import UsageError


def convert_to_path(value: object, parameter_name: str) -> Path:
    """Return `value` as a Path. Any type other than str and PathLike is a `UsageError`."""
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{parameter_name} must be a path, got {type(value).__name__}")
    return Path(os.fsdecode(value))
