"""The stored file format: a zip of a versioned JSON manifest, ONNX graphs and NumPy arrays.

An archive holds no pickles, so reading one runs no code from it.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar, get_args

import numpy as np

from lipread.core.errors import ModelError
from lipread.core.filesystem import open_atomic
from lipread.core.types import FloatArray

ArchiveKind: TypeAlias = Literal["model", "enhancer", "profile", "gallery"]
ContentT = TypeVar("ContentT")

MAX_ARCHIVE_BYTES = 200_000_000  # uncompressed
_MANIFEST_NAME = "manifest.json"
_PRIVATE_KINDS = ("profile", "gallery")  # these hold biometric data
# What zipfile, json, NumPy and a version's reader raise for malformed content.
_CONTENT_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class Archive:
    """The unvalidated content of a stored file."""

    path: Path  # for error messages
    version: int
    manifest: dict[str, Any]
    members: dict[str, Any]  # by name without the suffix: bytes for a graph, or an array


def serialize_archive(
    kind: ArchiveKind,
    version: int,
    metadata: Mapping[str, object],
    members: Mapping[str, bytes | FloatArray],
) -> bytes:
    """Pack ONNX graphs (bytes) and arrays by name. Equal arguments give equal bytes."""
    manifest = json.dumps({"format": f"lipread {kind}", "version": version, **metadata}, indent=1)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zip_file:
        zip_file.writestr(zipfile.ZipInfo(_MANIFEST_NAME), manifest)
        for name, member in members.items():
            if isinstance(member, bytes):
                zip_file.writestr(zipfile.ZipInfo(f"{name}.onnx"), member)
            else:
                with zip_file.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member_file:
                    np.save(member_file, member, allow_pickle=False)
    return buffer.getvalue()


def write_archive(
    path: Path,
    kind: ArchiveKind,
    version: int,
    metadata: Mapping[str, object],
    members: Mapping[str, bytes | FloatArray],
) -> None:
    """Write an archive atomically. A new profile or gallery is accessible to its owner alone."""
    with open_atomic(path, private=kind in _PRIVATE_KINDS) as file:
        file.write(serialize_archive(kind, version, metadata, members))


def read_archive(
    source: Path | bytes,
    kind: ArchiveKind,
    readers: Mapping[int, Callable[[Archive], ContentT]],
    *,
    max_bytes: int = MAX_ARCHIVE_BYTES,
) -> ContentT:
    """Parse an archive with the entry of `readers` for its format version.

    `max_bytes` limits the uncompressed size. A LookupError, TypeError or ValueError from the
    reader is reported as a damaged file.
    """
    path = Path("<bytes>") if isinstance(source, bytes) else source
    with _convert_errors(path, kind):
        if not isinstance(source, bytes) and not path.is_file():
            raise ModelError(f"{path}: no such {kind} file")
        with zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else path) as zip_file:
            if sum(member.file_size for member in zip_file.infolist()) > max_bytes:
                raise ModelError(f"{path}: this {kind} exceeds the limit of {max_bytes / 1e6:g} MB")
            manifest = json.loads(zip_file.read(_MANIFEST_NAME))
            if manifest["format"] != f"lipread {kind}":
                raise ModelError(f"{path}: this is not a lipread {kind}")
            version = manifest["version"]
            if version not in readers:
                remedy = "upgrade lipread" if version > max(readers) else "create it again"
                supported = " or ".join(map(str, sorted(readers)))
                raise ModelError(
                    f"{path}: this {kind} has format version {version}, and this lipread reads "
                    f"version {supported}; {remedy}"
                )
            return readers[version](Archive(path, version, manifest, _read_members(zip_file)))


def get_archive_kind(path: Path) -> ArchiveKind | None:
    """Return the kind of the regular file at `path`, or None if it is not a readable archive."""
    kinds: dict[str, ArchiveKind] = {f"lipread {kind}": kind for kind in get_args(ArchiveKind)}
    try:
        with zipfile.ZipFile(path) as zip_file, zip_file.open(_MANIFEST_NAME) as manifest_file:
            return kinds[json.loads(manifest_file.read(MAX_ARCHIVE_BYTES))["format"]]
    except (OSError, *_CONTENT_ERRORS):
        return None


@contextmanager
def _convert_errors(path: Path, kind: ArchiveKind) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"{path}: cannot be read: {error.strerror}") from error
    except _CONTENT_ERRORS as error:
        raise ModelError(f"{path}: the file is damaged, or is not a lipread {kind}") from error


def _read_members(zip_file: zipfile.ZipFile) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name in zip_file.namelist():
        stem, _, suffix = name.rpartition(".")
        if suffix == "onnx":
            members[stem] = zip_file.read(name)
        elif suffix == "npy":
            members[stem] = np.load(io.BytesIO(zip_file.read(name)), allow_pickle=False)
    return members
