"""The result journal: an SQLite database in a pipeline's output directory.

| Table | Rows |
|---|---|
| results | The entry of each output of each clip, by cache key |
| files | The digest of every file that a pipeline has written to the directory |
| published | The best entry of each clip in each output file |

A file's digest is recorded before the file is moved into place, and a clip's entries after its
files, so a run that is killed at any point leaves no file that the next run cannot account for.
"""

import json
import os
import shutil
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypedDict

from lipread.core.errors import LipreadError, UsageError
from lipread.core.filesystem import compute_file_hash, read_bytes
from lipread.core.progress import logger
from lipread.writers.row_labels import parse_row_label

FORMAT_VERSION = 1
STAGING_DIRECTORY = Path(".lipread", "staging")
_JOURNAL_PATH = Path(".lipread", "journal.sqlite")
_CREATE_TABLES = f"""
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS results
        (key TEXT, output TEXT, entry TEXT, PRIMARY KEY (key, output));
    CREATE TABLE IF NOT EXISTS files (name BLOB, digest TEXT, PRIMARY KEY (name, digest));
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
_CREATE_PUBLISHED_TABLE = """
    CREATE TABLE published
        (name BLOB, clip BLOB, content_hash TEXT, entry TEXT, PRIMARY KEY (name, clip))
"""


class Entry(TypedDict, total=False):
    """One clip's outcome for one output. With both content and an error, it is incomplete."""

    text: str  # the clip's rows in a file that holds every clip
    label: str  # the input label at the start of those rows
    staged: str  # the clip's own file, in the staging directory
    file: str  # the clip's own file, in the output directory
    digest: str
    error: str  # the next run retries the clip
    kept_previous_result: bool  # the output holds a better result from an earlier run


class PublishedEntry(NamedTuple):
    file_name: str
    clip_id: str
    content_hash: str | None  # None if imported; `clip_id` is then a path suffix or a stem
    entry: Entry


@contextmanager
def open_journal(output_directory: Path, *, overwrite: bool = False) -> Iterator["Journal"]:
    """Lock `output_directory` for one run. With `overwrite`, a corrupt journal is replaced."""
    path = output_directory / _JOURNAL_PATH
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if _is_corrupt(path):
            if not overwrite:
                raise LipreadError(
                    f"the journal {path} is corrupt; pass --overwrite to start a new one, "
                    "which recomputes every clip and replaces the results"
                )
            logger.warning("warning: the journal is corrupt, so every clip is recomputed")
            for suffix in ("-wal", "-shm", ""):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
        with closing(_connect(path)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise LipreadError(f"{path} has format version {version}; upgrade lipread")
            database.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_CREATE_TABLES}"
            )
            journal = Journal(output_directory, database, overwrite=overwrite)
            try:
                yield journal
            finally:
                shutil.rmtree(journal.staging_directory, ignore_errors=True)
    except sqlite3.Error as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise LipreadError(f"another run is writing to {output_directory}") from error
        raise LipreadError(f"cannot update the journal {path}: {error}") from error
    except BrokenPipeError:
        raise
    except OSError as error:
        raise LipreadError(f"cannot write to {output_directory}: {error.strerror}") from error


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=1)
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    return database


def _is_corrupt(path: Path) -> bool:
    try:
        with closing(_connect(path)) as database:
            return database.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return True
        raise


