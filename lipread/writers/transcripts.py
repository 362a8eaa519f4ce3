"""Transcript formats: text, JSON, SRT, WebVTT, CTM, TextGrid, CSV and TSV."""

import bisect
import html
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from lipread.core.errors import UsageError
from lipread.core.results import Failure, Span, Transcript
from lipread.core.types import Seconds
from lipread.text.lexicon import DIGITS
from lipread.text.numbers import NUMERIC_WORDS
from lipread.writers.escaping import escape_control_characters, escape_csv_formula
from lipread.writers.formats import JSON_FORMAT, OutputFormat, format_table_rows, format_textgrid
from lipread.writers.row_labels import format_ctm_field, format_row_prefix

_COLUMNS = ("path", "word", "digit", "start", "end", "confidence", "error")


def check_alternatives_format(format_name: str, alternatives: int | None) -> None:
    if alternatives and format_name not in ("text", "json"):
        raise UsageError(f"alternatives need the text or json format, got {format_name!r}")


def build_transcript_json(path: str, transcript: Transcript) -> dict[str, object]:
    return {"path": path, **transcript.to_dict()}


def _get_cues(transcript: Transcript) -> list[Span]:
    """Return one span for each number, grammar sentence or enrolled phrase."""
    if transcript.vocabulary == "phrases":
        return [Span(word.start, word.end, word.word) for word in transcript.words]
    if transcript.vocabulary == "sentence":
        return [Span(segment.start, segment.end, segment.text) for segment in transcript.segments]
    return [Span(segment.start, segment.end, segment.digits) for segment in transcript.segments]


def _format_line(transcript: Transcript, text: str) -> str:
    return escape_control_characters(f"{transcript.talker}: {text}" if transcript.talker else text)


def _format_text(_path: str, transcript: Transcript) -> str:
    if not transcript.alternatives:
        return "".join(f"{_format_line(transcript, cue.value)}\n" for cue in _get_cues(transcript))
    lines = []
    for alternative in transcript.alternatives:
        text = alternative.digits if transcript.vocabulary == "digits" else alternative.text
        lines.append(f"{_format_line(transcript, text)}\t{alternative.probability:g}\n")
    return "".join(lines)


def _format_labeled_text(path: str, transcript: Transcript) -> str:
    lines = _format_text(path, transcript).splitlines() or [""]
    return "".join(f"{format_row_prefix('.txt', path)}{line}\n" for line in lines)


def _format_timestamp(time: Seconds, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}{decimal_mark}{milliseconds:03}"


def _format_subtitles(
    transcript: Transcript, decimal_mark: str, escape: Callable[[str], str]
) -> str:
    return "".join(
        f"{number}\n"
        f"{_format_timestamp(cue.start, decimal_mark)} --> "
        f"{_format_timestamp(cue.end, decimal_mark)}\n"
        f"{escape(_format_line(transcript, cue.value))}\n\n"
        for number, cue in enumerate(_get_cues(transcript), 1)
    )


def _escape_srt_markup(text: str) -> str:
    """SRT has no entities, so an invisible character stops players from parsing a tag."""
    return re.sub(r"<(?=.*>)|\{(?=.*\})", "\\g<0>\N{WORD JOINER}", text)


def _format_srt(_path: str, transcript: Transcript) -> str:
    return _format_subtitles(transcript, ",", _escape_srt_markup)


def _format_vtt(_path: str, transcript: Transcript) -> str:
    return _format_subtitles(transcript, ".", lambda text: html.escape(text, quote=False))


def _format_ctm(label: str, transcript: Transcript) -> str:
    return "".join(
        f"{format_row_prefix('.ctm', label)}1 {word.start:.2f} {word.end - word.start:.2f} "
        f"{format_ctm_field(word.word)} {word.confidence:.3f}\n"
        for word in transcript.words
    )


