"""Training a whole-word recognizer on eigenmotions, with DTW templates or GMM-HMMs."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from lipread.core.constants import FRAME_RATE
from lipread.core.errors import CorpusError
from lipread.core.progress import ProgressReporter
from lipread.core.types import FloatArray
from lipread.features.pca import compute_principal_axes
from lipread.features.visual import FLOW_DIM, VisualFeatureExtractor, crop_mouth_roi
from lipread.models.gmm_hmm import FEATURE_CONTEXT, WordModels, stack_eigenmotions
from lipread.training.classic.word_models import (
    VARIANCE_PRIOR_FRAMES,
    StateChain,
    fit_dtw_templates,
    fit_gmm_hmm,
    resample_nearest,
)
from lipread.training.data.alignment import find_silent_frames
from lipread.training.data.cache import load_array
from lipread.training.data.preprocessing import PreparedClip

EIGENMOTION_COUNT = 24
FEATURE_DIM = 20
MAX_EXAMPLES_PER_WORD = 80
_MAX_TOTAL_EXAMPLES = 8000  # bounds memory for a large vocabulary
_MAX_SILENCE_EXAMPLES = 400
_MAX_SEGMENT_FRAMES = 2 * FRAME_RATE
_LDA_CLASSES_PER_WORD = 3  # its beginning, middle and end
_SILENCE_MIXTURE_COUNT = 4
_SILENCE = ""  # the label of silence among the words
_FIT_BY_METHOD = {"dtw": fit_dtw_templates, "hmm": fit_gmm_hmm}


def train_word_models(clips: Sequence[PreparedClip], method: str, seed: int) -> WordModels:
    """Fit a model of each word that is visible in `clips`, and one of the resting mouth."""
    rng = np.random.default_rng(seed)
    flows_by_word = _collect_flow_examples(clips, rng)
    speech_flows = [flow for word, flows in flows_by_word.items() if word for flow in flows]
    if not speech_flows:
        raise CorpusError(f"no clip has a word with a visible mouth, which method {method} needs")
    basis = compute_principal_axes(np.concatenate(speech_flows), EIGENMOTION_COUNT, 1.0)
    # Tightly trimmed clips hold no silence, so zero flow is always added as an example of it.
    flows_by_word.setdefault(_SILENCE, []).append(np.zeros((20, FLOW_DIM), np.float32))
    stacked_by_word = {
        word: [stack_eigenmotions(flow, basis) for flow in flows]
        for word, flows in flows_by_word.items()
    }
    projection = _fit_lda_projection(stacked_by_word)
    features_by_word = {
        word: [example.astype(np.float64) @ projection for example in examples]
        for word, examples in stacked_by_word.items()
    }
    chains = [_fit_silence_state(np.concatenate(features_by_word.pop(_SILENCE)), seed)]
    state_sequences: dict[str, list[list[int]]] = defaultdict(list)
    progress = ProgressReporter(f"fitting {method}", len(features_by_word))
    for word, examples in sorted(features_by_word.items()):
        for chain in _FIT_BY_METHOD[method](examples, rng):
            state_ids = sum(len(other.means) for other in chains) + np.arange(len(chain.means))
            state_sequences[word].append(state_ids.repeat(chain.min_steps_per_state).tolist())
            chains.append(chain)
        progress.advance()
    weights, means, variances = map(np.concatenate, zip(*map(_pad_mixtures, chains), strict=True))
    return WordModels(
        method, dict(state_sequences), basis, projection, np.log(weights), means, variances
    )


def _collect_flow_examples(
    clips: Sequence[PreparedClip], rng: Generator
) -> dict[str, list[FloatArray]]:
    """Return flow sequences, with context, of each word and of silence, balanced over speakers."""
    segments: dict[str, dict[str, list[tuple[PreparedClip, range]]]] = {}
    for index in rng.permutation(len(clips)):
        clip = clips[index]
        for word, frames in _list_visible_segments(clip):
            of_speaker = segments.setdefault(word, {}).setdefault(clip.utterance.speaker, [])
            if len(of_speaker) < _MAX_SILENCE_EXAMPLES:
                of_speaker.append((clip, frames))
    max_per_word = min(MAX_EXAMPLES_PER_WORD, max(_MAX_TOTAL_EXAMPLES // (len(segments) + 1), 1))
    flows_by_word = {}
    for word, by_speaker in segments.items():
        round_robin = filter(None, itertools.chain(*itertools.zip_longest(*by_speaker.values())))
        selected = itertools.islice(round_robin, max_per_word if word else _MAX_SILENCE_EXAMPLES)
        flows_by_word[word] = [_load_flow(clip, frames) for clip, frames in selected]
    return flows_by_word


def _list_visible_segments(clip: PreparedClip) -> list[tuple[str, range]]:
    """Return the frames of each word and each silence in which the mouth is always visible."""
    segments = [
        (word.word, round(word.start * FRAME_RATE), round(word.end * FRAME_RATE))
        for word in clip.words
    ]
    for frames in find_silent_frames(clip.words, clip.frame_count):
        segments.append((_SILENCE, frames.start, frames[:_MAX_SEGMENT_FRAMES].stop))
    return [
        (word, range(start, start + len(mask)))
        for word, start, end in segments
        if 0 < len(mask := clip.visibility_mask[start:end]) <= _MAX_SEGMENT_FRAMES and mask.all()
    ]


def _load_flow(clip: PreparedClip, frames: range) -> FloatArray:
    padded_flow = load_array(clip.derive_arrays(_compute_padded_flow), "flow")
    return padded_flow[frames.start : frames.stop + sum(FEATURE_CONTEXT)].copy()


def _compute_padded_flow(clip: PreparedClip) -> dict[str, FloatArray]:
    """Return each frame's flow, zero-padded with FEATURE_CONTEXT as it is in a stream."""
    rois = np.array([crop_mouth_roi(crop) for crop in clip.mouth_rois[clip.visibility_mask]])
    flow = np.zeros((clip.frame_count, FLOW_DIM), np.float32)
    _, flow[clip.visibility_mask] = VisualFeatureExtractor().push(rois, clip.visibility_mask)
    return {"flow": np.pad(flow, (FEATURE_CONTEXT, (0, 0)))}


