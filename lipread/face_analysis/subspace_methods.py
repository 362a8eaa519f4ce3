"""Classic face recognition methods. Each fits an embedding in which a label's faces are close."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lipread.core.errors import UsageError
from lipread.core.types import FloatArray, IntArray
from lipread.face_analysis.aligned_face import AlignedFace
from lipread.face_analysis.descriptors import (
    compute_gabor_descriptor,
    compute_hog_descriptor,
    compute_part_descriptor,
    compute_pixel_descriptor,
    get_part_dims,
)
from lipread.face_analysis.mlp import train_mlp
from lipread.features.pca import compute_principal_axes

AUTO_METHOD = "auto"
OPEN_SET_METHOD = "gabor"  # the default if labels are people
CLOSED_SET_METHOD = "gradients"  # the default if labels are classes, such as "smiling"
_RIDGE_PENALTY = 4.0


class Subspace(NamedTuple):
    """A projection on orthonormal axes, followed by layers that produce the embedding."""

    axes: FloatArray  # (descriptor dim, components)
    # A layer with one more row than its input dimension has a bias row and a tanh activation.
    layers: tuple[FloatArray, ...] = ()

    def embed_descriptors(self, centered: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each row's embedding, and its squared distance from the subspace."""
        outputs = centered @ self.axes
        residuals = (np.square(centered).sum(1) - np.square(outputs).sum(1)).clip(0)
        for layer in self.layers:
            has_bias = len(layer) > outputs.shape[1]
            outputs = np.tanh(outputs @ layer[:-1] + layer[-1]) if has_bias else outputs @ layer
        return outputs.astype(np.float32), residuals


def compute_pca_basis(centered: FloatArray, max_components: int) -> FloatArray:
    """Return up to `max_components` orthonormal principal axes, as columns."""
    if len(centered) >= centered.shape[1]:
        return compute_principal_axes(centered, max_components, 0.0)
    # With fewer samples than dimensions, the Gram matrix is smaller (Turk and Pentland 1991).
    axes = centered.T @ compute_principal_axes(centered.T, max_components, 0.0)
    norms = np.linalg.norm(axes, axis=0)
    is_significant = norms > max(1e-3 * norms.max(initial=0), 1e-6)
    basis: FloatArray = axes[:, is_significant] / norms[is_significant]
    return basis


def compute_label_means(rows: FloatArray, label_ids: IntArray) -> FloatArray:
    """Return the mean row of each label. `label_ids` must be sorted and count from 0."""
    sums = np.add.reduceat(rows, np.flatnonzero(np.diff(label_ids, prepend=-1)))
    means: FloatArray = sums / np.bincount(label_ids)[:, None].astype(np.float32)
    return means


def _compute_within_class_whitening(components: FloatArray, label_ids: IntArray) -> FloatArray:
    """Return a regularized whitening matrix for the within-label covariance."""
    means = compute_label_means(components, label_ids)
    deviations = (components - means[label_ids]).astype(np.float64)
    variances, axes = np.linalg.eigh(deviations.T @ deviations / len(deviations))
    whitening: FloatArray = axes / np.sqrt(1 + variances / (variances.mean() + 1e-12))
    return whitening.astype(np.float32)


def _fit_eigenfaces(centered: FloatArray, _label_ids: IntArray) -> Subspace:
    return Subspace(compute_pca_basis(centered, 100))


def _fit_eigenfeatures(centered: FloatArray, _label_ids: IntArray) -> Subspace:
    blocks, offset = [], 0
    for dim, component_count in zip(get_part_dims(), (100, 30, 20, 20), strict=True):
        axes = compute_pca_basis(centered[:, offset : offset + dim], component_count)
        blocks.append(np.pad(axes, ((offset, centered.shape[1] - offset - dim), (0, 0))))
        offset += dim
    return Subspace(np.hstack(blocks))


def _fit_fisherfaces(centered: FloatArray, label_ids: IntArray) -> Subspace:
    axes = compute_pca_basis(centered, 200)
    components = centered @ axes
    whitening = _compute_within_class_whitening(components, label_ids)
    means = compute_label_means(components @ whitening, label_ids)
    return Subspace(axes, (whitening @ compute_pca_basis(means, int(label_ids[-1])),))


def _fit_bayesian(centered: FloatArray, label_ids: IntArray) -> Subspace:
    """The squared distance is the log-likelihood ratio of extra- to intrapersonal difference."""
    axes = compute_pca_basis(centered, 200)
    components = centered @ axes
    whitening = _compute_within_class_whitening(components, label_ids)
    means = compute_label_means(components, label_ids)[label_ids]
    rotation = compute_pca_basis(means @ whitening, axes.shape[1])
    within_variance = np.square(components - means).mean() + 1e-12
    variance_ratios = 1 + (means @ whitening @ rotation).var(0) / within_variance
    return Subspace(axes, (whitening @ rotation * np.sqrt(1 - 1 / variance_ratios),))


