"""Expansion of a pipeline's `inputs`: files, globs, directories and manifests."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from lipread.core.errors import UsageError
from lipread.core.filesystem import MEDIA_SUFFIXES, find_media_files
from lipread.datasets.loading import MANIFEST_NAMES, load_dataset
from lipread.datasets.utterance import Utterance

_MANIFEST_SUFFIXES = (".jsonl", ".csv", ".tsv", ".xlsx")  # the manifest reader explains .xlsx


def find_utterances(
    inputs: Sequence[str],
    data_directory: Path,
    splits: Sequence[str],
    *,
    requires_text: bool,
    image_sequences: bool,
) -> list[Utterance]:
    """List each clip once, in order. With `image_sequences`, a clip is a directory of images."""
    utterances: dict[object, Utterance] = {}
    for number, pattern in enumerate(inputs, 1):
        path = data_directory / pattern
        if _has_manifest(path) or (os.path.isdir(path) and (requires_text or splits)):
            matches = load_dataset(
                path, splits=splits, allow_spans=True, allow_unlabeled=not requires_text
            )
        elif requires_text or splits:
            reason = "a step needs each clip's text" if requires_text else "`splits` needs labels"
            raise UsageError(f"inputs.{number}: {reason}; use a manifest or a labeled directory")
        else:
            paths = _expand_pattern(pattern, data_directory, image_sequences=image_sequences)
            matches = [Utterance(match, "", has_transcript=False) for match in paths]
        if not matches:
            raise UsageError(f"inputs.{number}: there is no clip at {path}")
        for utterance in matches:
            text = utterance.text if requires_text else ""
            utterances.setdefault(
                (os.path.abspath(utterance.path), utterance.span, text), utterance
            )
    return list(utterances.values())


def _has_manifest(path: Path) -> bool:
    if os.path.isfile(path):
        return path.suffix.lower() in _MANIFEST_SUFFIXES
    return any(os.path.isfile(path / name) for name in MANIFEST_NAMES)


def _expand_pattern(pattern: str, data_directory: Path, *, image_sequences: bool) -> list[Path]:
    if os.path.exists(path := data_directory / pattern):
        return find_media_files(path) if path.is_dir() and not image_sequences else [path]
    names = sorted(glob.glob(pattern, root_dir=data_directory, recursive=True))
    paths = [data_directory / name for name in names]
    if image_sequences:
        return list(filter(Path.is_dir, paths))
    suffixes = (MEDIA_SUFFIXES | {Path(pattern).suffix.lower()}) - {""}
    return [path for path in paths if path.suffix.lower() in suffixes and not path.is_dir()]


def list_clip_files(utterance: Utterance) -> list[Path]:
    """List the existing files that hold a clip's video, images or audio."""
    paths = [utterance.path]
    if os.path.isdir(utterance.path):
        paths = [utterance.path / name for name in sorted(glob.glob("*", root_dir=utterance.path))]
    return [path for path in (*paths, utterance.audio_path) if path and os.path.isfile(path)]
