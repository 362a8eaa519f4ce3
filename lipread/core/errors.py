"""The exception hierarchy. Every expected failure is a `LipreadError`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any


class LipreadError(Exception):
    """An expected failure, with a one-line message that a user can act on."""


class UsageError(LipreadError):
    """An option or argument is invalid."""


class MediaError(LipreadError):
    """A clip cannot be decoded, or lacks a stream that the mode requires."""


class ModelError(LipreadError):
    """A model, enhancer, profile or gallery file cannot be used."""


class CorpusError(LipreadError):
    """A dataset cannot be read or trained on."""


class WorkerError(LipreadError):
    """A worker process crashed or timed out."""


def format_validation_error(errors: Sequence[Mapping[str, Any]]) -> str:
    """Format the most informative of pydantic's `errors` as "key: message"."""
    # A misspelled key is reported as both unknown and missing; the former names the typo.
    error = min(errors, key=lambda candidate: candidate["type"] != "extra_forbidden")
    message = "unknown key" if error["type"] == "extra_forbidden" else error["msg"]
    message = message.removeprefix("Value error, ")
    message = message[0].lower() + message[1:]
    # List indices are shown from 1. A colon starts a union tag, which is not in the user's file.
    key = ".".join(
        str(part + 1) if isinstance(part, int) else part.partition(":")[0] for part in error["loc"]
    )
    return f"{key}: {message}" if key else message


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import into an error that names the optional dependency group `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise LipreadError(
            f"{error.name} is not installed; install lipread with its extra: "
            f"pip install '.[{extra}]'"
        ) from error
