"""The velocity of each facial region over time, and its onsets and reversals."""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from lipread.core.arguments import convert_to_path
from lipread.core.constants import FRAME_RATE
from lipread.core.errors import MediaError, UsageError
from lipread.core.overwrite import check_output_paths
from lipread.core.types import FloatArray, Image
from lipread.face_analysis.results import FaceMotion, Movement, RegionFlow
from lipread.face_analysis.track_reader import NO_FACE_MESSAGE, FaceTrackReader
from lipread.features.facial_motion import (
    FACE_PATCH_PIXELS_PER_UNIT,
    FACE_PATCH_SIZE,
    FLOW_GRID_SHAPE,
    REGIONS,
    FacialFlowExtractor,
    FacialFlowFrame,
    get_region_flow,
)
from lipread.inference.model import Model, ModelSource, load_model
from lipread.inference.options import InputOptions
from lipread.media.source import MediaSource, resolve_source
from lipread.media.writer import write_png

MAX_MOTION_SECONDS = 3600.0
_MIN_MOVING_SPEED = 0.05  # face units per second
_MAX_RESTING_SPEED = 0.025
_MIN_REST_FRAMES = 5  # before a movement counts as a new onset
_DIRECTIONS = (("together", "apart"), ("down", "up"))  # by axis, then by sign
_IMAGE_SCALE = 5


def face_motion(
    path: MediaSource,
    *,
    picture: str | os.PathLike[str] | None = None,
    face: int | None = None,
    model: ModelSource = None,
    overwrite: bool = False,
) -> FaceMotion:
    """Measure the motion of the largest face in a video: a path, bytes or a binary file object.

    `picture` is a PNG file for the motion energy image. `overwrite` allows it to replace a file.
    """
    source = resolve_source(path)
    image_path = validate_image_path(picture, source, overwrite=overwrite)
    return measure_motion(source, load_model(model), InputOptions(face=face), image_path=image_path)


def validate_image_path(
    image_path: str | os.PathLike[str] | None, *input_paths: object, overwrite: bool = False
) -> Path | None:
    if image_path is None:
        return None
    path = convert_to_path(image_path, "picture")
    check_output_paths([path], "binary", input_paths=input_paths, overwrite=overwrite)
    if path.suffix.lower() != ".png":
        raise UsageError(f"picture must be a .png file, got {path}")
    return path


def iter_facial_flow(reader: FaceTrackReader) -> Iterator[FacialFlowFrame]:
    """Yield the largest face's flow at FRAME_RATE. Raise at the end if there was no face."""
    extractor, has_face = FacialFlowExtractor(), False
    for frame, tracked_frame in reader:
        has_face |= tracked_frame.has_face
        yield from extractor.push(frame.image, tracked_frame)
    yield from extractor.fill(round(reader.duration * FRAME_RATE))
    if not has_face:
        raise MediaError(NO_FACE_MESSAGE)


def measure_motion(
    source: MediaSource, model: Model, options: InputOptions, *, image_path: Path | None
) -> FaceMotion:
    reader = FaceTrackReader(
        source, model.sessions.faces, options, max_duration=MAX_MOTION_SECONDS, pose_only=True
    )
    statistics, visibility_mask = [], []
    energy, patch_sum = np.zeros(FLOW_GRID_SHAPE), np.zeros(FACE_PATCH_SIZE[::-1])
    for patch, flow in iter_facial_flow(reader):
        visibility_mask.append(flow is not None)
        if flow is None:
            statistics.append(np.zeros((len(REGIONS), 3)))
        else:
            statistics.append(np.array([_summarize_region(flow, region) for region in REGIONS]))
            energy, patch_sum = energy + np.square(flow).sum(-1), patch_sum + patch
    if not any(visibility_mask):
        raise MediaError("motion needs a video in which the face stays in view")
    if image_path:
        write_png(image_path, _render_energy_image(energy, patch_sum / sum(visibility_mask)))

    velocities = np.stack(statistics, 1) * FRAME_RATE / FACE_PATCH_PIXELS_PER_UNIT
    regions: dict[str, RegionFlow] = {}
    movements: list[Movement] = []
    for region, series in zip(REGIONS, velocities, strict=True):
        apart, up, speed = map(tuple, (series.T.round(4) + 0.0).tolist())  # + 0.0 removes -0.0
        regions[region] = RegionFlow(up, apart, speed)
        movements += detect_movements(region, series[:, :2])
    return FaceMotion(
        duration=reader.duration,
        rate=FRAME_RATE,
        seen=tuple(visibility_mask),
        regions=regions,
        movements=tuple(sorted(movements, key=lambda movement: movement.time)),
        warnings=reader.warnings,
        complete=not reader.warnings,
    )


def detect_movements(region: str, velocities: FloatArray) -> Iterator[Movement]:
    """Yield the onsets and the reversals in (N, 2) velocities (apart, up)."""
    last_velocity, rest_frames = None, 0
    for frame_index, velocity in enumerate(cv2.GaussianBlur(velocities, (1, 3), 0)):
        speed = float(np.hypot(*velocity))
        rest_frames = rest_frames + 1 if speed < _MAX_RESTING_SPEED else 0
        if rest_frames >= _MIN_REST_FRAMES:
            last_velocity = None
        if speed < _MIN_MOVING_SPEED:
            continue
        if last_velocity is None or last_velocity @ velocity < 0:
            axis = int(np.abs(velocity).argmax())
            yield Movement(
                time=round(frame_index / FRAME_RATE, 2),
                region=region,
                kind="onset" if last_velocity is None else "reversal",
                direction=_DIRECTIONS[axis][int(velocity[axis] > 0)],
            )
        last_velocity = velocity


def _summarize_region(flow: FloatArray, region: str) -> FloatArray:
    """Return the region's mean (apart, up, speed)."""
    vectors = get_region_flow(flow, region)
    return np.append(vectors.mean((0, 1)), np.linalg.norm(vectors, axis=-1).mean())


def _render_energy_image(energy: FloatArray, mean_patch: FloatArray) -> Image:
    """Blend a heat map of the motion energy with the mean face, in BGR."""
    size = _IMAGE_SCALE * FACE_PATCH_SIZE[0], _IMAGE_SCALE * FACE_PATCH_SIZE[1]
    amplitude, gray = (
        cv2.resize(image, size, interpolation=cv2.INTER_CUBIC).clip(0, 255).astype(np.uint8)
        for image in (255 * np.sqrt(energy / (energy.max() + 1e-9)), mean_patch)
    )
    heat_map = cv2.applyColorMap(amplitude, cv2.COLORMAP_INFERNO)
    return cv2.addWeighted(heat_map, 0.6, cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR), 0.4, 0)
