"""Atomic writes, locking, archives and the overwrite check."""

import os
import stat
import subprocess
import sys

import numpy as np
import pytest

from lipread.core.archive import read_archive, serialize_archive, write_archive
from lipread.core.errors import ModelError, UsageError
from lipread.core.filesystem import expand_directories, open_atomic
from lipread.core.overwrite import check_output_paths

ARCHIVE_KINDS = ("model", "enhancer", "profile", "gallery")
# The name and content of an existing file, by the output kind that may replace it.
EXISTING_FILES = [
    ("text", "result.json", '{"digits": "4715", "path": "数字.mp4"}'.encode()),
    *((kind, f"my.{kind}", serialize_archive(kind, 1, {}, {})) for kind in ARCHIVE_KINDS),
    (None, "wedding.mp4", b"\0\0\0\x18ftypmp42"),
    (None, "recording", b"RIFF\x24\0\0\0WAVE"),
    (None, "report.pdf", b"%PDF-1.4\n%\xe2\xe3\xcf\xd3"),
    (None, "damaged.profile", serialize_archive("profile", 1, {}, {})[:-9]),
    (None, "manifest.csv", b"path,text\n"),
    (None, "grammar.toml", b"[slots]\n"),
]


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def default_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.mark.parametrize("kind", ["text", "binary", *ARCHIVE_KINDS])
def test_output_replaces_only_its_own_kind(kind, tmp_path):
    for existing_kind, name, content in EXISTING_FILES:
        path = tmp_path / name
        path.write_bytes(content)
        check_output_paths([path], kind, overwrite=True)
        if kind == existing_kind:
            check_output_paths([path], kind)
        else:
            with pytest.raises(UsageError, match=f"{name}.*--overwrite"):
                check_output_paths([path], kind)


def test_new_empty_and_device_outputs_are_allowed(tmp_path):
    (tmp_path / "empty").touch()
    for kind in ("text", "binary", "profile"):
        check_output_paths([tmp_path / "new", tmp_path / "empty", os.devnull], kind)
    check_output_paths([tmp_path / "new.mp4"], "binary")
    for name in ("new.mp4", "new.JPG"):
        with pytest.raises(UsageError, match="named like a recording"):
            check_output_paths([tmp_path / name], "text")


def test_input_or_directory_is_refused_even_with_overwrite(tmp_path):
    input_path = tmp_path / "input.txt"
    input_path.write_text("text")
    (tmp_path / "symlink").symlink_to(input_path)
    (tmp_path / "hardlink").hardlink_to(input_path)
    for name in ("input.txt", "symlink", "hardlink"):
        with pytest.raises(UsageError, match="is an input"):
            check_output_paths(
                [tmp_path / name], "text", input_paths=[None, b"", input_path], overwrite=True
            )
    with pytest.raises(UsageError, match="is a directory"):
        check_output_paths([tmp_path], "text", overwrite=True)


def test_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "result").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), open_atomic(tmp_path / "result") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.usefixtures("default_umask")
@pytest.mark.parametrize(
    ("kind", "new_mode"), [("model", 0o644), ("profile", 0o600), ("gallery", 0o600)]
)
def test_archive_is_created_with_its_default_mode_and_keeps_a_changed_one(kind, new_mode, tmp_path):
    path = tmp_path / "archive"
    write_archive(path, kind, 1, {}, {})
    assert get_mode(path) == new_mode
    for mode in (0o600, 0o664):
        path.chmod(mode)
        write_archive(path, kind, 1, {}, {})
        assert get_mode(path) == mode


def test_lock_serializes_read_modify_write_between_processes(tmp_path):
    program = """
import pathlib, sys, time
from lipread.core.filesystem import lock_file, open_atomic
path = pathlib.Path(sys.argv[1])
for _ in range(5):
    with lock_file(path):
        content = path.read_bytes() if path.exists() else b""
        time.sleep(0.02)
        with open_atomic(path) as file:
            file.write(content + b"x")
"""
    path = tmp_path / "new directory" / "counter"
    processes = [subprocess.Popen([sys.executable, "-c", program, path]) for _ in range(3)]
    assert [process.wait(60) for process in processes] == [0, 0, 0]
    assert path.read_bytes() == b"x" * 15


def test_archive_is_parsed_by_the_reader_of_its_version():
    readers = {
        2: lambda archive: archive.manifest["old_key"],
        3: lambda archive: archive.members["weights"].sum(),
    }

    def read(version, metadata, kind="model", **options):
        content = serialize_archive(kind, version, metadata, {"weights": np.ones(3)})
        return read_archive(content, "model", readers, **options)

    assert read(2, {"old_key": "old"}) == "old"
    assert read(3, {}) == 3
    for version, cause in ((1, "version 2 or 3; create it again"), (2, "damaged"), (4, "upgrade")):
        with pytest.raises(ModelError, match=cause):
            read(version, {})
    with pytest.raises(ModelError, match="not a lipread model"):
        read(3, {}, kind="profile")
    with pytest.raises(ModelError, match="exceeds the limit"):
        read(3, {}, max_bytes=100)


def test_directory_expands_to_every_media_suffix(tmp_path):
    names = sorted(f"a.{suffix}" for suffix in "sph au gsm gif weba m4b 3g2 MP4 vob w64".split())
    for name in (*names, "notes.txt", "._a.mp4"):
        (tmp_path / name).touch()
    assert expand_directories([str(tmp_path)]) == [str(tmp_path / name) for name in names]
