"""Manifests: JSON Lines or CSV, with one clip per row."""

import csv
import io
import json
import math
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

import charset_normalizer
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import from_json

from lipread.core.errors import CorpusError, format_validation_error
from lipread.core.filesystem import IMAGE_SUFFIXES, MEDIA_SUFFIXES, read_bytes
from lipread.core.types import Seconds
from lipread.datasets.utterance import TimedPhone, TimedWord, Utterance

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods; .xls
_DELIMITERS = ",;\t"
_MAX_TITLE_LINES = 20
_MISSING_VALUES = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
_SCIENTIFIC_NOTATION = re.compile(r"\d[.,]?\d*[eE]\+\d+")
_INTEGER_AS_FLOAT = re.compile(r"\d+\.0")  # how pandas writes a column that has an empty cell
_AMBIGUOUS_DECIMAL = re.compile(r"\d+[.,]00|\d\d+,0")


class _ManifestRow(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    path: str = Field(min_length=1)
    text: str | StrictInt | None = None
    speaker: str | StrictInt = ""
    split: str | StrictInt = ""
    start: Seconds | None = Field(None, ge=0)
    end: Seconds | None = None
    words: tuple[TimedWord, ...] = ()
    phones: tuple[TimedPhone, ...] = ()

    @field_validator("words", "phones", mode="before")
    @classmethod
    def _parse_labels(cls, value: object, info: ValidationInfo) -> object:
        """Accept JSON in a CSV cell, and each label as an object or as [label, start, end]."""
        labels = from_json(value) if isinstance(value, str) else value
        if not isinstance(labels, list):
            return labels
        keys = ("word" if info.field_name == "words" else "phone", "start", "end")
        return [
            dict(zip(keys, label, strict=False)) if isinstance(label, list) else label
            for label in labels
        ]

    @field_validator("text", "speaker", "split", mode="before")
    @classmethod
    def _restore_integer(cls, value: object) -> object:
        return str(value).removesuffix(".0") if _INTEGER_AS_FLOAT.fullmatch(str(value)) else value

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.end is not None and self.end <= (self.start or 0):
            raise ValueError(
                f"end must be greater than start, got {self.start or 0} and {self.end}"
            )
        for name, labels in (("word", self.words), ("phone", self.phones)):
            if any(not 0 <= label.start <= label.end for label in labels):
                raise ValueError(f"a {name}'s start and end are out of order")
        if _SCIENTIFIC_NOTATION.fullmatch(str(self.text)):
            raise ValueError(
                f"a spreadsheet has rounded the digits to {self.text}; format that column as text"
            )
        if _AMBIGUOUS_DECIMAL.fullmatch(str(self.text)):
            raise ValueError(
                f"text {self.text} is ambiguous; write only the spoken digits, in a column "
                "formatted as text"
            )
        return self

    def to_utterance(self, directory: Path) -> Utterance:
        has_span = bool(self.start or self.end)
        return Utterance(
            directory / self.path.replace("\\", "/"),
            "" if self.text is None else str(self.text),
            str(self.speaker),
            unicodedata.normalize("NFKC", str(self.split)).lower().removesuffix("."),
            words=self.words,
            span=(self.start or 0.0, self.end or math.inf) if has_span else None,
            phones=self.phones,
            has_transcript=self.text is not None,
        )


def read_manifest(path: Path) -> list[Utterance]:
    """Read a manifest. Its media paths are relative to its directory."""
    content = _read_content(path)
    parse_rows = _parse_json_rows if content.lstrip().startswith(("{", "[")) else _parse_csv_rows
    utterances = []
    for line_number, fields in parse_rows(path, content):
        try:
            row = _ManifestRow.model_validate(_normalize_fields(fields))
        except ValidationError as error:
            message = format_validation_error(error.errors())
            raise CorpusError(f"{path}, line {line_number}: {message}") from error
        utterances.append(row.to_utterance(path.parent))
    return utterances


def _read_content(path: Path) -> str:
    data = read_bytes(path)
    if data.startswith(_WORKBOOK_SIGNATURES):
        raise CorpusError(f"{path} is a spreadsheet workbook or an archive; save it as CSV")
    # The library's language heuristics misjudge file names and digits, so only validity counts.
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise CorpusError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    return io.StringIO(str(match), newline=None).read()


def _normalize_fields(fields: dict[str, object]) -> dict[str, object]:
    """Strip whitespace and drop absent values. An empty `text` is kept: it means silence."""
    normalized = {}
    for raw_name, raw_value in fields.items():
        name = raw_name.strip().lower()
        value = raw_value.strip() if isinstance(raw_value, str) else raw_value
        is_missing = value is None or (name != "speaker" and str(value) in _MISSING_VALUES)
        if not is_missing and (value != "" or name in ("path", "text")):
            normalized[name] = value
    return normalized


def _parse_json_rows(path: Path, content: str) -> Iterator[tuple[int, dict[str, object]]]:
    for line_number, line in enumerate(io.StringIO(content), 1):
        if line.strip():
            try:
                yield line_number, dict(json.loads(line).items())
            except (ValueError, AttributeError, RecursionError) as error:
                raise CorpusError(
                    f"{path}, line {line_number}: expected one JSON object per line"
                ) from error


def _parse_csv_rows(path: Path, content: str) -> Iterator[tuple[int, dict[str, object]]]:
    if not content.strip():
        return
    lines = io.StringIO(content).readlines()
    header_line, delimiter, header = _find_header(path, lines)
    reader = csv.reader(
        lines[header_line:], delimiter=delimiter, strict=True, skipinitialspace=True
    )
    line_number = header_line + 1  # where the next row starts
    try:
        for row in reader:
            _check_row(row, len(header), delimiter)
            if "".join(row).strip() and _normalize_header(row) != header:
                fields = dict(zip(header, row, strict=False))
                if delimiter != ",":  # the locales that use semicolons have a decimal comma
                    for name in fields.keys() & {"start", "end"}:
                        fields[name] = fields[name].replace(",", ".")
                yield line_number, {**fields}
            line_number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise CorpusError(
            f"{path}, line {line_number}: a quote is unclosed or misplaced ({error})"
        ) from error
    except ValueError as error:
        raise CorpusError(f"{path}, line {line_number}: {error}") from error


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, delimiter and column names. Lines above it are titles."""
    for line_number, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                header = _normalize_header(cells)
                if header.count("path") == header.count("text") == 1:
                    return line_number, delimiter, header
    raise CorpusError(f"{path}: expected a header row with one path and one text column")


def _normalize_header(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _check_row(row: list[str], column_count: int, delimiter: str) -> None:
    if "".join(row[column_count:]).strip():
        raise ValueError("more cells than the header has; put quotes around the text")
    # Two stray quotes form a valid multi-line cell that contains the rows between them.
    for cell in row:
        for line in cell.split("\n")[1:]:
            suffixes = {os.path.splitext(part.strip())[1].lower() for part in line.split(delimiter)}
            if delimiter in line and suffixes & (MEDIA_SUFFIXES | IMAGE_SUFFIXES):
                raise csv.Error("a cell contains the next row")
