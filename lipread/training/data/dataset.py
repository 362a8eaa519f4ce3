"""Prepared clips, packed into contiguous arrays that a batch can index on any device."""

import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from lipread.core.constants import SAMPLES_PER_FRAME, STEPS_PER_FRAME
from lipread.core.types import BoolArray, Image, IntArray
from lipread.face.mouth_roi import CROP_SIZE
from lipread.text.units import UnitInventory
from lipread.training.augmentation.compression import compress_frames
from lipread.training.data.alignment import AlignedWord, compute_unit_labels

if TYPE_CHECKING:
    from lipread.training.data.preprocessing import PreparedClip

UNLABELED = -1
_CRF_RANGE = (27, 41)
_MAX_GPU_MEMORY_FRACTION = 0.5  # larger arrays stay memory-mapped on the host


class PackedClip(NamedTuple):
    speaker: str
    start_frame: int  # in the dataset's arrays
    frame_count: int
    words: tuple[AlignedWord, ...]


@dataclass(frozen=True, eq=False)
class TrainingDataset:
    """F frames of clips, concatenated. The media arrays of an unused modality are empty."""

    clips: tuple[PackedClip, ...]  # in the order of the prepared clips
    labels: IntArray  # (F, STEPS_PER_FRAME) unit IDs, or UNLABELED
    visibility_mask: BoolArray  # (F,)
    mouth_rois: Tensor  # (variants, F, 96, 96) uint8; variants after the first are compressed
    samples: Tensor  # (F, SAMPLES_PER_FRAME) float16
    still_crops: Tensor  # (photographs, 96, 96) uint8 closed mouths, whose texture is transferred

    def to_device(self, device: torch.device) -> Self:
        """Return the dataset with its media on `device`, if they fit in its memory."""
        size = self.mouth_rois.nbytes + self.samples.nbytes
        if device.type != "cuda" or size > _MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info()[0]:
            return self
        return replace(
            self,
            mouth_rois=self.mouth_rois.to(device),
            samples=self.samples.to(device),
            still_crops=self.still_crops.to(device),
        )


def gather_rows(array: Tensor, indices: Tensor) -> Tensor:
    """Return `array[indices]` on the device of `indices`."""
    return array[indices.to(array.device)].to(indices.device)


def pack_clips(
    clips: Sequence["PreparedClip"],
    units: UnitInventory,
    directory: Path,
    *,
    video_variants: int = 0,
    audio: bool = False,
    still_crops: Sequence[Image] = (),
) -> TrainingDataset:
    """Pack `clips` into memory-mapped temporary files in `directory`.

    `video_variants` is the number of copies of the mouth ROIs: the original, then H.264 encodings
    at random quality.
    """
    offsets = list(itertools.accumulate((clip.frame_count for clip in clips), initial=0))
    frame_count = offsets[-1]
    labels = np.full((frame_count, STEPS_PER_FRAME), UNLABELED, np.int16)
    rois = _allocate_array(directory, (video_variants, frame_count, *CROP_SIZE[::-1]), np.uint8)
    samples = _allocate_array(directory, (frame_count * audio, SAMPLES_PER_FRAME), np.float16)
    rng, packed_clips = np.random.default_rng(0), []
    for clip, start in zip(clips, offsets, strict=False):
        frames = slice(start, start + clip.frame_count)
        if clip.is_labeled:
            labels[frames].flat[:] = compute_unit_labels(clip.words, labels[frames].size, units)
        if video_variants and clip.has_video:
            rois[0, frames] = clip.mouth_rois
            for variant in rois[1:]:
                variant[frames] = compress_frames(clip.mouth_rois, int(rng.integers(*_CRF_RANGE)))
        if audio:
            samples[frames] = clip.samples.reshape(-1, SAMPLES_PER_FRAME)
        # Clips without a speaker name may all be of different people.
        speaker = clip.utterance.speaker or str(clip.utterance.path)
        packed_clips.append(PackedClip(speaker, start, clip.frame_count, clip.words))
    visibility_mask = np.concatenate([clip.visibility_mask for clip in clips])
    return TrainingDataset(
        tuple(packed_clips),
        labels,
        visibility_mask,
        torch.as_tensor(rois),
        torch.as_tensor(samples),
        torch.tensor(np.array(still_crops, np.uint8)),
    )


def _allocate_array(directory: Path, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    if 0 in shape:
        return np.zeros(shape, dtype)
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=directory) as file:
        return np.memmap(file, dtype, "w+", shape=shape)
