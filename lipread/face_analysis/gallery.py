"""Galleries: the embeddings of labelled faces, and the scoring of a query against each label.

An absolute distance grows with any change of lighting or camera. It is therefore normalized by the
query's distance from the other labels, and by the other labels' distance from that label.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from lipread.core.archive import Archive, read_archive, write_archive
from lipread.core.errors import CorpusError
from lipread.core.filesystem import get_file_signature
from lipread.core.types import FloatArray, IntArray
from lipread.face_analysis.aligned_face import (
    FACE_SIZE,
    LANDMARK_COUNT,
    MAX_SAMPLES_PER_TRACK,
    AlignedFace,
)
from lipread.face_analysis.subspace_methods import (
    AUTO_METHOD,
    CLOSED_SET_METHOD,
    METHODS,
    OPEN_SET_METHOD,
    Subspace,
    compute_label_means,
    get_method,
)

FORMAT_VERSION = 1
MAX_GALLERY_FACES = 20_000
MAX_LABEL_LENGTH = 200
DEFAULT_THRESHOLD = 0.5  # the score at a method's `max_relative_distance`
_TARGET_TRAINING_ROWS = 12_000
_VARIANT_COUNT_RANGE = (2, 8)  # per face
_COHORT_SIZE = 10  # the nearest other labels, which normalize a distance
_IMPOSTOR_PRIOR_COUNT = 2  # the weight of `impostor_distance`, in cohort members
_STATISTICS_SAMPLE_SIZE = 400  # faces from which the gallery's own distances are estimated
_CLOSED_SET_MIN_FACES_PER_LABEL = 8
_CLOSED_SET_MIN_DISTANCE_RATIO = 0.85  # mean distance within labels over that between labels


@dataclass(frozen=True, eq=False)
class Gallery:
    method_name: str
    labels: tuple[str, ...]
    is_closed_set: bool  # every face has one of the labels, so none is unknown
    mean_descriptor: FloatArray
    subspace: Subspace
    embeddings: FloatArray  # one per label, or two per face for a nearest-neighbor method
    label_ids: IntArray  # of each embedding, sorted
    distance_scales: FloatArray  # each label's mean impostor distance, relative to the mean

    @classmethod
    def fit(
        cls,
        examples: Sequence[tuple[str, AlignedFace]],
        method_name: str,
        *,
        is_closed_set: bool | None = None,
    ) -> Self:
        """Fit to (label, face) pairs. If `is_closed_set` is None, it is inferred from them."""
        examples = sorted(examples, key=lambda example: example[0])
        labels = tuple(dict.fromkeys(label for label, _ in examples))
        id_by_label = {label: label_id for label_id, label in enumerate(labels)}
        face_label_ids = np.array([id_by_label[label] for label, _ in examples])
        faces = [face for _, face in examples]
        sample = np.random.default_rng(0).permutation(len(faces))[:_STATISTICS_SAMPLE_SIZE]
        if is_closed_set is None:
            has_enough_faces = len(faces) >= _CLOSED_SET_MIN_FACES_PER_LABEL * len(labels)
            sampled_faces = [faces[index] for index in sample]
            is_closed_set = has_enough_faces and _are_class_labels(
                sampled_faces, face_label_ids[sample]
            )
        if method_name == AUTO_METHOD:
            method_name = CLOSED_SET_METHOD if is_closed_set else OPEN_SET_METHOD
        validate_labels(labels, method_name, len(faces))
        method = METHODS[method_name]

        variant_count = int(np.clip(_TARGET_TRAINING_ROWS // len(faces), *_VARIANT_COUNT_RANGE))
        rng = np.random.default_rng(0)
        variants = (
            variant for face in faces for variant in face.generate_variants(variant_count, rng)
        )
        descriptors = np.array([method.compute_descriptor(variant) for variant in variants])
        mean = descriptors.mean(0)
        descriptors -= mean
        label_ids = face_label_ids.repeat(variant_count)
        subspace = method.fit_subspace(descriptors, label_ids)
        embeddings, _ = subspace.embed_descriptors(descriptors)
        if method.is_nearest_neighbor:
            is_unperturbed = np.arange(len(embeddings)) % variant_count < 2
            embeddings, label_ids = embeddings[is_unperturbed], label_ids[is_unperturbed]
        else:
            embeddings = compute_label_means(embeddings, label_ids)
            label_ids = np.arange(len(labels))

        scales = np.ones(len(labels), np.float32)
        gallery = cls(
            method_name, labels, is_closed_set, mean, subspace, embeddings, label_ids, scales
        )
        if not is_closed_set and len(np.unique(face_label_ids[sample])) > 2:
            distances, _ = gallery.compute_distances(descriptors[::variant_count][sample])
            is_impostor = face_label_ids[sample, None] != np.arange(len(labels))
            impostor_distances = np.average(distances, 0, is_impostor)
            scales[:] = impostor_distances / impostor_distances.mean()
        return gallery

    def score_faces(self, faces: Sequence[AlignedFace]) -> tuple[FloatArray, float]:
        """Return each label's score for one person's `faces`, and their relative residual."""
        method = METHODS[self.method_name]
        centered = np.array(list(map(method.compute_descriptor, faces))) - self.mean_descriptor
        distances, residuals = self.compute_distances(centered)
        distances = np.median(distances, 0) / self.distance_scales
        cohort = np.sort(distances)[1 : 1 + _COHORT_SIZE].tolist()
        if method.impostor_distance:
            cohort += [method.impostor_distance] * _IMPOSTOR_PRIOR_COUNT
        cohort_distance = np.mean(cohort) + 1e-12
        if self.is_closed_set:
            scores = np.exp(method.logit_scale * (distances.min() - distances) / cohort_distance)
            scores /= scores.sum()
        else:
            relative_distances = distances / cohort_distance / method.max_relative_distance
            scores = DEFAULT_THRESHOLD ** np.square(relative_distances)
        return scores, float(np.median(residuals / (np.square(centered).sum(1) + 1e-12)))

    def compute_distances(self, centered: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return (rows, labels) squared distances, and each row's residual from the subspace."""
        embeddings, residuals = self.subspace.embed_descriptors(centered)
        residual_weight = METHODS[self.method_name].residual_weight
        query_norms = np.square(embeddings).sum(1) + residual_weight * residuals
        distances = query_norms[:, None] + self._squared_norms - 2 * embeddings @ self.embeddings.T
        label_starts = np.flatnonzero(np.diff(self.label_ids, prepend=-1))
        return np.minimum.reduceat(distances.clip(1e-9), label_starts, 1), residuals

    @functools.cached_property
    def _squared_norms(self) -> FloatArray:
        squared_norms: FloatArray = np.square(self.embeddings).sum(1)
        return squared_norms

    def save(self, path: Path) -> None:
        metadata = {"method": self.method_name, "labels": self.labels, "closed": self.is_closed_set}
        members = {
            "axes": self.subspace.axes,
            "mean": self.mean_descriptor,
            "codes": self.embeddings,
            "owners": self.label_ids,
            "scales": self.distance_scales,
            **{f"layer{index}": layer for index, layer in enumerate(self.subspace.layers)},
        }
        write_archive(path, "gallery", FORMAT_VERSION, metadata, members)

    @classmethod
    def load(cls, path: Path) -> "Gallery":
        return read_archive(path, "gallery", {1: _read_version_1})


