"""The input label that starts every row of a file with the results of several inputs."""

import csv
import json
import re
from pathlib import PurePath

from lipread.writers.escaping import escape_control_characters, escape_csv_formula
from lipread.writers.formats import format_table_rows

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_JSON_PREFIX = '{"path": '


def format_ctm_field(text: str) -> str:
    """Replace whitespace, which separates fields, and semicolons, which start comments."""
    return re.sub(r"[\s;]", "_", escape_control_characters(text))


def format_row_prefix(suffix: str, label: str) -> str:
    """Return the text that starts each row of `label` in the format with this `suffix`."""
    if suffix == ".json":
        return _JSON_PREFIX + json.dumps(label)
    if suffix == ".ctm":
        return format_ctm_field(PurePath(label).stem) + " "
    if suffix in _DELIMITERS:
        cells = [escape_csv_formula(label, "./"), ""]
        return format_table_rows([cells], _DELIMITERS[suffix]).removesuffix("\n")
    return escape_control_characters(label) + "\t"


def parse_row_label(suffix: str, row: str) -> str:
    """Return the label of `row`, or "" if the row is not in the format with this `suffix`."""
    try:
        if suffix == ".json":
            return str(json.JSONDecoder().raw_decode(row.removeprefix(_JSON_PREFIX))[0])
        if suffix in _DELIMITERS:
            return next(csv.reader([row], delimiter=_DELIMITERS[suffix]))[0]
    except (csv.Error, IndexError, ValueError):
        return ""
    return row.partition(" " if suffix == ".ctm" else "\t")[0]


def relabel_rows(suffix: str, rows: str, old_label: str, new_label: str) -> str:
    old_prefix = re.escape(format_row_prefix(suffix, old_label))
    return re.sub(f"(?m)^{old_prefix}", lambda _: format_row_prefix(suffix, new_label), rows)
