"""Loading a dataset from a manifest, a published corpus or a directory per label."""

from collections.abc import Collection, Sequence
from pathlib import Path

from lipread.core.constants import SAMPLE_RATE
from lipread.core.errors import CorpusError
from lipread.core.filesystem import MEDIA_SUFFIXES, find_media_files
from lipread.core.types import FloatArray
from lipread.datasets.cuave import read_cuave
from lipread.datasets.grid import read_grid
from lipread.datasets.lombard_grid import read_lombard_grid
from lipread.datasets.manifest import read_manifest
from lipread.datasets.ouluvs2 import read_ouluvs2
from lipread.datasets.utterance import Utterance
from lipread.media.reader import read_audio

MANIFEST_NAMES = ("manifest.jsonl", "manifest.csv")
_CORPUS_READERS = (read_grid, read_lombard_grid, read_cuave, read_ouluvs2)


def load_dataset(
    source: Path,
    *,
    splits: Collection[str] = (),
    allow_spans: bool = False,
    allow_unlabeled: bool = False,
    suffixes: Collection[str] = MEDIA_SUFFIXES,
) -> list[Utterance]:
    """Read a manifest, a directory with one, published corpora, or one subdirectory per label.

    `allow_spans` declares that the caller honors `Utterance.span`, and `allow_unlabeled` that it
    honors `Utterance.has_transcript`. Otherwise such utterances are a `CorpusError`.
    """
    # A workbook is listed so that it gets its own error, instead of being ignored.
    candidates = (source / name for name in (*MANIFEST_NAMES, "manifest.xlsx"))
    path = next(filter(Path.is_file, candidates), source)
    utterances = _read_directory(source, suffixes) if path.is_dir() else read_manifest(path)
    if not utterances:
        raise CorpusError(
            f"{source}: no labeled clips; expected a manifest, or a subdirectory per label"
        )
    utterances = select_splits(source, utterances, splits)
    for utterance in utterances:
        if utterance.span and not allow_spans:
            raise CorpusError(
                f"{source}: its clips are parts of longer recordings, which only train, "
                "evaluate and pipelines support"
            )
        if not utterance.has_transcript and not allow_unlabeled:
            raise CorpusError(f"{path}: the row for {utterance.path.name} has no text")
    return utterances


def select_splits(
    source: Path, utterances: Sequence[Utterance], splits: Collection[str]
) -> list[Utterance]:
    """Return the utterances in `splits`, or all if it is empty. `source` is for error messages."""
    requested = {split.lower() for split in splits}
    available = {utterance.split for utterance in utterances}
    if unknown := requested - available:
        names = ", ".join(sorted(filter(None, available))) or "none"
        raise CorpusError(f"{source}: no split named {min(unknown)}; its splits are: {names}")
    return [utterance for utterance in utterances if not requested or utterance.split in requested]


def load_audio(utterance: Utterance) -> FloatArray:
    """Return the (N,) 16 kHz samples of an utterance's span; empty if it has no audio."""
    samples = read_audio(utterance.path)
    if utterance.audio_path and not samples.any():
        samples = read_audio(utterance.audio_path)
    if not utterance.span:
        return samples
    start, end = (round(min(time * SAMPLE_RATE, len(samples))) for time in utterance.span)
    return samples[start:end]


def _read_directory(directory: Path, suffixes: Collection[str]) -> list[Utterance]:
    files = sorted(path for path in directory.rglob("[!.]*") if not path.is_dir())
    if utterances := [utterance for read in _CORPUS_READERS for utterance in read(files)]:
        return utterances
    return [
        Utterance(path, label_directory.name)
        for label_directory in sorted(directory.iterdir())
        if label_directory.is_dir() and not label_directory.name.startswith(".")
        for path in find_media_files(label_directory, suffixes)
    ]
