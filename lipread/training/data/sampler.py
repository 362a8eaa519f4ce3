"""Sampling batches of sequences: which frames are played, at what tempo, with which labels."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from lipread.core.constants import FRAME_RATE, STEPS_PER_FRAME
from lipread.core.types import FloatArray, IntArray
from lipread.text.units import SILENCE_UNIT
from lipread.training.augmentation.splicing import Segment, SpeakerSegments, choose_random
from lipread.training.config import SamplerConfig
from lipread.training.data.dataset import UNLABELED, PackedClip, TrainingDataset

MAX_SPEED = 1.4
SPECTRA_PER_FRAME = 2 * STEPS_PER_FRAME
_TEMPO_KNOT_FRAMES = 6
_LATE_START_PROBABILITY = 0.15  # that a recording starts inside its first word
_PRIOR_SEQUENCE_COUNT = 2000
_PRIOR_FLOOR = 5e-4  # keeps the likelihood of a rare unit bounded


class SequenceBatch(NamedTuple):
    """B sequences, zero-padded to N frames or T steps. Each starts as a new stream does."""

    labels: Tensor  # (B, T) unit IDs; UNLABELED in the padding
    frame_mask: Tensor  # (B, N) False in the padding
    source_frames: Tensor  # (B, MAX_SPEED * N) dataset frames, before the tempo change
    spectrum_positions: Tensor  # (B, 2T) fractional indices into the spectra of source_frames
    video_frames: Tensor  # (B, N, 2) the two dataset frames that are blended
    video_weights: Tensor  # (B, N) the weight of the second
    visibility_mask: Tensor  # (B, N)


class SequenceSampler:
    """Samples a corpus by its weight, a speaker in it, and a sequence of that speaker."""

    def __init__(
        self,
        dataset: TrainingDataset,
        config: SamplerConfig,
        corpora: Sequence[tuple[Sequence[PackedClip], float]] = (),
    ) -> None:
        """`corpora` pairs subsets of the clips with weights; by default, all are one corpus."""
        self.config = config
        self._labels, self._visibility_mask = dataset.labels, dataset.visibility_mask
        self._source_length = math.ceil(MAX_SPEED * config.frame_count)
        self._speakers: list[SpeakerSegments] = []
        probabilities = []
        for clips, weight in corpora or [(dataset.clips, 1.0)]:
            by_speaker = defaultdict(list)
            for clip in clips:
                if clip.frame_count:
                    by_speaker[clip.speaker].append(clip)
            self._speakers += [
                SpeakerSegments(group, dataset.labels) for group in by_speaker.values()
            ]
            sizes = np.array(
                [len(group) ** config.speaker_exponent for group in by_speaker.values()]
            )
            probabilities.append(weight * sizes / max(sizes.sum(), 1))
        self._cumulative_weights = np.cumsum(np.concatenate(probabilities))

    def sample_batch(self, rng: Generator, batch_size: int) -> SequenceBatch:
        return self.sample_transcribed_batch(rng, batch_size)[0]

    def sample_transcribed_batch(
        self, rng: Generator, batch_size: int
    ) -> tuple[SequenceBatch, list[list[str]]]:
        """Return a batch, and the words of each of its sequences."""
        sequences, transcripts = zip(
            *(self._sample_sequence(rng) for _ in range(batch_size)), strict=True
        )
        fields = (torch.from_numpy(np.stack(field)) for field in zip(*sequences, strict=True))
        return SequenceBatch(*fields), list(transcripts)

    def estimate_log_prior(self, unit_count: int) -> FloatArray:
        """Return the log frequency of each unit in the sampled labels."""
        labels = self.sample_batch(np.random.default_rng(0), _PRIOR_SEQUENCE_COUNT).labels.numpy()
        return compute_log_prior(list(labels), unit_count)

    def _sample_sequence(self, rng: Generator) -> tuple[tuple[FloatArray, ...], list[str]]:
        frame_count = self.config.frame_count
        threshold = rng.random() * self._cumulative_weights[-1]
        speaker = self._speakers[np.searchsorted(self._cumulative_weights, threshold)]
        edges = self._sample_tempo(rng)
        segments = self._sample_segments(speaker, int(edges[-1]), rng)
        frames = np.concatenate([segment.frames for segment in segments])[: self._source_length]
        if rng.random() < _LATE_START_PROBABILITY:
            frames = frames[self._sample_late_start(segments, rng) :]

        def get_positions(per_frame: int) -> FloatArray:
            centers = (np.arange(frame_count * per_frame) + 0.5) / per_frame
            positions = np.interp(centers, np.arange(len(edges)), edges) * per_frame - 0.5
            clipped: FloatArray = positions.clip(0, len(frames) * per_frame - 1)
            return clipped

        frame_mask = edges[:-1] < max(len(frames) - 0.5, 0.5)
        labels = self._labels[frames].ravel()[get_positions(STEPS_PER_FRAME).round().astype(int)]
        labels = np.where(frame_mask.repeat(STEPS_PER_FRAME), labels, UNLABELED).astype(np.int64)
        video_frames, video_weights = _sample_video_frames(frames, get_positions(1), rng)
        visibility_mask = self._visibility_mask[video_frames].all(1) & frame_mask
        if rng.random() < 0.05:  # tracking is lost briefly
            start = rng.integers(frame_count)
            visibility_mask[start : start + rng.integers(1, 5)] = False
        arrays = (
            labels,
            frame_mask,
            np.resize(frames, self._source_length),
            get_positions(SPECTRA_PER_FRAME).astype(np.float32),
            video_frames,
            video_weights.astype(np.float32),
            visibility_mask,
        )
        return arrays, [word for segment in segments for word in segment.words]

    def _sample_late_start(self, segments: Sequence[Segment], rng: Generator) -> int:
        """Return the index of a frame in the first half of the first word; 0 if there is none."""
        offset = 0
        for segment in segments:
            speech = np.flatnonzero((self._labels[segment.frames] != SILENCE_UNIT).any(1))
            if segment.words and len(speech):
                start = offset + speech[int(rng.triangular(0, 0, 0.5) * len(speech))]
                return int(start) if start < self._source_length // 2 else 0
            offset += len(segment.frames)
        return 0

    def _sample_tempo(self, rng: Generator) -> FloatArray:
        """Return the N + 1 boundaries of the played frames, in source frames."""
        indices = np.arange(self.config.frame_count + 1.0)
        if rng.random() < 0.25:
            return indices
        mean = rng.triangular(math.log(self.config.min_speed), 0, math.log(MAX_SPEED))
        knots = rng.normal(mean, 0.15, len(indices) // _TEMPO_KNOT_FRAMES + 2)
        log_speeds = np.interp(indices[1:] / _TEMPO_KNOT_FRAMES, np.arange(len(knots)), knots)
        return np.append(0, np.exp(log_speeds).clip(max=MAX_SPEED).cumsum())

    def _sample_segments(
        self, speaker: SpeakerSegments, max_frames: int, rng: Generator
    ) -> list[Segment]:
        config = self.config
        fractions = config.silence_fraction, config.single_word_fraction, config.spliced_fraction
        kind = np.searchsorted(np.cumsum(fractions), rng.random())
        if kind == 0 and speaker.silences:
            half = max_frames // 2
            return speaker.sample_silence(rng, half) + speaker.sample_silence(rng, half, half)
        if kind == 1 and speaker.has_words:
            before, after = (
                speaker.sample_silence(rng, max(max_frames // 4, 2)) if is_padded else []
                for is_padded in rng.random(2) < 0.4
            )
            return [*before, *speaker.sample_word(rng, 0.25), *after]
        if kind == 2 and speaker.has_words:
            groups = speaker.iter_string(rng, choose_random(config.other_word_probabilities, rng))
            if rng.random() < 0.7:
                silence = speaker.sample_silence(rng, choose_random((8, max_frames // 3 + 2), rng))
                groups = itertools.chain([silence], groups)
        else:
            indices = itertools.count() if config.join_clips else range(1)
            groups = (group for _ in indices for group in speaker.iter_clip(rng, max_frames))
        segments: list[Segment] = []
        length = 0
        # Some sequences end early, in silence.
        limit = max_frames * (rng.uniform(0.5, 1) if rng.random() < 0.4 else 1)
        for group in groups:
            group_length = sum(len(segment.frames) for segment in group)
            if length and length + group_length > limit:
                break
            segments += group
            length += group_length
        if max_frames - length >= 2 and rng.random() < 0.8:
            segments += speaker.sample_silence(rng, max_frames - length, max_frames - length)
        return segments


def compute_log_prior(label_sequences: Sequence[IntArray], unit_count: int) -> FloatArray:
    """Return the log frequency of each unit, with a floor."""
    labels = np.concatenate(label_sequences)
    counts = np.bincount(labels[labels != UNLABELED], minlength=unit_count)
    log_prior: FloatArray = np.log(counts / max(counts.sum(), 1) + _PRIOR_FLOOR).astype(np.float32)
    return log_prior


def _sample_video_frames(
    frames: IntArray, positions: FloatArray, rng: Generator
) -> tuple[IntArray, FloatArray]:
    """Return two of `frames` for each of `positions`, and the blending weight of the second."""
    first, second, weights = np.floor(positions), np.ceil(positions), positions % 1
    if rng.random() < 0.25:  # a camera at 10 to 20 frames per second
        period = FRAME_RATE / rng.uniform(10, 20)
        indices = np.arange(len(positions))
        captures, weights = np.divmod(indices / period, 1)
        first, second = (
            np.interp((captures + offset) * period, indices, positions).round() for offset in (0, 1)
        )
        if rng.random() < 0.4:  # some recorders duplicate frames instead
            weights = weights.round()
    elif rng.random() < 0.6:  # cross-fade at the splice points
        splice_points = np.flatnonzero(abs(np.diff(frames)) > 1) + 0.5
        if len(splice_points):
            nearest = splice_points[abs(positions[:, None] - splice_points).argmin(1)]
            distances, radius = positions - nearest, rng.uniform(0.8, 2.5)
            is_near = abs(distances) < radius
            first = np.where(is_near, np.minimum(first, nearest - 0.5), first)
            second = np.where(is_near, np.maximum(second, nearest + 0.5), second)
            weights = np.where(is_near, 0.5 + distances / (2 * radius), weights)
    return frames[np.stack([first, second], 1).astype(int)], weights
