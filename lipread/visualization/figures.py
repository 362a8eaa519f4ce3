"""Creating and saving Matplotlib figures. Matplotlib is imported on first use."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from lipread.core.errors import UsageError, require_extra
from lipread.core.filesystem import open_atomic
from lipread.core.overwrite import OutputKind, check_output_paths
from lipread.writers.escaping import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
# The Okabe-Ito palette, which is distinguishable with any color vision deficiency.
LIPS_COLOR = "#d55e00"
AUDIO_COLOR = "#0072b2"
FUSED_COLOR = "#009e73"
OTHER_COLORS = ("#cc79a7", "#e69f00", "#56b4e9", "#555555")
_DPI = 110


def create_figure(width: float, height: float) -> "Figure":
    """Return a figure of this size in inches, without a display or pyplot's global state."""
    with require_extra("plot"):
        from matplotlib.figure import Figure
    return Figure((width, height), dpi=_DPI, layout="constrained")


def escape_label(text: str) -> str:
    """Escape control characters, and the dollar signs that Matplotlib would parse as mathtext."""
    return escape_control_characters(text).replace("$", r"\$")


def check_figure_path(
    path: Path, input_paths: Iterable[object] = (), *, overwrite: bool = False
) -> None:
    """Raise, before any work, if a figure cannot or must not be written to `path`."""
    suffix = path.suffix.lower()
    if suffix not in FIGURE_SUFFIXES:
        raise UsageError(f"a figure's name must end in {', '.join(FIGURE_SUFFIXES)}, got {path}")
    kind: OutputKind = "text" if suffix == ".svg" else "binary"
    check_output_paths([path], kind, input_paths=input_paths, overwrite=overwrite)
    create_figure(1, 1)  # fails if the extra is not installed


def render_figure(figure: "Figure", suffix: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix.lower().lstrip("."))
    return buffer.getvalue()


def save_figure(figure: "Figure", path: Path) -> None:
    """Write `figure` atomically, in the format of the suffix. Call `check_figure_path` first."""
    content = render_figure(figure, path.suffix)
    with open_atomic(path) as file:
        file.write(content)
