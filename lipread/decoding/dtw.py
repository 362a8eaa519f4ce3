"""Template matching in a stream by dynamic time warping (Sakoe and Chiba 1978).

An example has features in one or more modalities, such as mouth motion and audio spectra. The
distance of two sequences is their squared DTW distance over the sum of their energies: 0 for a
copy, and about 1 against a constant zero sequence.
"""

import functools
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple, TypeAlias

import numpy as np
from dtaidistance import dtw, dtw_barycenter, dtw_ndim

from lipread.core.types import BoolArray, FloatArray, IntArray
from lipread.features.pca import compute_principal_axes
from lipread.models.context_buffer import Context, ContextBuffer

ModalityFeatures: TypeAlias = Mapping[str, FloatArray]  # (frames, dim); the search modality first

_COMPONENT_COUNT = 32
_NORM_SOFTENING = 1.5  # added to a frame's squared norm before normalization
_WARP_PENALTY = 0.5
_MAX_COMPARED_EXAMPLES = 8  # per label
_LENGTH_BONUS = 0.05  # added to a score margin, so that the longer of two templates tends to win
_DEFAULT_EXAMPLE_DISTANCE = 0.3  # if no label has two examples
_MAX_THRESHOLD = 0.65
_WINDOW_FRACTION = 0.4  # of a template, for the worst-window distance
_WINDOW_FRAME_RANGE = 5, 10  # about one word
_WORST_WINDOW_WEIGHT = 0.75  # in a phrase's distance; the rest is for the mean
_REFERENCE_TEMPLATE_FRAMES = 15  # two words
_LENGTH_DOUBLING_RANGE = -0.5, 1.5
_CONFIDENCE_SLOPE = 20
_MAX_LENGTH_RATIO = 2.2  # between a match and its template
_CANDIDATE_LENGTH_RATIOS = np.geomspace(0.6, 2, 9)
_SEARCH_HOP_FRAMES = 8
_MAX_OVERLAP_FRAMES = 2


class MatchingConfig(NamedTuple):
    """The threshold is linear in the median leave-one-out distance of the examples."""

    compute_distance: Callable[[FloatArray, FloatArray], float]  # of (segment, template)
    scatter_shrinkage: float  # of the within-class whitening
    threshold_slope: float
    min_threshold: float  # examples from one session resemble each other more than later ones
    threshold_intercept: float = 0.0
    # The worst of more windows is worse, also for a true match.
    threshold_per_length_doubling: float = 0.0
    # Chance matches seldom coincide in two modalities, so their mean distance may be larger.
    multimodal_allowance: float = 0.0
    centered_modalities: tuple[str, ...] = ()  # those in which zero does not represent rest


class TemplateMatch(NamedTuple):
    label: str
    start_frame: int
    end_frame: int
    score_margin: float  # the distance threshold minus the distance
    confidence: float
    priority: float  # among overlapping matches


class _ModalityTemplates:
    """One modality's projection, averaged templates and distance thresholds."""

    def __init__(
        self, examples: Mapping[str, Sequence[FloatArray]], config: MatchingConfig, *, center: bool
    ) -> None:
        self._mean, self._axes = _fit_projection(examples, config.scatter_shrinkage, center=center)
        embedded = {label: list(map(self.embed, group)) for label, group in examples.items()}
        self.templates = {label: _average_sequences(group) for label, group in embedded.items()}
        leave_one_out_distances = [
            config.compute_distance(example, _average_sequences(group[:index] + group[index + 1 :]))
            for group in embedded.values()
            if len(group) > 1
            for index, example in enumerate(group[:_MAX_COMPARED_EXAMPLES])
        ]
        typical_distance = median(leave_one_out_distances or [_DEFAULT_EXAMPLE_DISTANCE])
        threshold = config.threshold_intercept + config.threshold_slope * typical_distance
        threshold = min(threshold, _MAX_THRESHOLD)
        self.thresholds: dict[str, float] = {}
        for label, template in self.templates.items():
            doublings = np.clip(
                math.log2(len(template) / _REFERENCE_TEMPLATE_FRAMES), *_LENGTH_DOUBLING_RANGE
            )
            allowance = config.threshold_per_length_doubling * float(doublings)
            self.thresholds[label] = max(threshold + allowance, config.min_threshold)

    def embed(self, features: FloatArray) -> FloatArray:
        """Project frames to vectors whose norm saturates at 1 for strong motion."""
        vectors = ((features - self._mean) @ self._axes).astype(np.float64)
        norms = np.sqrt(np.square(vectors).sum(1, keepdims=True) + _NORM_SOFTENING)
        embeddings: FloatArray = vectors / norms
        return embeddings


