"""Reading, listing, hashing, locking and atomically writing files."""

import functools
import hashlib
import io
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from lipread.core.errors import LipreadError, MediaError

_VIDEO_SUFFIXES = (
    ".264 .265 .3g2 .3gp .3gp2 .3gpp .asf .avi .dav .divx .dv .f4v .flv .gif .h264 .h265 .hevc "
    ".ivf .m1v .m2t .m2ts .m2v .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpe .mpeg .mpg .mts .mxf .nut "
    ".ogm .ogv .qt .rm .rmvb .ts .vob .webm .wmv .wtv .y4m"
)
_AUDIO_SUFFIXES = (
    ".3ga .aac .ac3 .adts .aif .aifc .aiff .amr .ape .au .awb .bwf .caf .dss .dts .eac3 .flac "
    ".gsm .m4a .m4b .m4r .mka .mp2 .mp3 .mpga .nist .oga .ogg .opus .qcp .ra .rf64 .shn .snd .sph "
    ".spx .tta .voc .w64 .wav .wave .weba .wma .wv"
)
MEDIA_SUFFIXES = frozenset(f"{_VIDEO_SUFFIXES} {_AUDIO_SUFFIXES}".split())
IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .heic .heif .jfif .jp2 .jpeg .jpg .pgm .png .pnm .ppm .tif .tiff .webp".split()
)

_PRIVATE_MODE = 0o600
_DEFAULT_MODE = 0o666  # before the umask


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise LipreadError(f"cannot read {path}: {error.strerror}") from error


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark, and normalize its newlines."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise LipreadError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def find_media_files(directory: Path, suffixes: Collection[str] = MEDIA_SUFFIXES) -> list[Path]:
    """List the files with one of `suffixes` under `directory`, sorted, excluding hidden paths."""
    return sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
        and not path.is_dir()
    )


def expand_directories(
    paths: Iterable[str], suffixes: Collection[str] = MEDIA_SUFFIXES
) -> list[str]:
    """Replace each directory by its media files. One without any is kept, to fail as an input."""
    expanded = []
    for path in paths:
        files = find_media_files(Path(path), suffixes) if os.path.isdir(path) else []
        expanded += [os.path.join(path, file.relative_to(path)) for file in files] or [path]
    return expanded


def get_file_signature(path: Path) -> tuple[int, ...]:
    """Return metadata that changes whenever the file does, or () if `path` is not a file."""
    if not os.path.isfile(path):
        return ()
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def compute_cache_key(*parts: object) -> str:
    """Return a short hash of the `repr` of everything that a result depends on."""
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:20]


def compute_file_hash(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise MediaError(f"cannot read {path}: {error.strerror}") from error


@contextmanager
def open_atomic(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` only if the block completes.

    An existing file keeps its mode and, where permitted, its owner. With `private`, a new file is
    accessible to its owner alone.
    """
    try:
        is_replacement = path.exists()
        if is_replacement and not path.is_file():  # a pipe or a device cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        target_path = Path(os.path.realpath(path))
        temporary_path = target_path.parent / f".{uuid.uuid4().hex}.partial"
        target_path.parent.mkdir(parents=True, exist_ok=True)
        mode = _PRIVATE_MODE if private or is_replacement else _DEFAULT_MODE
        try:
            with open(temporary_path, "wb", opener=functools.partial(os.open, mode=mode)) as file:
                if is_replacement:
                    _copy_permissions(target_path, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target_path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise LipreadError(f"cannot write {path}: {error.strerror}") from error


def _copy_permissions(source_path: Path, target_path: Path) -> None:
    status = source_path.stat()
    with suppress(OSError, AttributeError):  # needs privileges, and does not exist on Windows
        os.chown(target_path, status.st_uid, status.st_gid)
    with suppress(PermissionError):  # FAT and some network file systems have no modes
        shutil.copymode(source_path, target_path)


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Exclude other threads and processes from a read-modify-write of `path`. Not reentrant.

    The lock is a hidden sibling file, because `open_atomic` replaces the inode of `path`.
    """
    from filelock import FileLock  # imports asyncio, which would slow every start

    target_path = Path(os.path.realpath(path))
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(target_path.parent / f".{target_path.name}.lock"))
        except OSError as error:
            raise LipreadError(f"cannot write {path}: {error.strerror}") from error
        yield
