"""The output format type, format selection, and serializers that several formats share."""

import csv
import io
import itertools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Generic, TypeVar

from lipread.core.errors import UsageError
from lipread.core.results import Failure, Span
from lipread.core.types import Seconds

Result = TypeVar("Result")

# Every other suffix selects "text".
_FORMAT_NAMES_BY_SUFFIX = {".jsonl": "json", ".ndjson": "json"} | {
    f".{name}": name for name in "json srt vtt ctm textgrid csv tsv xml dat".split()
}


@dataclass(frozen=True)
class OutputFormat(Generic[Result]):
    """A serialization of one result type. Its functions take the input's label and its result."""

    suffix: str
    format_result: Callable[[str, Result], str]
    format_failure: Callable[[str, Failure], str] = lambda _path, _failure: ""
    header: str = ""
    supports_multiple_inputs: bool = True  # in one file
    multi_input_format: "OutputFormat[Result] | None" = None  # used for such a file, if it differs
    label_inputs: Callable[[Sequence[str]], list[str]] = list  # by default, the label is the path

    def format_outcome(self, label: str, outcome: Result | Failure) -> str:
        if isinstance(outcome, Failure):
            return self.format_failure(label, outcome)
        return self.format_result(label, outcome)


def get_output_format(
    formats: Mapping[str, OutputFormat[Result]], name: str, *, multiple_inputs: bool = False
) -> OutputFormat[Result]:
    """Look up a format; with `multiple_inputs`, its variant for several inputs in one file."""
    if name not in formats:
        raise UsageError(f"format must be one of {', '.join(formats)}, got {name!r}")
    output_format = formats[name]
    if not multiple_inputs:
        return output_format
    if not output_format.supports_multiple_inputs:
        raise UsageError(f"format {name} holds one clip; for several, pass a directory as --out")
    return output_format.multi_input_format or output_format


def infer_format_name(formats: Mapping[str, object], output_path: str) -> str:
    """Return the name of the format that the suffix of `output_path` stands for."""
    suffix = PurePath(output_path).suffix.lower()
    name = _FORMAT_NAMES_BY_SUFFIX.get(suffix, "text")
    if name not in formats:
        raise UsageError(
            f"this command cannot write {suffix}; its formats are {', '.join(formats)}. "
            "Choose another suffix, or pass --format"
        )
    return name


def format_json_line(path: str, result: Any) -> str:
    return json.dumps({"path": path, **result.to_dict()}) + "\n"


JSON_FORMAT: OutputFormat[Any] = OutputFormat(".json", format_json_line, format_json_line)


def format_table_rows(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


def format_textgrid(duration: Seconds, tiers: Mapping[str, Sequence[Span]]) -> str:
    """Serialize interval tiers in Praat's long text format."""
    end_time = max([duration, *(span.end for spans in tiers.values() for span in spans)])
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0"]
    lines += [f"xmax = {end_time}", "tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for tier_number, (name, spans) in enumerate(tiers.items(), 1):
        # Praat requires contiguous intervals, so the gaps get empty labels.
        labels = {span.start: span.value.replace('"', '""') for span in spans}
        boundaries = sorted(
            {0.0, end_time, *(time for span in spans for time in (span.start, span.end))}
        )
        lines += [f"    item [{tier_number}]:", '        class = "IntervalTier"']
        lines += [f'        name = "{name}"', "        xmin = 0", f"        xmax = {end_time}"]
        lines += [f"        intervals: size = {len(boundaries) - 1}"]
        for number, (start, end) in enumerate(itertools.pairwise(boundaries), 1):
            fields = f"xmin = {start}", f"xmax = {end}", f'text = "{labels.get(start, "")}"'
            lines += [f"        intervals [{number}]:", *(" " * 12 + field for field in fields)]
    return "\n".join(lines) + "\n"
