"""`train_model`: from a user's labelled clips to a model file and a held-out evaluation."""

import dataclasses
import numbers
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from lipread.core.errors import CorpusError, UsageError, require_extra
from lipread.core.filesystem import expand_directories
from lipread.core.overwrite import check_output_paths
from lipread.core.parallel import choose_job_count
from lipread.core.progress import logger
from lipread.core.warnings import ResultWarning
from lipread.datasets.grid import is_grid_sentence
from lipread.datasets.loading import MANIFEST_NAMES, load_dataset
from lipread.datasets.utterance import Utterance
from lipread.inference.model import load_model
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.models.gmm_hmm import CLASSIC_METHODS
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.tasks.evaluate import PathArgument, ensure_list
from lipread.text.dictionary import get_pronunciations
from lipread.text.normalization import extract_digits, tokenize_text
from lipread.training.data.splits import NO_HOLD_OUT, split_utterances
from lipread.training.held_out_check import evaluate_held_out, find_regressions
from lipread.training.report import Training

NETWORK_METHODS = ("fine-tune", "from-nothing")
DEFAULT_KEEP = 0.5


def train_model(
    labelled: PathArgument,
    out: PathArgument,
    *,
    method: str = "fine-tune",
    splits: str | Sequence[str] = (),
    hold_out: str | Sequence[str] = (),
    grammar: PathArgument | None = None,
    pronunciations: Mapping[str, str] | None = None,
    model: PathArgument | None = None,
    noises: PathArgument | Sequence[PathArgument] = (),
    steps: int | None = None,
    keep: float | None = None,
    seed: int = 0,
    work: PathArgument | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Training:
    """Train a model on labelled clips, write it to `out`, and evaluate it on held-out clips.

    `method` is "fine-tune", "from-nothing", "dtw" or "hmm". `hold_out` names speakers or splits, or
    is ["none"]; by default some speakers are chosen. They are decoded with `grammar`.
    `pronunciations` gives ARPAbet phones for words outside the dictionary. `model` is the starting
    model, and `keep` its weight in the fine-tuned parameters. Unless `work` names a cache
    directory, the caches are deleted once the model is written. `out` may replace a model; any
    other file needs `overwrite`.
    """
    for name, value in {"labelled": labelled, "out": out, "model": model or ""}.items():
        if not isinstance(value, str | os.PathLike):
            raise UsageError(f"{name} must be a path, got {type(value).__name__}")
    source, output_path, base_path = Path(labelled), Path(out), Path(model or DEFAULT_MODEL_PATH)
    hold_out, noises = ensure_list(hold_out), ensure_list(noises)
    validate_training_options(method, noises, steps, keep, seed)
    base = ModelFile.load(base_path)
    if base.word_models:
        raise UsageError(f"{base_path} is a {base.word_models.method} model; it cannot be a start")
    is_classic = method in CLASSIC_METHODS
    base_speakers = () if is_classic else base.manifest.speakers
    utterances = load_dataset(source, allow_spans=True, allow_unlabeled=True)
    training_utterances, held_out = split_utterances(
        source,
        utterances,
        splits=ensure_list(splits),
        hold_out=hold_out,
        known_speakers=base_speakers,
    )
    decoding_options = DecodingOptions(grammar=grammar or _choose_grammar(held_out))
    load_model(base_path).create_word_decoder(InputOptions(), decoding_options)  # validates it
    pronunciations = _normalize_pronunciations(pronunciations or {})
    noise_paths = _list_noise_files(noises)
    input_paths = [source, *(source / name for name in MANIFEST_NAMES), *noise_paths]
    input_paths += [base_path, DEFAULT_MODEL_PATH, *(u.path for u in utterances)]
    check_output_paths(
        [output_path],
        "model",
        input_paths=[
            *input_paths,
            decoding_options.grammar_path,
            *(u.audio_path for u in utterances),
        ],
        overwrite=overwrite,
    )

    with require_extra("classic" if is_classic else "train"):
        from lipread.training.data.preprocessing import prepare_clips

        if is_classic:
            from lipread.training.classic.recognizer import train_word_models
        else:
            from lipread.training.tasks.adaptation import retrain_encoders
    cache_directory = Path(work or output_path.parent / f".{output_path.name}.work")
    jobs = jobs or choose_job_count([utterance.path for utterance in training_utterances])
    prepared_clips = prepare_clips(
        training_utterances,
        base_path,
        cache_directory / "clips",
        pronunciations=pronunciations,
        jobs=jobs,
    )
    clips = [clip for clip in prepared_clips if clip.is_labeled]
    warnings = _warn_unlabeled([clip.utterance for clip in prepared_clips if not clip.is_labeled])
    if not clips:
        raise CorpusError(": ".join(["no clip could be trained on", *warnings]))
    if is_classic:
        trained = dataclasses.replace(base, word_models=train_word_models(clips, method, seed))
    else:
        if method == "fine-tune" and keep is None:
            keep = DEFAULT_KEEP
        trained = retrain_encoders(
            base, clips, cache_directory, keep=keep, noise_paths=noise_paths, steps=steps, seed=seed
        )
    speakers = {clip.utterance.speaker for clip in clips}
    seen_speakers = tuple(sorted({*speakers, *base_speakers}))
    trained.with_manifest(speakers=seen_speakers).save(output_path)
    logger.info("wrote %s", output_path)
    if not work:
        shutil.rmtree(cache_directory)

    has_digits = any(extract_digits(tokenize_text(u.text)) for u in training_utterances)
    is_scorable = bool(grammar) or has_digits
    checks = evaluate_held_out(
        held_out if is_scorable else [],
        {"trained": output_path} if is_classic else {"start": base_path, "trained": output_path},
        ["lips"] if is_classic else ["lips", "auto"],
        decoding_options,
        seen_speakers=seen_speakers,
        jobs=jobs,
    )
    warnings += find_regressions(checks)
    if not checks and hold_out != [NO_HOLD_OUT]:
        warnings.append(_warn_not_evaluated(is_scorable=is_scorable, has_held_out=bool(held_out)))
    return Training(
        clips=len(clips),
        left_out=len(training_utterances) - len(clips),
        talkers=tuple(sorted(speakers - {""})),
        checks=tuple(checks),
        warnings=tuple(warnings),
    )


def validate_training_options(
    method: str, noises: Sequence[object], steps: int | None, keep: float | None, seed: int
) -> None:
    if method not in (*NETWORK_METHODS, *CLASSIC_METHODS):
        raise UsageError(f"method must be fine-tune, from-nothing, dtw or hmm, got {method!r}")
    if method in CLASSIC_METHODS and (noises or steps):
        raise UsageError(f"noise and steps apply to the networks, not to method {method}")
    if keep is not None and method != "fine-tune":
        raise UsageError(f"keep applies to method fine-tune, not to {method}")
    if keep is not None and not (isinstance(keep, int | float) and 0 <= keep < 1):
        raise UsageError(f"keep must be at least 0 and below 1, got {keep!r}")
    if steps is not None and not (isinstance(steps, numbers.Integral) and steps >= 1):
        raise UsageError(f"steps must be an integer >= 1, got {steps!r}")
    if not (isinstance(seed, numbers.Integral) and seed >= 0):
        raise UsageError(f"seed must be an integer >= 0, got {seed!r}")


def _choose_grammar(utterances: Sequence[Utterance]) -> str:
    return "grid" if all(is_grid_sentence(u.text) for u in utterances) else "digits"


def _normalize_pronunciations(pronunciations: Mapping[str, str]) -> dict[str, str]:
    """Validate the user's phones, and key them by the tokenized word."""
    phones_by_word = get_pronunciations([], pronunciations, "")
    words = [" ".join(tokenize_text(word)) for word in pronunciations]
    return {word: " ".join(phones_by_word[word][0]) for word in words}


def _list_noise_files(noises: Sequence[PathArgument]) -> list[Path]:
    paths = [Path(path) for path in expand_directories([str(noise) for noise in noises])]
    if missing := [path for path in paths if not path.is_file()]:
        raise UsageError(f"there is no noise recording at {missing[0]}")
    return paths


def _warn_unlabeled(utterances: Sequence[Utterance]) -> list[ResultWarning]:
    if not utterances:
        return []
    message = (
        f"left out {len(utterances)} clips that have no transcript, or a voice and empty text, "
        f"such as {utterances[0].path}"
    )
    return [ResultWarning("unlabeled_clips", message)]


def _warn_not_evaluated(*, is_scorable: bool, has_held_out: bool) -> ResultWarning:
    if not is_scorable:
        cause = "no digit is said; name the words with --grammar FILE"
    elif has_held_out:
        cause = "no held-out clip could be read"
    else:
        cause = "there are too few clips to hold out"
    return ResultWarning("model_not_evaluated", f"the model is not evaluated, because {cause}")
