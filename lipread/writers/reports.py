"""Evaluation report formats: text, JSON Lines, and the condition table as CSV."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence

from lipread.datasets.scoring import Rate
from lipread.tasks.evaluation_report import MIN_SPEAKER_CLIPS, EvaluationReport, build_sweep_table
from lipread.writers.escaping import escape_control_characters, escape_csv_formula
from lipread.writers.formats import format_table_rows


def format_reports(reports: Sequence[EvaluationReport], format_name: str) -> str:
    return REPORT_FORMATS[format_name](reports)


def format_report_json(report: EvaluationReport, **extra_fields: str) -> str:
    return json.dumps({**extra_fields, **report.to_dict()}) + "\n"


def format_condition(report: EvaluationReport) -> str:
    if not report.noise:
        return "no added noise"
    return f"{escape_control_characters(report.noise)} at {report.snr:g} dB"


def format_rate(rate: Rate) -> str:
    if rate.value is None:
        return f"{rate.count} in {rate.total}"
    return f"{rate.value:.1%}  ({rate.count}/{rate.total}; {rate.low:.1%} to {rate.high:.1%})"


def format_report_text(report: EvaluationReport) -> str:
    metrics = {
        field.name.replace("_", " "): format_rate(getattr(report.score, field.name))
        for field in dataclasses.fields(report.score)
    }
    if not report.score.word_error_rate.total:
        del metrics["word error rate"]
    if report.false_digits_per_minute is not None:
        metrics["false digits a minute"] = f"{report.false_digits_per_minute:.2f}"
    if report.calibration_error is not None:
        metrics["calibration error"] = f"{report.calibration_error:.3f}"
    if report.larger_talkers_accuracy is not None:
        note = f"talkers with {MIN_SPEAKER_CLIPS} clips or more"
        metrics["mean talker accuracy"] = f"{report.larger_talkers_accuracy:.1%}  ({note})"
    if report.failures:
        metrics["failed clips"] = f"{len(report.failures)}, scored as empty"
    grammar, condition = escape_control_characters(report.grammar), format_condition(report)
    lines = [f"{report.clips} clips; mode {report.mode}; grammar {grammar}; {condition}", ""]
    lines += [f"{name:<23}{value}" for name, value in metrics.items()]
    if report.talkers:
        lines += ["", f"{'talker':<12}{'digit accuracy':<40}digit error rate"]
        lines += [
            f"{escape_control_characters(name):<11} {format_rate(score.digit_accuracy):<39} "
            f"{format_rate(score.digit_error_rate)}"
            for name, score in report.talkers.items()
        ]
    return "\n".join([*lines, "", *_format_confusion_matrix(report.confusions), "", ""])


def _format_confusion_matrix(confusions: Mapping[str, Mapping[str, int]]) -> list[str]:
    labels = [*"0123456789", ""]
    lines = ["said \\ read" + "".join(f"{hypothesis or 'none':>5}" for hypothesis in labels)]
    for reference in labels:
        counts = (confusions.get(reference, {}).get(hypothesis, ".") for hypothesis in labels)
        lines.append(f"{reference or 'none':>11}" + "".join(f"{count:>5}" for count in counts))
    return lines


def format_sweep_text(reports: Sequence[EvaluationReport], names: Sequence[str] = ()) -> str:
    """Return an aligned table with one row per report, labeled by `names` if given."""
    rows = [["mode", "noise", "SNR dB", "clips", "digit accuracy", "digit errors", "word errors"]]
    for row in build_sweep_table(reports):
        rates = (row[key] for key in ("digit_accuracy", "digit_error_rate", "word_error_rate"))
        rows.append(
            [
                str(row["mode"]),
                escape_control_characters(str(row["noise"] or "none")),
                "-" if row["snr"] is None else f"{row['snr']:g}",
                str(row["clips"]),
                *("-" if rate is None else f"{rate:.1%}" for rate in rates),
            ]
        )
    if names:
        rows = [[name, *row] for name, row in zip(["step", *names], rows, strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)


def format_sweep_csv(reports: Sequence[EvaluationReport], names: Sequence[str] = ()) -> str:
    """Return one CSV row per report, labeled by `names` if given."""
    table = build_sweep_table(reports)
    if names:
        table = [{"step": name, **row} for name, row in zip(names, table, strict=True)]
    rows = (
        [escape_csv_formula(cell, "./") if isinstance(cell, str) else cell for cell in row.values()]
        for row in table
    )
    return format_table_rows([table[0], *rows])


def _format_text(reports: Sequence[EvaluationReport]) -> str:
    text = "".join(map(format_report_text, reports))
    return text + format_sweep_text(reports) if len(reports) > 1 else text


REPORT_FORMATS: dict[str, Callable[[Sequence[EvaluationReport]], str]] = {
    "text": _format_text,
    "json": lambda reports: "".join(map(format_report_json, reports)),
    "csv": format_sweep_csv,
}
