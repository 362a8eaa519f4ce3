"""Result destinations: standard output, one file, or a directory with one file per input."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Generic

from lipread.core.errors import LipreadError, UsageError
from lipread.core.filesystem import open_atomic, read_bytes
from lipread.core.overwrite import check_output_paths
from lipread.core.progress import logger
from lipread.core.results import Failure
from lipread.writers.escaping import escape_control_characters
from lipread.writers.formats import OutputFormat, Result, get_output_format, infer_format_name
from lipread.writers.row_labels import format_row_prefix, parse_row_label


class ResultDestination(Generic[Result]):
    """Writes the results of a command. The constructor validates, so create it before any work."""

    def __init__(
        self,
        formats: Mapping[str, OutputFormat[Result]],
        format_name: str | None,
        output: str | None,
        input_paths: Sequence[str],
        *,
        multiple_inputs: bool,
        protected_paths: Iterable[object] = (),
        overwrite: bool = False,
    ) -> None:
        """`output` is the value of --out. Without `format_name`, its suffix selects the format.

        Neither `input_paths` nor `protected_paths` can be overwritten.
        """
        self._overwrite = overwrite
        self._output_path: Path | None = None
        self._paths_per_input: list[Path] | None = None
        if output and _is_directory_output(output, multiple_inputs):
            if os.path.isfile(Path(output)):
                raise UsageError(f"{output} is a file, not a directory")
            self.format_name = format_name or "text"
            self._has_multiple_inputs = False
            self._format = get_output_format(formats, self.format_name)
            names = make_unique_names(input_paths)
            output_paths = self._paths_per_input = [
                Path(output, names[path] + self._format.suffix) for path in input_paths
            ]
        else:
            self.format_name = format_name or infer_format_name(formats, output or "")
            self._has_multiple_inputs = multiple_inputs
            self._format = get_output_format(
                formats, self.format_name, multiple_inputs=multiple_inputs
            )
            self._output_path = Path(output) if output else None
            output_paths = [Path(output)] if output else []
        self._labels = self._format.label_inputs(input_paths)
        check_output_paths(
            output_paths, "text", input_paths=[*input_paths, *protected_paths], overwrite=overwrite
        )

    def write(self, outcomes: Iterable[Result | Failure]) -> None:
        """Write one outcome per input, in input order."""
        labeled_outcomes = zip(self._labels, outcomes, strict=True)
        if self._paths_per_input is not None:
            for path, labeled_outcome in zip(self._paths_per_input, labeled_outcomes, strict=True):
                self._write_file(path, [labeled_outcome])
        elif self._output_path:
            self._write_file(self._output_path, list(labeled_outcomes))
        else:
            write_stdout(self._format.header)
            for label, outcome in labeled_outcomes:
                write_stdout(self._format.format_outcome(label, outcome))

    def _write_file(self, path: Path, outcomes: Sequence[tuple[str, Result | Failure]]) -> None:
        body = "".join(self._format.format_outcome(*pair) for pair in outcomes)
        content = self._format.header + body
        if all(isinstance(outcome, Failure) for _, outcome in outcomes):
            if not body or os.path.isfile(path):
                return
        elif not self._overwrite and self._would_lose_results(path, content, outcomes):
            logger.error(
                "%s was not replaced, because an input is now unreadable or incomplete; "
                "pass --overwrite to replace it",
                escape_control_characters(str(path)),
            )
            if self._output_path:
                write_stdout(content)
            return
        with open_atomic(path) as file:
            file.write(content.encode())

    def _would_lose_results(
        self, path: Path, content: str, outcomes: Sequence[tuple[str, Result | Failure]]
    ) -> bool:
        """Return whether `path` holds other rows than `content` for a failed or truncated input."""
        labels = [label for label, outcome in outcomes if not getattr(outcome, "complete", False)]
        if not labels or not os.path.isfile(path):
            return False
        old_rows = read_bytes(path).decode(errors="replace").splitlines()
        lost_rows = set(old_rows).difference(content.splitlines())
        if not self._has_multiple_inputs:
            return bool(lost_rows)
        # Compare file names, because the last run may have spelled the paths differently.
        suffix = self._format.suffix
        prefixes = (format_row_prefix(suffix, label) for label in labels)
        names = {PurePath(parse_row_label(suffix, prefix)).name for prefix in prefixes}
        return any(PurePath(parse_row_label(suffix, row)).name in names for row in lost_rows)


def _is_directory_output(output: str, multiple_inputs: bool) -> bool:
    if os.path.isdir(output) or output.endswith(("/", os.sep)):
        return True
    return multiple_inputs and not Path(output).suffix


def write_stdout(text: str) -> None:
    """Write to standard output and flush it."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # the reader has quit, and the command ends silently
    except OSError as error:
        raise LipreadError(f"cannot write to standard output: {error.strerror}") from error


def make_unique_names(paths: Sequence[str]) -> dict[str, str]:
    """Map each path to its stem, or, where stems collide, to its path from a common directory."""
    absolute_paths = {path: Path(os.path.abspath(path)) for path in paths}
    stem_counts = Counter(path.stem.casefold() for path in set(absolute_paths.values()))
    colliding_paths = {
        path for path in absolute_paths.values() if stem_counts[path.stem.casefold()] > 1
    }
    root = os.path.commonpath([path.parent for path in colliding_paths]) if colliding_paths else ""
    names = {
        path: absolute.relative_to(root).as_posix()
        if absolute in colliding_paths
        else absolute.stem
        for path, absolute in absolute_paths.items()
    }
    if len(set(names.values())) < len(set(absolute_paths.values())):
        raise UsageError("two inputs would get the same output name; rename one")
    return names
