"""Escaping of user-supplied text for terminals, line-based formats and spreadsheets."""

import re

# C0 and C1 controls, line and paragraph separators, bidirectional overrides, surrogates (from
# undecodable file names), and the two code points that XML forbids.
_UNSAFE_CHARACTERS = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def escape_control_characters(text: str) -> str:
    """Replace characters that could break a line or control a terminal with backslash escapes."""
    return _UNSAFE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_csv_formula(text: str, prefix: str = "'") -> str:
    """Prepend `prefix` to a cell that a spreadsheet would evaluate. For a path, pass "./"."""
    if text.lstrip().startswith(_FORMULA_PREFIXES):
        text = prefix + text
    return escape_control_characters(text)
