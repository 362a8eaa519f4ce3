"""The files in a pipeline's output directory, and the rules for replacing their results."""

import functools
import json
import os
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from lipread.core.errors import LipreadError, MediaError, UsageError
from lipread.core.filesystem import compute_cache_key, compute_file_hash, open_atomic
from lipread.core.results import Failure
from lipread.datasets.utterance import Utterance
from lipread.pipeline.inputs import list_clip_files
from lipread.pipeline.journal import Entry, Journal, PublishedEntry
from lipread.pipeline.plan import REMAINING_OUTPUTS, StepOutput
from lipread.writers.destination import make_unique_names
from lipread.writers.row_labels import format_ctm_field, relabel_rows

FAILURES_FILE_NAME = "failures.jsonl"
_OCCURRENCE_SEPARATOR = "\0"  # in a clip ID, between the path and the occurrence number


def compute_content_hash(utterance: Utterance) -> str:
    """Hash a clip's files. For an unreadable clip, return "": its worker reports the error."""
    try:
        paths = list_clip_files(utterance)
        return compute_cache_key([(path.name, compute_file_hash(path)) for path in paths])
    except MediaError:
        return ""


class BatchOutputs:
    """Publishes the results of one batch, whose clips are identified by their index."""

    def __init__(
        self, outputs: Sequence[StepOutput], utterances: Sequence[Utterance], journal: Journal
    ) -> None:
        self._outputs = outputs
        self._utterances = utterances
        self._journal = journal
        self._paths = [str(utterance.path) for utterance in utterances]
        self._real_directory = os.path.realpath(journal.output_directory)
        # A manifest can list one file several times, with different spans or texts.
        occurrences: Counter[str] = Counter()
        names = make_unique_names(self._paths)
        self.clip_ids: list[str] = []
        self.clip_names: list[str] = []
        for path in self._paths:
            relative_path = self._get_relative_path(path)
            occurrences[relative_path] += 1
            number = occurrences[relative_path]
            self.clip_ids.append(f"{relative_path}{_OCCURRENCE_SEPARATOR}{number}")
            self.clip_names.append(names[path] if number == 1 else f"{names[path]}#{number}")

    def _get_relative_path(self, path: str) -> str:
        """Return a path that stays valid in any working directory, and if both trees are moved."""
        parent, name = os.path.split(os.path.abspath(path))
        real_path = os.path.join(os.path.realpath(parent), name)
        with suppress(ValueError):  # another Windows drive
            return os.path.relpath(real_path, self._real_directory)
        return real_path

    def _get_file_name(self, output: StepOutput, index: int) -> str:
        suffix = output.step.output_format.suffix
        return output.combined_file_name or f"{output.name}/{self.clip_names[index]}{suffix}"

    def claim_files(self) -> None:
        """Raise `UsageError` if this batch would replace the results of clips outside it."""
        indices = range(len(self._utterances))
        get_content_hash = functools.cache(
            lambda index: compute_content_hash(self._utterances[index])
        )
        for output in self._outputs:
            if output.combined_file_name:
                self._claim_file(output.combined_file_name, indices, get_content_hash)
                continue
            for index in indices:
                self._claim_file(self._get_file_name(output, index), [index], get_content_hash)

    def _claim_file(
        self, file_name: str, indices: Sequence[int], get_content_hash: Callable[[int], str]
    ) -> None:
        path = self._journal.output_directory / file_name
        content_hashes = self._journal.list_published_clips(file_name)
        if not os.path.lexists(path):
            self._journal.reassign_published(file_name, dict.fromkeys(content_hashes))
            return
        new_indices_by_name: dict[str, list[int]] = {}
        for index in indices:
            if self.clip_ids[index] not in content_hashes:
                name = _get_base_name(self._paths[index])
                new_indices_by_name.setdefault(name, []).append(index)
        new_ids: dict[str, str | None] = {}
        for old_id in sorted(content_hashes.keys() - {self.clip_ids[index] for index in indices}):
            old_path = old_id.partition(_OCCURRENCE_SEPARATOR)[0]
            candidates = new_indices_by_name.get(_get_base_name(old_path), [])
            old_hash = content_hashes[old_id]
            if old_hash is None:
                matches = (i for i in candidates if _matches_label(self._paths[i], old_path))
            else:  # the clip may have been moved
                matches = (i for i in candidates if get_content_hash(i) == old_hash)
                old_path = os.path.normpath(os.path.join(self._real_directory, old_path))
            match = next(matches, None)
            if match is not None and (old_hash is None or not os.path.exists(old_path)):
                candidates.remove(match)
                new_ids[old_id] = self.clip_ids[match]
            elif self._journal.overwrite:
                new_ids[old_id] = None
            else:
                raise UsageError(
                    f"{path} holds the result of {old_path}, which is not an input of this run; "
                    "choose another output directory, or pass --overwrite to discard it"
                )
        self._journal.reassign_published(file_name, new_ids)

    def publish_clip(
        self, index: int, key: str, content_hash: str, entries: Mapping[str, Entry]
    ) -> dict[str, Entry]:
        """Record a clip's entries, and move its files into place. Return the recorded entries.

        A failure never replaces a result, and an incomplete result never replaces a complete one.
        """
        clip_id = self.clip_ids[index]
        recorded_entries, published_entries = {}, []
        for output in self._outputs:
            file_name = self._get_file_name(output, index)
            entry = (entries.get(output.name) or entries[REMAINING_OUTPUTS]).copy()
            previous_entry = self._journal.get_published(file_name, clip_id)
            if previous_entry and _rank_entry(previous_entry) > _rank_entry(entry):
                entry = {"error": entry["error"], "kept_previous_result": True}
            elif staged_name := entry.pop("staged", None):
                try:
                    entry["digest"] = self._journal.commit_file(staged_name, file_name)
                    entry["file"] = file_name
                except LipreadError as error:
                    entry["error"] = str(error)
            recorded_entries[output.name] = entry
            if _rank_entry(entry):
                published_entries.append(PublishedEntry(file_name, clip_id, content_hash, entry))
        self._journal.record_clip(key, recorded_entries, published_entries)
        return recorded_entries

    def write_combined_files(self, keys: Sequence[str]) -> int:
        """Write the files that hold every clip. Return the number of clips that failed."""
        failures, failed_indices = [], set()
        for output in self._outputs:
            for index, entry in enumerate(self.iter_entries(output, keys)):
                if "error" in entry:
                    failed_indices.add(index)
                    details = {name: entry.get(name) for name in ("error", "kept_previous_result")}
                    fields = {"path": self._paths[index], "output": output.name, **details}
                    failures.append({name: value for name, value in fields.items() if value})
            if file_name := output.combined_file_name:
                has_results = bool(self._journal.list_published_clips(file_name))
                # With --overwrite, the file may hold results that the journal does not list.
                if has_results or not self._is_foreign_file(file_name):
                    self.write_file(file_name, self._format_rows(output, file_name, keys))
        self.write_file(FAILURES_FILE_NAME, (json.dumps(failure) + "\n" for failure in failures))
        return len(failed_indices)

    def _is_foreign_file(self, file_name: str) -> bool:
        path = self._journal.output_directory / file_name
        return os.path.lexists(path) and not self._journal.owns_file(file_name)

    def iter_entries(self, output: StepOutput, keys: Sequence[str]) -> Iterator[Entry]:
        """Yield this run's entry for each clip."""
        for key in keys:
            yield self._journal.get_entry(key, output.name) or {}

    def _format_rows(
        self, output: StepOutput, file_name: str, keys: Sequence[str]
    ) -> Iterator[str]:
        output_format = output.step.output_format
        labels = output_format.label_inputs(self._paths)
        yield output_format.header
        for clip_id, label, entry in zip(
            self.clip_ids, labels, self.iter_entries(output, keys), strict=True
        ):
            if published := self._journal.get_published(file_name, clip_id):
                # A reused result may come from a run in another working directory.
                yield relabel_rows(
                    output_format.suffix, published["text"], published["label"], label
                )
            else:
                yield output_format.format_failure(label, Failure(entry["error"]))

    def write_file(self, file_name: str, lines: Iterable[str]) -> None:
        staged_name = uuid.uuid4().hex
        with open_atomic(self._journal.staging_directory / staged_name) as file:
            file.writelines(line.encode() for line in lines)
        self._journal.commit_file(staged_name, file_name)


def _rank_entry(entry: Entry) -> int:
    """Return 2 for a complete result, 1 for an incomplete one, and 0 for a failure."""
    if "error" not in entry:
        return 2
    return int(not entry.keys().isdisjoint(("text", "file", "staged")))


def _get_base_name(path: str) -> str:
    """Return the part of a file name that its stem and its CTM recording ID share with it."""
    return format_ctm_field(PurePath(path).name.partition(".")[0])


def _matches_label(path: str, label: str) -> bool:
    """Return whether `label`, a stem or a path from an unknown directory, can refer to `path`."""
    absolute_path = Path(os.path.abspath(path))
    if label in (absolute_path.stem, format_ctm_field(absolute_path.stem)):
        return True
    label_parts = tuple(part for part in PurePath(label).parts if part != "..")
    return absolute_path.parts[-len(label_parts) :] == label_parts
