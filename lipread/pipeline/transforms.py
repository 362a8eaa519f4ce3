"""Steps that transform a clip for the steps after them."""

import dataclasses
import math
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from lipread.core.config import ConfigModel
from lipread.core.errors import CorpusError
from lipread.datasets.noise import NoiseCondition, read_noise
from lipread.datasets.utterance import TimedWord
from lipread.pipeline.clip import PipelineClip
from lipread.pipeline.context import PipelineContext, SnrDb
from lipread.text.normalization import extract_digits, tokenize_text


class TransformStep(ConfigModel):
    def list_inputs(self, context: PipelineContext) -> list[Path]:
        """List the files that the results depend on."""
        return []

    def check(self, context: PipelineContext) -> None:
        """Raise any error that would otherwise fail every clip."""

    def list_branches(self, context: PipelineContext) -> list[NoiseCondition | None]:
        """List the noise that each branch adds. Later steps run once per branch."""
        return [None]

    def apply(self, clip: PipelineClip, noise: NoiseCondition | None) -> PipelineClip:
        raise NotImplementedError


class TrimStep(TransformStep):
    do: Literal["trim"]
    start: NonNegativeFloat = 0.0
    end: NonNegativeFloat | None = None
    to: Literal["speech", "digits"] | None = None  # uses the manifest's word times
    margin: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _validate_interval(self) -> Self:
        if bool(self.to) == bool(self.start or self.end is not None):
            raise ValueError("set either `to`, or `start` and/or `end`")
        if self.end is not None and self.end <= self.start:
            raise ValueError(f"`end` must be greater than `start`, got {self.end:g}")
        return self

    def apply(self, clip: PipelineClip, noise: NoiseCondition | None) -> PipelineClip:
        utterance, start, end = clip.utterance, self.start, self.end or math.inf
        if self.to:
            target_words = [
                word
                for word in utterance.words
                if self.to == "speech" or extract_digits(tokenize_text(word.word))
            ]
            if not target_words:
                raise CorpusError(f"the manifest has no word times for the clip's {self.to}")
            start, end = target_words[0].start, target_words[-1].end
        start, end = max(start - self.margin, 0.0), end + self.margin
        if utterance.words:
            words = tuple(
                TimedWord(word.word, max(word.start - start, 0.0), min(word.end, end) - start)
                for word in utterance.words
                if start <= (word.start + word.end) / 2 <= end
            )
            text = " ".join(word.word for word in words)
            utterance = dataclasses.replace(utterance, text=text, words=words, phones=())
        tracked_clip = clip.tracked_clip.slice_time(start, end)
        return dataclasses.replace(clip, utterance=utterance, tracked_clip=tracked_clip)


class NoiseStep(TransformStep):
    do: Literal["noise"]
    noises: tuple[Path, ...] = Field(min_length=1)
    snrs: tuple[SnrDb, ...] = Field(min_length=1)
    clean: bool = False  # adds a branch without noise

    def list_inputs(self, context: PipelineContext) -> list[Path]:
        return context.resolve_data_paths(*self.noises)

    def check(self, context: PipelineContext) -> None:
        for path in self.list_inputs(context):
            read_noise(path)

    def list_branches(self, context: PipelineContext) -> list[NoiseCondition | None]:
        noises = (
            NoiseCondition(path, snr) for path in self.list_inputs(context) for snr in self.snrs
        )
        return [None, *noises] if self.clean else [*noises]

    def apply(self, clip: PipelineClip, noise: NoiseCondition | None) -> PipelineClip:
        if not noise:
            return clip
        tracked_clip = clip.tracked_clip.with_noise(noise, clip.utterance)
        return dataclasses.replace(clip, tracked_clip=tracked_clip)
