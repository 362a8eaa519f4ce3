"""Inverse text normalization: spoken numbers to the digits that a person would write.

Dictated numbers are sequences of groups, each of which is a digit, a repeated digit or a cardinal:
"fifty six thirty two" is 56 32, and "one eight hundred double five" is 1 800 55.
"""

from collections.abc import Iterable, Iterator, Sequence

from lipread.core.types import Seconds
from lipread.text.lexicon import DIGIT_WORDS, DIGITS, REPEAT_COUNTS, Phones

PAUSE = ","  # a token: "twenty, one" is 201
MIN_GROUP_PAUSE_SECONDS = 0.4
CONJUNCTION = "and"
NOUGHT = "nought"
# These words have no units of their own, and are not part of the training vocabulary.
EXTRA_PRONUNCIATIONS: dict[str, list[Phones]] = {
    CONJUNCTION: [("AE", "N", "D"), ("AH", "N", "D"), ("AH", "N")],
    NOUGHT: [("N", "AO", "T")],
}

SINGLE_DIGITS = DIGITS | {NOUGHT: "0"}
_UNITS = {word: value for value, word in enumerate(DIGIT_WORDS) if value}
_TEEN_WORDS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
TEENS = {word: value for value, word in enumerate(_TEEN_WORDS.split(), 10)}
_TENS_WORDS = "twenty thirty forty fifty sixty seventy eighty ninety"
TENS = {word: 10 * value for value, word in enumerate(_TENS_WORDS.split(), 2)}
MULTIPLIERS = {"hundred": 100, "thousand": 1000}
NUMERIC_WORDS = frozenset((*SINGLE_DIGITS, *TEENS, *TENS, *MULTIPLIERS))


def convert_to_digits(words: Iterable[str]) -> str:
    """Return the numerals of all numbers among `words`. Any other word ends a group."""
    return "".join(digits for digits, _ in _split_groups(words))


def spell_out_digits(words: Iterable[str]) -> list[str]:
    """Replace each number with single digits: "bay twenty one" becomes "bay two one"."""
    spelled = []
    for digits, group in _split_groups(words):
        if (digits and group[0] not in DIGITS) or len(group) > 1:
            spelled += [DIGIT_WORDS[int(digit)] for digit in digits]
        else:
            spelled += group
    return spelled


def insert_pauses(timed_words: Iterable[tuple[str, Seconds, Seconds]]) -> list[str]:
    """Return the words of (word, start, end) triples, with PAUSE at each group pause."""
    tokens, previous_end = [], None
    for word, start, end in timed_words:
        if previous_end is not None and round(start - previous_end, 2) >= MIN_GROUP_PAUSE_SECONDS:
            tokens.append(PAUSE)
        tokens.append(word)
        previous_end = end
    return tokens


def _split_groups(words: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield (digits, words) for each group, and ("", [word]) for each other word."""
    tokens = _remove_bridged_pauses(list(words))
    index = 0
    while index < len(tokens):
        word, following = tokens[index], _get_token(tokens, index + 1)
        if word in REPEAT_COUNTS and following in SINGLE_DIGITS:
            digits, end = SINGLE_DIGITS[following] * REPEAT_COUNTS[word], index + 2
        else:
            value, end = _parse_cardinal(tokens, index, list(MULTIPLIERS))
            digits = str(value) if value else SINGLE_DIGITS.get(word, "")
            end = max(end, index + 1)
        yield digits, tokens[index:end]
        index = end


def _remove_bridged_pauses(tokens: list[str]) -> list[str]:
    """Drop the pauses next to a word that must attach across them, as in "four, hundred"."""
    return [
        token
        for index, token in enumerate(tokens)
        if token != PAUSE
        or not (
            _get_token(tokens, index + 1) in (*MULTIPLIERS, CONJUNCTION)
            or _get_token(tokens, index - 1) in (*REPEAT_COUNTS, CONJUNCTION)
        )
    ]


def _parse_cardinal(tokens: Sequence[str], start: int, multipliers: list[str]) -> tuple[int, int]:
    """Return the value of the longest cardinal at `start` and its end, or (0, start).

    `multipliers` lists the multiplier words that it may contain, in ascending order.
    """
    if not multipliers:
        word, following = _get_token(tokens, start), _get_token(tokens, start + 1)
        if word in TENS and following in _UNITS:
            return TENS[word] + _UNITS[following], start + 2
        value = TENS.get(word) or TEENS.get(word) or _UNITS.get(word)
        return (value, start + 1) if value else (0, start)

    *lower_multipliers, multiplier = multipliers
    head, index = _parse_cardinal(tokens, start, lower_multipliers)
    if _get_token(tokens, index) != multiplier:
        return head, index
    value, index = (head or 1) * MULTIPLIERS[multiplier], index + 1
    has_conjunction = _get_token(tokens, index) == CONJUNCTION
    tail, end = _parse_cardinal(tokens, index + has_conjunction, lower_multipliers)
    following = _get_token(tokens, end)
    # In "eight hundred five five five", the first "five" starts a run of single digits.
    starts_digit_run = tail < 10 and not has_conjunction and following in SINGLE_DIGITS
    if not 0 < tail < MULTIPLIERS[multiplier] or following == multiplier or starts_digit_run:
        return value, index
    return value + tail, end


def _get_token(tokens: Sequence[str], index: int) -> str:
    return tokens[index] if 0 <= index < len(tokens) else ""
