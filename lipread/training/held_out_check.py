"""Comparing the starting and the trained model on held-out clips."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from lipread.core.warnings import ResultWarning
from lipread.datasets.utterance import Utterance
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.tasks.evaluate import Condition, evaluate_conditions
from lipread.training.report import POSSIBLY_SEEN_GROUP, SEEN_GROUP, UNSEEN_GROUP, HeldOutCheck


def evaluate_held_out(
    utterances: Sequence[Utterance],
    model_paths: Mapping[str, Path],
    modes: Sequence[str],
    decoding_options: DecodingOptions,
    *,
    seen_speakers: Collection[str],
    jobs: int,
) -> list[HeldOutCheck]:
    """Evaluate each named model in each mode. "" in `seen_speakers` stands for any speaker."""
    utterances_by_group = defaultdict(list)
    for utterance in utterances:
        utterances_by_group[_get_speaker_group(utterance.speaker, seen_speakers)].append(utterance)
    model_names = list(model_paths) * len(modes)
    conditions = [
        Condition(InputOptions(mode=mode), decoding_options, model=path)
        for mode in modes
        for path in model_paths.values()
    ]
    checks = []
    for group, members in utterances_by_group.items():
        reports = evaluate_conditions(members, conditions, jobs=jobs)
        for model_name, report in zip(model_names, reports, strict=True):
            word_error_rate = None if report.grammar == "digits" else report.score.word_error_rate
            # This is None only if every clip failed, as audio files do in lips mode.
            if report.false_digits_per_minute is not None:
                checks.append(HeldOutCheck(group, model_name, report, word_error_rate))
    return checks


def find_regressions(checks: Sequence[HeldOutCheck]) -> list[ResultWarning]:
    """Return a warning for each group and mode in which training increased the error count."""
    start_error_counts = {
        (check.group, check.report.mode): _count_errors(check)
        for check in checks
        if check.model == "start"
    }
    warnings = []
    for check in checks:
        start_error_count = start_error_counts.get((check.group, check.report.mode))
        if start_error_count is not None and _count_errors(check) > start_error_count:
            message = (
                f"on {check.group} in {check.report.mode} mode, the new model makes more errors "
                f"than the starting model: {_count_errors(check)} against {start_error_count}"
            )
            warnings.append(ResultWarning("accuracy_regression", message))
    return warnings


def _get_speaker_group(speaker: str, seen_speakers: Collection[str]) -> str:
    if speaker and speaker in seen_speakers:
        return SEEN_GROUP
    return UNSEEN_GROUP if speaker and "" not in seen_speakers else POSSIBLY_SEEN_GROUP


def _count_errors(check: HeldOutCheck) -> int:
    return (check.word_error_rate or check.report.score.digit_error_rate).count
