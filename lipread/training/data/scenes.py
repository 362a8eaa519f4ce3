"""The enhancer's clean training material: excerpts of speech, with unit labels and lip features."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.signal
import torch
from numpy.random import Generator
from torch import Tensor

from lipread.core.constants import SAMPLES_PER_FRAME, STEPS_PER_FRAME
from lipread.core.errors import CorpusError
from lipread.core.types import FloatArray, IntArray
from lipread.features.visual import MOTION_DIM, VisualFeatureExtractor, compute_motion_features
from lipread.models.mask_estimator import WINDOW_STEPS, make_lip_features
from lipread.text.units import SILENCE_UNIT, UnitInventory
from lipread.training.augmentation.splicing import choose_random
from lipread.training.augmentation.video import MILD_VIDEO_AUGMENTATION, augment_video
from lipread.training.config import VideoAugmentationConfig
from lipread.training.data.alignment import compute_unit_labels
from lipread.training.data.corpora import WeightedClips
from lipread.training.data.dataset import TrainingDataset
from lipread.training.data.preprocessing import PreparedClip
from lipread.training.data.sampler import SequenceBatch

WINDOW_FRAMES = WINDOW_STEPS // STEPS_PER_FRAME
_MAX_SCENE_FRAMES = 2 * WINDOW_FRAMES
_MIN_SPEECH_STEPS = 9
_MAX_ATTEMPTS = 1000  # to sample an excerpt with speech
_MAX_WEIGHTED_CLIPS = 100  # per speaker
_MILD_AUGMENTATION_PROBABILITY = 0.4


class Scene(NamedTuple):
    """Clean speech and its lip features, with one row per frame."""

    samples: FloatArray  # (N, SAMPLES_PER_FRAME)
    labels: IntArray  # (N, STEPS_PER_FRAME) unit IDs
    lips: FloatArray  # (N, 1 + MOTION_DIM); NaN where there is no video
    speaker: str

    def extract_window(self, start_frame: int, *, loop_speech: bool = False) -> "Scene":
        """Return WINDOW_FRAMES frames, padded with silence or, with `loop_speech`, repeated."""
        frames = start_frame + np.arange(WINDOW_FRAMES)
        if loop_speech:
            first, last = np.flatnonzero((self.labels != SILENCE_UNIT).any(1))[[0, -1]]
            frames = first + frames % (last + 1 - first)
        samples, labels, lips = (rows.take(frames, 0, mode="clip") for rows in self[:3])
        is_padding = (frames < 0) | (frames >= len(self.labels))
        samples[is_padding], labels[is_padding], lips[is_padding] = 0, SILENCE_UNIT, np.nan
        return Scene(samples, labels, lips, self.speaker)


class SceneSampler:
    """Samples a corpus by its weight, a speaker by the square root of their clips, and a clip."""

    def __init__(
        self,
        corpora: Sequence[WeightedClips],
        units: UnitInventory,
        still_crops: Tensor | None = None,
    ) -> None:
        """Scenes have lip features only if `still_crops`, which may be empty, is given."""
        self._units = units
        self._still_crops = still_crops
        self._speakers: list[list[PreparedClip]] = []
        weights: list[float] = []
        for clips, corpus_weight in corpora:
            by_speaker = defaultdict(list)
            for clip in clips:
                if clip.has_audio and clip.words:
                    by_speaker[clip.utterance.speaker or clip.utterance.path].append(clip)
            sizes = [min(len(group), _MAX_WEIGHTED_CLIPS) ** 0.5 for group in by_speaker.values()]
            self._speakers += by_speaker.values()
            weights += (corpus_weight * np.array(sizes) / max(sum(sizes), 1)).tolist()
        self._cumulative_weights = np.cumsum(weights)

    def sample_scene(self, rng: Generator) -> Scene:
        """Return an excerpt at a random speed. Video augmentation uses torch's global generator."""
        for _ in range(_MAX_ATTEMPTS if self._speakers else 0):
            threshold = rng.random() * self._cumulative_weights[-1]
            speaker_index = int(np.searchsorted(self._cumulative_weights, threshold))
            clip = choose_random(self._speakers[speaker_index], rng)
            start = int(rng.integers(max(clip.frame_count - _MAX_SCENE_FRAMES, 0) + 1))
            end = min(start + _MAX_SCENE_FRAMES, clip.frame_count)
            # Resampling shifts the pitch and the formants with the tempo, which gives a new voice.
            stretch = float(np.exp(rng.uniform(-0.2, 0.2))) if rng.random() < 0.85 else 1.0
            frame_count = max(round((end - start) * stretch), 1)
            speed = (end - start) / frame_count
            step_centers = speed * (np.arange(frame_count * STEPS_PER_FRAME) + 0.5)
            labels = compute_unit_labels(clip.words, clip.step_count, self._units)
            labels = labels[start * STEPS_PER_FRAME + step_centers.astype(int)]
            source = clip.samples[start * SAMPLES_PER_FRAME : end * SAMPLES_PER_FRAME]
            if np.count_nonzero(labels != SILENCE_UNIT) >= _MIN_SPEECH_STEPS and source.any():
                break
        else:
            raise CorpusError(
                "an enhancer needs video with a voice in each fold, and outside the folds"
            )
        samples = scipy.signal.resample(source.astype(np.float32), frame_count * SAMPLES_PER_FRAME)
        lips = np.full((frame_count, 1 + MOTION_DIM), np.nan, np.float16)
        if self._still_crops is not None:
            positions = (start + speed * (np.arange(frame_count) + 0.5) - 0.5).clip(start, end - 1)
            lips[:] = _compute_augmented_lip_features(clip, positions, self._still_crops, rng)
        speaker = clip.utterance.speaker
        return Scene(
            samples.reshape(frame_count, -1), labels.reshape(frame_count, -1), lips, speaker
        )


def _compute_augmented_lip_features(
    clip: PreparedClip, positions: FloatArray, still_crops: Tensor, rng: Generator
) -> FloatArray:
    """Return the enhancer's lip features at the fractional frame indices `positions`."""
    frames = np.stack([np.floor(positions), np.ceil(positions)], 1).astype(np.int64)
    visibility_mask = np.asarray(clip.visibility_mask[frames].all(1))
    first, unused = int(frames.min()), torch.zeros(1, 0)
    crops = torch.tensor(clip.mouth_rois[None, first : frames.max() + 1])
    dataset = TrainingDataset((), np.zeros(0), visibility_mask, crops, unused, still_crops)
    batch = SequenceBatch(*[unused] * len(SequenceBatch._fields))._replace(
        video_frames=torch.tensor(frames[None] - first),
        video_weights=torch.tensor(positions[None] % 1, dtype=torch.float32),
    )
    is_mild = rng.random() < _MILD_AUGMENTATION_PROBABILITY
    config = MILD_VIDEO_AUGMENTATION if is_mild else VideoAugmentationConfig()
    rois = augment_video(dataset, batch, config)[0].byte().numpy()
    motion = np.zeros((len(positions), MOTION_DIM), np.float32)
    features = VisualFeatureExtractor().push(rois[visibility_mask], visibility_mask)
    motion[visibility_mask] = compute_motion_features(*features)
    return make_lip_features(motion, visibility_mask)
