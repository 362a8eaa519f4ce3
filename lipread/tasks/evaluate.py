"""Evaluating a model on labelled clips, with and without added noise."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from lipread.core.errors import CorpusError, LipreadError, MediaError, UsageError
from lipread.core.parallel import choose_job_count, map_clips
from lipread.core.progress import ProgressReporter, logger
from lipread.core.results import Failure, Transcript
from lipread.datasets.loading import load_dataset
from lipread.datasets.noise import NoiseCondition, read_noise
from lipread.datasets.utterance import Utterance
from lipread.face.tracked_clip import TrackedClip
from lipread.inference.model import Model, load_model
from lipread.inference.options import DecodingOptions, InputOptions, get_combined_mode
from lipread.inference.speech_selection import resolve_audio_selection
from lipread.tasks.evaluation_report import EvaluationReport, build_report, is_digits_only
from lipread.tasks.transcribe import transcribe_clip
from lipread.tasks.utterances import track_utterance

PathArgument: TypeAlias = str | os.PathLike[str]
MAX_ABSOLUTE_SNR_DB = 100


class Condition(NamedTuple):
    """One way to recognize every clip."""

    input_options: InputOptions
    decoding_options: DecodingOptions
    noise: NoiseCondition | None = None
    # A model file, None for the default model, or a model file for each split.
    model: Path | Mapping[str, Path] | None = None

    def load_model_for(self, utterance: Utterance) -> Model:
        if isinstance(self.model, Mapping):
            return load_model(self.model[utterance.split])
        return load_model(self.model)


def evaluate_model(
    labelled: PathArgument,
    *,
    splits: str | Sequence[str] = (),
    digits_only: bool = False,
    modes: str | Sequence[str] = ("auto",),
    grammar: PathArgument = "digits",
    length: int | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
    face: int | None = None,
    mouth_width: float | None = None,
    noises: PathArgument | Sequence[PathArgument] = (),
    snrs: float | Sequence[float] = (),
    model: PathArgument | None = None,
    profile: PathArgument | None = None,
    fold_models: PathArgument | None = None,
    jobs: int | None = None,
) -> list[EvaluationReport]:
    """Score a model on the manifest or directory `labelled`, as `lipread evaluate` does.

    Returns a report for each of `modes`, either without noise or for each of `noises` at each of
    `snrs` (dB). `splits` and `digits_only` select clips. `fold_models` is a directory that holds a
    model `SPLIT.lipread` for each split to score. The other options are those of `transcribe`.
    A clip that cannot be read is scored as empty, and listed in the report's `failures`.
    """
    if not isinstance(labelled, str | os.PathLike):
        raise UsageError(f"labelled must be a path, got {type(labelled).__name__}")
    splits, modes = ensure_list(splits), ensure_list(modes)
    noises, snrs = ensure_list(noises), ensure_list(snrs)
    validate_evaluation_options(modes, noises, snrs, model, fold_models)
    input_options = [
        InputOptions(mode=mode, face=face, mouth_width=mouth_width, profile=profile)
        for mode in modes
    ]
    decoding_options = DecodingOptions(
        grammar=grammar, length=length, min_length=min_length, max_length=max_length
    )
    utterances = load_dataset(Path(labelled), splits=splits, allow_spans=True)
    if digits_only:
        utterances = [utterance for utterance in utterances if is_digits_only(utterance.text)]
        if not utterances:
            raise LipreadError(f"{labelled}: no clip holds digits only")
    models: Path | dict[str, Path] | None = Path(model) if model else None
    if fold_models:
        models = model_by_split = _find_fold_models(Path(fold_models), utterances, splits)
        utterances = [utterance for utterance in utterances if utterance.split in model_by_split]
    elif not splits and len({utterance.split for utterance in utterances}) > 1:
        logger.warning("scoring every split, including training clips; choose one with --split")
    noise_conditions: list[NoiseCondition | None] = [
        NoiseCondition(Path(path), float(snr)) for path in noises for snr in snrs
    ]
    conditions = [
        Condition(options, decoding_options, noise, models)
        for noise in noise_conditions or [None]
        for options in input_options
    ]
    return evaluate_conditions(utterances, conditions, jobs=jobs)


def validate_evaluation_options(
    modes: Sequence[str],
    noises: Sequence[object],
    snrs: Sequence[float],
    model: object,
    fold_models: object,
) -> None:
    if not modes:
        raise UsageError("modes must name at least one mode")
    if bool(noises) != bool(snrs):
        raise UsageError("noise and SNR must be given together")
    for snr in snrs:
        if not isinstance(snr, numbers.Real) or not abs(snr) <= MAX_ABSOLUTE_SNR_DB:
            limit = MAX_ABSOLUTE_SNR_DB
            raise UsageError(f"an SNR must be from -{limit} to {limit} dB, got {snr!r}")
    if model and fold_models:
        raise UsageError("give model or fold_models, not both")


def ensure_list(values: object) -> list[Any]:
    """Wrap a single value in a list, so that a string is not iterated by character."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        return [values]
    return list(values)


