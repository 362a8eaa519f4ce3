"""Fitting left-to-right state chains to the examples of one word: DTW templates or a GMM-HMM."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from dtaidistance import dtw_barycenter, dtw_ndim
from hmmlearn.base import BaseHMM
from hmmlearn.hmm import GMMHMM
from numpy.random import Generator
from sklearn.cluster import AgglomerativeClustering

from lipread.core.constants import STEPS_PER_FRAME
from lipread.core.types import FloatArray

MAX_TEMPLATE_COUNT = 3  # per word
MAX_MIXTURE_COUNT = 2  # Gaussians per state
# The weight, in frames, of the prior that a variance is 1, its mean after the LDA projection.
VARIANCE_PRIOR_FRAMES = 20
_MIN_EXAMPLES_PER_TEMPLATE = 12
_MIN_FRAMES_PER_MIXTURE = 40
_FRAMES_PER_STATE = 1.5
_ITERATION_COUNT = 4  # of barycenter averaging or Baum-Welch
_SEPARATOR_VALUE = 30.0  # outside the range of real features

# hmmlearn warns of too few frames for each word, which the priors make harmless.
logging.getLogger("hmmlearn").setLevel(logging.ERROR)


class StateChain(NamedTuple):
    weights: FloatArray  # (states, mixtures)
    means: FloatArray  # (states, mixtures, features)
    variances: FloatArray  # (states, mixtures, features)
    min_steps_per_state: int


def fit_dtw_templates(examples: Sequence[FloatArray], rng: Generator) -> list[StateChain]:
    """Cluster the examples by DTW distance, and average each cluster (Petitjean et al. 2011)."""
    template_count = min(len(examples) // _MIN_EXAMPLES_PER_TEMPLATE, MAX_TEMPLATE_COUNT)
    cluster_ids = np.zeros(len(examples))
    if template_count > 1:
        distances = dtw_ndim.distance_matrix_fast(list(examples), parallel=False)
        distances /= np.linalg.norm(distances, axis=1, keepdims=True) + 1e-9
        cluster_ids = AgglomerativeClustering(template_count).fit_predict(distances)
    chains = []
    for cluster_id in np.unique(cluster_ids):
        members = [examples[index] for index in np.flatnonzero(cluster_ids == cluster_id).tolist()]
        frame_count = round(_compute_median_length(members))
        barycenter = np.mean([resample_nearest(member, frame_count) for member in members], 0)
        for _ in range(_ITERATION_COUNT):
            barycenter = dtw_barycenter.dba(members, barycenter, use_c=True, penalty=2.0)
        means = np.asarray(barycenter)[:, None]
        chains.append(StateChain(np.ones((frame_count, 1)), means, np.ones_like(means), 1))
    return chains


def fit_gmm_hmm(examples: Sequence[FloatArray], rng: Generator) -> list[StateChain]:
    """Train one left-to-right GMM-HMM by Baum-Welch, from a uniform segmentation."""
    state_count = max(round(_compute_median_length(examples) / _FRAMES_PER_STATE), 1)
    examples = [resample_nearest(example, max(len(example), state_count)) for example in examples]
    frames_per_state = sum(map(len, examples)) // state_count
    mixture_count = min(max(frames_per_state // _MIN_FRAMES_PER_MIXTURE, 1), MAX_MIXTURE_COUNT)
    # hmmlearn lets a sequence end in any state. A separator frame between the examples, with its
    # own state, forces each example through the whole chain.
    separator = np.full((1, examples[0].shape[1]), _SEPARATOR_VALUE)
    segment_means = np.mean([resample_nearest(example, state_count) for example in examples], 0)
    means = np.vstack([segment_means, separator])
    hmm = _PreinitializedGMMHMM(
        len(means),
        mixture_count,
        n_iter=_ITERATION_COUNT,
        params="tmcw",
        init_params="",
        weights_prior=2.0,
        covars_prior=VARIANCE_PRIOR_FRAMES / 2 - 1.5,
        covars_weight=VARIANCE_PRIOR_FRAMES / 2,
    )
    self_loops = np.eye(len(means))
    hmm.startprob_ = self_loops[0]
    hmm.transmat_ = (self_loops + np.roll(self_loops, 1, 1)) / 2
    hmm.weights_ = np.full((len(means), mixture_count), 1 / mixture_count)
    hmm.means_ = means[:, None] + rng.normal(0, 0.3, (len(means), mixture_count, means.shape[1]))
    hmm.means_prior, hmm.means_weight = hmm.means_.copy(), 0.1
    hmm.covars_ = np.ones_like(hmm.means_)
    hmm.fit(np.vstack([frames for example in examples for frames in (example, separator)]))
    return [StateChain(hmm.weights_[:-1], hmm.means_[:-1], hmm.covars_[:-1], STEPS_PER_FRAME)]


def resample_nearest(frames: FloatArray, frame_count: int) -> FloatArray:
    """Resample `frames` to `frame_count` rows by nearest neighbor."""
    indices = (2 * np.arange(frame_count) + 1) * len(frames) // (2 * frame_count)
    resampled: FloatArray = frames[indices]
    return resampled


def _compute_median_length(examples: Sequence[FloatArray]) -> float:
    return float(np.median([len(example) for example in examples]))


class _PreinitializedGMMHMM(GMMHMM):  # type: ignore[misc]
    def _init(self, features: FloatArray, lengths: object = None) -> None:
        """Skip the k-means initialization, which ignores the order of the states."""
        BaseHMM._init(self, features)
        # With priors the likelihood may decrease, which the monitor would log as a warning.
        self.monitor_.report = self.monitor_.history.append
