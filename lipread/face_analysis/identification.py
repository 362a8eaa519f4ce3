"""Training a gallery, and identifying faces with it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lipread.core.arguments import convert_to_path
from lipread.core.errors import CorpusError, UsageError
from lipread.core.overwrite import check_output_paths
from lipread.core.warnings import ResultWarning
from lipread.datasets.loading import load_dataset
from lipread.face_analysis.aligned_face import TrackSamples, extract_primary_faces, sample_tracks
from lipread.face_analysis.gallery import DEFAULT_THRESHOLD, Gallery, load_gallery, validate_labels
from lipread.face_analysis.results import FaceSetSummary, GalleryMatch, IdentifiedFace, Identity
from lipread.face_analysis.subspace_methods import AUTO_METHOD
from lipread.face_analysis.track_reader import FACE_INPUT_SUFFIXES, FaceTrackReader
from lipread.inference.model import Model, ModelSource, load_model
from lipread.inference.options import InputOptions
from lipread.media.source import MediaSource, resolve_source

DEFAULT_MATCH_COUNT = 5
_IS_CLOSED_SET_BY_LABEL_TYPE = {"auto": None, "people": False, "kinds": True}


def train_gallery(
    labelled: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    method: str = AUTO_METHOD,
    labels: str = "auto",
    by: str = "text",
    splits: Sequence[str] = (),
    face: int | None = None,
    model: ModelSource = None,
    overwrite: bool = False,
) -> FaceSetSummary:
    """Fit a gallery to photos and clips, and write it to `out`.

    `labelled` is a manifest, or a directory with one subdirectory per label. `labels` is "people"
    (an open set: a face can be unknown), "kinds" (a closed set) or "auto". `by` names the
    manifest's label column, "text" or "speaker". `overwrite` allows `out` to replace a file that
    is not a gallery.
    """
    dataset_path, output_path = convert_to_path(labelled, "labelled"), convert_to_path(out, "out")
    if labels not in _IS_CLOSED_SET_BY_LABEL_TYPE:
        raise UsageError(f"labels must be auto, people or kinds, got {labels!r}")
    if by not in ("text", "speaker"):
        raise UsageError(f"by must be text or speaker, got {by!r}")
    options = InputOptions(face=face)
    utterances = load_dataset(
        dataset_path, splits=splits, allow_unlabeled=True, suffixes=FACE_INPUT_SUFFIXES
    )
    rows = [(getattr(utterance, by), utterance.path) for utterance in utterances]
    sources = {str(path): path for _, path in rows}
    requested_labels = {label for label, _ in rows}
    validate_labels(list(requested_labels), method, len(rows))
    check_output_paths(
        [output_path], "gallery", input_paths=[dataset_path, *sources], overwrite=overwrite
    )
    faces, failures = extract_primary_faces(sources, load_model(model).sessions.faces, options)
    if not faces:
        name, error = next(iter(failures.items()))
        raise CorpusError(f"no input has a usable face; {name}: {error}")
    examples = [(label, sample) for label, path in rows for sample in faces.get(str(path), ())]
    gallery = Gallery.fit(examples, method, is_closed_set=_IS_CLOSED_SET_BY_LABEL_TYPE[labels])
    gallery.save(output_path)
    warnings = [
        ResultWarning("no_face", f"'{label}' has no usable face")
        for label in sorted(requested_labels - set(gallery.labels))
    ]
    if gallery.is_closed_set and labels == "auto":
        message = (
            "each label appears to cover many people, so no face will be reported as unknown; "
            "if each label is one person, train with --labels people"
        )
        warnings.append(ResultWarning("closed_set_assumed", message))
    return FaceSetSummary(len(faces), failures, tuple(warnings))


@dataclass(frozen=True)
class FaceIdentifier:
    """Identifies the faces in a file. It is picklable, and validated on construction."""

    gallery_path: Path
    threshold: float = DEFAULT_THRESHOLD
    match_count: int = DEFAULT_MATCH_COUNT

    def __post_init__(self) -> None:
        if not isinstance(self.threshold, int | float) or not 0 <= self.threshold <= 1:
            raise UsageError(f"threshold must be from 0 to 1, got {self.threshold!r}")
        if not isinstance(self.match_count, int) or self.match_count < 1:
            raise UsageError(f"matches must be an integer >= 1, got {self.match_count!r}")
        load_gallery(self.gallery_path)

    def __call__(self, source: MediaSource, model: Model, options: InputOptions) -> Identity:
        reader = FaceTrackReader(source, model.sessions.faces, options)
        faces = tuple(map(self.identify_track, sample_tracks(reader, options.face)))
        primary = faces[0]
        return Identity(primary.label, primary.matches, faces, reader.warnings, not reader.warnings)

    def identify_track(self, track: TrackSamples) -> IdentifiedFace:
        gallery = load_gallery(self.gallery_path)
        scores, residual = gallery.score_faces(track.faces)
        ranking = np.argsort(-scores, kind="stable")[: self.match_count]
        matches = tuple(
            GalleryMatch(gallery.labels[label_id], round(float(scores[label_id]), 3))
            for label_id in ranking
        )
        is_known = gallery.is_closed_set or scores[ranking[0]] >= self.threshold
        return IdentifiedFace(
            track=track.track_id,
            start=round(track.start, 3),
            end=round(track.end, 3),
            box=track.box,
            label=matches[0].label if is_known else None,
            matches=matches,
            from_face_space=round(residual, 3),
        )


def identify(
    gallery: str | os.PathLike[str],
    path: MediaSource,
    *,
    threshold: float = DEFAULT_THRESHOLD,
    matches: int = DEFAULT_MATCH_COUNT,
    face: int | None = None,
    model: ModelSource = None,
) -> Identity:
    """Identify each face in a photo or a video: a path, bytes or a binary file object.

    A face whose best score is below `threshold` has the label None. `matches` is the number of
    nearest labels to list.
    """
    identifier = FaceIdentifier(convert_to_path(gallery, "gallery"), threshold, matches)
    return identifier(resolve_source(path), load_model(model), InputOptions(face=face))
