"""Text normalization: tokenization and digit extraction."""

import re
import unicodedata
from collections.abc import Iterable

from lipread.text.lexicon import DIGIT_WORDS, DIGITS


def tokenize_text(text: str) -> list[str]:
    """Split `text` into lowercase words. Numerals are spelled out one digit at a time."""
    normalized = (
        unicodedata.normalize("NFC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    )
    tokens = re.findall(r"\d|[^\W\d_]+(?:'[^\W\d_]+)*", normalized)
    return [DIGIT_WORDS[int(token)] if token.isdecimal() else token for token in tokens]


def extract_digits(words: Iterable[str]) -> str:
    """Return the digit words among `words` as a string of numerals."""
    return "".join(DIGITS.get(word, "") for word in words)
