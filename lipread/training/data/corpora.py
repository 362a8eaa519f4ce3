"""A recipe's data, divided so that no network is calibrated or scored on its training speakers."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from lipread.core.errors import CorpusError
from lipread.core.filesystem import (
    compute_cache_key,
    compute_file_hash,
    find_media_files,
    read_text,
)
from lipread.core.types import FloatArray, Image
from lipread.datasets.utterance import Utterance
from lipread.face.tracking import FaceFrontEnd
from lipread.media.reader import read_audio
from lipread.models.model_file import DEFAULT_MODEL_PATH
from lipread.training.data.cache import compute_source_hash, ensure_cached, load_array
from lipread.training.data.preprocessing import PreparedClip, prepare_clips
from lipread.training.data.splits import read_trainable_utterances
from lipread.training.data.stills import crop_closed_mouths
from lipread.training.recipe import CorpusConfig, DataRecipe, is_held_out_name


class WeightedClips(NamedTuple):
    clips: Sequence[PreparedClip]
    weight: float


class DataPartition(NamedTuple):
    """The data of some speakers, with one entry in `faces` and `voices` for each corpus."""

    faces: Sequence[WeightedClips]
    voices: Sequence[WeightedClips]
    babble: Sequence[PreparedClip] = ()
    noise_paths: Sequence[Path] = ()

    def read_noises(self) -> list[FloatArray]:
        return [noise for noise in map(read_audio, self.noise_paths) if noise.any()]

    def compute_cache_key(self) -> str:
        clips = [
            (weight, [(clip.cache_key, clip.utterance.speaker) for clip in clips])
            for clips, weight in (*self.faces, *self.voices, (self.babble, 0.0))
        ]
        return compute_cache_key(clips, list(map(compute_file_hash, self.noise_paths)))


class RecipeData:
    """Prepares all of a recipe's clips and photographs, or reads them from `cache_directory`."""

    def __init__(
        self,
        recipe: DataRecipe,
        data_directory: Path,
        front_end: FaceFrontEnd,
        cache_directory: Path,
        jobs: int = 1,
    ) -> None:
        utterances = {
            corpus: read_trainable_utterances(data_directory / corpus.path, corpus.splits)
            for corpus in recipe.corpora
        }
        _check_folds(utterances.items(), recipe.folds)
        self._noise_paths = find_media_files(data_directory / recipe.noise) if recipe.noise else []
        if recipe.noise and not self._noise_paths:
            raise CorpusError(f"{data_directory / recipe.noise}: no noise recordings")
        self._clips = {
            corpus: prepare_clips(
                corpus_utterances,
                DEFAULT_MODEL_PATH,
                cache_directory,
                detect_voice=False,
                jobs=jobs,
                front_end=front_end,
            )
            for corpus, corpus_utterances in utterances.items()
        }
        self.still_crops: Sequence[Image] = ()
        if recipe.stills:
            self.still_crops = _load_stills(
                data_directory / recipe.stills, front_end, cache_directory
            )

    def select_training(self, held_out_folds: Collection[str]) -> DataPartition:
        """Return the data that is not held out; with no `held_out_folds`, all of it."""
        return self._select_partition(held_out_folds, is_held_out=False)

    def select_held_out(self, folds: Collection[str]) -> DataPartition:
        """Return the clips of `folds`, and one in eight audio-only speakers and noise files."""
        return self._select_partition(folds, is_held_out=True)

    def _select_partition(self, folds: Collection[str], *, is_held_out: bool) -> DataPartition:
        def is_selected_name(name: str) -> bool:
            return (bool(folds) and is_held_out_name(name)) == is_held_out

        def is_selected(corpus: CorpusConfig, clip: PreparedClip) -> bool:
            if clip.has_video or corpus.synthetic or clip.utterance.split in folds:
                return (clip.utterance.split in folds) == is_held_out
            return is_selected_name(clip.utterance.speaker)

        faces, voices, babble = [], [], []
        for corpus, all_clips in self._clips.items():
            clips = [clip for clip in all_clips if is_selected(corpus, clip)]
            audible = [clip for clip in clips if clip.has_audio]
            faces.append(WeightedClips([c for c in clips if c.has_video], corpus.lip_weight))
            voices.append(WeightedClips(audible, corpus.weight))
            if corpus.babble:
                babble += audible
        noise_paths = [path for path in self._noise_paths if is_selected_name(path.stem)]
        return DataPartition(faces, voices, babble, noise_paths)


def _check_folds(
    corpora: Iterable[tuple[CorpusConfig, list[Utterance]]], folds: Collection[str]
) -> None:
    splits_by_speaker: dict[str, set[str]] = defaultdict(set)
    for corpus, utterances in corpora:
        for utterance in utterances:
            splits_by_speaker[f"{corpus.path}: {utterance.speaker}"].add(utterance.split)
    for speaker, splits in splits_by_speaker.items():
        if len(splits) > 1 and not splits.isdisjoint(folds):
            raise CorpusError(
                f"{speaker} is in a fold and in another split; a fold needs whole speakers"
            )
    if empty_folds := set(folds).difference(*splits_by_speaker.values()):
        raise CorpusError(f"no clip is in the fold {min(empty_folds)}")


def _load_stills(
    manifest_path: Path, front_end: FaceFrontEnd, cache_directory: Path
) -> list[Image]:
    rows = map(json.loads, read_text(manifest_path).splitlines())
    paths = [manifest_path.parent / row["path"] for row in rows if row.get("split") == "train"]
    source_hash = compute_source_hash(crop_closed_mouths.__module__)
    key = compute_cache_key(source_hash, front_end, list(map(compute_file_hash, paths)))
    entry = ensure_cached(
        cache_directory / key,
        lambda: {"crops": crop_closed_mouths(paths, front_end.create_sessions())},
    )
    return list(load_array(entry, "crops"))
