"""The model file: a manifest, ONNX graphs and arrays, with a reader for each format version."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, field_validator

from lipread.core.archive import Archive, read_archive, write_archive
from lipread.core.config import ConfigModel
from lipread.core.types import FloatArray
from lipread.face.tracking import FaceFrontEnd
from lipread.features.log_mel import FFT_SIZE, MEL_BANDS
from lipread.features.visual import FLOW_DIM
from lipread.models.audio_encoder import AudioEncoderConfig
from lipread.models.context_buffer import Context
from lipread.models.decoder_config import DecoderConfig, convert_v2_tunings
from lipread.models.fusion import FusionConfig
from lipread.models.gmm_hmm import WordModels
from lipread.models.sync_config import SyncConfig
from lipread.models.task_config import (
    VERSION_2_ADAPTATION,
    VERSION_2_VERIFICATION,
    AdaptationConfig,
    VerificationConfig,
)
from lipread.models.visual_encoder import VisualEncoderConfig
from lipread.text.lexicon import DIGITS
from lipread.text.units import PHONE_CLASSES, SHARED_UNITS, UnitInventory, build_unit_inventory

FORMAT_VERSION = 3
DEFAULT_MODEL_PATH = Path(__file__).parent.parent / "assets" / "digits.lipread"
GRAPH_NAMES = ("detector", "landmarks", "appearance", "lips", "audio", "fusion")


class TrackingConfig(ConfigModel):
    keyframe_interval: float = Field(default=0.15, ge=0, le=1)  # seconds; see FaceTracker


class ModelManifest(ConfigModel):
    """The settings of a model: its units, its preprocessing, and everything fitted to it."""

    units: tuple[str, ...]
    tracking: TrackingConfig = TrackingConfig()
    visual: VisualEncoderConfig
    audio: AudioEncoderConfig
    fusion: FusionConfig
    decoder: DecoderConfig
    verification: VerificationConfig
    adaptation: AdaptationConfig
    sync: SyncConfig = SyncConfig()
    speakers: tuple[str, ...] = ("",)  # in the training data; "" stands for all unnamed ones

    @field_validator("units")
    @classmethod
    def _check_units(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        units = UnitInventory(names)
        if names[: SHARED_UNITS.stop] != build_unit_inventory().names[: SHARED_UNITS.stop]:
            raise ValueError("units must start with silence and the shared phone units")
        if not set(units.phones) <= set(PHONE_CLASSES) or not DIGITS.keys() <= set(units.owners):
            raise ValueError("units must have known phones and include every digit")
        return names


@dataclass(frozen=True, eq=False)
class ModelFile:
    manifest: ModelManifest
    graphs: dict[str, bytes]  # ONNX, for each of GRAPH_NAMES
    mel_filters: FloatArray  # (FFT_SIZE / 2 + 1, MEL_BANDS)
    eigenmotions: FloatArray  # (FLOW_DIM, components)
    log_prior: FloatArray  # (units,)
    word_models: WordModels | None = None  # a classic recognizer, which then decodes the words

    @classmethod
    def load(cls, path: Path) -> "ModelFile":
        return read_archive(path, "model", {2: _read_version_2, 3: _read_version_3})

    def save(self, path: Path) -> None:
        """Write the model in FORMAT_VERSION."""
        word_models = self.word_models
        word_metadata, word_arrays = word_models.to_archive() if word_models else (None, {})
        metadata = {**self.manifest.model_dump(mode="json"), "words": word_metadata}
        members: dict[str, bytes | FloatArray] = {
            **self.graphs,
            "mel_filters": self.mel_filters,
            "eigenmotions": self.eigenmotions,
            "prior": self.log_prior,
            **word_arrays,
        }
        write_archive(path, "model", FORMAT_VERSION, metadata, members)

    @cached_property
    def units(self) -> UnitInventory:
        return UnitInventory(self.manifest.units)

    @property
    def face_front_end(self) -> FaceFrontEnd:
        keyframe_interval = self.manifest.tracking.keyframe_interval
        return FaceFrontEnd(self.graphs["detector"], self.graphs["landmarks"], keyframe_interval)

    def with_manifest(self, **changes: Any) -> Self:
        """Return a copy in which the named sections of the manifest are replaced."""
        manifest = ModelManifest(**(dict(self.manifest) | changes))
        return dataclasses.replace(self, manifest=manifest)


def _read_version_3(archive: Archive) -> ModelFile:
    sections = {
        key: value
        for key, value in archive.manifest.items()
        if key not in ("format", "version", "words")
    }
    return _read_members(archive, ModelManifest.model_validate(sections))


def _read_version_2(archive: Archive) -> ModelFile:
    """Version 2 has other keys, and omits the settings that all of its models shared."""
    stored = archive.manifest
    lips, audio, fusion = (
        Context(stored["reaches"][name]["behind"], stored["reaches"][name]["ahead"])
        for name in ("lips", "audio", "fusion")
    )
    manifest = ModelManifest(
        units=tuple(str.split(stored["units"])),
        tracking=TrackingConfig(keyframe_interval=0),
        visual=VisualEncoderConfig(context=lips, mirror_average=True),
        audio=AudioEncoderConfig(context=audio, peak_decay_db_per_second=6.0),
        fusion=FusionConfig(context=fusion),
        decoder=convert_v2_tunings(stored["tunings"]),
        verification=VERSION_2_VERIFICATION,
        adaptation=VERSION_2_ADAPTATION,
        speakers=tuple(map(str, stored.get("talkers", [""]))),
    )
    return _read_members(archive, manifest)


def _read_members(archive: Archive, manifest: ModelManifest) -> ModelFile:
    members, word_metadata = archive.members, archive.manifest.get("words")

    def read_array(name: str, *shape: int) -> FloatArray:
        array = np.asarray(members[name], np.float32).reshape(shape)
        if not np.isfinite(array).all():
            raise ValueError(f"{name} has values that are not finite")
        return array

    return ModelFile(
        manifest,
        {name: members[name] for name in GRAPH_NAMES},
        read_array("mel_filters", FFT_SIZE // 2 + 1, MEL_BANDS),
        read_array("eigenmotions", FLOW_DIM, -1),
        read_array("prior", len(manifest.units)),
        WordModels.from_archive(word_metadata, members) if word_metadata else None,
    )
