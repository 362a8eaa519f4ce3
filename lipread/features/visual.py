"""The visual encoder's input: the appearance and the optical flow of a mouth ROI."""

import cv2
import numpy as np

from lipread.core.constants import FRAME_RATE
from lipread.core.types import BoolArray, FloatArray, Image, Points
from lipread.face.alignment import SimilarityTransform, make_pixel_grid
from lipread.face.mouth_roi import CROP_PIXELS_PER_UNIT, CROP_SIZE
from lipread.features.normalization import RunningMean
from lipread.features.optical_flow import CELL_SIZE, compute_cell_flow

ROI_SIZE = (48, 40)  # width and height
ROI_SHAPE = (ROI_SIZE[1], ROI_SIZE[0])
FLOW_SHAPE = (ROI_SHAPE[0] // CELL_SIZE, ROI_SHAPE[1] // CELL_SIZE, 2)
# The normalized ROI, its difference from the running mean, and that from the previous frame.
APPEARANCE_CHANNELS = 3
FLOW_DIM = FLOW_SHAPE[0] * FLOW_SHAPE[1] * 2
MOTION_DIM = FLOW_DIM * 3 // 2
MEMORY_FRAMES = 2 * FRAME_RATE
CROP_CENTER = complex(CROP_SIZE[0] - 1, CROP_SIZE[1] - 1) / 2

# The position of each ROI pixel, in crop pixels from CROP_CENTER. A mouth is about 21 ROI pixels
# wide. The ROI includes the chin, whose motion generalizes across speakers.
ROI_GRID = np.add.outer(1j * np.linspace(-26, 38, ROI_SIZE[1]), np.linspace(-39, 39, ROI_SIZE[0]))
# The ROI's corners and the center of each flow cell, in ROI pixels.
ROI_CORNERS = np.array([0, ROI_SIZE[0], complex(*ROI_SIZE), 1j * ROI_SIZE[1]]) - (0.5 + 0.5j)
CELL_GRID = CELL_SIZE * make_pixel_grid(FLOW_SHAPE[1::-1]) + (CELL_SIZE - 1) * (0.5 + 0.5j)

_ROI_MAP = (CROP_CENTER + ROI_GRID).astype(np.complex64).view(np.float32).reshape(*ROI_SHAPE, 2)
SCENE_CUT_THRESHOLD = 0.9  # mean squared change between normalized ROIs; speech stays below it
_CELL_MEAN_WEIGHTS = np.full(CELL_SIZE, CELL_SIZE**-2, np.float32)
# Low-frequency shading depends on lighting, skin and facial hair, so most of it is subtracted.
SHADING_FRACTION = 0.8
HORIZONTAL_BLUR, VERTICAL_BLUR = (
    cv2.GaussianBlur(np.eye(size, dtype=np.float32), (1, 41), 0, sigmaY=5) for size in ROI_SIZE
)


def crop_mouth_roi(crop: Image) -> Image:
    """Resample a 96x96 mouth crop to the ROI_SHAPE region that the encoder reads."""
    return cv2.remap(crop, _ROI_MAP, None, cv2.INTER_LINEAR)


def map_roi_to_image(transform: SimilarityTransform, points: Points) -> Points:
    """Map `points` from ROI pixels to video frame pixels, for a crop with `transform`."""
    spacing = ROI_GRID[1, 1] - ROI_GRID[0, 0]
    crop_points = ROI_GRID[0, 0] + spacing.real * points.real + 1j * spacing.imag * points.imag
    image_points: Points = transform.center + transform.axis / CROP_PIXELS_PER_UNIT * crop_points
    return image_points


def get_flow_field(flow: FloatArray) -> Points:
    """Convert one frame's (FLOW_DIM,) flow to a complex vector for each point of CELL_GRID."""
    field: Points = flow.reshape(FLOW_SHAPE) @ np.array([1, 1j])
    return field


def project_eigenmotions(flow: FloatArray, basis: FloatArray) -> FloatArray:
    """Project (N, FLOW_DIM) flow onto its principal components (Mase and Pentland 1991).

    arcsinh compresses outliers.
    """
    eigenmotions: FloatArray = np.arcsinh(flow @ basis)
    return eigenmotions


def compute_motion_features(appearance: FloatArray, flow: FloatArray) -> FloatArray:
    """Return (N, MOTION_DIM): the flow, then each cell's intensity relative to its running mean.

    Profiles store the result. It contains no image and no learned weight, and its definition must
    not change.
    """
    column_sums = appearance[:, 1].reshape(-1, CELL_SIZE, ROI_SIZE[0]).sum(1)
    cell_means = column_sums.reshape(-1, CELL_SIZE) @ _CELL_MEAN_WEIGHTS
    return np.hstack([flow, cell_means.reshape(len(flow), FLOW_DIM // 2)])


def mirror_features(appearance: FloatArray, flow: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the appearance and flow of the horizontally flipped ROIs."""
    mirrored_flow = flow.reshape(len(flow), *FLOW_SHAPE)[:, :, ::-1] * np.array([-1, 1], "f4")
    return appearance[..., ::-1].copy(), mirrored_flow.reshape(flow.shape)


class VisualFeatureExtractor:
    """Extracts the features of one mouth. Its state resets after a scene cut or a long gap."""

    def __init__(self) -> None:
        self._mean = RunningMean(MEMORY_FRAMES)
        self._previous_roi: FloatArray = np.zeros((1, *ROI_SHAPE), np.float32)
        self._previous_index = -MEMORY_FRAMES - 1  # of that ROI, relative to the next frame

    def push(self, rois: Image, visibility_mask: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Process one ROI for each of the N frames that are true in `visibility_mask`.

        Return the appearance, (N, APPEARANCE_CHANNELS, *ROI_SHAPE), and the flow, (N, FLOW_DIM).
        Motion across invisible frames is zero.
        """
        frame_indices = np.append(self._previous_index, np.flatnonzero(visibility_mask))
        gaps = np.diff(frame_indices)
        self._previous_index = int(frame_indices[-1]) - len(visibility_mask)
        appearance = np.empty((len(rois), APPEARANCE_CHANNELS, *ROI_SHAPE), np.float32)
        if not len(rois):
            return appearance, np.zeros((0, FLOW_DIM), np.float32)
        normalized = _normalize_rois(rois)
        previous = np.concatenate([self._previous_roi, normalized[:-1]])
        self._previous_roi = normalized[-1:]
        differences = normalized - previous
        is_scene_cut = np.square(differences).mean((1, 2)) > SCENE_CUT_THRESHOLD
        reset_mask = (gaps > MEMORY_FRAMES) | is_scene_cut
        flow = compute_cell_flow(previous, normalized).reshape(len(rois), FLOW_DIM)
        is_discontinuous = reset_mask | (gaps > 1)
        flow[is_discontinuous] = differences[is_discontinuous] = 0
        appearance[:, 0] = normalized
        appearance[:, 1] = 2 * (normalized - self._mean.update(normalized, reset_mask))
        appearance[:, 2] = 3 * differences
        return appearance, flow


def _normalize_rois(rois: Image) -> FloatArray:
    """Subtract most of the shading, then standardize each ROI."""
    normalized = rois.astype(np.float32)
    normalized -= SHADING_FRACTION * (VERTICAL_BLUR @ normalized @ HORIZONTAL_BLUR.T)
    normalized -= normalized.mean((1, 2), keepdims=True)
    normalized /= np.sqrt(np.square(normalized).mean((1, 2), keepdims=True)) + 1
    return normalized
