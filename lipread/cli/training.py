"""The commands that use labeled clips: `enroll`, `evaluate` and `train`."""

from pathlib import Path
from typing import Annotated

import typer

import lipread
from lipread.cli.options import (
    MODE_NAMES,
    CacheDirectory,
    Dataset,
    Face,
    Grammar,
    JobCount,
    Length,
    MaxLength,
    MinLength,
    ModelPath,
    MouthWidth,
    Overwrite,
    ProfilePath,
    Pronunciations,
    Splits,
    create_flag,
    create_format_option,
    create_option,
    parse_pronunciations,
)
from lipread.core.errors import UsageError
from lipread.core.progress import logger
from lipread.writers.escaping import escape_control_characters


def enroll(
    labelled: Annotated[Path, typer.Argument(help="Labeled clips; or, with --text, one clip.")],
    out: Annotated[Path, create_option("The profile to create, or to add to.", "FILE")],
    overwrite: Overwrite = False,
    text: Annotated[str | None, create_option("The transcript of the single clip.")] = None,
    phrases: Annotated[bool, create_flag("--phrases", "Enroll each label as a phrase.")] = False,
    gestures: Annotated[
        bool, create_flag("--gestures", "Enroll each label as a facial gesture.")
    ] = False,
    split: Splits = None,
    speaker: Annotated[str | None, create_option("Use only this speaker's clips.", "NAME")] = None,
    face: Face = None,
    mouth_width: MouthWidth = None,
    model: ModelPath = None,
) -> None:
    """Adapt to one speaker's lips, or enroll their phrases or gestures."""
    from lipread.cli.batch import log_failures, log_warnings

    enrollment = lipread.enroll(
        labelled,
        out,
        text=text,
        phrases=phrases,
        gestures=gestures,
        splits=split or (),
        speaker=speaker,
        face=face,
        mouth_width=mouth_width,
        model=model,
        overwrite=overwrite,
    )
    log_warnings(enrollment.warnings)
    log_failures(enrollment.failures)
    profile_name = escape_control_characters(str(out))
    logger.info(
        "added %d clips to %s, which now holds %d", enrollment.added, profile_name, enrollment.held
    )
    raise typer.Exit(int(bool(enrollment.failures)))


def evaluate(
    labelled: Dataset,
    split: Splits = None,
    mode: Annotated[
        list[str] | None, create_option("By default auto. Can be repeated.", MODE_NAMES)
    ] = None,
    grammar: Grammar = "digits",
    length: Length = None,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    noise: Annotated[
        list[Path] | None, create_option("Noise to mix in. Can be repeated.", "FILE")
    ] = None,
    snr: Annotated[list[float] | None, create_option("Its SNR. Can be repeated.", "DB")] = None,
    digits_only: Annotated[
        bool, create_flag("--digits-only", "Use only the clips whose text is all digits.")
    ] = False,
    fold_models: Annotated[
        Path | None,
        create_option("Cross-validate: score each split with SPLIT.lipread.", "DIRECTORY"),
    ] = None,
    format: Annotated[str | None, create_format_option("text|json|csv")] = None,
    out: Annotated[Path | None, create_option("Write the reports to this file.", "FILE")] = None,
    report: Annotated[
        Path | None,
        create_option("Also write curves, confusions and the worst clips as HTML.", "FILE.html"),
    ] = None,
    overwrite: Overwrite = False,
    face: Face = None,
    mouth_width: MouthWidth = None,
    profile: ProfilePath = None,
    model: ModelPath = None,
    jobs: JobCount = None,
) -> None:
    """Measure accuracy and error rates on labeled clips."""
    from lipread.cli.batch import log_failures
    from lipread.core.filesystem import open_atomic
    from lipread.core.overwrite import check_output_paths
    from lipread.visualization.html_report import check_html_report, write_html_report
    from lipread.writers.destination import write_stdout
    from lipread.writers.formats import infer_format_name
    from lipread.writers.reports import REPORT_FORMATS, format_reports

    format_name = format or infer_format_name(REPORT_FORMATS, str(out or ""))
    if format_name not in REPORT_FORMATS:
        raise UsageError(f"format must be one of {', '.join(REPORT_FORMATS)}, got {format!r}")
    input_paths = [labelled, grammar, profile, model, *(noise or ())]
    if out:
        check_output_paths([out], "text", input_paths=[*input_paths, report], overwrite=overwrite)
    if report:
        check_html_report(report, input_paths, overwrite=overwrite)
    reports = lipread.evaluate_model(
        labelled,
        splits=split or (),
        digits_only=digits_only,
        modes=mode or ["auto"],
        grammar=grammar,
        length=length,
        min_length=min_length,
        max_length=max_length,
        face=face,
        mouth_width=mouth_width,
        noises=noise or (),
        snrs=snr or (),
        model=model,
        profile=profile,
        fold_models=fold_models,
        jobs=jobs,
    )
    failures = {path: error for result in reports for path, error in result.failures.items()}
    text = format_reports(reports, format_name)
    # A report that scores unreadable clips as empty must not replace a complete one.
    protected_paths = [
        path for path in (out, report) if path and failures and not overwrite and path.is_file()
    ]
    if out and out not in protected_paths:
        with open_atomic(out) as file:
            file.write(text.encode())
    else:
        write_stdout(text)
    if report and report not in protected_paths:
        write_html_report(report, reports, str(labelled))
    log_failures(failures)
    reason = "not replaced, because clips failed; pass --overwrite to replace it"
    log_failures({str(path): reason for path in protected_paths})
    raise typer.Exit(int(bool(failures)))


def train(
    labelled: Dataset,
    out: Annotated[Path, create_option("The model file to write.", "FILE")],
    overwrite: Overwrite = False,
    method: Annotated[
        str,
        create_option("The networks, or a classic recognizer.", "fine-tune|from-nothing|dtw|hmm"),
    ] = "fine-tune",
    split: Splits = None,
    hold_out: Annotated[
        list[str] | None,
        create_option("A speaker or split to validate on, or none. Can be repeated.", "NAME"),
    ] = None,
    grammar: Annotated[
        str | None, create_option("The grammar for the held-out clips.", "digits|grid|FILE")
    ] = None,
    say: Pronunciations = None,
    model: Annotated[
        Path | None, create_option("The initial model, not the default one.", "FILE")
    ] = None,
    noise: Annotated[
        list[Path] | None, create_option("Noise for augmentation.", "FILE|DIRECTORY")
    ] = None,
    steps: Annotated[
        int | None, create_option("Training steps; by default, a few per clip.", "N", minimum=1)
    ] = None,
    keep: Annotated[
        float | None,
        create_option("The initial weights' fraction in the result; by default 0.5.", "FRACTION"),
    ] = None,
    seed: Annotated[int, create_option("The same seed gives the same model.", "N", minimum=0)] = 0,
    format: Annotated[str, create_option("The format of the report.", "text|json")] = "text",
    work: CacheDirectory = None,
    jobs: JobCount = None,
) -> None:
    """Train a model on labeled clips, and score it on held-out speakers."""
    from lipread.training.report import print_training_report

    if format not in ("text", "json"):
        raise UsageError(f"format must be text or json, got {format!r}")
    training = lipread.train_model(
        labelled,
        out,
        method=method,
        splits=split or (),
        hold_out=hold_out or (),
        grammar=grammar,
        pronunciations=parse_pronunciations(say),
        model=model,
        noises=noise or (),
        steps=steps,
        keep=keep,
        seed=seed,
        work=work,
        jobs=jobs,
        overwrite=overwrite,
    )
    print_training_report(training, format)
