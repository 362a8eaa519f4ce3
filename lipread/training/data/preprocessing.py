"""Converting utterances to cached mouth ROIs, 16 kHz samples and phone alignments."""

import dataclasses
import functools
import itertools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lipread.core.constants import SAMPLES_PER_FRAME, STEPS_PER_FRAME
from lipread.core.errors import CorpusError, LipreadError
from lipread.core.filesystem import compute_cache_key, compute_file_hash
from lipread.core.parallel import map_clips
from lipread.core.progress import ProgressReporter, logger
from lipread.core.results import Failure
from lipread.core.types import BoolArray, FloatArray, Image
from lipread.datasets.utterance import Utterance
from lipread.face.mouth_roi import EMPTY_CROP
from lipread.face.tracking import FaceFrontEnd
from lipread.inference.model import load_model
from lipread.inference.options import InputOptions
from lipread.inference.speaker_tracks import iter_speaker_crops
from lipread.inference.speech_selection import resolve_audio_selection
from lipread.models.model_file import ModelFile
from lipread.tasks.utterances import track_utterance
from lipread.text.normalization import tokenize_text
from lipread.training.data.alignment import AlignedWord, align_utterance
from lipread.training.data.bootstrap import BootstrapAligner
from lipread.training.data.cache import compute_source_hash, ensure_cached, load_array

_MAX_LISTED_FAILURES = 5
_create_face_sessions = functools.cache(FaceFrontEnd.create_sessions)


@dataclass(frozen=True, eq=False, slots=True)
class PreparedClip:
    """A training clip. The labels are in memory; samples and ROIs are memory-mapped on access."""

    utterance: Utterance
    words: tuple[AlignedWord, ...]  # empty if nothing is said, or if the clip is unlabeled
    is_labeled: bool  # False: what is said is unknown, so the clip must not be trained as silence
    has_audio: bool  # False: no audio, digital silence, or words that are mouthed without a voice
    visibility_mask: BoolArray  # (frame_count,)
    media_directory: Path
    cache_key: str  # changes with the media, the labels and the preprocessing code

    @property
    def frame_count(self) -> int:
        return len(self.visibility_mask)

    @property
    def step_count(self) -> int:
        return self.frame_count * STEPS_PER_FRAME

    @property
    def has_video(self) -> bool:
        """Whether a mouth is visible in any frame."""
        return bool(self.visibility_mask.any())

    @property
    def samples(self) -> FloatArray:
        """(frame_count * SAMPLES_PER_FRAME,) float16 with a peak of 1; zeros without audio."""
        samples = load_array(self.media_directory, "samples")
        return samples if self.has_audio else np.zeros_like(samples)

    @property
    def mouth_rois(self) -> Image:
        """(frame_count, 96, 96) uint8, zero where not visible; (0, 96, 96) without video."""
        return load_array(self.media_directory, "mouth_rois")

    def derive_arrays(self, compute: Callable[["PreparedClip"], Mapping[str, FloatArray]]) -> Path:
        """Cache `compute(self)`, a module-level function, and return the entry for `load_array`."""
        source_hash = compute_source_hash(compute.__module__)
        key = compute_cache_key(self.cache_key, source_hash, compute.__qualname__)
        return ensure_cached(self.media_directory / key, lambda: compute(self))


def prepare_clips(
    utterances: Sequence[Utterance],
    model_path: Path,
    cache_directory: Path,
    *,
    detect_voice: bool = True,
    pronunciations: Mapping[str, str] | None = None,
    jobs: int = 1,
    front_end: FaceFrontEnd | None = None,
) -> list[PreparedClip]:
    """Prepare each utterance, or read it from the cache. Failures are logged and left out.

    The model at `model_path` tracks the faces, unless `front_end` is given, and detects voices. A
    clip with empty text and a voice is unlabeled. With `detect_voice`, a clip with text and no
    voice is mouthed: its audio is dropped, and if it has no word times they come from the lips.
    """
    front_end = front_end or ModelFile.load(model_path).face_front_end
    preprocessor = _Preprocessor(
        model_path=model_path,
        model_hash=compute_file_hash(model_path),
        front_end=front_end,
        media_key=compute_cache_key(compute_source_hash(__name__), front_end),
        cache_directory=cache_directory,
        detect_voice=detect_voice,
        pronunciations=pronunciations or {},
    )
    progress = ProgressReporter("preparing clips", len(utterances))
    clips, failures = [], []
    results = map_clips(preprocessor, utterances, jobs)
    for utterance, result in zip(utterances, results, strict=True):
        if isinstance(result, Failure):
            failures.append(f"{utterance.path}: {result.error}")
        else:
            clips.append(result)
        progress.advance()
    if failures:
        lines = failures[:_MAX_LISTED_FAILURES]
        if len(failures) > _MAX_LISTED_FAILURES:
            lines.append("...")
        listing = "\n  ".join(lines)
        logger.warning("left out %d of %d clips:\n  %s", len(failures), len(utterances), listing)
    return clips


