"""Pronunciation lookup: custom entries, then the built-in lexicon, then CMUdict."""

import functools
import gzip
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from lipread.core.errors import UsageError
from lipread.text.lexicon import PHONES, PRONUNCIATIONS, Phones
from lipread.text.normalization import tokenize_text

# The unmodified cmudict.dict of Carnegie Mellon University; see cmudict.LICENSE beside it.
CMUDICT_PATH = Path(__file__).parent.parent / "assets" / "cmudict.dict.gz"
_MAX_LISTED_WORDS = 8


def format_pronunciation_hint(example: str) -> str:
    """Return a `hint` for `get_pronunciations`. In `example`, {} is the word, PHONES its phones."""
    return f"give its ARPAbet phones, as in {example}".replace("PHONES", "L IH P R IY D")


def get_pronunciations(
    words: Iterable[str], custom_pronunciations: Mapping[str, str], hint: str
) -> dict[str, list[Phones]]:
    """Return a lexicon that covers `words`.

    Raises a UsageError that ends in `hint`, formatted with the first unknown word.
    """
    lexicon = PRONUNCIATIONS | {
        " ".join(tokenize_text(word)): [_parse_phones(word, phones)]
        for word, phones in custom_pronunciations.items()
    }
    lookup_keys = {word: _remove_accents(word) for word in words if word not in lexicon}
    entries = _search_cmudict(frozenset(lookup_keys.values())) if lookup_keys else {}
    if unknown_words := [word for word, key in lookup_keys.items() if key not in entries]:
        listing = ", ".join(f"'{word}'" for word in unknown_words[:_MAX_LISTED_WORDS])
        if len(unknown_words) > _MAX_LISTED_WORDS:
            listing += ", ..."
        raise UsageError(
            f"not in the pronouncing dictionary: {listing}; {hint.format(unknown_words[0])}"
        )
    return lexicon | {word: entries[key] for word, key in lookup_keys.items()}


def _parse_phones(word: str, transcription: str) -> Phones:
    phones = tuple(phone.rstrip("012") for phone in transcription.upper().split())
    if not phones or set(phones) - set(PHONES):
        raise UsageError(f"the phones of {word!r} must be among these: {' '.join(PHONES)}")
    return phones


def _remove_accents(word: str) -> str:
    decomposed = unicodedata.normalize("NFKD", word)
    return "".join(character for character in decomposed if not unicodedata.combining(character))


@functools.lru_cache(maxsize=64)
def _search_cmudict(words: frozenset[str]) -> dict[str, list[Phones]]:
    """Search the dictionary as text, which is much faster than parsing all its entries."""
    entries = defaultdict(list)
    pattern = rf"\n({'|'.join(map(re.escape, words))})(?:\(\d\))? ([^#\n]+)"
    for word, transcription in re.findall(pattern, _load_cmudict()):
        entries[word].append(_parse_phones(word, transcription))
    return dict(entries)


@functools.cache
def _load_cmudict() -> str:
    return "\n" + gzip.decompress(CMUDICT_PATH.read_bytes()).decode()
