"""Aligned face images, and a bounded sample of them from each track."""

import cmath
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import cv2
import numpy as np

from lipread.core.errors import MediaError
from lipread.core.progress import ProgressReporter
from lipread.core.types import Image, Points, Seconds
from lipread.face.alignment import SimilarityTransform, extract_aligned_patch, get_landmark_indices
from lipread.face.mouth_roi import TrackedFrame
from lipread.face.tracking import FaceSessions
from lipread.face_analysis.track_reader import (
    NO_FACE_MESSAGE,
    FaceTrackReader,
    VisibleFace,
    list_visible_faces,
)
from lipread.inference.options import InputOptions
from lipread.media.source import ResolvedSource
from lipread.media.stream_decoder import VideoFrame

FACE_SIZE = (96, 112)  # width, height
FACE_PIXELS_PER_UNIT = 40.0
FACE_CENTER = complex(FACE_SIZE[0] - 1, FACE_SIZE[1] - 1) / 2
MAX_TRACKS = 2000
MAX_SAMPLES_PER_TRACK = 8
_INITIAL_SAMPLE_INTERVAL_SECONDS = 0.3
_CENTER_OFFSET = -0.15j  # from the face transform's center to the image's, in face units
_AMBIGUOUS_PROMINENCE_RATIO = 0.7
_PAIRED_LANDMARKS = ("outer eye", "inner eye", "brow", "nostril", "mouth corner", "jaw")
_LANDMARK_INDICES = get_landmark_indices(
    *(f"{side} {name}" for side in ("left", "right") for name in _PAIRED_LANDMARKS),
    *("nose tip", "upper lip top", "lower lip bottom", "chin"),
)
LANDMARK_COUNT = len(_LANDMARK_INDICES)
_MIRRORED_ORDER = np.r_[6:12, 0:6, 12:16]


class AlignedFace(NamedTuple):
    image: Image  # FACE_SIZE
    landmarks: Points  # (LANDMARK_COUNT,), in face units from FACE_CENTER

    @classmethod
    def from_visible_face(cls, face: VisibleFace) -> Self:
        center, axis = face.detection.transform
        transform = SimilarityTransform(center + axis * _CENTER_OFFSET, axis)
        landmarks = (face.detection.landmarks[_LANDMARK_INDICES] - transform.center) / axis
        # Supersampling makes the sharpness independent of the face's size in the source.
        supersampled = extract_aligned_patch(
            face.image, transform, (2 * FACE_SIZE[0], 2 * FACE_SIZE[1]), 2 * FACE_PIXELS_PER_UNIT
        )
        return cls(cv2.resize(supersampled, FACE_SIZE, interpolation=cv2.INTER_AREA), landmarks)

    def generate_variants(self, count: int, rng: np.random.Generator) -> Iterator["AlignedFace"]:
        """Yield `count` faces: this one, its mirror image, then random perturbations of both."""
        mirrored = AlignedFace(cv2.flip(self.image, 1), -self.landmarks.conj()[_MIRRORED_ORDER])
        for index in range(count):
            face = mirrored if index % 2 else self
            yield face if index < 2 else face._perturb_face(rng)

    def _perturb_face(self, rng: np.random.Generator) -> "AlignedFace":
        """Apply a random misalignment, side lighting and blur."""
        shift, log_axis = (complex(*rng.normal(0, 0.03, 2)) for _ in range(2))
        axis = cmath.exp(log_axis)
        transform = SimilarityTransform(
            FACE_CENTER + FACE_PIXELS_PER_UNIT * shift, FACE_PIXELS_PER_UNIT * axis
        )
        image = extract_aligned_patch(self.image, transform, FACE_SIZE, FACE_PIXELS_PER_UNIT)
        ramp = np.linspace(-1, 1, FACE_SIZE[0]) * rng.uniform(1, 4)
        gain = np.exp(rng.uniform(-0.6, 0.6) * np.tanh(ramp))
        blurred = cv2.GaussianBlur(image * gain / gain.max(), (5, 5), rng.uniform(0.1, 1))
        return AlignedFace(blurred.astype(np.uint8), (self.landmarks - shift) / axis)


class TrackSamples:
    """Up to MAX_SAMPLES_PER_TRACK aligned faces, spread evenly over a track of any length."""

    def __init__(self, first_face: VisibleFace) -> None:
        self.track_id = first_face.track_id
        self.box = first_face.box
        self.start: Seconds = first_face.time
        self.end: Seconds = first_face.time
        self.faces: list[AlignedFace] = []
        self.prominence = 0.0  # the face unit in pixels, summed over frames
        self._interval = _INITIAL_SAMPLE_INTERVAL_SECONDS
        self._next_time = first_face.time

    def add_face(self, face: VisibleFace) -> None:
        self.end = face.time
        self.prominence += abs(face.detection.transform.axis)
        if face.time >= self._next_time:
            if len(self.faces) == MAX_SAMPLES_PER_TRACK:
                self.faces, self._interval = self.faces[::2], 2 * self._interval
            self.faces.append(AlignedFace.from_visible_face(face))
            self._next_time = face.time + self._interval


class TrackSampler:
    """Collects the `TrackSamples` of every track in a clip."""

    def __init__(self) -> None:
        self.tracks: dict[int, TrackSamples] = {}

    def add_frame(self, frame: VideoFrame, tracked_frame: TrackedFrame) -> None:
        for face in list_visible_faces(frame, tracked_frame):
            if face.track_id not in self.tracks:
                self.tracks[face.track_id] = TrackSamples(face)
            self.tracks[face.track_id].add_face(face)
        if len(self.tracks) > MAX_TRACKS:
            raise MediaError(f"the video exceeds the limit of {MAX_TRACKS:,} face tracks")


def sample_tracks(reader: FaceTrackReader, face: int | None) -> list[TrackSamples]:
    """Return at least one track, by descending prominence. `face` is the reader's option."""
    sampler = TrackSampler()
    for frame, tracked_frame in reader:
        sampler.add_frame(frame, tracked_frame)
    if not sampler.tracks:
        raise MediaError(f"no face number {face} was found" if face else NO_FACE_MESSAGE)
    return sorted(sampler.tracks.values(), key=lambda track: -track.prominence)


def extract_primary_faces(
    sources: Mapping[str, ResolvedSource], sessions: FaceSessions, options: InputOptions
) -> tuple[dict[str, list[AlignedFace]], dict[str, str]]:
    """Return the samples of each source's most prominent face, and error messages, by name."""
    faces, failures = {}, {}
    progress = ProgressReporter("finding faces", len(sources))
    for name, source in sources.items():
        try:
            faces[name] = _extract_primary_face(source, sessions, options)
        except MediaError as error:
            failures[name] = str(error)
        progress.advance()
    return faces, failures


def _extract_primary_face(
    source: ResolvedSource, sessions: FaceSessions, options: InputOptions
) -> list[AlignedFace]:
    reader = FaceTrackReader(source, sessions, options)
    primary, *others = sample_tracks(reader, options.face)
    if reader.warnings:
        raise MediaError(reader.warnings[0])
    for other in others:
        is_concurrent = other.start <= primary.end and primary.start <= other.end
        if is_concurrent and other.prominence > _AMBIGUOUS_PROMINENCE_RATIO * primary.prominence:
            raise MediaError("the file shows several faces; crop it, or select one with --face")
    return primary.faces