def load_gallery(path: Path) -> Gallery:
    """Load a gallery, from a cache if the file is unchanged."""
    return _load_cached_gallery(path, get_file_signature(path))


def validate_labels(labels: Sequence[str], method_name: str, face_count: int) -> None:
    """Raise if the method cannot fit the distinct `labels` and `face_count` faces."""
    method = get_method(method_name)
    if not all(0 < len(label) <= MAX_LABEL_LENGTH for label in labels):
        raise CorpusError(f"every face needs a label of 1 to {MAX_LABEL_LENGTH} characters")
    if len(labels) > method.max_labels:
        raise CorpusError(
            f"the {method_name} method takes at most {method.max_labels:,} labels, "
            f"got {len(labels):,}"
        )
    if len(labels) < 2 and not method.impostor_distance:
        raise CorpusError(f"the {method_name} method needs the faces of two labels or more")
    if face_count > MAX_GALLERY_FACES:
        raise CorpusError(
            f"a gallery holds at most {MAX_GALLERY_FACES:,} faces, got {face_count:,}; "
            f"a video contributes up to {MAX_SAMPLES_PER_TRACK}"
        )


@functools.lru_cache(maxsize=2)
def _load_cached_gallery(path: Path, _signature: object) -> Gallery:
    return Gallery.load(path)


def _read_version_1(archive: Archive) -> Gallery:
    manifest, members = archive.manifest, archive.members
    if any(isinstance(member, bytes) for member in members.values()):
        raise TypeError("a gallery holds only arrays")
    layers = tuple(members[name] for name in ("layer0", "layer1") if name in members)
    gallery = Gallery(
        method_name=manifest["method"],
        labels=tuple(manifest["labels"]),
        is_closed_set=bool(manifest["closed"]),
        mean_descriptor=members["mean"],
        subspace=Subspace(members["axes"], layers),
        embeddings=members["codes"],
        label_ids=members["owners"],
        distance_scales=members["scales"],
    )
    # Scoring one face exercises every array, and so checks that their shapes agree.
    blank_face = AlignedFace(np.zeros(FACE_SIZE[::-1], np.uint8), np.zeros(LANDMARK_COUNT, complex))
    with np.errstate(all="ignore"):
        scores, _ = gallery.score_faces([blank_face])
    if scores.shape != (len(gallery.labels),) or not np.isfinite(scores).all():
        raise ValueError("the gallery does not give one finite score per label")
    if not all(isinstance(label, str) for label in gallery.labels):
        raise TypeError("labels must be strings")
    return gallery


def _are_class_labels(faces: Sequence[AlignedFace], label_ids: IntArray) -> bool:
    """Return whether faces differ almost as much within labels as between them."""
    descriptors = np.array(list(map(METHODS[OPEN_SET_METHOD].compute_descriptor, faces)))
    squared_norms = np.square(descriptors).sum(1)
    distances = squared_norms[:, None] + squared_norms - 2 * descriptors @ descriptors.T
    is_same_label = label_ids[:, None] == label_ids
    within, between = distances[np.triu(is_same_label, 1)], distances[~is_same_label]
    if not len(within) or not len(between):
        return False
    return bool(within.mean() > _CLOSED_SET_MIN_DISTANCE_RATIO * between.mean())
