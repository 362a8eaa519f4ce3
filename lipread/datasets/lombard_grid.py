"""Lombard GRID (Alghamdi and others 2018): front/s2_l_bbim3a.mov, with audio/ and alignment/."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from lipread.core.errors import CorpusError
from lipread.core.filesystem import read_text
from lipread.datasets.grid import CLIP_NAME_PATTERN, decode_clip_name
from lipread.datasets.utterance import TimedPhone, TimedWord, Utterance

# The published phone times precede the audio by this median, measured against PocketSphinx.
ALIGNMENT_OFFSET_SECONDS = 0.125
# A misread sentence has a longer name, and is therefore skipped.
_CLIP_PATTERN = re.compile(rf"(s\d+)_[lp]_({CLIP_NAME_PATTERN.pattern})")


def read_lombard_grid(files: Sequence[Path]) -> list[Utterance]:
    """Read the frontal views among `files`."""
    sidecar_paths = {path.name: path for path in files if path.suffix in (".wav", ".json")}
    utterances = []
    for path in files:
        match = _CLIP_PATTERN.fullmatch(path.stem)
        if match and path.suffix == ".mov" and "side" not in path.absolute().parts[-3:]:
            text = decode_clip_name(match[2])
            alignment_path = sidecar_paths.get(f"{path.stem}.json")
            words, phones = _read_alignment(alignment_path, text) if alignment_path else ((), ())
            utterances.append(
                Utterance(
                    path,
                    text,
                    f"lombard-{match[1]}",
                    words=words,
                    phones=phones,
                    audio_path=sidecar_paths.get(f"{path.stem}.wav"),
                )
            )
    return utterances


def _read_alignment(path: Path, text: str) -> tuple[tuple[TimedWord, ...], tuple[TimedPhone, ...]]:
    """Return the timed words and phones, or neither if they do not match `text`.

    A phone's label ends in its position in the word: B(egin), I(nside), E(nd) or S(ingle).
    """
    phones, word_starts, word_ends = [], [], []
    try:
        (entries,) = json.loads(read_text(path)).values()
        for entry in entries:
            phone, _, position = entry["phone"].lower().partition("_")
            if phone == "sil":
                continue
            start = float(entry["offset"]) + ALIGNMENT_OFFSET_SECONDS
            end = start + float(entry["duration"])
            phones.append(TimedPhone(phone, start, end))
            if position in ("b", "s"):
                word_starts.append(start)
            if position in ("e", "s"):
                word_ends.append(end)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CorpusError(f"{path}: expected one list of phone, offset and duration") from error
    words = text.split()
    if not len(words) == len(word_starts) == len(word_ends):
        return (), ()
    return tuple(map(TimedWord, words, word_starts, word_ends)), tuple(phones)
