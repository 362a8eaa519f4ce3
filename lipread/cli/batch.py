"""Running a task on a command's input files, and reporting the outcome."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import typer

from lipread.core.errors import LipreadError, MediaError
from lipread.core.filesystem import MEDIA_SUFFIXES, expand_directories
from lipread.core.parallel import choose_job_count, map_clips
from lipread.core.progress import logger
from lipread.core.results import Failure, Verdict
from lipread.inference.model import Model, load_model
from lipread.inference.options import InputOptions
from lipread.writers.destination import ResultDestination
from lipread.writers.escaping import escape_control_characters
from lipread.writers.formats import OutputFormat

ClipTask = Callable[[Any, Model, InputOptions], Any]
_EXIT_FAILURE = 1
_EXIT_NO_MATCH = 3


class CommandBatch:
    """A command's inputs and output. The constructor validates both, before any work."""

    def __init__(
        self,
        inputs: list[str] | str,
        options: InputOptions,
        model_path: Path | None,
        *,
        formats: Mapping[str, OutputFormat[Any]],
        format_name: str | None,
        output: str | None,
        overwrite: bool,
        protected_paths: Iterable[object] = (),
        suffixes: Collection[str] = MEDIA_SUFFIXES,
    ) -> None:
        """In a list of `inputs`, a directory stands for its files with one of `suffixes`."""
        self._options = options
        self._model_path = model_path
        if isinstance(inputs, str):
            self._paths = inputs = [inputs]
        else:
            self._paths = inputs if options.frame_rate else expand_directories(inputs, suffixes)
        self.destination = ResultDestination(
            formats,
            format_name,
            output,
            self._paths,
            multiple_inputs=len(inputs) > 1 or self._paths != inputs,
            protected_paths=[model_path, options.profile, *protected_paths],
            overwrite=overwrite,
        )

    def run(self, task: ClipTask, job_count: int | None = 1) -> NoReturn:
        """Write `task(path, model, options)` for each input, and exit with the command's status."""
        # A bad model or profile is one error, not a failure of every input.
        load_model(self._model_path).get_adapter(self._options)
        run_task = functools.partial(
            _run_task, task, self._model_path, self._options, len(self._paths) > 1
        )
        outcomes = map_clips(run_task, self._paths, job_count or choose_job_count(self._paths))
        exit_codes = {0}

        def log_outcomes() -> Iterator[Any]:
            for path, outcome in zip(self._paths, outcomes, strict=True):
                if isinstance(outcome, Failure):
                    log_failures({path: outcome.error})
                else:
                    log_warnings(outcome.warnings, f"{path}: ")
                if isinstance(outcome, Failure) or not outcome.complete:
                    exit_codes.add(_EXIT_FAILURE)
                elif isinstance(outcome, Verdict) and not outcome.match:
                    exit_codes.add(_EXIT_NO_MATCH)
                yield outcome

        self.destination.write(log_outcomes())
        raise typer.Exit(max(exit_codes))


def _run_task(
    task: ClipTask, model_path: Path | None, options: InputOptions, is_batch: bool, path: str
) -> Any:
    """Return the task's result. In a batch, any error fails this input and no other."""
    try:
        return task(path, load_model(model_path), options)
    except LipreadError as error:
        if is_batch or isinstance(error, MediaError):
            return Failure(str(error))
        raise
    except Exception as error:
        return Failure(f"unexpected {type(error).__name__}: {error}")


def log_warnings(warnings: Sequence[str], prefix: str = "") -> None:
    for warning in warnings:
        logger.warning("%s", escape_control_characters(f"{prefix}warning: {warning}"))


def log_failures(errors_by_path: Mapping[str, str]) -> None:
    for path, error in errors_by_path.items():
        logger.error("%s", escape_control_characters(f"{path}: {error}"))