def _label_ctm_inputs(paths: Sequence[str]) -> list[str]:
    """Return file names whose stems are distinct recording IDs, such as s1_take for s1/take.wav."""
    absolute_paths = [Path(os.path.abspath(path)) for path in paths]
    recording_ids = {path: format_ctm_field(path.stem) for path in absolute_paths}
    id_counts = Counter(name.casefold() for name in recording_ids.values())  # sclite ignores case
    colliding_paths = [
        path for path, name in recording_ids.items() if id_counts[name.casefold()] > 1
    ]
    used_ids = {name for name, count in id_counts.items() if count == 1}
    root = os.path.commonpath([path.parent for path in colliding_paths]) if colliding_paths else ""
    for path in colliding_paths:
        base_id = format_ctm_field("_".join(path.relative_to(root).with_suffix("").parts))
        recording_id, number = base_id, 1
        while recording_id.casefold() in used_ids:
            number += 1
            recording_id = f"{base_id}_{number}"
        used_ids.add(recording_id.casefold())
        recording_ids[path] = recording_id
    return [recording_ids[path] + path.suffix for path in absolute_paths]


def _format_textgrid(_path: str, transcript: Transcript) -> str:
    tiers = {
        "words": [
            Span(word.start, word.end, escape_control_characters(word.word))
            for word in transcript.words
        ],
        "numbers": [
            Span(segment.start, segment.end, segment.digits) for segment in transcript.segments
        ],
    }
    if transcript.talker:
        speaker = escape_control_characters(transcript.talker)
        tiers["talker"] = [Span(0.0, transcript.duration, speaker)]
    return format_textgrid(transcript.duration, tiers)


def _create_table_format(
    suffix: str, delimiter: str, columns: Sequence[str] = _COLUMNS
) -> OutputFormat[Transcript]:
    def format_rows(path: str, rows: Sequence[Mapping[str, object]]) -> str:
        path_cell = escape_csv_formula(path, "./")
        return format_table_rows(
            ([path_cell, *(_escape_cell(row.get(name)) for name in columns[1:])] for row in rows),
            delimiter,
        )

    def format_result(path: str, transcript: Transcript) -> str:
        rows = [
            word.to_dict() | {"digit": digits}
            for word, digits in zip(transcript.words, _assign_digits(transcript), strict=True)
        ]
        return format_rows(path, [row | {"talker": transcript.talker} for row in rows or [{}]])

    def format_failure(path: str, failure: Failure) -> str:
        return format_rows(path, [failure.to_dict()])

    header = format_table_rows([columns], delimiter)
    return OutputFormat(suffix, format_result, format_failure, header=header)


def _assign_digits(transcript: Transcript) -> list[str]:
    """Return digits for each word that concatenate to the transcript's.

    A number with words such as "twenty" has no digit per word, so its first word gets all of it.
    """
    digits = [DIGITS.get(word.word, "") for word in transcript.words]
    start_times = [word.start for word in transcript.words]
    for segment in transcript.segments:
        first, end = (
            bisect.bisect_left(start_times, time) for time in (segment.start, segment.end)
        )
        if first < end and "".join(digits[first:end]) != segment.digits:
            indices = range(first, end)
            index = next((i for i in indices if transcript.words[i].word in NUMERIC_WORDS), first)
            digits[first:end] = [segment.digits if i == index else "" for i in indices]
    return digits


def _escape_cell(value: object) -> object:
    return escape_csv_formula(value) if isinstance(value, str) else value


TRANSCRIPT_FORMATS: dict[str, OutputFormat[Transcript]] = {
    "text": OutputFormat(
        ".txt", _format_text, multi_input_format=OutputFormat(".txt", _format_labeled_text)
    ),
    "json": JSON_FORMAT,
    "srt": OutputFormat(".srt", _format_srt, supports_multiple_inputs=False),
    "vtt": OutputFormat(".vtt", _format_vtt, header="WEBVTT\n\n", supports_multiple_inputs=False),
    "ctm": OutputFormat(".ctm", _format_ctm, label_inputs=_label_ctm_inputs),
    "textgrid": OutputFormat(".TextGrid", _format_textgrid, supports_multiple_inputs=False),
    "csv": _create_table_format(".csv", ","),
    "tsv": _create_table_format(".tsv", "\t"),
}
# With a gallery, the tables have one more column.
SPEAKER_TRANSCRIPT_FORMATS = TRANSCRIPT_FORMATS | {
    "csv": _create_table_format(".csv", ",", (*_COLUMNS, "talker")),
    "tsv": _create_table_format(".tsv", "\t", (*_COLUMNS, "talker")),
}
