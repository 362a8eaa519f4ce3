"""Aligning hypotheses with references, and estimating rates with confidence intervals."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import jiwer
import numpy as np

from lipread.text.lexicon import DIGITS, HOMOPHONES

HOMOPHONE_MARK = "~"
_Z_SCORE = 1.96  # all intervals are at 95%
_BOOTSTRAP_RESAMPLES = 1000
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Rate:
    """`count` over `total`, with a 95% interval. The last three fields are None if `total` is 0."""

    count: int
    total: int
    value: float | None
    low: float | None
    high: float | None


def align_digits(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    """Return the pairs of a minimum-edit alignment, with "" for an insertion or a deletion."""
    if not reference or not hypothesis:
        return [(digit, "") for digit in reference] + [("", digit) for digit in hypothesis]
    pairs: list[tuple[str, str]] = []
    for chunk in jiwer.process_characters(reference, hypothesis).alignments[0]:
        pairs += itertools.zip_longest(
            reference[chunk.ref_start_idx : chunk.ref_end_idx],
            hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx],
            fillvalue="",
        )
    return pairs


def align_digit_words(
    reference_words: Sequence[str], hypothesis: str, *, homophones: bool
) -> list[tuple[str, str]]:
    """Align the digits among `reference_words` with the digit string `hypothesis`.

    With `homophones`, a word such as "to" may be recognized as 2 or omitted. Such a digit is
    paired with `HOMOPHONE_MARK`, and counts as neither correct nor an error.
    """

    def align_with(homophone_indices: set[int]) -> list[tuple[str, str]]:
        indices = [
            index
            for index, word in enumerate(reference_words)
            if word in DIGITS or index in homophone_indices
        ]
        reference = "".join((DIGITS | HOMOPHONES)[reference_words[index]] for index in indices)
        remaining_indices = iter(indices)
        pairs = []
        for expected, actual in align_digits(reference, hypothesis):
            is_homophone = bool(expected) and next(remaining_indices) in homophone_indices
            pairs.append(
                (HOMOPHONE_MARK if is_homophone and expected == actual else expected, actual)
            )
        return pairs

    accepted: set[int] = set()
    best_pairs = align_with(accepted)
    for index, word in enumerate(reference_words):
        if homophones and word in HOMOPHONES:
            pairs = align_with(accepted | {index})
            if count_errors(pairs) < count_errors(best_pairs):
                accepted.add(index)
                best_pairs = pairs
    return best_pairs


def count_errors(pairs: Sequence[tuple[str, str]]) -> int:
    """Count the substitutions, deletions and insertions in an alignment."""
    return sum(expected not in (actual, HOMOPHONE_MARK) for expected, actual in pairs)


def count_word_errors(reference_words: Sequence[str], hypothesis_words: Sequence[str]) -> int:
    """Return the edit distance between two word sequences."""
    if not reference_words or not hypothesis_words:
        return len(reference_words) + len(hypothesis_words)
    output = jiwer.process_words(" ".join(reference_words), " ".join(hypothesis_words))
    return output.substitutions + output.deletions + output.insertions


def estimate_proportion(count: int, total: int) -> Rate:
    """Return a proportion with its Wilson (1927) score interval."""
    if not total:
        return Rate(count, total, None, None, None)
    denominator = total + _Z_SCORE**2
    center = (count + _Z_SCORE**2 / 2) / denominator
    radius = _Z_SCORE * math.sqrt(count * (total - count) / total + _Z_SCORE**2 / 4) / denominator
    return Rate(count, total, count / total, max(center - radius, 0.0), min(center + radius, 1.0))


def estimate_error_rate(error_counts: Sequence[int], reference_lengths: Sequence[int]) -> Rate:
    """Pool the clips' errors over their reference lengths.

    Errors within a clip are correlated, so the interval is a bootstrap over clips. The bootstrap
    degenerates when errors are very few, so the interval is never narrower than Wilson's.
    """
    count, total = sum(error_counts), sum(reference_lengths)
    wilson = estimate_proportion(min(count, total), total)
    if wilson.low is None or wilson.high is None:
        return Rate(count, total, None, None, None)
    # Resampling clips is a multinomial draw over the distinct (errors, length) pairs.
    table = np.column_stack([error_counts, reference_lengths])
    pairs, frequencies = np.unique(table, axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    sums = rng.multinomial(len(table), frequencies / len(table), _BOOTSTRAP_RESAMPLES) @ pairs
    low, high = np.quantile(sums[:, 0] / sums[:, 1].clip(1), (0.025, 0.975)).tolist()
    return Rate(count, total, count / total, min(low, wilson.low), max(high, wilson.high))


def compute_calibration_error(
    confidences: Sequence[float], is_correct: Sequence[bool]
) -> float | None:
    """Return the expected calibration error over ten equal-width bins; None without data."""
    if not confidences:
        return None
    values = np.array(confidences)
    bins = np.minimum(values * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    gaps = np.bincount(bins, values - np.array(is_correct))
    return float(np.abs(gaps).sum() / len(confidences))
