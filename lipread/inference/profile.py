"""Profiles: one user's enrollment samples, as features without images, audio or learned weights."""

import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel, Field

from lipread.core.archive import (
    MAX_ARCHIVE_BYTES,
    Archive,
    read_archive,
    serialize_archive,
    write_archive,
)
from lipread.core.constants import STEPS_PER_FRAME
from lipread.core.errors import UsageError
from lipread.core.filesystem import get_file_signature
from lipread.core.types import FloatArray, IntArray
from lipread.features.facial_motion import FACIAL_FLOW_DIM, SMOOTHING_FRAMES, pool_facial_flow
from lipread.features.log_mel import COARSE_SPECTRUM_DIM
from lipread.features.visual import FLOW_DIM, MOTION_DIM
from lipread.models.speaker_adaptation import SpeakerAdapter
from lipread.models.task_config import AdaptationConfig
from lipread.text.units import (
    PHONE_CLASSES,
    SILENCE_PHONE,
    SILENCE_UNIT,
    STATES_PER_PHONE,
    UnitInventory,
)

if TYPE_CHECKING:
    from lipread.decoding.dtw import TemplateSet

# "speech" samples adapt the visual encoder; "phrase" and "gesture" samples become DTW templates.
SampleKind: TypeAlias = Literal["speech", "phrase", "gesture"]

FORMAT_VERSION = 1
# A sample's arrays have the shape (frames, dim).
_ARRAY_DIMS = {
    "motion": MOTION_DIM,
    "spectra": COARSE_SPECTRUM_DIM,
    "units": STEPS_PER_FRAME,
    "face": FACIAL_FLOW_DIM,
}
_VALID_ARRAY_NAMES = {
    "speech": [{"motion", "units"}],
    "phrase": [{"motion"}, {"spectra"}, {"motion", "spectra"}],
    "gesture": [{"face"}],
}


class EnrollmentSample(NamedTuple):
    kind: SampleKind
    label: str
    arrays: dict[str, FloatArray]

    @property
    def frame_count(self) -> int:
        return max(map(len, self.arrays.values()))


@dataclass(frozen=True, eq=False)
class Profile:
    samples: Sequence[EnrollmentSample]
    units: UnitInventory  # the inventory that the "units" arrays index
    _adapters: dict[tuple[UnitInventory, AdaptationConfig], SpeakerAdapter] = field(
        default_factory=dict, init=False, repr=False
    )

    @classmethod
    def load(cls, source: Path | bytes, *, max_bytes: int = MAX_ARCHIVE_BYTES) -> "Profile":
        """Read a profile of at most `max_bytes`, uncompressed, from a file or from memory."""
        return read_archive(source, "profile", {1: _read_version_1}, max_bytes=max_bytes)

    def save(self, path: Path) -> None:
        write_archive(path, "profile", FORMAT_VERSION, *self._get_archive_content())

    def to_bytes(self) -> bytes:
        return serialize_archive("profile", FORMAT_VERSION, *self._get_archive_content())

    def _get_archive_content(self) -> tuple[dict[str, object], dict[str, FloatArray]]:
        entries = [{"kind": sample.kind, "label": sample.label} for sample in self.samples]
        members = {
            f"{index}.{name}": array.astype(np.int16 if name == "units" else np.float16)
            for index, sample in enumerate(self.samples)
            for name, array in sample.arrays.items()
        }
        return {"units": " ".join(self.units.names), "takes": entries}, members

    def merge(self, other: "Profile") -> "Profile":
        """Return the samples of both profiles. Of two with equal features, `other`'s is kept."""
        new_names = [key[0] for key in other.units.state_ids if key not in self.units.state_ids]
        units = UnitInventory((*self.units.names, *new_names))
        samples = (*self.samples, *other._convert_samples(units))
        return Profile(list({_get_identity(sample): sample for sample in samples}.values()), units)

    @property
    def has_speech(self) -> bool:
        return any(sample.kind == "speech" for sample in self.samples)

    def get_adapter(self, units: UnitInventory, config: AdaptationConfig) -> SpeakerAdapter | None:
        """Return the adapter for a model with these `units`, or None without speech samples."""
        if self.has_speech and (units, config) not in self._adapters:
            samples = [
                (sample.arrays["motion"], sample.arrays["units"].ravel())
                for sample in self._convert_samples(units)
                if sample.kind == "speech"
            ]
            self._adapters[units, config] = SpeakerAdapter(samples, units, config)
        return self._adapters.get((units, config))

    @functools.cached_property
    def phrase_templates(self) -> "TemplateSet | None":
        examples = [
            (sample.label, compute_phrase_features(**sample.arrays))
            for sample in self.samples
            if sample.kind == "phrase"
        ]
        if not examples:
            return None
        from lipread.decoding.dtw import PHRASE_MATCHING, TemplateSet  # a slow import

        # The first modality is the one that the matcher searches.
        examples.sort(key=lambda example: "motion" not in example[1])
        return TemplateSet(examples, PHRASE_MATCHING)

    @functools.cached_property
    def gesture_templates(self) -> "TemplateSet | None":
        padding = (SMOOTHING_FRAMES - 1, 0), (0, 0)
        examples = [
            (sample.label, {"face": pool_facial_flow(np.pad(sample.arrays["face"], padding))})
            for sample in self.samples
            if sample.kind == "gesture"
        ]
        if not examples:
            return None
        from lipread.decoding.dtw import GESTURE_MATCHING, TemplateSet

        return TemplateSet(examples, GESTURE_MATCHING)

    def _convert_samples(self, units: UnitInventory) -> Iterable[EnrollmentSample]:
        """Yield the samples with their unit IDs in the inventory `units`."""
        unit_map = _map_units(self.units, units)
        for sample in self.samples:
            if sample.kind == "speech":
                unit_ids = unit_map[sample.arrays["units"].astype(int)]
                yield sample._replace(arrays=sample.arrays | {"units": unit_ids})
            else:
                yield sample


