"""From weighted corpora of prepared clips to a dataset, its samplers and a noise bank."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import torch

from lipread.core.types import Image
from lipread.text.units import UnitInventory
from lipread.training.augmentation.noise import NoiseBank
from lipread.training.config import SamplerConfig
from lipread.training.data.corpora import DataPartition, WeightedClips
from lipread.training.data.dataset import pack_clips
from lipread.training.data.sampler import SequenceSampler


class PackedCorpora:
    """One dataset of all clips in `corpora`. The keyword arguments are those of `pack_clips`."""

    def __init__(
        self,
        corpora: Sequence[WeightedClips],
        units: UnitInventory,
        directory: Path,
        *,
        video_variants: int = 0,
        audio: bool = False,
        still_crops: Sequence[Image] = (),
    ) -> None:
        clips = list(dict.fromkeys(itertools.chain(*(corpus.clips for corpus in corpora))))
        self.dataset = pack_clips(
            clips,
            units,
            directory,
            video_variants=video_variants,
            audio=audio,
            still_crops=still_crops,
        )
        self._corpora = corpora
        self._packed_clips = dict(zip(clips, self.dataset.clips, strict=True))

    def create_sampler(
        self, config: SamplerConfig, subset: Sequence[WeightedClips] | None = None
    ) -> SequenceSampler:
        """Return a sampler of the labeled clips: all of them, or those in `subset`."""
        corpora = [
            ([self._packed_clips[clip] for clip in clips if clip.is_labeled], weight)
            for clips, weight in subset or self._corpora
        ]
        return SequenceSampler(self.dataset, config, corpora)


def create_noise_bank(data: DataPartition, device: torch.device) -> NoiseBank:
    return NoiseBank(data.read_noises(), [clip.samples for clip in data.babble], device)
