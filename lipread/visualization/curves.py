"""Plots of accuracy against the signal-to-noise ratio."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias

from lipread.core.errors import UsageError
from lipread.datasets.scoring import Rate
from lipread.visualization.figures import (
    AUDIO_COLOR,
    FUSED_COLOR,
    LIPS_COLOR,
    OTHER_COLORS,
    create_figure,
    escape_label,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curve: TypeAlias = Mapping[float, Rate | float]  # accuracy from 0 to 1, by SNR in dB
CLEAN_SNR_DB = math.inf  # no added noise
_COLOR_BY_PREFIX = {
    "lips": LIPS_COLOR,
    "audio": AUDIO_COLOR,
    "fused": FUSED_COLOR,
    "auto": FUSED_COLOR,
}
_LINE_STYLES = ("o-", "s--", "^:", "D-.")


def plot_snr_curves(
    curves: Mapping[str, Curve], *, title: str = "", metric_name: str = "digit accuracy"
) -> "Figure":
    """Plot curves by name, with each `Rate`'s 95% interval and CLEAN_SNR_DB apart on the right.

    A name that starts with a mode gets that mode's color.
    """
    snrs = sorted({snr for curve in curves.values() for snr in curve})
    if not snrs:
        raise UsageError("curves must contain at least one point")
    finite_snrs = [snr for snr in snrs if snr != CLEAN_SNR_DB] or [0.0]
    clean_position = finite_snrs[-1] + max((finite_snrs[-1] - finite_snrs[0]) / 5, 1)
    positions = {snr: clean_position if snr == CLEAN_SNR_DB else snr for snr in snrs}
    figure = create_figure(6.4, 4)
    axes = figure.subplots()
    other_colors = itertools.cycle(OTHER_COLORS)
    color_counts: Counter[str] = Counter()
    handles = []
    for name, curve in curves.items():
        prefix = next(filter(name.lower().startswith, _COLOR_BY_PREFIX), None)
        color = _COLOR_BY_PREFIX[prefix] if prefix else next(other_colors)
        style = _LINE_STYLES[color_counts[color] % len(_LINE_STYLES)]
        color_counts[color] += 1
        for is_clean in (False, True):
            selected = [snr for snr in sorted(curve) if (snr == CLEAN_SNR_DB) == is_clean]
            x = [positions[snr] for snr in selected]
            points = [_convert_to_percentages(curve[snr]) for snr in selected]
            y, low, high = ([point[index] for point in points] for index in range(3))
            (line,) = axes.plot(x, y, style, color=color, markersize=5, clip_on=False)
            axes.vlines(x, low, high, color=color, alpha=0.35)
            axes.fill_between(x, low, high, color=color, alpha=0.1, linewidth=0)
        handles.append(line)
    tick_labels = ["quiet" if snr == CLEAN_SNR_DB else f"{snr:g}" for snr in positions]
    axes.set_xticks(list(positions.values()), tick_labels)
    axes.set(
        ylim=(0, 100),
        xlabel="signal-to-noise ratio (dB)",
        ylabel=f"{escape_label(metric_name)} (%)",
    )
    axes.set_title(escape_label(title), loc="left", fontsize=11, pad=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(handles, map(escape_label, curves), frameon=False)
    return figure


def _convert_to_percentages(point: Rate | float) -> list[float]:
    """Return the value and the bounds of its interval."""
    values = (point.value, point.low, point.high) if isinstance(point, Rate) else (point,) * 3
    return [math.nan if value is None else 100 * value for value in values]
