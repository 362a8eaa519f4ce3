"""The `lipread` command. Each subcommand imports its implementation lazily, to start quickly."""

import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import lipread
from lipread.cli import faces, inference, pipeline, plot, serve, stream, training
from lipread.core.errors import LipreadError, UsageError
from lipread.core.opencv import check_opencv
from lipread.core.parallel import limit_library_threads
from lipread.core.progress import enable_progress_logging, logger
from lipread.writers.escaping import escape_control_characters

_COMMANDS = (
    inference.demo,
    inference.transcribe,
    stream.stream,
    inference.visemes,
    inference.align,
    inference.verify,
    inference.enhance,
    pipeline.run,
    training.enroll,
    training.evaluate,
    training.train,
    serve.serve,
    plot.eigenmotions,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class _CheckedCommand(TyperCommand):
    """Checks OpenCV after parsing, so that --help does not import it."""

    def invoke(self, ctx: Any) -> Any:
        check_opencv()
        return super().invoke(ctx)


for command in _COMMANDS:
    app.command(cls=_CheckedCommand)(command)
for faces_command in faces.COMMANDS:
    faces.app.command(cls=_CheckedCommand)(faces_command)
app.add_typer(faces.app, name="faces")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"lipread {lipread.__version__}", flush=True)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Read spoken digits from a talking face: from the lips, the audio, or both."""


def main() -> None:
    limit_library_threads()
    enable_progress_logging()
    if sys.stdout is None:  # the descriptor is closed
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="lipread")
    except (LipreadError, OSError) as error:
        logger.error("lipread: %s", escape_control_characters(str(error)))
        _discard_unwritable_output()
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _discard_unwritable_output() -> None:
    """Prevent a second error when the interpreter flushes a full standard output at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
