"""Result types of face analysis. Coordinates are pixels from the displayed image's top left."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from lipread.core.results import Result, ResultWithWarnings
from lipread.core.types import Seconds
from lipread.core.warnings import ResultWarning

Box: TypeAlias = tuple[int, int, int, int]  # left, top, width, height


@dataclass(frozen=True, repr=False)
class FaceObservation(Result):
    """One face in one frame. Angles are in degrees."""

    time: Seconds
    box: Box
    yaw: float  # positive toward the image's right
    pitch: float  # positive upward
    roll: float  # positive clockwise
    landmarks: dict[str, tuple[float, float]]


@dataclass(frozen=True, repr=False)
class FaceTrack(Result):
    track: int
    start: Seconds
    end: Seconds
    sightings: tuple[FaceObservation, ...]


@dataclass(frozen=True, repr=False)
class FoundFaces(ResultWithWarnings):
    faces: tuple[FaceTrack, ...]
    warnings: tuple[ResultWarning, ...]
    complete: bool


@dataclass(frozen=True, repr=False)
class GalleryMatch(Result):
    label: str
    score: float  # from 0 to 1; not a probability


@dataclass(frozen=True, repr=False)
class IdentifiedFace(Result):
    track: int
    start: Seconds
    end: Seconds
    box: Box  # in the track's first frame
    label: str | None  # None for an unknown face
    matches: tuple[GalleryMatch, ...]  # by descending score
    from_face_space: float  # the fraction of the descriptor's energy outside the subspace


@dataclass(frozen=True, repr=False)
class Identity(ResultWithWarnings):
    """`label` and `matches` are those of the most prominent face, which is `faces[0]`."""

    label: str | None
    matches: tuple[GalleryMatch, ...]
    faces: tuple[IdentifiedFace, ...]
    warnings: tuple[ResultWarning, ...]
    complete: bool


@dataclass(frozen=True, repr=False)
class FaceSetSummary(ResultWithWarnings):
    """The result of `train_gallery` and `average_faces`."""

    used: int  # the number of input files with a usable face
    failures: dict[str, str]  # error messages by path
    warnings: tuple[ResultWarning, ...] = ()


@dataclass(frozen=True, repr=False)
class RegionFlow(Result):
    """Velocities for each frame, in face units per second."""

    up: tuple[float, ...]
    apart: tuple[float, ...]  # away from the face's midline
    speed: tuple[float, ...]


@dataclass(frozen=True, repr=False)
class Movement(Result):
    time: Seconds
    region: str
    kind: Literal["onset", "reversal"]
    direction: str  # up, down, apart or together


@dataclass(frozen=True, repr=False)
class FaceMotion(ResultWithWarnings):
    duration: Seconds
    rate: int  # frames per second
    seen: tuple[bool, ...]  # for each frame, whether its flow could be measured
    regions: dict[str, RegionFlow] = field(repr=False)
    movements: tuple[Movement, ...]
    warnings: tuple[ResultWarning, ...]
    complete: bool
