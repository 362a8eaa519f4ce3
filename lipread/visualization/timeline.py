"""A plot of a clip's mouth ROIs, eigenmotions, spectrogram, modality weights and words."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipread.core.constants import FRAME_RATE, SAMPLE_RATE, STEPS_PER_FRAME
from lipread.core.results import Word
from lipread.core.types import FloatArray, Image, Seconds
from lipread.features.log_mel import HOP_LENGTH, WINDOW_LENGTH, compute_mel_power
from lipread.features.visual import ROI_SIZE, crop_mouth_roi
from lipread.visualization.figures import (
    AUDIO_COLOR,
    FUSED_COLOR,
    LIPS_COLOR,
    create_figure,
    escape_label,
)
from lipread.visualization.trace import InferenceTrace

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_THUMBNAIL_WIDTH_INCHES = 0.75
_DYNAMIC_RANGE_DB = 65
_FREQUENCY_TICKS_KHZ = (0.5, 2, 6)
_ROW_HEIGHTS_INCHES = {
    "mouth": 0.62,
    "eigenmotions": 1.3,
    "mel spectrum": 1.2,
    "weight": 0.7,
    "words": 0.5,
}


def plot_timeline(
    trace: InferenceTrace, crops: Iterable[Image | None], mel_filters: FloatArray, title: str
) -> "Figure":
    """Plot `trace` on one time axis. `crops` are the active speaker's, at FRAME_RATE."""
    duration = trace.transcript.duration
    width = float(np.clip(1.2 * duration, 9, 40))
    heights = list(_ROW_HEIGHTS_INCHES.values())
    figure = create_figure(width, sum(heights) + 1.1)
    rows = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    _plot_thumbnails(rows[0], crops, duration, round((width - 0.8) / _THUMBNAIL_WIDTH_INCHES))
    _plot_eigenmotions(rows[1], trace.step_times[::STEPS_PER_FRAME], trace.eigenmotions)
    _plot_spectrogram(rows[2], trace.clip.read_mono_samples(), mel_filters)
    _plot_modality_weights(rows[3], trace.step_times, trace.modality_weights)
    _plot_words(rows[4], trace.transcript.words)
    for axes, name in zip(rows, _ROW_HEIGHTS_INCHES, strict=True):
        axes.set_ylabel(name, fontsize=9)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right", "left"]].set_visible(False)
    rows[0].set_title(escape_label(title), loc="left", fontsize=11)
    rows[-1].set(xlim=(0, duration), xlabel="seconds")
    figure.align_ylabels()
    return figure


def _plot_placeholder(axes: "Axes", text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", color="gray", transform=axes.transAxes)
    axes.set_yticks([])


def _plot_thumbnails(
    axes: "Axes", crops: Iterable[Image | None], duration: Seconds, count: int
) -> None:
    frame_indices = ((np.arange(count) + 0.5) * duration / count * FRAME_RATE).astype(int)
    strip = np.full((ROI_SIZE[1], count, ROI_SIZE[0]), np.nan)
    for frame_index, crop in enumerate(crops):
        if crop is not None and frame_index in frame_indices:
            # The last column stays NaN, as a separator.
            strip[:, frame_indices == frame_index, :-1] = crop_mouth_roi(crop)[:, None, :-1]
    if np.isnan(strip).all():
        return _plot_placeholder(axes, "no mouth")
    axes.imshow(strip.reshape(ROI_SIZE[1], -1), "gray", aspect="auto", extent=(0, duration, 0, 1))
    axes.set_yticks([])


def _plot_eigenmotions(axes: "Axes", times: FloatArray, eigenmotions: FloatArray) -> None:
    if np.isnan(eigenmotions).all():
        return _plot_placeholder(axes, "no mouth")
    spacing = 1.3 * max(float(np.nanmax(np.abs(eigenmotions))), 1.0)
    baselines = -spacing * np.arange(eigenmotions.shape[1])
    axes.plot(times, eigenmotions + baselines, color=LIPS_COLOR, linewidth=1.2)
    axes.set_yticks(baselines, [str(index + 1) for index in range(len(baselines))])
    axes.grid(axis="y", alpha=0.3)


def _plot_spectrogram(axes: "Axes", samples: FloatArray, mel_filters: FloatArray) -> None:
    if not samples.any():
        return _plot_placeholder(axes, "no audio")
    windows = sliding_window_view(np.pad(samples, WINDOW_LENGTH // 2), WINDOW_LENGTH)[::HOP_LENGTH]
    levels_db = 10 * np.log10(compute_mel_power(windows, mel_filters).T + 1e-20)
    extent = (0, len(samples) / SAMPLE_RATE, 0, len(levels_db))
    floor_db = levels_db.max() - _DYNAMIC_RANGE_DB
    axes.imshow(levels_db, "Blues", aspect="auto", origin="lower", extent=extent, vmin=floor_db)
    centers_khz = mel_filters.argmax(0) / (len(mel_filters) - 1) * SAMPLE_RATE / 2000
    positions = np.interp(_FREQUENCY_TICKS_KHZ, centers_khz, np.arange(len(centers_khz)) + 0.5)
    axes.set_yticks(positions, [f"{frequency:g} kHz" for frequency in _FREQUENCY_TICKS_KHZ])


def _plot_modality_weights(axes: "Axes", times: FloatArray, weights: FloatArray) -> None:
    colors = [AUDIO_COLOR, LIPS_COLOR]
    axes.stackplot(times, weights.T, colors=colors, labels=["audio", "lips"], alpha=0.75)
    axes.set_ylim(0, 1)
    axes.legend(loc="lower right", ncols=2, fontsize=8, framealpha=0.9)


def _plot_words(axes: "Axes", words: Sequence[Word]) -> None:
    if not words:
        return _plot_placeholder(axes, "no words")
    for word in words:
        axes.axvspan(word.start, word.end, facecolor=FUSED_COLOR, edgecolor="white", alpha=0.3)
        text = f"{escape_label(word.word)}\n{word.confidence:.2f}"
        axes.text((word.start + word.end) / 2, 0.5, text, ha="center", va="center", fontsize=9)
    axes.set_yticks([])
