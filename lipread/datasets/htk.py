"""HTK label files: one start, end and word per line."""

from collections.abc import Iterable
from pathlib import Path

from lipread.core.errors import CorpusError
from lipread.datasets.utterance import TimedWord

_SILENCE_LABELS = ("sil", "sp")


def parse_htk_labels(
    lines: Iterable[str], ticks_per_second: int, path: Path
) -> tuple[TimedWord, ...]:
    """Return the words in `lines`, without silences. `path` is used in error messages."""
    try:
        return tuple(
            TimedWord(word, int(start) / ticks_per_second, int(end) / ticks_per_second)
            for start, end, word in filter(None, map(str.split, lines))
            if word not in _SILENCE_LABELS
        )
    except (OverflowError, ValueError) as error:
        raise CorpusError(f"{path}: expected lines of start, end and word") from error
