"""Face tracks with bounding boxes, head poses and landmarks."""

import cmath
import math
from collections import defaultdict

from lipread.core.errors import MediaError, UsageError
from lipread.core.types import Seconds
from lipread.core.warnings import ResultWarning
from lipread.face.alignment import LANDMARK_MESH_INDICES, NOSE_TIP_INDEX
from lipread.face_analysis.results import FaceObservation, FaceTrack, FoundFaces
from lipread.face_analysis.track_reader import FaceTrackReader, VisibleFace, list_visible_faces
from lipread.inference.model import Model, ModelSource, load_model
from lipread.inference.options import InputOptions
from lipread.media.source import MediaSource, resolve_source

DEFAULT_REPORT_INTERVAL_SECONDS = 0.2
MAX_OBSERVATIONS = 50_000
# The position of an average nose tip relative to the face's center, in face units.
_NOSE_TIP_DEPTH = 0.34
_NOSE_TIP_Y = 0.02


def find_faces(
    path: MediaSource,
    *,
    every: Seconds = DEFAULT_REPORT_INTERVAL_SECONDS,
    model: ModelSource = None,
) -> FoundFaces:
    """Track the faces in a photo or a video: a path, bytes or a binary file object.

    `every` is the minimum interval in seconds between two observations of one face.
    """
    every = validate_report_interval(every)
    return find_faces_in_file(resolve_source(path), load_model(model), InputOptions(), every=every)


def validate_report_interval(every: Seconds) -> Seconds:
    if not isinstance(every, int | float) or not every >= 0:
        raise UsageError(f"every must be a number of seconds >= 0, got {every!r}")
    return every


def find_faces_in_file(
    source: MediaSource, model: Model, options: InputOptions, *, every: Seconds
) -> FoundFaces:
    reader = FaceTrackReader(source, model.sessions.faces, options)
    observations: dict[int, list[FaceObservation]] = defaultdict(list)
    end_times, observation_count = {}, 0
    for frame, tracked_frame in reader:
        for face in list_visible_faces(frame, tracked_frame):
            end_times[face.track_id] = round(face.time, 3)
            history = observations[face.track_id]
            if not history or face.time - history[-1].time >= every - 1e-3:
                history.append(_create_observation(face))
                observation_count += 1
        if observation_count > MAX_OBSERVATIONS:
            raise MediaError(
                f"the video exceeds the limit of {MAX_OBSERVATIONS:,} sightings; increase --every"
            )
    tracks = tuple(
        FaceTrack(track_id, history[0].time, end_times[track_id], tuple(history))
        for track_id, history in observations.items()
    )
    warnings = reader.warnings
    if not tracks:
        warnings += (ResultWarning("no_face", "no face was found"),)
    return FoundFaces(tracks, warnings, complete=not reader.warnings)


def _create_observation(face: VisibleFace) -> FaceObservation:
    landmarks = face.detection.landmarks.tolist()
    center, axis = face.detection.transform
    nose_tip = (landmarks[NOSE_TIP_INDEX] - center) / axis
    yaw = math.atan(nose_tip.real / _NOSE_TIP_DEPTH)
    pitch = math.atan((_NOSE_TIP_Y - nose_tip.imag) / _NOSE_TIP_DEPTH)
    yaw, pitch, roll = (round(math.degrees(angle), 1) for angle in (yaw, pitch, cmath.phase(axis)))
    positions = {
        name: (round(point.real, 1), round(point.imag, 1))
        for name, point in zip(LANDMARK_MESH_INDICES, landmarks, strict=True)
    }
    return FaceObservation(round(face.time, 3), face.box, yaw, pitch, roll, positions)
