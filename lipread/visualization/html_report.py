"""An evaluation report as one self-contained HTML file."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from lipread.core.errors import UsageError, require_extra
from lipread.core.filesystem import open_atomic
from lipread.core.overwrite import check_output_paths
from lipread.datasets.scoring import Rate
from lipread.tasks.evaluation_report import EvaluationReport
from lipread.visualization.curves import CLEAN_SNR_DB, plot_snr_curves
from lipread.visualization.figures import render_figure
from lipread.writers.escaping import escape_control_characters
from lipread.writers.reports import format_condition, format_rate

_TEMPLATE_PATH = Path(__file__).with_suffix(".html")


def check_html_report(
    path: Path, input_paths: Iterable[object], *, overwrite: bool = False
) -> None:
    """Raise, before any work, if the report could not be written to `path`."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"report must end in .html, got {path}")
    check_output_paths([path], "text", input_paths=input_paths, overwrite=overwrite)
    with require_extra("plot"):
        import jinja2  # noqa: F401
        import matplotlib  # noqa: F401


def write_html_report(path: Path, reports: Sequence[EvaluationReport], title: str) -> None:
    with require_extra("plot"):
        import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: (
            escape_control_characters(value) if isinstance(value, str) else value
        ),
    )
    environment.filters |= {"rate": format_rate, "condition": format_condition}
    chart = render_figure(plot_snr_curves(_build_accuracy_curves(reports)), ".svg")
    page = environment.from_string(_TEMPLATE_PATH.read_text("utf-8")).render(
        title=title, reports=reports, chart=base64.b64encode(chart).decode()
    )
    with open_atomic(path) as file:
        file.write(page.encode())


def _build_accuracy_curves(reports: Sequence[EvaluationReport]) -> dict[str, dict[float, Rate]]:
    """Return digit accuracy by SNR for each combination of mode and noise."""
    noise_paths = {report.noise for report in reports if report.noise}
    noise_names = {path: Path(path).stem for path in noise_paths}
    if len(set(noise_names.values())) < len(noise_paths):
        noise_names = {path: path for path in noise_paths}
    curves: dict[str, dict[float, Rate]] = defaultdict(dict)
    for report in reports:
        name = "fused" if report.mode == "auto" else report.mode
        if report.noise:
            name += f", {noise_names[report.noise]}"
        curves[name][CLEAN_SNR_DB if report.snr is None else report.snr] = (
            report.score.digit_accuracy
        )
    return curves
