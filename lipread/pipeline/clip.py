"""The clip that passes through a pipeline's steps. It is the argument of a Python step."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from lipread.core.errors import UsageError
from lipread.core.types import FloatArray, Image, Seconds
from lipread.datasets.utterance import Utterance
from lipread.face.tracked_clip import TrackedClip
from lipread.inference.model import Model
from lipread.inference.speaker_tracks import iter_speaker_crops
from lipread.media.audio import convert_to_float


@dataclass(frozen=True)
class PipelineClip:
    utterance: Utterance
    tracked_clip: TrackedClip = field(repr=False)
    model: Model = field(repr=False)
    results: Mapping[str, object] = field(default_factory=dict)  # of earlier steps, by name

    @property
    def path(self) -> Path:
        return self.utterance.path

    @property
    def text(self) -> str:
        return self.utterance.text

    @property
    def speaker(self) -> str:
        return self.utterance.speaker

    @property
    def duration(self) -> Seconds:
        return self.tracked_clip.duration

    def mouths(self) -> Iterator[Image | None]:
        """Yield the active speaker's 96x96 grayscale mouth crop at 25 fps; None if not visible."""
        return iter_speaker_crops(self.tracked_clip, self.model)

    def samples(self) -> FloatArray:
        """Return the audio as mono samples at 16 kHz; empty if there is none."""
        return self.tracked_clip.read_mono_samples()

    def with_sound(self, samples: FloatArray) -> Self:
        """Return a copy with other 16 kHz audio. If a step returns it, later steps receive it."""
        if np.ndim(samples) != 1:
            raise UsageError(f"samples must have 1 dimension, got {np.ndim(samples)}")
        tracked_clip = self.tracked_clip.with_audio(convert_to_float(np.asarray(samples)))
        return dataclasses.replace(self, tracked_clip=tracked_clip)
