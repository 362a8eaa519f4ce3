"""GRID (Cooke and others 2006) in its published layout: s1/bbaf2n.mpg and bbaf2n.align."""

import re
from collections.abc import Sequence
from pathlib import Path

from lipread.core.filesystem import read_text
from lipread.datasets.htk import parse_htk_labels
from lipread.datasets.utterance import TimedWord, Utterance
from lipread.text.lexicon import DIGIT_WORDS
from lipread.text.normalization import tokenize_text

TICKS_PER_SECOND = 25_000
# A clip's name encodes its sentence with one character per word.
SENTENCE_SLOTS = (
    {word[0]: word for word in ("bin", "lay", "place", "set")},
    {word[0]: word for word in ("blue", "green", "red", "white")},
    {word[0]: word for word in ("at", "by", "in", "with")},
    {letter: letter for letter in "abcdefghijklmnopqrstuvxyz"},
    dict(zip("z123456789", DIGIT_WORDS, strict=True)),
    {word[0]: word for word in ("again", "now", "please", "soon")},
)
CLIP_NAME_PATTERN = re.compile("".join(f"[{''.join(slot)}]" for slot in SENTENCE_SLOTS))


def read_grid(files: Sequence[Path]) -> list[Utterance]:
    """Read the GRID clips among `files`. A clip that is present in two qualities is read once."""
    # One release files alignments under the wrong speaker, so they are matched by name alone.
    alignment_paths = {path.stem: path for path in files if path.suffix == ".align"}
    video_paths = {
        (_get_speaker(path), path.stem): path
        for path in files
        if path.suffix == ".mpg" and CLIP_NAME_PATTERN.fullmatch(path.stem)
    }
    return [
        Utterance(
            path, decode_clip_name(name), speaker, words=_read_alignment(alignment_paths.get(name))
        )
        for (speaker, name), path in video_paths.items()
    ]


def decode_clip_name(name: str) -> str:
    """Return the sentence that a name such as "bbaf2n" encodes."""
    return " ".join(slot[key] for slot, key in zip(SENTENCE_SLOTS, name, strict=True))


def is_grid_sentence(text: str) -> bool:
    words = tokenize_text(text)
    return len(words) == len(SENTENCE_SLOTS) and all(
        word in slot.values() for word, slot in zip(words, SENTENCE_SLOTS, strict=True)
    )


def _get_speaker(path: Path) -> str:
    matches = (re.match(r"s\d+", directory.name) for directory in path.absolute().parents)
    return next((match[0] for match in matches if match), path.parent.name)


def _read_alignment(path: Path | None) -> tuple[TimedWord, ...]:
    return parse_htk_labels(read_text(path).splitlines(), TICKS_PER_SECOND, path) if path else ()
