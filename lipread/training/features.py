"""The definitions of lipread.features for whole batches of sequences, on any device.

They share their constants with the streaming versions, and a test checks that the two agree.
"""

import functools
import math
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lipread.core.constants import STEP_RATE
from lipread.core.types import FloatArray
from lipread.features import log_mel, optical_flow, visual

_RESET_LOG_DECAY = -30.0


def compute_running_mean(rows: Tensor, present: Tensor, reset_mask: Tensor, memory: int) -> Tensor:
    """Return RunningMean's value after each of the (B, T, D) rows. Absent rows are skipped."""
    totals = present.cumsum(1)
    counts = totals - torch.where(reset_mask & present, totals - 1, 0).cummax(1).values
    rates = present / counts.clamp(1, memory)
    log_decays = torch.log1p(-rates.double()).clamp(min=_RESET_LOG_DECAY).cumsum(1)
    decays = (log_decays[:, :, None] - log_decays[:, None]).float().exp().tril()
    return (decays * rates[:, None]) @ rows


def compute_visual_features(rois: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Map (B, N, H, W) ROIs to (B, N, C, H, W) appearance and (B, N, FLOW_DIM) flow."""
    vertical, horizontal = _get_axis_operators(rois.device)
    normalized = rois - visual.SHADING_FRACTION * (vertical.blur @ rois @ horizontal.blur.T)
    deviations, means = torch.std_mean(normalized, (2, 3), correction=0, keepdim=True)
    normalized = (normalized - means) / (deviations + 1)
    previous = normalized.roll(1, 1)
    differences = normalized - previous
    follows_present = functional.pad(present[:, :-1], (1, 0))
    is_scene_cut = follows_present & (
        differences.square().mean((2, 3)) > visual.SCENE_CUT_THRESHOLD
    )
    is_continuous = (follows_present & ~is_scene_cut)[:, :, None, None]
    differences = differences * is_continuous
    mean = compute_running_mean(normalized.flatten(2), present, is_scene_cut, visual.MEMORY_FRAMES)
    channels = normalized, 2 * (normalized - mean.view_as(normalized)), 3 * differences
    appearance = torch.stack(channels, -1).movedim(-1, 2)
    return appearance, _compute_cell_flow(normalized - differences / 2, -differences).flatten(2)


def compute_power_spectra(samples: Tensor) -> Tensor:
    """Map (B, T * SAMPLES_PER_STEP) samples to (B, 2T, FFT_SIZE / 2 + 1) power."""
    padded = functional.pad(samples, (log_mel.WINDOW_OVERHANG,) * 2)
    windows = padded.unfold(1, log_mel.WINDOW_LENGTH, log_mel.HOP_LENGTH)
    spectra = torch.fft.rfft(windows * _get_window(samples.device), log_mel.FFT_SIZE)
    power: Tensor = spectra.real.square() + spectra.imag.square()
    return power


def normalize_spectra(mel_power: Tensor, peak_decay_db_per_second: float | None) -> Tensor:
    """Map (B, 2T, MEL_BANDS) power to SpectrumNormalizer's (B, T, AUDIO_FEATURE_DIM) features."""
    power = mel_power.reshape(len(mel_power), -1, 2 * log_mel.MEL_BANDS)
    levels = power.sum(2, keepdim=True)
    present = levels > log_mel.MIN_POWER
    log_peaks = levels.clamp(min=log_mel.MIN_POWER).log()
    if peak_decay_db_per_second is not None:
        decays = present.cumsum(1) * (peak_decay_db_per_second * math.log(10) / 10 / STEP_RATE)
        log_peaks = (log_peaks + decays).cummax(1).values - decays
    log_power = (power + float(log_mel.RELATIVE_FLOOR) * log_peaks.exp()).log()
    flags = present[..., 0]
    mean = compute_running_mean(log_power, flags, flags & False, log_mel.MEAN_MEMORY_STEPS)
    return (
        torch.cat([present, (log_power - log_peaks + 8) / 4, (log_power - mean) / 3], 2) * present
    )


def _compute_cell_flow(mean: Tensor, difference: Tensor) -> Tensor:
    vertical, horizontal = _get_axis_operators(mean.device)
    dx = vertical.smoothing @ (mean @ horizontal.derivative.T)
    dy = vertical.derivative @ (mean @ horizontal.smoothing.T)
    dt = vertical.smoothing @ (difference @ horizontal.smoothing.T)
    xx, xy, yy, xt, yt = (
        vertical.pooling @ ((a * b) @ horizontal.pooling.T)
        for a, b in ((dx, dx), (dx, dy), (dy, dy), (dx, dt), (dy, dt))
    )
    xx, yy = xx + optical_flow.REGULARIZATION, yy + optical_flow.REGULARIZATION
    return torch.stack([yy * xt - xy * yt, xx * yt - xy * xt], -1) / (xx * yy - xy * xy)[..., None]


class _AxisOperators(NamedTuple):
    """The separable filters along one axis of an ROI, as matrices."""

    blur: Tensor
    smoothing: Tensor
    derivative: Tensor
    pooling: Tensor


@functools.cache
def _get_axis_operators(device: torch.device) -> tuple[_AxisOperators, _AxisOperators]:
    """Return the vertical and the horizontal operators."""

    def build(blur: FloatArray, cells_before: int, cells_after: int) -> _AxisOperators:
        size, cell = len(blur), optical_flow.CELL_SIZE
        indices = np.arange(-cells_before * cell, size + cells_after * cell).clip(0, size - 1)
        padding, identity = np.eye(size, dtype="f4")[indices], np.eye(len(indices), dtype="f4")
        smoothing, derivative = (
            cv2.filter2D(padding, -1, kernel[:, None])
            for kernel in (optical_flow.SMOOTHING_KERNEL, optical_flow.DERIVATIVE_KERNEL)
        )
        halved = (identity[::2] + identity[1::2]) / 2
        pooling = cv2.filter2D(halved, -1, optical_flow.SMOOTHING_KERNEL[:, None])[::2]
        matrices = blur, smoothing, derivative, pooling[cells_before : -cells_after or None]
        return _AxisOperators(*(torch.tensor(matrix, device=device) for matrix in matrices))

    return build(visual.VERTICAL_BLUR, 2, 1), build(visual.HORIZONTAL_BLUR, 0, 0)


@functools.cache
def _get_window(device: torch.device) -> Tensor:
    return torch.tensor(log_mel.WINDOW, device=device)
