"""The `faces` commands."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

import lipread
from lipread.cli.options import (
    Dataset,
    JobCount,
    ModelPath,
    Output,
    Overwrite,
    Splits,
    create_format_option,
    create_option,
)
from lipread.core.progress import logger
from lipread.writers.escaping import escape_control_characters

if TYPE_CHECKING:
    from lipread.face_analysis.results import FaceSetSummary

app = typer.Typer(
    help="Detect faces, identify them, and measure their motion.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
Inputs = Annotated[list[str], typer.Argument(help="Photos or videos, or directories of them.")]
Face = Annotated[int | None, create_option("Use the Nth face from the left, not the largest.", "N")]


def find(
    inputs: Inputs,
    every: Annotated[
        float, create_option("The interval between a face's reports; 0 for all frames.", "SECONDS")
    ] = 0.2,
    format: Annotated[str | None, create_format_option("text|json|csv")] = None,
    out: Output = None,
    overwrite: Overwrite = False,
    model: ModelPath = None,
    jobs: JobCount = None,
) -> None:
    """Report each face's track, bounding box and head pose; in json, its landmarks too."""
    from lipread.cli.batch import CommandBatch
    from lipread.face_analysis.detection import find_faces_in_file, validate_report_interval
    from lipread.face_analysis.track_reader import FACE_INPUT_SUFFIXES
    from lipread.inference.options import InputOptions
    from lipread.writers.faces import FACE_TRACK_FORMATS

    task = functools.partial(find_faces_in_file, every=validate_report_interval(every))
    CommandBatch(
        inputs,
        InputOptions(),
        model,
        formats=FACE_TRACK_FORMATS,
        format_name=format,
        output=out,
        overwrite=overwrite,
        suffixes=FACE_INPUT_SUFFIXES,
    ).run(task, jobs)


def train(
    labelled: Dataset,
    out: Annotated[Path, create_option("The gallery to write.", "FILE")],
    overwrite: Overwrite = False,
    method: Annotated[
        str,
        create_option(
            "gabor, eigenfaces, eigenfeatures, fisherfaces, bayesian, network or gradients; "
            "auto is gabor for people and gradients for kinds.",
            "NAME",
        ),
    ] = "auto",
    labels: Annotated[
        str, create_option("With kinds, such as smiling, no face is unknown.", "auto|people|kinds")
    ] = "auto",
    by: Annotated[str, create_option("The manifest's label column.", "text|speaker")] = "text",
    split: Splits = None,
    face: Face = None,
    model: ModelPath = None,
) -> None:
    """Build a gallery from labeled photos or clips."""
    summary = lipread.train_gallery(
        labelled,
        out,
        method=method,
        labels=labels,
        by=by,
        splits=split or (),
        face=face,
        model=model,
        overwrite=overwrite,
    )
    _exit_with_summary(summary, out)


def identify(
    gallery: Annotated[Path, typer.Argument(help="A gallery from `lipread faces train`.")],
    inputs: Inputs,
    threshold: Annotated[float, create_option("A face below this score is unknown.", "0..1")] = 0.5,
    matches: Annotated[int, create_option("The number of nearest labels to list.", "N")] = 5,
    format: Annotated[str | None, create_format_option("text|json")] = None,
    out: Output = None,
    overwrite: Overwrite = False,
    face: Face = None,
    model: ModelPath = None,
    jobs: JobCount = None,
) -> None:
    """Label each face from a gallery, or as unknown."""
    from lipread.cli.batch import CommandBatch
    from lipread.face_analysis.identification import FaceIdentifier
    from lipread.face_analysis.track_reader import FACE_INPUT_SUFFIXES
    from lipread.inference.options import InputOptions
    from lipread.writers.faces import IDENTITY_FORMATS

    task = FaceIdentifier(gallery, threshold, matches)
    CommandBatch(
        inputs,
        InputOptions(face=face),
        model,
        formats=IDENTITY_FORMATS,
        format_name=format,
        output=out,
        overwrite=overwrite,
        protected_paths=[gallery],
        suffixes=FACE_INPUT_SUFFIXES,
    ).run(task, jobs)


def average(
    inputs: Inputs,
    out: Annotated[Path, create_option("The output directory for the images.", "DIRECTORY")],
    overwrite: Overwrite = False,
    eigenfaces: Annotated[int, create_option("The number of eigenfaces to write.", "N")] = 8,
    face: Face = None,
    model: ModelPath = None,
) -> None:
    """Write the average face and the eigenfaces as images."""
    summary = lipread.average_faces(
        inputs, out, eigenfaces=eigenfaces, face=face, model=model, overwrite=overwrite
    )
    _exit_with_summary(summary, out)


def motion(
    clip: Annotated[str, typer.Argument(help="A video file.")],
    picture: Annotated[
        Path | None, create_option("Write the motion energy image.", "FILE.png")
    ] = None,
    format: Annotated[str | None, create_format_option("text|json|csv")] = None,
    out: Output = None,
    overwrite: Overwrite = False,
    face: Face = None,
    model: ModelPath = None,
) -> None:
    """Measure the motion of the brows, eyes, cheeks and mouth."""
    from lipread.cli.batch import CommandBatch
    from lipread.face_analysis.motion import measure_motion, validate_image_path
    from lipread.inference.options import InputOptions
    from lipread.writers.faces import MOTION_FORMATS

    image_path = validate_image_path(picture, clip, overwrite=overwrite)
    CommandBatch(
        clip,
        InputOptions(face=face),
        model,
        formats=MOTION_FORMATS,
        format_name=format,
        output=out,
        overwrite=overwrite,
        protected_paths=[picture],
    ).run(functools.partial(measure_motion, image_path=image_path))


def _exit_with_summary(summary: "FaceSetSummary", output_path: Path) -> NoReturn:
    from lipread.cli.batch import log_failures, log_warnings

    log_warnings(summary.warnings)
    log_failures(summary.failures)
    logger.info("wrote %s from %d files", escape_control_characters(str(output_path)), summary.used)
    raise typer.Exit(int(bool(summary.failures)))


COMMANDS = find, train, identify, average, motion
