"""Scheduling of a batch of clips on a worker pool, with reuse of the journal's results."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import lipread
from lipread.core.filesystem import compute_cache_key, compute_file_hash, get_file_signature
from lipread.core.parallel import WorkerPool, try_in_worker
from lipread.core.progress import ProgressReporter, logger
from lipread.core.results import Failure
from lipread.datasets.utterance import Utterance
from lipread.models.model_file import DEFAULT_MODEL_PATH
from lipread.pipeline.clip_steps import ScoreStep, parse_comparison
from lipread.pipeline.inputs import list_clip_files
from lipread.pipeline.journal import Entry, Journal
from lipread.pipeline.outputs import BatchOutputs, compute_content_hash
from lipread.pipeline.plan import REMAINING_OUTPUTS, ClipPlan, StepOutput
from lipread.tasks.evaluation_report import EvaluationReport, build_report
from lipread.writers.destination import write_stdout
from lipread.writers.escaping import escape_control_characters
from lipread.writers.reports import (
    format_report_json,
    format_report_text,
    format_sweep_csv,
    format_sweep_text,
)

REPORTS_FILE_NAME = "reports.jsonl"
REPORT_TABLE_FILE_NAME = "reports.csv"
Outcome = dict[str, Entry] | Failure


class _PendingClip(NamedTuple):
    content_hash: str
    file_signatures: object
    is_reused: bool


class ClipBatch:
    def __init__(self, plan: ClipPlan, utterances: Sequence[Utterance], journal: Journal) -> None:
        """Raises `UsageError` if the batch would replace the results of other clips."""
        self._plan = plan
        self._utterances = utterances
        self._journal = journal
        self._step_outputs = plan.list_outputs()
        self._outputs = BatchOutputs(self._step_outputs, utterances, journal)
        self._outputs.claim_files()
        self._dependency_paths = [plan.model_path or DEFAULT_MODEL_PATH]
        for step in plan.steps:
            self._dependency_paths += step.list_inputs(plan.context)
        self._settings_key = self._compute_settings_key()
        self._keys: list[str] = []
        self._pending_clips: dict[int, _PendingClip] = {}

    def run(self, pool: WorkerPool, timeout_seconds: float) -> bool:
        """Process the clips without a reusable result. Return whether no clip failed."""
        progress = ProgressReporter("clips", len(self._utterances))
        reused_count = 0
        for index, outcome in enumerate(
            pool.iter_results(self._submit_clips(pool, timeout_seconds))
        ):
            pending_clip = self._pending_clips.pop(index)
            self._record_outcome(index, pending_clip, outcome)
            if pending_clip.is_reused:
                reused_count += 1
                progress.skip()
            else:
                progress.advance()
        failed_count = self._outputs.write_combined_files(self._keys)
        self._write_reports()
        logger.info(
            "%d clips: %d done before, %d failed; the results are in %s",
            len(self._utterances),
            reused_count,
            failed_count,
            escape_control_characters(str(self._journal.output_directory)),
        )
        return not failed_count

    def _compute_settings_key(self) -> str:
        """Hash everything that a result depends on, except the clip."""
        file_hashes = [
            _compute_cached_hash(path, signature) if (signature := get_file_signature(path)) else ""
            for path in self._dependency_paths
        ]
        plan = self._plan
        return compute_cache_key(
            _compute_source_hash(), plan.steps, plan.tracking_options, file_hashes
        )

    def _submit_clips(
        self, pool: WorkerPool, timeout_seconds: float
    ) -> Iterator["Future[Outcome]"]:
        for index, utterance in enumerate(self._utterances):
            file_signatures = _get_clip_signatures(utterance)
            content_hash = compute_content_hash(utterance)
            # The key holds no path that depends on the working directory.
            labels = dataclasses.replace(utterance, path=Path(), audio_path=None)
            clip_id, clip_name = self._outputs.clip_ids[index], self._outputs.clip_names[index]
            key = compute_cache_key(self._settings_key, clip_id, clip_name, labels, content_hash)
            self._keys.append(key)
            entries = {
                output.name: entry
                for output in self._step_outputs
                if (entry := self._journal.get_reusable_entry(key, output.name))
            }
            is_reused = len(entries) == len(self._step_outputs)
            self._pending_clips[index] = _PendingClip(content_hash, file_signatures, is_reused)
            if is_reused:
                future: Future[Outcome] = Future()
                future.set_result(entries)
                yield future
            else:
                yield pool.executor.submit(
                    try_in_worker, self._plan.process_clip, timeout_seconds, utterance
                )

    def _record_outcome(self, index: int, pending_clip: _PendingClip, outcome: Outcome) -> None:
        utterance = self._utterances[index]
        if not pending_clip.is_reused and (
            pending_clip.file_signatures != _get_clip_signatures(utterance)
            or self._settings_key != self._compute_settings_key()
        ):
            outcome = Failure("the clip, or a file that a step reads, changed during the run")
        if isinstance(outcome, Failure):
            outcome = {REMAINING_OUTPUTS: {"error": outcome.error}}
        entries = self._outputs.publish_clip(
            index, self._keys[index], pending_clip.content_hash, outcome
        ).values()
        is_kept = any("kept_previous_result" in entry for entry in entries)
        note = " (the previous result was kept)" if is_kept else ""
        for error in dict.fromkeys(entry["error"] for entry in entries if "error" in entry):
            logger.error("%s", escape_control_characters(f"{utterance.path}: {error}{note}"))

    def _write_reports(self) -> None:
        outputs = [output for output in self._step_outputs if isinstance(output.step, ScoreStep)]
        if not outputs:
            return
        for output in outputs:
            entries = self._outputs.iter_entries(output, self._keys)
            if any("kept_previous_result" in entry for entry in entries):
                logger.warning("warning: the reports were not updated, because clips now fail")
                return
        reports = {output.name: self._build_report(output) for output in outputs}
        step_names = [output.step.output_name for output in outputs]
        lines = (format_report_json(report, output=name) for name, report in reports.items())
        self._outputs.write_file(REPORTS_FILE_NAME, lines)
        table = format_sweep_csv(list(reports.values()), step_names)
        self._outputs.write_file(REPORT_TABLE_FILE_NAME, [table])
        for name, report in reports.items():
            write_stdout(f"{escape_control_characters(name)}: {format_report_text(report)}")
        if len(reports) > 1:
            write_stdout(format_sweep_text(list(reports.values()), step_names))

    def _build_report(self, output: StepOutput) -> EvaluationReport:
        assert isinstance(output.step, ScoreStep)
        references, results = [], []
        entries = self._outputs.iter_entries(output, self._keys)
        for utterance, entry in zip(self._utterances, entries, strict=True):
            comparison = parse_comparison(entry["text"]) if "text" in entry else None
            # A trim step may have shortened the reference.
            text = comparison.said if comparison else utterance.text
            references.append(dataclasses.replace(utterance, text=text))
            results.append(comparison.read if comparison else Failure(entry["error"]))
        context = self._plan.context
        return build_report(
            references,
            results,
            output.step.get_input_options(context),
            output.step.get_decoding_options(context),
            output.noises[-1] if output.noises else None,
        )


def _get_clip_signatures(utterance: Utterance) -> object:
    return list(map(get_file_signature, list_clip_files(utterance)))


@functools.lru_cache(maxsize=256)
def _compute_cached_hash(path: Path, _signature: object) -> str:
    return compute_file_hash(path)


@functools.cache
def _compute_source_hash() -> str:
    """Hash lipread's source code, which can change while its version number does not."""
    source_paths = sorted(Path(lipread.__file__).parent.rglob("*.py"))
    return compute_cache_key(*map(compute_file_hash, source_paths))