def _fit_gabor(centered: FloatArray, label_ids: IntArray) -> Subspace:
    axes = compute_pca_basis(centered, 400)
    return Subspace(axes, (_compute_within_class_whitening(centered @ axes, label_ids),))


def _fit_network(centered: FloatArray, label_ids: IntArray) -> Subspace:
    axes = compute_pca_basis(centered, 60)
    components = centered @ axes
    scale = 1 / (float(np.linalg.norm(components, axis=1).mean()) + 1e-6)
    targets = 0.8 * np.eye(label_ids[-1] + 1, dtype=np.float32)[label_ids]
    hidden, output = train_mlp(components * scale, targets)
    hidden[:-1] *= scale
    return Subspace(axes, (hidden, output))


def _fit_ridge_regression(centered: FloatArray, label_ids: IntArray) -> Subspace:
    """Fit class-balanced ridge regression to one-hot labels.

    A class shows in a small part of the face, while the rest varies between people. Each feature
    is therefore weighted by the fraction of its variance that the labels explain.
    """
    sample_weights = 1 / np.bincount(label_ids)[label_ids, None].astype(np.float32)
    sample_weights /= sample_weights.mean()
    means = compute_label_means(centered, label_ids)
    inputs = (centered - means.mean(0)) * np.sqrt(sample_weights)
    variances = np.square(inputs).mean(0)
    feature_weights = (means.var(0) / (variances + 1e-12)) ** 0.75
    feature_weights /= np.sqrt(np.square(feature_weights) @ variances) + 1e-12
    inputs *= feature_weights
    targets = np.eye(len(means), dtype=np.float32)[label_ids] * np.sqrt(sample_weights)
    gram = inputs.T @ inputs + _RIDGE_PENALTY * np.eye(len(feature_weights), dtype=np.float32)
    coefficients = feature_weights[:, None] * np.linalg.solve(gram, inputs.T @ targets)
    axes = np.linalg.qr(np.hstack([coefficients, compute_pca_basis(centered, 100)]))[0]
    return Subspace(axes, (axes.T @ coefficients,))


class RecognitionMethod(NamedTuple):
    compute_descriptor: Callable[[AlignedFace], FloatArray]
    fit_subspace: Callable[[FloatArray, IntArray], Subspace]
    # The relative distance that scores 0.5. From benchmarks/face_recognition.py --calibrate.
    max_relative_distance: float
    is_nearest_neighbor: bool = False  # match the nearest photo instead of the label's mean
    residual_weight: float = 1.0  # of the distance from the subspace
    impostor_distance: float | None = None  # the typical squared distance, in any gallery
    max_labels: int = 10_000
    logit_scale: float = 10.0  # converts relative distances to logits in a closed set


METHODS = {
    "gabor": RecognitionMethod(compute_gabor_descriptor, _fit_gabor, 0.66, impostor_distance=0.077),
    "eigenfaces": RecognitionMethod(
        compute_pixel_descriptor, _fit_eigenfaces, 0.65, is_nearest_neighbor=True
    ),
    "eigenfeatures": RecognitionMethod(
        compute_part_descriptor, _fit_eigenfeatures, 0.58, is_nearest_neighbor=True
    ),
    "fisherfaces": RecognitionMethod(compute_pixel_descriptor, _fit_fisherfaces, 0.61),
    "bayesian": RecognitionMethod(
        compute_pixel_descriptor, _fit_bayesian, 0.62, is_nearest_neighbor=True
    ),
    "network": RecognitionMethod(
        compute_pixel_descriptor, _fit_network, 0.17, residual_weight=0.0, max_labels=200
    ),
    "gradients": RecognitionMethod(
        compute_hog_descriptor,
        _fit_ridge_regression,
        0.15,
        residual_weight=0.0,
        max_labels=1000,
        logit_scale=4.0,
    ),
}


def get_method(name: str) -> RecognitionMethod:
    """Look up a method. AUTO_METHOD gives OPEN_SET_METHOD, whose limits apply before fitting."""
    if name != AUTO_METHOD and name not in METHODS:
        raise UsageError(
            f"method must be one of {', '.join([AUTO_METHOD, *METHODS])}, got {name!r}"
        )
    return METHODS[OPEN_SET_METHOD if name == AUTO_METHOD else name]