@dataclass(frozen=True, kw_only=True)
class _Preprocessor:
    model_path: Path
    model_hash: str
    front_end: FaceFrontEnd
    media_key: str  # of the code and the face front end
    cache_directory: Path
    detect_voice: bool
    pronunciations: Mapping[str, str]

    def __call__(self, utterance: Utterance) -> PreparedClip | Failure:
        try:
            return self._prepare_clip(utterance)
        except LipreadError as error:
            return Failure(str(error))

    def _prepare_clip(self, utterance: Utterance) -> PreparedClip:
        paths = filter(None, (utterance.path, utterance.audio_path))
        file_hashes = [compute_file_hash(path) for path in paths]
        media_key = compute_cache_key(self.media_key, file_hashes, utterance.span)
        media_directory = ensure_cached(
            self.cache_directory / media_key, lambda: self._extract_media(utterance)
        )
        words = tokenize_text(utterance.text)
        pronunciations = {w: self.pronunciations[w] for w in words if w in self.pronunciations}
        label_key = compute_cache_key(
            media_key,
            (utterance.text, utterance.words, utterance.phones, utterance.has_transcript),
            (pronunciations, self.model_hash, self.detect_voice),
        )
        label_directory = ensure_cached(
            media_directory / label_key,
            lambda: self._compute_labels(utterance, media_directory, pronunciations),
        )
        is_labeled, has_audio = load_array(label_directory, "flags").tolist()
        return PreparedClip(
            utterance=utterance,
            words=_load_alignment(label_directory),
            is_labeled=is_labeled,
            has_audio=has_audio,
            visibility_mask=load_array(media_directory, "visibility_mask").copy(),
            media_directory=media_directory,
            cache_key=label_key,
        )

    def _extract_media(self, utterance: Utterance) -> dict[str, FloatArray]:
        """Return the samples and the ROIs, padded to the same whole number of frames."""
        model = load_model(self.model_path)
        options = resolve_audio_selection(utterance.path, model, InputOptions())
        clip = track_utterance(utterance, _create_face_sessions(self.front_end), options)
        samples = clip.read_mono_samples()
        crops = list(iter_speaker_crops(clip, model)) if clip.has_video else []
        frame_count = max(len(crops), math.ceil(len(samples) / SAMPLES_PER_FRAME))
        crops += [None] * (frame_count - len(crops))
        visibility_mask = np.array([crop is not None for crop in crops], bool)
        rois = [EMPTY_CROP if crop is None else crop for crop in crops]
        if not visibility_mask.any():
            rois = []
        samples = np.pad(samples, (0, frame_count * SAMPLES_PER_FRAME - len(samples)))
        return {
            "samples": (samples / np.abs(samples).max(initial=1e-9)).astype(np.float16),
            "mouth_rois": np.array(rois, np.uint8).reshape(-1, *EMPTY_CROP.shape),
            "visibility_mask": visibility_mask,
        }

    def _compute_labels(
        self, utterance: Utterance, media_directory: Path, pronunciations: Mapping[str, str]
    ) -> dict[str, FloatArray]:
        samples = load_array(media_directory, "samples")
        has_audio, word_count = bool(samples.any()), len(tokenize_text(utterance.text))
        bootstrap = BootstrapAligner(self.model_path)
        if not word_count:
            is_labeled = utterance.has_transcript and not bootstrap.detect_voice(samples, 0)
            return _pack_labels((), is_labeled=is_labeled, has_audio=has_audio)
        if has_audio and self.detect_voice:
            has_audio = bootstrap.detect_voice(samples, word_count)
        if not has_audio:
            if not load_array(media_directory, "visibility_mask").any():
                raise CorpusError("the clip has neither a voice nor a visible mouth")
            samples = samples[:0]
            if not utterance.words:
                word_times = bootstrap.align_from_lips(utterance, pronunciations)
                utterance = dataclasses.replace(utterance, words=word_times)
        words = align_utterance(utterance, samples, pronunciations)
        return _pack_labels(words, is_labeled=True, has_audio=has_audio)


def _pack_labels(
    words: Sequence[AlignedWord], *, is_labeled: bool, has_audio: bool
) -> dict[str, FloatArray]:
    return {
        "flags": np.array([is_labeled, has_audio]),
        "words": np.array([" ".join((word.word, *word.phones)) for word in words], str),
        "boundaries": np.array([time for word in words for time in word.boundaries]),
    }


def _load_alignment(label_directory: Path) -> tuple[AlignedWord, ...]:
    boundaries = iter(load_array(label_directory, "boundaries").tolist())
    words = []
    for line in load_array(label_directory, "words").tolist():
        word, *phones = map(sys.intern, line.split(" "))
        word_boundaries = tuple(itertools.islice(boundaries, len(phones) + 1))
        words.append(AlignedWord(word, tuple(phones), word_boundaries))
    return tuple(words)