def evaluate_conditions(
    utterances: Sequence[Utterance], conditions: Sequence[Condition], *, jobs: int | None = None
) -> list[EvaluationReport]:
    """Return a report for each condition.

    Each clip is decoded and tracked once, so the conditions must agree in their face front end and
    in every input option but the mode.
    """
    # A bad model, grammar, profile or noise file is one error, not a failure of every clip.
    for condition in conditions:
        for utterance in {utterance.split: utterance for utterance in utterances}.values():
            model = condition.load_model_for(utterance)
            model.create_word_decoder(condition.input_options, condition.decoding_options)
        if condition.noise:
            read_noise(condition.noise.path)
    progress = ProgressReporter("evaluating", len(utterances))
    job_count = jobs or choose_job_count([u.path for u in utterances] * len(conditions))
    results_by_clip: list[Sequence[Transcript | Failure]] = []
    recognize = functools.partial(_recognize_utterance, conditions)
    for results in map_clips(recognize, utterances, job_count):
        if isinstance(results, Failure):
            results_by_clip.append([results] * len(conditions))
        else:
            results_by_clip.append(results)
        progress.advance()
    return [
        build_report(
            utterances,
            [results[index] for results in results_by_clip],
            condition.input_options,
            condition.decoding_options,
            condition.noise,
        )
        for index, condition in enumerate(conditions)
    ]


def recognize_clip(
    clip: TrackedClip, model: Model, input_options: InputOptions, decoding_options: DecodingOptions
) -> Transcript | Failure:
    """Transcribe `clip`, returning a `Failure` if it lacks what the mode needs."""
    try:
        return transcribe_clip(clip, model, input_options, decoding_options)
    except MediaError as error:
        return Failure(str(error))


def _recognize_utterance(
    conditions: Sequence[Condition], utterance: Utterance
) -> list[Transcript | Failure] | Failure:
    all_options = [condition.input_options for condition in conditions]
    tracking_options = dataclasses.replace(all_options[0], mode=get_combined_mode(all_options))
    model = conditions[0].load_model_for(utterance)
    try:
        tracking_options = resolve_audio_selection(
            utterance.path, model, tracking_options, conditions[0].decoding_options
        )
        clip = track_utterance(utterance, model.sessions.faces, tracking_options)
        return [
            recognize_clip(
                clip.with_noise(condition.noise, utterance) if condition.noise else clip,
                condition.load_model_for(utterance),
                condition.input_options,
                condition.decoding_options,
            )
            for condition in conditions
        ]
    except MediaError as error:
        return Failure(str(error))


def _find_fold_models(
    directory: Path, utterances: Sequence[Utterance], requested_splits: Sequence[str]
) -> dict[str, Path]:
    """Return the model file that was trained without each split."""
    model_by_split = {path.stem.lower(): path for path in sorted(directory.glob("*.lipread"))}
    if not model_by_split.keys() & {utterance.split for utterance in utterances}:
        raise CorpusError(f"{directory} holds no model named after a split, as SPLIT.lipread")
    if missing := {split.lower() for split in requested_splits} - model_by_split.keys():
        raise LipreadError(f"{directory} holds no model for {min(missing)}")
    return model_by_split