def _fit_lda_projection(examples_by_word: dict[str, list[FloatArray]]) -> FloatArray:
    """Return the Fisher discriminants that separate the thirds of all words, and silence."""
    class_ids = [
        _LDA_CLASSES_PER_WORD * word_index
        + resample_nearest(np.arange(_LDA_CLASSES_PER_WORD if word else 1), len(example))
        for word_index, (word, examples) in enumerate(examples_by_word.items())
        for example in examples
    ]
    frames = np.concatenate(list(itertools.chain(*examples_by_word.values())))
    # Few frames give a poor covariance estimate, so shrinkage rises to 1 as their count falls.
    shrinkage = 0.2 + 0.8 * 300 / (300 + len(frames))
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=shrinkage)
    with warnings.catch_warnings():
        # A class of one frame, from a rare short word, is covered by the shrinkage.
        warnings.filterwarnings("ignore", "Only one sample available")
        lda.fit(frames, np.concatenate(class_ids))
    projection: FloatArray = lda.scalings_[:, :FEATURE_DIM]
    return projection


def _fit_silence_state(features: FloatArray, seed: int) -> StateChain:
    """Fit one state with a Gaussian for each k-means cluster of `features`."""
    mixture_count = min(_SILENCE_MIXTURE_COUNT, len(np.unique(features, axis=0)))
    cluster_ids = KMeans(mixture_count, random_state=seed).fit_predict(features)
    clusters = [features[cluster_ids == cluster_id] for cluster_id in range(mixture_count)]
    weights = [len(cluster) / len(features) for cluster in clusters]
    means = [cluster.mean(0) for cluster in clusters]
    variances = [
        (cluster.var(0) * len(cluster) + VARIANCE_PRIOR_FRAMES)
        / (len(cluster) + VARIANCE_PRIOR_FRAMES)
        for cluster in clusters
    ]
    return StateChain(np.array([weights]), np.array([means]), np.array([variances]), 1)


def _pad_mixtures(chain: StateChain) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Duplicate the Gaussians of `chain`, so that all states have the same mixture count."""
    indices = np.arange(_SILENCE_MIXTURE_COUNT) % chain.weights.shape[1]
    weights = chain.weights[:, indices] / np.bincount(indices)[indices]
    return weights, chain.means[:, indices], chain.variances[:, indices]
