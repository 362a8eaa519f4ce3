"""The `run` command."""

from pathlib import Path
from typing import Annotated

import typer

import lipread
from lipread.cli.options import CacheDirectory, JobCount, create_flag, create_option


def run(
    pipeline: Annotated[Path, typer.Argument(help="A pipeline file in TOML.")],
    data: Annotated[Path | None, create_option("The directory of its clips.", "DIRECTORY")] = None,
    out: Annotated[Path | None, create_option("The output directory.", "DIRECTORY")] = None,
    overwrite: Annotated[
        bool,
        create_flag(
            "--overwrite", "Replace other clips' results, other files, and a corrupt journal."
        ),
    ] = False,
    work: CacheDirectory = None,
    jobs: JobCount = None,
    scheduler: Annotated[str | None, create_option("Use this Dask scheduler.", "ADDRESS")] = None,
) -> None:
    """Run a pipeline file. Run it again to resume after an interruption."""
    is_successful = lipread.run_pipeline(
        pipeline, data=data, out=out, work=work, jobs=jobs, scheduler=scheduler, overwrite=overwrite
    )
    raise typer.Exit(int(not is_successful))
