"""Running a pipeline file. The whole file is validated before any step runs."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lipread.core.arguments import convert_to_path
from lipread.core.errors import LipreadError, UsageError
from lipread.core.overwrite import check_output_paths
from lipread.core.parallel import count_cores, open_local_pool
from lipread.core.progress import logger
from lipread.datasets.utterance import Utterance
from lipread.inference.model import load_model
from lipread.pipeline.batch import REPORT_TABLE_FILE_NAME, REPORTS_FILE_NAME, ClipBatch
from lipread.pipeline.clip_steps import ClipStep, ScoreStep
from lipread.pipeline.cluster import open_cluster_pool
from lipread.pipeline.config import PipelineConfig, read_pipeline_config
from lipread.pipeline.context import DatasetStep, PipelineContext
from lipread.pipeline.inputs import find_utterances
from lipread.pipeline.journal import open_journal
from lipread.pipeline.outputs import FAILURES_FILE_NAME
from lipread.pipeline.plan import ClipPlan


def run_pipeline(
    path: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    work: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> bool:
    """Run or resume the pipeline file at `path`, and return whether every clip could be read.

    `data` is the directory of its clips. `out` and `work` override the file's keys. `scheduler` is
    the address of a Dask scheduler whose workers process the clips. `overwrite` allows replacing
    the results of other clips, files that no pipeline wrote, and a corrupt journal.
    """
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise UsageError(f"jobs must be an integer >= 1, got {jobs!r}")
    config_path = convert_to_path(path, "path")
    config = read_pipeline_config(config_path)
    config_directory = config_path.parent
    output_directory = convert_to_path(out or config_directory / config.out, "out")
    context = PipelineContext(
        config_directory=config_directory,
        data_directory=convert_to_path(data or config_directory, "data"),
        cache_directory=convert_to_path(work or config_directory / config.work, "work"),
        job_count=jobs,
        overwrite=overwrite,
    )
    plan = ClipPlan(
        steps=config.clip_steps,
        tracking_options=config.get_tracking_options(),
        model_path=context.resolve_config_path(config.model),
        context=context,
        output_directory=output_directory,
        working_directory=os.getcwd(),
    )
    hint = "" if data else "; set the data directory with --data"
    with _prefix_errors(config_path):
        _check_step_inputs(config, context, hint)
        file_names = _list_combined_files(plan)
        utterances = find_utterances(
            config.inputs,
            context.data_directory,
            config.splits,
            requires_text=any(isinstance(s, ClipStep) and s.requires_text for s in plan.steps),
            image_sequences=bool(config.frame_rate),
        )
    if scheduler and not plan.steps:
        raise UsageError("--scheduler applies only to a pipeline with inputs")
    is_successful = True
    for number, step in enumerate(config.steps[: len(config.dataset_steps)], 1):
        logger.info("step %d of %d: %s", number, len(config.steps), step.do)
        is_successful &= step.run(context)
    if plan.steps:
        is_successful &= _run_batch(config, plan, utterances, file_names, scheduler)
    return is_successful


def _run_batch(
    config: PipelineConfig,
    plan: ClipPlan,
    utterances: Sequence[Utterance],
    file_names: Sequence[str],
    scheduler: str | None,
) -> bool:
    context = plan.context
    # The journal decides which files may be replaced; this only protects the input manifests.
    check_output_paths(
        [plan.output_directory / name for name in file_names],
        "text",
        input_paths=[context.data_directory / pattern for pattern in config.inputs],
        overwrite=True,
    )
    with open_journal(plan.output_directory, overwrite=context.overwrite) as journal:
        for name in file_names:
            journal.check_replaceable(name)
        batch = ClipBatch(plan, utterances, journal)
        with (
            open_cluster_pool(scheduler, config.timeout)
            if scheduler
            else open_local_pool(min(context.job_count or count_cores(), len(utterances)))
        ) as pool:
            return batch.run(pool, config.timeout)


@contextmanager
def _prefix_errors(location: object) -> Iterator[None]:
    try:
        yield
    except LipreadError as error:
        raise UsageError(f"{location}: {error}") from error


def _check_step_inputs(config: PipelineConfig, context: PipelineContext, hint: str) -> None:
    """Check every file that a step reads, unless an earlier step writes it."""
    created_paths: list[Path] = []
    for number, step in enumerate(config.steps, 1):
        with _prefix_errors(f"steps.{number}"):
            for path in step.list_inputs(context):
                if not os.path.exists(path) and path not in created_paths:
                    raise UsageError(
                        f"there is no {path}" + ("" if isinstance(step, ClipStep) else hint)
                    )
            if isinstance(step, DatasetStep):
                created_paths += step.list_outputs(context)
            else:
                step.check(context)
    model_path = context.resolve_config_path(config.model)
    if model_path and model_path not in created_paths:
        with _prefix_errors("model"):
            load_model(model_path)


def _list_combined_files(plan: ClipPlan) -> list[str]:
    """List the files that hold every clip, and reject outputs whose names collide."""
    outputs = plan.list_outputs()
    name_counts = Counter(output.name.casefold() for output in outputs)
    name_counts.update(Path(name).stem for name in (FAILURES_FILE_NAME, REPORTS_FILE_NAME))
    name, count = name_counts.most_common(1)[0]
    if count > 1:
        raise UsageError(f"name: two outputs would be called {name}; give a step another `name`")
    file_names = [FAILURES_FILE_NAME, *filter(None, (o.combined_file_name for o in outputs))]
    if any(isinstance(output.step, ScoreStep) for output in outputs):
        file_names += [REPORTS_FILE_NAME, REPORT_TABLE_FILE_NAME]
    return file_names
