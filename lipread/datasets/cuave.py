"""CUAVE (Patterson and others 2002): one long video per speaker, with an HTK label file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from lipread.core.filesystem import read_bytes
from lipread.core.types import Seconds
from lipread.datasets.htk import parse_htk_labels
from lipread.datasets.utterance import TimedWord, Utterance

TICKS_PER_SECOND = 10_000_000
_VIDEO_SUFFIXES = (".mpg", ".mpeg", ".avi", ".mov", ".mp4")
_FRONTAL_SECTIONS = ("normal", "moving")
_DIGITS_PER_CLIP = 10
_MARGIN_SECONDS = 0.4


def read_cuave(files: Sequence[Path]) -> list[Utterance]:
    """Read the labeled frontal sections of the individual speakers, as clips of ten digits."""
    label_paths = {path.stem.lower(): path for path in files if path.suffix.lower() == ".lab"}
    return [
        Utterance(
            path, " ".join(word.word for word in words), f"cuave-{name}", words=words, span=span
        )
        for path in files
        if path.suffix.lower() in _VIDEO_SUFFIXES and (name := path.stem.lower()) in label_paths
        for section in _read_sections(label_paths[name])
        for span, words in _split_section(section)
    ]


def _read_sections(path: Path) -> Iterator[tuple[TimedWord, ...]]:
    text = read_bytes(path).decode("utf-8-sig", "replace").lower()
    if not text.lstrip().startswith("#normal"):
        return  # a label file of another corpus
    for heading, *lines in map(str.splitlines, filter(None, text.split("#")[1:])):
        if heading.startswith(_FRONTAL_SECTIONS):
            yield parse_htk_labels(lines, TICKS_PER_SECOND, path)


def _split_section(
    words: Sequence[TimedWord],
) -> Iterator[tuple[tuple[Seconds, Seconds], tuple[TimedWord, ...]]]:
    """Yield each clip's span, and its words timed from the start of that span."""
    for first_index in range(0, len(words), _DIGITS_PER_CLIP):
        next_index = first_index + _DIGITS_PER_CLIP
        clip_words = words[first_index:next_index]
        previous_end = words[first_index - 1].end if first_index else 0.0
        start = max(clip_words[0].start - _MARGIN_SECONDS, previous_end)
        end = clip_words[-1].end + _MARGIN_SECONDS
        if next_index < len(words):
            end = min(end, words[next_index].start)
        shifted = (
            TimedWord(word.word, word.start - start, word.end - start) for word in clip_words
        )
        yield (start, end), tuple(shifted)
