"""Plots of a model's eigenmotions."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lipread.core.errors import MediaError, UsageError
from lipread.core.types import FloatArray
from lipread.face.tracked_clip import TrackedClip
from lipread.features.optical_flow import CELL_SIZE
from lipread.features.visual import CELL_GRID, ROI_SIZE, crop_mouth_roi, get_flow_field
from lipread.inference.model import Model, ModelSource, load_model
from lipread.inference.options import InputOptions
from lipread.inference.speaker_tracks import iter_speaker_crops
from lipread.tasks.demo import DEMO_CLIP_PATH
from lipread.visualization.figures import check_figure_path, create_figure, save_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_COLUMNS = 4


def save_eigenmotions(
    output_path: Path,
    clip_path: Path | None,
    model: ModelSource,
    count: int,
    *,
    overwrite: bool = False,
) -> None:
    """Plot the first `count` eigenmotions over the mean mouth of a clip, by default the demo."""
    check_figure_path(output_path, [clip_path, model], overwrite=overwrite)
    loaded_model = load_model(model)
    mean_roi = compute_mean_roi(clip_path or DEMO_CLIP_PATH, loaded_model)
    basis = loaded_model.sessions.visual_encoder.eigenmotion_basis
    save_figure(plot_eigenmotions(basis, mean_roi, count), output_path)


def compute_mean_roi(path: Path, model: Model) -> FloatArray:
    """Return the mean of the active speaker's mouth ROIs."""
    try:
        clip = TrackedClip.from_file(path, model.sessions.faces, InputOptions(mode="lips"))
    except MediaError as error:
        raise MediaError(f"{path}: {error}") from error
    roi_sum, roi_count = np.zeros(ROI_SIZE[::-1]), 0
    for crop in iter_speaker_crops(clip, model):
        if crop is not None:
            roi_sum += crop_mouth_roi(crop)
            roi_count += 1
    if not roi_count:
        raise MediaError(f"{path}: no mouth was found")
    return roi_sum / roi_count


def plot_eigenmotions(basis: FloatArray, roi: FloatArray, count: int) -> "Figure":
    """Plot the first `count` columns of the (FLOW_DIM, K) `basis` as vector fields over `roi`."""
    if not 1 <= count <= basis.shape[1]:
        raise UsageError(f"count must be from 1 to {basis.shape[1]} for this model, got {count}")
    column_count, row_count = min(count, _MAX_COLUMNS), math.ceil(count / _MAX_COLUMNS)
    figure = create_figure(2.1 * column_count, 2 * row_count)
    for index, eigenmotion in enumerate(basis.T[:count]):
        field = get_flow_field(eigenmotion)
        field = field * 1.4 * CELL_SIZE / np.abs(field).max().clip(1e-12)
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.imshow(roi, "gray", vmax=1.25 * roi.max(), interpolation="bicubic")
        arrows = (CELL_GRID.real, CELL_GRID.imag, field.real, field.imag)
        axes.quiver(*arrows, color="#ffd23f", angles="xy", scale_units="xy", scale=1, width=0.009)
        axes.set(xlim=(-0.5, ROI_SIZE[0] - 0.5), ylim=(ROI_SIZE[1] - 0.5, -0.5))
        axes.set_title(f"eigenmotion {index + 1}", fontsize=10)
        axes.set_axis_off()
    return figure