def _fit_projection(
    examples: Mapping[str, Sequence[FloatArray]], shrinkage: float, *, center: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the axes of a PCA followed by within-class whitening.

    Whitening suppresses directions in which the examples of one label differ, such as head motion.
    """
    frames = np.concatenate([example for group in examples.values() for example in group])
    mean = frames.mean(0) * center
    frames -= mean
    axes = compute_principal_axes(frames, _COMPONENT_COUNT, 0.0)
    mean_variance = (frames @ axes).var(0).mean() + 1e-12
    differences = [
        (first - _resample_frames(second, len(first))) @ axes
        for group in examples.values()
        for first, second in itertools.permutations(group[:_MAX_COMPARED_EXAMPLES], 2)
    ]
    residuals = np.concatenate([np.zeros((1, axes.shape[1])), *differences])
    scatter = residuals.T @ residuals / len(residuals)
    scatter += shrinkage * mean_variance * np.eye(axes.shape[1])
    axes = axes @ np.linalg.cholesky(np.linalg.inv(scatter))
    return mean, axes / math.sqrt(np.square(frames @ axes).sum(1).mean() + 1e-12)


def _create_smoothing_filter() -> ContextBuffer:
    """Return a causal low-pass filter: fast changes are mostly noise."""
    return ContextBuffer(lambda rows: rows[2:] + 0.7 * rows[1:-1] + 0.3 * rows[:-2], Context(2, 0))


def _resample_frames(sequence: FloatArray, length: int) -> FloatArray:
    indices = ((np.arange(length) + 0.5) * len(sequence) / length).astype(int)
    resampled: FloatArray = sequence[indices]
    return resampled


def _average_sequences(sequences: Sequence[FloatArray]) -> FloatArray:
    """Return the DTW barycenter (Petitjean and others 2011), initialized by linear resampling."""
    length = round(fmean(map(len, sequences)))
    initial = np.mean([_resample_frames(sequence, length) for sequence in sequences], 0)
    average: FloatArray = dtw_barycenter.dba(sequences, initial, use_c=True, penalty=_WARP_PENALTY)
    return average


def _has_similar_length(segment: FloatArray, template: FloatArray) -> bool:
    return 1 / _MAX_LENGTH_RATIO <= len(segment) / len(template) <= _MAX_LENGTH_RATIO


def compute_mean_distance(segment: FloatArray, template: FloatArray) -> float:
    """Return the distance over the whole warping path."""
    if not _has_similar_length(segment, template):
        return 1.0
    distance = dtw_ndim.distance_fast(segment, template, penalty=_WARP_PENALTY, use_pruning=False)
    energy = np.square(segment).sum(1).mean() + np.square(template).sum(1).mean() + 1e-9
    return float(distance**2 / max(len(segment), len(template)) / energy)


def compute_worst_window_distance(segment: FloatArray, template: FloatArray) -> float:
    """Return the largest distance within a window of the template, along the warping path.

    A phrase that differs from the template in one word has a small mean distance, but not this one.
    """
    if not _has_similar_length(segment, template):
        return 1.0
    path = dtw.warping_path(segment, template, penalty=_WARP_PENALTY, use_ndim=True, use_c=True)
    segment_indices, template_indices = np.transpose(path)
    first, second = segment[segment_indices], template[template_indices]
    energies = np.square(first).sum(1) + np.square(second).sum(1) + 1e-9
    # The mean energy keeps a pause, which holds only noise, from being the worst window.
    energies = (energies + energies.mean()) / 2
    window = np.ones(np.clip(round(_WINDOW_FRACTION * len(template)), *_WINDOW_FRAME_RANGE))
    window_errors, window_energies = (
        np.convolve(np.bincount(template_indices, values), window, "valid")
        for values in (np.square(first - second).sum(1), energies)
    )
    return float((window_errors / window_energies).max())


def compute_phrase_distance(segment: FloatArray, template: FloatArray) -> float:
    worst_distance = compute_worst_window_distance(segment, template)
    mean_distance = compute_mean_distance(segment, template)
    return _WORST_WINDOW_WEIGHT * worst_distance + (1 - _WORST_WINDOW_WEIGHT) * mean_distance


PHRASE_MATCHING = MatchingConfig(
    compute_phrase_distance,
    scatter_shrinkage=0.1,
    threshold_slope=0.65,
    threshold_intercept=0.25,
    threshold_per_length_doubling=0.09,
    multimodal_allowance=0.06,
    min_threshold=0.35,
    centered_modalities=("spectra",),
)
GESTURE_MATCHING = MatchingConfig(
    compute_mean_distance, scatter_shrinkage=0.3, threshold_slope=1.33, min_threshold=0.45
)


class TemplateSet:
    """Templates fitted to labeled examples. Any number of streams can share one set."""

    def __init__(
        self, examples: Sequence[tuple[str, ModalityFeatures]], config: MatchingConfig
    ) -> None:
        self._config = config
        grouped: dict[str, dict[str, list[FloatArray]]] = defaultdict(lambda: defaultdict(list))
        for label, example in examples:
            for modality, features in example.items():
                grouped[modality][label].append(_create_smoothing_filter().push(features))
        self.modalities = {
            modality: _ModalityTemplates(
                groups, config, center=modality in config.centered_modalities
            )
            for modality, groups in grouped.items()
        }
        self.max_example_frames = max(
            len(features) for _, example in examples for features in example.values()
        )

    def compute_margin(self, segment: ModalityFeatures, label: str) -> float:
        """Return the threshold of `label` minus its distance from the embeddings in `segment`."""
        config = self._config
        margins = [
            modality.thresholds[label] - config.compute_distance(embeddings, template)
            for name, embeddings in segment.items()
            if (template := (modality := self.modalities[name]).templates.get(label)) is not None
        ]
        allowance = config.multimodal_allowance if len(segment) > 1 else 0.0
        return fmean(margins) + allowance if margins else -math.inf

    def classify_segment(self, segment: ModalityFeatures, start_frame: int) -> TemplateMatch | None:
        """Return the nearest label to the embeddings in `segment`, if within the threshold."""
        labels = {label for name in segment for label in self.modalities[name].templates}
        *competitors, (margin, label) = sorted(
            (self.compute_margin(segment, label), label) for label in labels
        )
        if margin <= 0:
            return None
        competitor_margin = max(competitors[-1][0], 0.0) if competitors else 0.0
        confidence = 1 / (1 + math.exp(-_CONFIDENCE_SLOPE * (margin - competitor_margin)))
        end_frame = start_frame + len(next(iter(segment.values())))
        # Not the segment's length: warping absorbs the rest around a match at little cost.
        templates = (self.modalities[name].templates.get(label, ()) for name in segment)
        priority = (margin + _LENGTH_BONUS) * max(map(len, templates))
        return TemplateMatch(label, start_frame, end_frame, margin, confidence, priority)


@functools.lru_cache(maxsize=256)
def _list_linear_paths(
    template_length: int, frame_count: int, new_frame_count: int
) -> tuple[IntArray, IntArray, IntArray]:
    """Return the starts, ends and frame indices of the linear warps that end in the new frames."""
    lengths = np.unique((template_length * _CANDIDATE_LENGTH_RATIOS).round().astype(int))
    ends = np.tile(frame_count - np.arange(new_frame_count), len(lengths))
    starts = (ends - lengths.repeat(new_frame_count)).clip(0)
    offsets = np.outer(ends - starts, np.arange(template_length) + 0.5) / template_length
    return starts, ends, (starts[:, None] + offsets).astype(int)


def _propose_segment(
    template: FloatArray, embeddings: FloatArray, new_frame_count: int
) -> tuple[int, int]:
    """Return the (start, end) of the linear warp that correlates best with `template`.

    Subsequence DTW is unsuitable: it collapses a match to a few frames of rest.
    """
    starts, ends, indices = _list_linear_paths(len(template), len(embeddings), new_frame_count)
    products = (template @ embeddings.T)[np.arange(len(template)), indices].sum(1)
    best = (products / np.sqrt(np.square(embeddings).sum(1)[indices].sum(1) + 1e-9)).argmax()
    return int(starts[best]), int(ends[best])


class TemplateMatcher:
    """Searches one stream for templates. The matches do not depend on the chunk size."""

    def __init__(self, templates: TemplateSet) -> None:
        self._templates = templates
        self._window_length = (
            math.ceil(_MAX_LENGTH_RATIO * templates.max_example_frames) + _SEARCH_HOP_FRAMES
        )
        self._windows: dict[str, deque[tuple[FloatArray, bool]]] = {
            name: deque(maxlen=self._window_length) for name in templates.modalities
        }
        self._filters = {name: _create_smoothing_filter() for name in templates.modalities}
        self._frame_count = 0
        self._searched_frame_count = 0
        self._last_match_end = 0
        self._candidates: list[TemplateMatch] = []

    @property
    def settled_frame(self) -> int:
        """The frame before which no further match can start."""
        window_start = self._searched_frame_count + _SEARCH_HOP_FRAMES - self._window_length
        return min([window_start, *(match.start_frame for match in self._candidates)])

    def push(self, inputs: Mapping[str, tuple[FloatArray, BoolArray]]) -> list[TemplateMatch]:
        """Consume (features, valid_mask) for each modality, and return the finalized matches."""
        columns = []
        for name, modality in self._templates.modalities.items():
            features, valid_mask = inputs[name]
            embeddings = modality.embed(self._filters[name].push(features))
            columns.append(zip(embeddings, valid_mask, strict=True))
        final_matches = []
        for frame in zip(*columns, strict=True):
            for window, entry in zip(self._windows.values(), frame, strict=True):
                window.append(entry)
            self._frame_count += 1
            if self._frame_count % _SEARCH_HOP_FRAMES == 0:
                self._search_window()
                max_end_frame = self._frame_count - self._templates.max_example_frames
                final_matches += self._finalize_matches(max_end_frame)
        return final_matches

    def get_partial(self) -> list[TemplateMatch]:
        """Return the candidates that survive non-maximum suppression, in time order."""
        selected: list[TemplateMatch] = []
        for match in sorted(self._candidates, key=lambda match: match.priority, reverse=True):
            if all(_count_overlap(match, other) <= _MAX_OVERLAP_FRAMES for other in selected):
                selected.append(match)
        return sorted(selected, key=lambda match: match.start_frame)

    def finish(self) -> list[TemplateMatch]:
        if self._frame_count > self._searched_frame_count:
            self._search_window()
        return self._finalize_matches(self._frame_count)

    @property
    def _min_start_frame(self) -> int:
        return self._last_match_end - _MAX_OVERLAP_FRAMES

    def _finalize_matches(self, max_end_frame: int) -> list[TemplateMatch]:
        final_matches = []
        for match in self.get_partial():
            if match.end_frame <= max_end_frame:
                start_frame = max(match.start_frame, self._last_match_end)
                final_matches.append(match._replace(start_frame=start_frame))
                self._last_match_end = match.end_frame
        self._candidates = [
            match for match in self._candidates if match.start_frame >= self._min_start_frame
        ]
        return final_matches

    def _search_window(self) -> None:
        """Classify each template's best segment among those that end in the new frames."""
        new_frame_count = self._frame_count - self._searched_frame_count
        self._searched_frame_count = self._frame_count
        embeddings, valid_masks = {}, {}
        for name, window in self._windows.items():
            embeddings[name], valid_masks[name] = map(np.array, zip(*window, strict=True))
        active = [
            name for name, mask in valid_masks.items() if mask[-2 * _SEARCH_HOP_FRAMES :].any()
        ]
        if not active:
            return
        search_embeddings = embeddings[active[0]]
        proposals: dict[tuple[int, int], list[str]] = defaultdict(list)
        for label, template in self._templates.modalities[active[0]].templates.items():
            proposals[_propose_segment(template, search_embeddings, new_frame_count)].append(label)
        window_start = self._frame_count - len(search_embeddings)
        for (start, end), labels in sorted(proposals.items()):
            segment = {
                name: embeddings[name][start:end]
                for name, mask in valid_masks.items()
                if mask[start:end].mean() > 0.5
            }
            if not segment or window_start + start < self._min_start_frame:
                continue
            # Comparing every proposal with every template would be quadratic in the label count.
            if all(self._templates.compute_margin(segment, label) <= 0 for label in labels):
                continue
            if match := self._templates.classify_segment(segment, window_start + start):
                self._candidates.append(match)


def _count_overlap(first: TemplateMatch, second: TemplateMatch) -> int:
    return min(first.end_frame, second.end_frame) - max(first.start_frame, second.start_frame)
