"""The `enroll` task: creating or extending a profile from a user's clips."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lipread.core.archive import get_archive_kind
from lipread.core.arguments import convert_to_path
from lipread.core.constants import FRAME_RATE
from lipread.core.errors import CorpusError, LipreadError, UsageError
from lipread.core.filesystem import MEDIA_SUFFIXES, lock_file
from lipread.core.overwrite import check_output_paths
from lipread.core.progress import ProgressReporter
from lipread.core.results import Enrolment
from lipread.core.warnings import ResultWarning
from lipread.datasets.loading import load_dataset
from lipread.datasets.utterance import Utterance
from lipread.face_analysis.gesture_enrollment import extract_gesture_sample
from lipread.inference.model import Model, ModelSource, load_model
from lipread.inference.offline import ClipSource
from lipread.inference.options import InputOptions
from lipread.inference.profile import EnrollmentSample, Profile, SampleKind
from lipread.media.source import MediaSource, ResolvedSource, describe_source, resolve_source
from lipread.tasks.enrollment_samples import create_phrase_sample, create_speech_sample
from lipread.tasks.utterances import track_utterance
from lipread.text.lexicon import DIGIT_WORDS
from lipread.text.normalization import tokenize_text

MAX_SAMPLE_COUNT = 300  # per profile
MAX_PROFILE_MINUTES = 30
RECOMMENDED_EXAMPLE_COUNT = 3  # per phrase or gesture


class _LabeledClip(NamedTuple):
    source: ResolvedSource
    text: str
    utterance: Utterance | None = None  # if the clip is from a dataset


def enroll(
    labelled: MediaSource,
    out: str | os.PathLike[str],
    *,
    text: str | None = None,
    phrases: bool = False,
    gestures: bool = False,
    splits: Sequence[str] = (),
    speaker: str | None = None,
    face: int | None = None,
    mouth_width: float | None = None,
    model: ModelSource = None,
    overwrite: bool = False,
) -> Enrolment:
    """Write a profile that adapts to one speaker, or add to the existing profile at `out`.

    `labelled` is a manifest, or a directory with one subdirectory per label; with `text`, it is one
    recording of that text. With `phrases`, each label becomes a phrase to spot instead, and with
    `gestures` a facial gesture that streams report. `overwrite` lets the profile replace a file
    that is not a profile.
    """
    output_path = convert_to_path(out, "out")
    if gestures and (phrases or mouth_width):
        raise UsageError("gestures cannot be combined with phrases or mouth_width")
    kind: SampleKind = "gesture" if gestures else "phrase" if phrases else "speech"
    options, loaded_model = InputOptions(face=face, mouth_width=mouth_width), load_model(model)
    source = resolve_source(labelled)
    clips = _list_clips(source, text, splits, speaker)
    input_paths = [source, *(clip.source for clip in clips)]
    check_output_paths([output_path], "profile", input_paths=input_paths, overwrite=overwrite)
    _check_sample_count(_count_samples(_load_existing_profile(output_path)) + len(clips))

    samples, failures = [], {}
    progress = ProgressReporter("enrolling", len(clips))
    for clip in clips:
        try:
            samples.append(_create_sample(clip, kind, loaded_model, options))
        except LipreadError as error:
            failures[describe_source(clip.source)] = str(error)
        progress.advance()
    if not samples:
        raise CorpusError("no clip could be enrolled; {}: {}".format(*next(iter(failures.items()))))

    # Another process may have added samples since the check above.
    with lock_file(output_path):
        existing = _load_existing_profile(output_path)
        profile = add_samples(existing, samples, loaded_model)
        profile.save(output_path)
    sample_count = len(profile.samples)
    added_count = sample_count - _count_samples(existing)
    return Enrolment(added_count, sample_count, failures, get_enrollment_warnings(profile))


def add_samples(
    profile: Profile | None, samples: Sequence[EnrollmentSample], model: Model
) -> Profile:
    """Return `profile` extended by `samples` from `model`. A repeated clip gets its new label."""
    units = model.sessions.units
    merged = (profile or Profile((), units)).merge(Profile(samples, units))
    _check_sample_count(len(merged.samples))
    if sum(sample.frame_count for sample in merged.samples) > MAX_PROFILE_MINUTES * 60 * FRAME_RATE:
        raise UsageError(f"a profile holds at most {MAX_PROFILE_MINUTES} minutes of clips")
    return merged


def get_enrollment_warnings(profile: Profile) -> tuple[ResultWarning, ...]:
    """Return a warning for missing digits, and one for each label with too few examples."""
    warnings = []
    speech_labels = [sample.label for sample in profile.samples if sample.kind == "speech"]
    enrolled_words = set(tokenize_text(" ".join(speech_labels)))
    missing_words = [word for word in DIGIT_WORDS if word not in enrolled_words]
    if speech_labels and missing_words:
        message = f"the profile has no example of {', '.join(missing_words)}; enroll every digit"
        warnings.append(ResultWarning("missing_digit_examples", message))
    example_counts = Counter((sample.kind, sample.label) for sample in profile.samples)
    for (kind, label), count in example_counts.items():
        if kind != "speech" and count < RECOMMENDED_EXAMPLE_COUNT:
            message = (
                f"'{label}' has {count} of the {RECOMMENDED_EXAMPLE_COUNT} examples that a {kind} "
                "should have"
            )
            warnings.append(ResultWarning("too_few_examples", message))
    return tuple(warnings)


def _list_clips(
    source: ResolvedSource, text: str | None, splits: Sequence[str], speaker: str | None
) -> list[_LabeledClip]:
    if text is not None:
        if not isinstance(text, str):
            raise UsageError(f"text must be a string, got {type(text).__name__}")
        return [_LabeledClip(source, text)]
    if isinstance(source, bytes) or source.suffix.lower() in MEDIA_SUFFIXES:
        raise UsageError("a single recording requires its transcript; pass it with --text")
    utterances = [
        utterance
        for utterance in load_dataset(source, splits=splits)
        if speaker in (None, utterance.speaker)
    ]
    if not utterances:
        raise CorpusError(f"{source} has no clip of the speaker {speaker}")
    speakers = {utterance.speaker for utterance in utterances} - {""}
    if len(speakers) > 1:
        raise UsageError(
            f"a profile is for one speaker, but {source} has {len(speakers)}; "
            "select one with --speaker"
        )
    return [_LabeledClip(utterance.path, utterance.text, utterance) for utterance in utterances]


def _create_sample(
    clip: _LabeledClip, kind: SampleKind, model: Model, options: InputOptions
) -> EnrollmentSample:
    utterance = clip.utterance
    words = utterance.words if utterance else ()
    speech_span = (words[0].start, words[-1].end) if words else None
    if kind == "gesture":
        return extract_gesture_sample(clip.source, clip.text, model, options.face, speech_span)
    source: ClipSource = clip.source
    if utterance and utterance.audio_path:
        source = track_utterance(utterance, model.sessions.faces, options)
    if kind == "phrase":
        return create_phrase_sample(source, clip.text, model, options, speech_span)
    return create_speech_sample(source, clip.text, model, options)


def _load_existing_profile(path: Path) -> Profile | None:
    return Profile.load(path) if get_archive_kind(path) == "profile" else None


def _count_samples(profile: Profile | None) -> int:
    return len(profile.samples) if profile else 0


def _check_sample_count(sample_count: int) -> None:
    if sample_count > MAX_SAMPLE_COUNT:
        raise UsageError(f"a profile holds at most {MAX_SAMPLE_COUNT} clips, got {sample_count}")
