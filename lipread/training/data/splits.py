"""Dividing a dataset into training and held-out utterances."""

import math
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from lipread.core.errors import CorpusError, UsageError
from lipread.datasets.loading import load_dataset, select_splits
from lipread.datasets.utterance import Utterance

TEST_SPLIT = "test"
NO_HOLD_OUT = "none"
_HOLD_OUT_DIVISOR = 6  # by default, one speaker or clip in this many is held out
_MIN_SPEAKER_COUNT = 3  # needed to hold out speakers
_MAX_HELD_OUT_SPEAKERS = 6
_MIN_CLIP_COUNT = 30  # needed to hold out clips
_MAX_HELD_OUT_CLIPS = 200
_MAX_LISTED_SPEAKERS = 8


class DatasetSplit(NamedTuple):
    training: list[Utterance]
    held_out: list[Utterance]


def read_trainable_utterances(source: Path, splits: Collection[str] = ()) -> list[Utterance]:
    """Load the utterances of `splits` (by default all), never those of the test split."""
    utterances = load_dataset(source, splits=splits, allow_spans=True, allow_unlabeled=True)
    return [utterance for utterance in utterances if utterance.split != TEST_SPLIT]


def split_utterances(
    source: Path,
    utterances: Sequence[Utterance],
    *,
    splits: Sequence[str] = (),
    hold_out: Sequence[str] = (),
    known_speakers: Collection[str] = (),
) -> DatasetSplit:
    """Divide `utterances`, which were loaded from `source`.

    `hold_out` names speakers or splits, or is ["none"]. If it is empty, some speakers outside
    `known_speakers` are held out, or else some clips. An utterance without a transcript cannot be
    scored, so it is in neither part if it would be held out.
    """
    if TEST_SPLIT in map(str.lower, splits):
        raise UsageError("a test split is never trained on")
    trainable = [u for u in select_splits(source, utterances, splits) if u.split != TEST_SPLIT]
    if list(hold_out) == [NO_HOLD_OUT]:
        held_out = []
    elif hold_out:
        held_out = [
            utterance
            for name in hold_out
            for utterance in _select_by_name(name, source, utterances, trainable)
        ]
    else:
        held_out = _choose_held_out(trainable, known_speakers)
    unique_held_out = dict.fromkeys(held_out)
    training = [utterance for utterance in trainable if utterance not in unique_held_out]
    if not training:
        raise CorpusError(f"{source}: no clip is left to train on; use --hold-out none")
    return DatasetSplit(training, [u for u in unique_held_out if u.has_transcript])


def _select_by_name(
    name: str, source: Path, utterances: Sequence[Utterance], trainable: Sequence[Utterance]
) -> list[Utterance]:
    """Return the trainable utterances of the speaker `name`, or else all of the split `name`."""
    of_speaker = [utterance for utterance in trainable if utterance.speaker == name]
    of_split = [utterance for utterance in utterances if utterance.split == name.lower()]
    if name and (of_speaker or of_split):
        return of_speaker or of_split
    speakers = sorted({utterance.speaker for utterance in trainable} - {""})
    if len(speakers) > _MAX_LISTED_SPEAKERS:
        speakers[_MAX_LISTED_SPEAKERS:] = ["..."]
    listing = ", ".join(speakers) or "not named"
    raise UsageError(f"{source} has no speaker or split {name!r}; its speakers are {listing}")


def _choose_held_out(
    utterances: Sequence[Utterance], known_speakers: Collection[str]
) -> list[Utterance]:
    """Choose by a hash of names, so that runs with different seeds are comparable."""
    speakers = {utterance.speaker for utterance in utterances} - {""}
    candidates = sorted(speakers - set(known_speakers), key=_compute_shuffle_key)
    if len(speakers) >= _MIN_SPEAKER_COUNT and candidates:
        count = min(math.ceil(len(speakers) / _HOLD_OUT_DIVISOR), _MAX_HELD_OUT_SPEAKERS)
        held_out = [u for u in utterances if u.speaker in candidates[:count]]
        if len(held_out) <= len(utterances) / 2:
            return held_out
    if len(utterances) < _MIN_CLIP_COUNT:
        return []
    shuffled = sorted(utterances, key=lambda u: _compute_shuffle_key(f"{u.path.name} {u.text}"))
    return shuffled[: min(len(utterances) // _HOLD_OUT_DIVISOR, _MAX_HELD_OUT_CLIPS)]


def _compute_shuffle_key(name: str) -> tuple[int, str]:
    return zlib.crc32(name.encode(errors="replace")), name
