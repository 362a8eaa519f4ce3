"""Output formats of a forced alignment."""

import functools

from lipread.core.results import Alignment, Span
from lipread.writers.formats import JSON_FORMAT, OutputFormat, format_table_rows, format_textgrid


def _get_tiers(alignment: Alignment) -> dict[str, tuple[Span, ...]]:
    return {"words": alignment.words, "phones": alignment.phones, "visemes": alignment.visemes}


def _format_words(_path: str, alignment: Alignment) -> str:
    return "".join(f"{word.start:.2f}\t{word.end:.2f}\t{word.value}\n" for word in alignment.words)


def _format_textgrid(_path: str, alignment: Alignment) -> str:
    return format_textgrid(alignment.duration, _get_tiers(alignment))


def _format_table(delimiter: str, _path: str, alignment: Alignment) -> str:
    rows = [
        (tier, span.start, span.end, span.value)
        for tier, spans in _get_tiers(alignment).items()
        for span in spans
    ]
    return format_table_rows([("tier", "start", "end", "value"), *rows], delimiter)


_create_single_input_format = functools.partial(
    OutputFormat[Alignment], supports_multiple_inputs=False
)
ALIGNMENT_FORMATS: dict[str, OutputFormat[Alignment]] = {
    "text": _create_single_input_format(".txt", _format_words),
    "json": JSON_FORMAT,
    "textgrid": _create_single_input_format(".TextGrid", _format_textgrid),
    "csv": _create_single_input_format(".csv", functools.partial(_format_table, ",")),
    "tsv": _create_single_input_format(".tsv", functools.partial(_format_table, "\t")),
}
