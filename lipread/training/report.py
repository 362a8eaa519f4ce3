"""The result of `train_model`, and its text and JSON forms."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lipread.core.progress import logger
from lipread.core.results import Result, ResultWithWarnings
from lipread.core.warnings import ResultWarning
from lipread.datasets.scoring import Rate
from lipread.tasks.evaluation_report import EvaluationReport
from lipread.writers.destination import write_stdout
from lipread.writers.escaping import escape_control_characters

# The values of `HeldOutCheck.group`, which appear in the JSON report.
UNSEEN_GROUP = "new talkers"
SEEN_GROUP = "known talkers"
POSSIBLY_SEEN_GROUP = "talkers who may be known"
_POSSIBLY_SEEN_NOTE = "(some speakers are unnamed, here or in the starting model's training data)"


@dataclass(frozen=True, repr=False)
class HeldOutCheck(Result):
    """The evaluation of one model on one group of held-out clips, in one mode."""

    group: str
    model: str  # "start" or "trained"
    report: EvaluationReport
    word_error_rate: Rate | None  # None under the digits grammar


@dataclass(frozen=True, repr=False)
class Training(ResultWithWarnings):
    clips: int  # the number of clips trained on
    left_out: int  # the number of training clips that were unusable
    talkers: tuple[str, ...]  # the named training speakers
    checks: tuple[HeldOutCheck, ...]
    warnings: tuple[ResultWarning, ...]


def print_training_report(training: Training, format_name: str) -> None:
    """Write the report to standard output as "text" or "json", and log its warnings."""
    lines = [json.dumps(training.to_dict())] if format_name == "json" else _format_lines(training)
    write_stdout("".join(f"{line}\n" for line in lines))
    for warning in training.warnings:
        logger.warning("warning: %s", warning)


def _format_lines(training: Training) -> Iterator[str]:
    summary = f"learned from {training.clips} clips"
    if len(training.talkers) > 1:
        summary += f" of {len(training.talkers)} talkers"
    if training.left_out:
        summary += f", and left out {training.left_out}"
    yield summary
    for group, checks in itertools.groupby(training.checks, lambda check: check.group):
        yield from _format_table(group, list(checks))


def _format_table(group: str, checks: Sequence[HeldOutCheck]) -> Iterator[str]:
    reports = [check.report for check in checks]
    grammar = escape_control_characters(reports[0].grammar)
    yield f"\nheld out: {reports[0].clips} clips of {group}; grammar {grammar}"
    if group == POSSIBLY_SEEN_GROUP:
        yield _POSSIBLY_SEEN_NOTE
    rates_by_name: dict[str, Sequence[Rate | None]] = {
        "digit accuracy": [report.score.digit_accuracy for report in reports],
        "digit error rate": [report.score.digit_error_rate for report in reports],
        "false digit clips": [report.score.false_digit_clips for report in reports],
        "word error rate": [check.word_error_rate for check in checks],
    }
    for speaker in reports[0].talkers:
        name = f"accuracy: {escape_control_characters(speaker)}"
        rates_by_name[name] = [report.talkers[speaker].digit_accuracy for report in reports]
    rows = [["", *(f"{check.report.mode}, {check.model}" for check in checks)]]
    for name, rates in rates_by_name.items():
        if rates[0] and rates[0].total:
            rows.append([name, *map(_format_cell, rates)])
    if any(report.failures for report in reports):
        rows.append(["failed, scored as empty", *(str(len(r.failures)) for r in reports)])
    widths = [max(map(len, column)) + 3 for column in zip(*rows, strict=True)]
    for row in rows:
        yield "".join(map(str.ljust, row, widths)).rstrip()


def _format_cell(rate: Rate | None) -> str:
    return f"{rate.value:.1%} ({rate.count}/{rate.total})" if rate else ""