def compute_phrase_features(
    motion: FloatArray | None = None, spectra: FloatArray | None = None
) -> dict[str, FloatArray]:
    """Return the DTW features by modality. They do not depend on where a clip starts."""
    features = {}
    if motion is not None:
        features["motion"] = np.arcsinh(motion[:, :FLOW_DIM] / 0.4)
    if spectra is not None:
        peaks = spectra.clip(0)  # within 35 dB of the peak level, which noise seldom reaches
        features["spectra"] = peaks - 0.8 * peaks.mean(1, keepdims=True)
    return features


def load_profile(path: Path) -> Profile:
    """Load a profile. An unchanged file is loaded and fitted once."""
    if os.path.isdir(path):
        raise UsageError(
            f"{path} is a directory; only `transcribe --gallery` takes a directory of profiles"
        )
    return _load_cached(path, get_file_signature(path))


@functools.lru_cache(maxsize=8)
def _load_cached(path: Path, _signature: object) -> Profile:
    return Profile.load(path)


def _map_units(source: UnitInventory, target: UnitInventory) -> IntArray:
    """Return the `target` ID of each `source` unit: by name, else its phone's shared unit."""
    unit_ids = []
    for (name, state), phone in zip(source.state_ids, source.phones, strict=True):
        shared_key = f"/{phone}", min(state, STATES_PER_PHONE - 1)
        shared_id = SILENCE_UNIT if phone == SILENCE_PHONE else target.state_ids[shared_key]
        unit_ids.append(target.state_ids.get((name, state), shared_id))
    return np.array(unit_ids)


def _get_identity(sample: EnrollmentSample) -> tuple[str, bytes]:
    """Return a key that is equal for samples of one clip, at the stored precision."""
    name = next(name for name in _ARRAY_DIMS if name in sample.arrays)
    return sample.kind, sample.arrays[name].astype(np.float16).tobytes()


class _SampleEntry(BaseModel):
    kind: SampleKind
    label: str


class _Version1Manifest(BaseModel):
    units: str  # the unit names, separated by spaces
    samples: list[_SampleEntry] = Field(alias="takes", min_length=1)


def _read_version_1(archive: Archive) -> Profile:
    manifest = _Version1Manifest.model_validate(archive.manifest)
    units = UnitInventory(tuple(manifest.units.split()))
    if not set(units.phones) <= set(PHONE_CLASSES):
        raise ValueError("a unit has an unknown phone")
    samples = []
    for index, entry in enumerate(manifest.samples):
        arrays = {
            name: np.asarray(archive.members[f"{index}.{name}"], np.float32)
            for name in _ARRAY_DIMS
            if f"{index}.{name}" in archive.members
        }
        sample = EnrollmentSample(entry.kind, entry.label, arrays)
        _validate_sample(sample, len(units))
        samples.append(sample)
    return Profile(samples, units)


def _validate_sample(sample: EnrollmentSample, unit_count: int) -> None:
    if set(sample.arrays) not in _VALID_ARRAY_NAMES[sample.kind] or not sample.frame_count:
        raise ValueError(f"a {sample.kind} sample has missing, unexpected or empty arrays")
    for name, array in sample.arrays.items():
        if array.shape != (sample.frame_count, _ARRAY_DIMS[name]) or not np.isfinite(array).all():
            raise ValueError(f"the array {name!r} has a wrong shape or a non-finite value")
    unit_ids = sample.arrays.get("units")
    if unit_ids is not None and not (unit_ids.min() >= 0 and 0 < unit_ids.max() < unit_count):
        raise ValueError("the unit IDs are out of range, or all silence")
