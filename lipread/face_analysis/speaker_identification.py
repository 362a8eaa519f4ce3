"""Transcription with a gallery: identify the speaker, and apply that speaker's profile."""

import dataclasses
import os
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from lipread.core.errors import MediaError, ModelError, UsageError
from lipread.core.results import Transcript
from lipread.core.types import Seconds
from lipread.core.warnings import ResultWarning
from lipread.face.mouth_roi import TrackedFrame
from lipread.face.tracked_clip import TrackedClip
from lipread.face_analysis.aligned_face import TrackSampler
from lipread.face_analysis.identification import FaceIdentifier
from lipread.inference.model import Model
from lipread.inference.options import InputOptions
from lipread.inference.speaker_tracks import measure_speaking_time
from lipread.media.source import ResolvedSource, resolve_source

# A second label counts as a speaker from this fraction of the first one's speaking time.
_MIN_SPEAKING_FRACTION = 0.4


class IdentifyingTranscriber:
    """Wraps `transcribe_file`, and sets the transcript's `talker`.

    If `options.profile` is a directory, it holds one profile per label. Call the instance with
    `self.options`, from which that directory is removed.
    """

    def __init__(
        self,
        gallery_path: Path,
        options: InputOptions,
        transcribe_file: Callable[[ResolvedSource, Model, InputOptions], Transcript],
    ) -> None:
        if options.mouth_width:
            raise UsageError("a gallery cannot be used with mouth_width: the video has no face")
        self._identifier = FaceIdentifier(gallery_path)
        self._transcribe_file = transcribe_file
        self._profile_paths: dict[str, Path] | None = None
        self.options = options
        if isinstance(options.profile, str | os.PathLike) and os.path.isdir(options.profile):
            self._profile_paths = _index_profiles(Path(options.profile))
            self.options = dataclasses.replace(options, profile=None)
        self.input_paths = [gallery_path, *(self._profile_paths or {}).values()]

    def __call__(
        self, source: str | ResolvedSource, model: Model, options: InputOptions
    ) -> Transcript:
        source = resolve_source(source)
        name, warning = self._identify_speaker(source, model, options)
        if name and self._profile_paths is not None:
            profile_path = self._profile_paths.get(_normalize_label(name))
            options = dataclasses.replace(options, profile=profile_path)
            if not profile_path:
                message = f"the directory has no profile for {name!r}"
                warning = ResultWarning("missing_profile", message)
        try:
            transcript = self._transcribe_file(source, model, options)
        except ModelError as error:  # one damaged profile must not abort a batch
            raise MediaError(str(error)) from error
        warnings = (*transcript.warnings, warning) if warning else transcript.warnings
        return dataclasses.replace(transcript, talker=name, warnings=warnings)

    def _identify_speaker(
        self, source: ResolvedSource, model: Model, options: InputOptions
    ) -> tuple[str | None, ResultWarning | None]:
        """Return the speaker's label, or a warning that says why there is none."""
        sampler = TrackSampler()
        try:
            clip = TrackedClip.from_file(
                source,
                model.sessions.faces,
                dataclasses.replace(options, mode="lips"),
                on_frame=sampler.add_frame,
            )
        except MediaError:  # transcription reports it, if it affects the streams that it reads
            sampler.tracks.clear()
        if not sampler.tracks:
            return None, ResultWarning("unknown_speaker", "there is no face to identify")
        labels = {
            track_id: self._identifier.identify_track(track).label
            for track_id, track in sampler.tracks.items()
        }
        name, *other_names = _find_speaking_labels(clip, labels, model)
        if other_names:
            message = "several people may be speaking, so none is named; select one with --face"
            return None, ResultWarning("unknown_speaker", message)
        if name is None:
            return None, ResultWarning("unknown_speaker", "the speaker is not in the gallery")
        return name, None


def _find_speaking_labels(
    clip: TrackedClip, labels: Mapping[int, str | None], model: Model
) -> list[str | None]:
    """Return the label that speaks longest, followed by the runner-up if it also speaks."""
    if len(set(labels.values())) == 1:
        return list(set(labels.values()))
    first_label, first_duration = _find_active_label(clip, labels, model)
    # The selector follows one track at a time, so overlapping speech needs a pass without it.
    other_labels = {track_id: label for track_id, label in labels.items() if label != first_label}
    second_label, second_duration = _find_active_label(clip, other_labels, model)
    if second_duration >= _MIN_SPEAKING_FRACTION * first_duration:
        return [first_label, second_label]
    return [first_label]


def _find_active_label(
    clip: TrackedClip, labels: Mapping[int, str | None], model: Model
) -> tuple[str | None, Seconds]:
    """Return the label that speaks longest among the tracks in `labels`, and that duration."""

    def read_frames() -> Iterator[TrackedFrame]:
        for frame in clip.read_frames():
            mouths = {key: mouth for key, mouth in frame.mouths.items() if key in labels}
            yield frame._replace(mouths=mouths)

    times = measure_speaking_time(dataclasses.replace(clip, read_frames=read_frames), model)
    durations = dict.fromkeys(labels.values(), 0.0)
    for track_id, label in labels.items():
        durations[label] += times.get(track_id, 0.0)
    return max(durations.items(), key=lambda item: item[1])


def _index_profiles(directory: Path) -> dict[str, Path]:
    """Return the files in `directory` by label, which is the file name without its suffix."""
    paths: dict[str, Path] = {}
    for path in filter(Path.is_file, sorted(directory.glob("[!.]*"))):
        other_path = paths.setdefault(_normalize_label(path.stem), path)
        if other_path != path:
            raise UsageError(f"{other_path} and {path} are profiles for the same label")
    return paths


def _normalize_label(label: str) -> str:
    """Apply NFC, because macOS stores file names in decomposed form."""
    return unicodedata.normalize("NFC", label)