class Journal:
    def __init__(
        self, output_directory: Path, database: sqlite3.Connection, *, overwrite: bool
    ) -> None:
        self.output_directory = output_directory
        self.staging_directory = output_directory / STAGING_DIRECTORY
        self.overwrite = overwrite
        self._database = database
        if not database.execute("PRAGMA table_info(published)").fetchall():
            self._create_published_table()

    def get_entry(self, key: str, output_name: str) -> Entry | None:
        query = "SELECT entry FROM results WHERE key = ? AND output = ?"
        row = self._database.execute(query, (key, output_name)).fetchone()
        return json.loads(row[0]) if row else None

    def get_reusable_entry(self, key: str, output_name: str) -> Entry | None:
        """Return a complete entry, unless its file is missing or holds another run's result."""
        entry = self.get_entry(key, output_name)
        if entry is None or "error" in entry:
            return None
        if "file" in entry:
            path = self.output_directory / entry["file"]
            if not os.path.isfile(path):
                return None
            if compute_file_hash(path) != entry["digest"] and self.owns_file(entry["file"]):
                return None
        return entry

    def record_clip(
        self, key: str, entries: Mapping[str, Entry], published_entries: list[PublishedEntry]
    ) -> None:
        """Store one clip's entries, by output name, in one transaction."""
        rows = [(key, output_name, json.dumps(entry)) for output_name, entry in entries.items()]
        with self._database:
            self._database.executemany("REPLACE INTO results VALUES (?, ?, ?)", rows)
            self._insert_published(published_entries)

    def get_published(self, file_name: str, clip_id: str) -> Entry | None:
        query = "SELECT entry FROM published WHERE name = ? AND clip = ?"
        parameters = os.fsencode(file_name), os.fsencode(clip_id)
        row = self._database.execute(query, parameters).fetchone()
        return json.loads(row[0]) if row else None

    def list_published_clips(self, file_name: str) -> dict[str, str | None]:
        """Return the content hash of each clip with a result in `file_name`, by clip ID."""
        query = "SELECT clip, content_hash FROM published WHERE name = ?"
        rows = self._database.execute(query, (os.fsencode(file_name),))
        return {os.fsdecode(clip_id): content_hash for clip_id, content_hash in rows}

    def reassign_published(self, file_name: str, new_clip_ids: Mapping[str, str | None]) -> None:
        """Give published entries new clip IDs; delete those that map to None."""
        name = os.fsencode(file_name)
        with self._database:
            for old_id, new_id in new_clip_ids.items():
                if new_id is None:
                    query = "DELETE FROM published WHERE name = ? AND clip = ?"
                    self._database.execute(query, (name, os.fsencode(old_id)))
                else:
                    query = "UPDATE OR REPLACE published SET clip = ? WHERE name = ? AND clip = ?"
                    self._database.execute(query, (os.fsencode(new_id), name, os.fsencode(old_id)))

    def owns_file(self, file_name: str) -> bool:
        """Return whether a pipeline wrote the file, and it has not been modified since."""
        path = self.output_directory / file_name
        query = "SELECT digest FROM files WHERE name = ?"
        digests = self._database.execute(query, (os.fsencode(file_name),)).fetchall()
        if not digests or not os.path.isfile(path) or path.is_symlink():
            return False
        return (compute_file_hash(path),) in digests

    def check_replaceable(self, file_name: str) -> None:
        path = self.output_directory / file_name
        if os.path.lexists(path) and not self.overwrite and not self.owns_file(file_name):
            raise UsageError(
                f"{path} was not written by a pipeline, or has been modified since, and will not "
                "be overwritten; move it, choose another output directory, or pass --overwrite"
            )

    def commit_file(self, staged_name: str, file_name: str) -> str:
        """Move a file from the staging directory to the output directory; return its digest."""
        self.check_replaceable(file_name)
        staged_path, path = self.staging_directory / staged_name, self.output_directory / file_name
        digest = compute_file_hash(staged_path)
        with self._database:
            query = "REPLACE INTO files VALUES (?, ?)"
            self._database.execute(query, (os.fsencode(file_name), digest))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError, PermissionError):  # a new file, or no modes, as on FAT
                shutil.copymode(path, staged_path)
            staged_path.replace(path)
        except OSError as error:
            raise LipreadError(f"cannot write {path}: {error.strerror}") from error
        return digest

    def _insert_published(self, published_entries: list[PublishedEntry]) -> None:
        rows = (
            (os.fsencode(file_name), os.fsencode(clip_id), content_hash, json.dumps(entry))
            for file_name, clip_id, content_hash, entry in published_entries
        )
        self._database.executemany("REPLACE INTO published VALUES (?, ?, ?, ?)", rows)

    def _create_published_table(self) -> None:
        """Add the table, which is optional in version 1, and fill it from the existing results."""
        with self._database:
            self._database.execute("BEGIN")
            self._database.execute(_CREATE_PUBLISHED_TABLE)
            self._insert_published(list(self._import_published_entries()))

    def _import_published_entries(self) -> Iterator[PublishedEntry]:
        file_rows = self._database.execute("SELECT DISTINCT name FROM files")
        for file_name in filter(self.owns_file, [os.fsdecode(name) for (name,) in file_rows]):
            path = self.output_directory / file_name
            if "/" in file_name:  # OUTPUT/CLIP.SUFFIX
                clip_name = os.path.splitext(file_name.partition("/")[2])[0]
                yield PublishedEntry(file_name, clip_name, None, {"file": file_name})
                continue
            rows = set(read_bytes(path).decode().splitlines())
            query = "SELECT entry FROM results WHERE output = ?"
            for (entry_json,) in self._database.execute(query, (path.stem,)):
                entry: Entry = json.loads(entry_json)
                entry_rows = entry.get("text", "").splitlines()
                if entry_rows and rows.issuperset(entry_rows):
                    suffix = path.suffix.replace(".jsonl", ".json")
                    entry["label"] = parse_row_label(suffix, entry_rows[0])
                    yield PublishedEntry(file_name, entry["label"], None, entry)
