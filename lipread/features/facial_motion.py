"""Optical flow over the whole face (Mase 1991), with rigid head motion removed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipread.core.types import FloatArray, Image
from lipread.face.alignment import SimilarityTransform, extract_aligned_patch, make_pixel_grid
from lipread.face.mouth_roi import FrameRateConverter, MouthCrops, TrackedFrame
from lipread.features.optical_flow import CELL_SIZE, compute_cell_flow

FACE_PATCH_SIZE = (64, 80)  # width, height
FACE_PATCH_PIXELS_PER_UNIT = 40.0
FLOW_GRID_SHAPE = FACE_PATCH_SIZE[1] // CELL_SIZE, FACE_PATCH_SIZE[0] // CELL_SIZE  # rows, columns
FACIAL_FLOW_DIM = 2 * FLOW_GRID_SHAPE[0] * FLOW_GRID_SHAPE[1]
# The cells of each region in the left half of the image. A region includes its mirror image.
REGIONS = {
    "brows": np.s_[3:6, 2:8],
    "eyes": np.s_[6:9, 2:7],
    "cheeks": np.s_[9:13, 1:6],
    "mouth": np.s_[13:19, 4:8],
}
SMOOTHING_FRAMES = 4
_PATCH_OFFSET = -0.5j  # from the mouth's center to the patch's, in face units
_SCENE_CUT_THRESHOLD = 0.6  # mean squared difference between normalized patches
_CELL_POSITIONS = make_pixel_grid(FLOW_GRID_SHAPE[::-1]).ravel()
_AFFINE_BASIS = np.stack(
    [np.ones(len(_CELL_POSITIONS)), _CELL_POSITIONS.real, _CELL_POSITIONS.imag], 1
)


class FacialFlowFrame(NamedTuple):
    patch: Image | None  # None if no face is visible
    # (*FLOW_GRID_SHAPE, 2), in pixels right and down. None without a face in the previous frame.
    # Profiles store it, so it holds no image or learned weight, and its definition is frozen.
    flow: FloatArray | None


class FacialFlowExtractor:
    """Computes the largest face's flow at FRAME_RATE, from frames at any rate."""

    def __init__(self) -> None:
        self._converter = FrameRateConverter()
        self._track_id: int | None = None
        self._previous_patch: FloatArray | None = None

    def push(self, image: Image, frame: TrackedFrame) -> Iterator[FacialFlowFrame]:
        mouths = frame.mouths
        if self._track_id not in mouths:
            self._track_id = max(
                mouths, key=lambda track_id: abs(mouths[track_id].transform.axis), default=None
            )
        patches = {}
        if self._track_id is not None:
            mouth = mouths[self._track_id]
            center, axis = mouth.transform
            transform = SimilarityTransform(center + axis * _PATCH_OFFSET, axis)
            patch = extract_aligned_patch(
                image, transform, FACE_PATCH_SIZE, FACE_PATCH_PIXELS_PER_UNIT
            )
            patches[self._track_id] = mouth._replace(image=patch)
        return self._compute_flows(self._converter.push(frame._replace(mouths=patches)))

    def fill(self, frame_count: int) -> Iterator[FacialFlowFrame]:
        """Yield frames without further input, until `frame_count` have been yielded."""
        return self._compute_flows(self._converter.fill(frame_count))

    def _compute_flows(self, frames: Iterable[MouthCrops]) -> Iterator[FacialFlowFrame]:
        for crops in frames:
            patch = next((crop.image for crop in crops.values()), None)
            previous, current = self._previous_patch, None
            if patch is not None:
                current = _normalize_patch(patch)
            self._previous_patch = current
            if (
                previous is None
                or current is None
                or np.square(current - previous).mean() > _SCENE_CUT_THRESHOLD
            ):
                yield FacialFlowFrame(patch, None)
            else:
                flow = compute_cell_flow(previous[None], current[None])[0]
                yield FacialFlowFrame(patch, _remove_head_motion(flow))


def get_region_flow(flow: FloatArray, region: str) -> FloatArray:
    """Return the region's flow as (..., 2 sides, cells, 2): away from the midline, and up."""
    rows, columns = REGIONS[region]
    sides = [flow * np.array([-1, -1], "f4"), flow[..., ::-1, :] * np.array([1, -1], "f4")]
    shape = (*flow.shape[:-3], -1, 2)
    return np.stack([side[..., rows, columns, :].reshape(shape) for side in sides], -3)


def pool_facial_flow(flows: FloatArray) -> FloatArray:
    """Average (N, FACIAL_FLOW_DIM) flow over each side of each region, and over time.

    The mouth is split into three horizontal strips. Returns N - SMOOTHING_FRAMES + 1 rows.
    """
    grids = flows.reshape(-1, *FLOW_GRID_SHAPE, 2)
    *upper_regions, mouth = (get_region_flow(grids, region) for region in REGIONS)
    pooled = np.hstack([region.mean(2) for region in (*upper_regions, *np.split(mouth, 3, 2))])
    smoothed = sliding_window_view(pooled.reshape(len(flows), -1), SMOOTHING_FRAMES, 0).mean(-1)
    compressed: FloatArray = np.arcsinh(smoothed / 0.1)
    return compressed


def _normalize_patch(patch: Image) -> FloatArray:
    """Attenuate shading with a high-pass filter, then standardize."""
    filtered = patch.astype(np.float32)
    filtered -= 0.8 * cv2.GaussianBlur(filtered, (0, 0), 5)
    normalized: FloatArray = (filtered - filtered.mean()) / (filtered.std() + 1)
    return normalized


def _remove_head_motion(flow: FloatArray) -> FloatArray:
    """Subtract the least-absolute-error affine flow, fitted by reweighted least squares."""
    residuals = vectors = flow.reshape(-1, 2)
    for _ in range(4):
        weighted = _AFFINE_BASIS.T / (np.hypot(*residuals.T) + 0.01)
        parameters = np.linalg.solve(weighted @ _AFFINE_BASIS, weighted @ vectors)
        residuals = vectors - _AFFINE_BASIS @ parameters
    return residuals.reshape(flow.shape).astype(np.float32)
