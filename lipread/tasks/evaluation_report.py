"""The metrics of an evaluation, computed from references and transcripts."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from lipread.core.results import Failure, Result, Transcript
from lipread.datasets.noise import NoiseCondition
from lipread.datasets.scoring import (
    Rate,
    align_digit_words,
    compute_calibration_error,
    count_errors,
    count_word_errors,
    estimate_error_rate,
    estimate_proportion,
)
from lipread.datasets.utterance import Utterance
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.text.lexicon import DIGITS
from lipread.text.normalization import tokenize_text
from lipread.text.numbers import spell_out_digits

MIN_SPEAKER_CLIPS = 10  # for a speaker to count in `larger_talkers_accuracy`
MAX_WORST_CLIPS = 20
_HOMOPHONE_MARK = "~"  # align_digit_words' reference for a digit that stands for a homophone


@dataclass(frozen=True)
class Metrics:
    digit_accuracy: Rate  # clips whose digits are all correct
    digit_error_rate: Rate  # substitutions, deletions and insertions over reference digits
    digits_found: Rate  # reference digits that were recognized
    false_digit_clips: Rate  # clips with a substituted or inserted digit
    word_error_rate: Rate  # under the digits grammar, of the clips that hold only digits


@dataclass(frozen=True)
class ClipError:
    path: str
    said: str  # the reference
    read: str  # the hypothesis
    errors: int  # digit errors
    notes: tuple[str, ...]  # the transcript's warnings, or the failure's message


@dataclass(frozen=True, repr=False)
class EvaluationReport(Result):
    """The result of one condition. The field names are the keys of `evaluate --format json`."""

    mode: str
    grammar: str
    noise: str | None
    snr: float | None  # dB
    clips: int
    score: Metrics
    talkers: dict[str, Metrics]  # by speaker name
    larger_talkers_accuracy: float | None  # the mean over speakers with MIN_SPEAKER_CLIPS or more
    false_digits_per_minute: float | None
    calibration_error: float | None
    confusions: dict[str, dict[str, int]]  # by reference, then hypothesis; "" is no digit
    failures: dict[str, str]  # messages by path; a failed clip is scored as an empty hypothesis
    worst: tuple[ClipError, ...] = ()  # the clips with the most digit errors

    def __repr__(self) -> str:
        accuracy = self.score.digit_accuracy
        return (
            f"EvaluationReport(mode={self.mode!r}, grammar={self.grammar!r}, snr={self.snr}, "
            f"digit_accuracy={accuracy.count}/{accuracy.total})"
        )


class _ScoredClip(NamedTuple):
    utterance: Utterance
    result: Transcript | Failure
    digit_pairs: list[tuple[str, str]]  # (reference, hypothesis); "" is a gap
    word_error_count: int
    word_count: int

    @property
    def digit_error_count(self) -> int:
        return count_errors(self.digit_pairs)

    @property
    def hypothesis_correctness(self) -> list[bool]:
        """Whether each recognized digit is correct."""
        return [not count_errors([pair]) for pair in self.digit_pairs if pair[1]]


def is_digits_only(text: str) -> bool:
    return set(tokenize_text(text)) <= DIGITS.keys()


def build_report(
    utterances: Sequence[Utterance],
    results: Sequence[Transcript | Failure],
    input_options: InputOptions,
    decoding_options: DecodingOptions,
    noise: NoiseCondition | None = None,
) -> EvaluationReport:
    """Score each result against its utterance's text."""
    grammar = str(decoding_options.grammar)
    clips = [_score_clip(*pair, grammar) for pair in zip(utterances, results, strict=True)]
    clips_by_speaker = defaultdict(list)
    for clip in clips:
        clips_by_speaker[clip.utterance.speaker].append(clip)
    speaker_metrics = {
        speaker: _compute_metrics(clips_by_speaker[speaker])
        for speaker in sorted(clips_by_speaker.keys() - {""})
    }
    speaker_accuracies = [
        metrics.digit_accuracy.count / metrics.digit_accuracy.total
        for metrics in speaker_metrics.values()
        if metrics.digit_accuracy.total >= MIN_SPEAKER_CLIPS
    ]
    duration = sum(result.duration for result in results if isinstance(result, Transcript))
    correctness = [is_correct for clip in clips for is_correct in clip.hypothesis_correctness]
    incorrect_clips = [clip for clip in clips if clip.digit_error_count]
    incorrect_clips.sort(key=lambda clip: -clip.digit_error_count)
    return EvaluationReport(
        mode=input_options.mode,
        grammar=grammar,
        noise=str(noise.path) if noise else None,
        snr=noise.snr_db if noise else None,
        clips=len(clips),
        score=_compute_metrics(clips),
        talkers=speaker_metrics,
        larger_talkers_accuracy=fmean(speaker_accuracies) if speaker_accuracies else None,
        false_digits_per_minute=60 * correctness.count(False) / duration if duration else None,
        calibration_error=_compute_digit_calibration_error(clips),
        confusions=_count_confusions(clips),
        failures={
            str(clip.utterance.path): clip.result.error
            for clip in clips
            if isinstance(clip.result, Failure)
        },
        worst=tuple(map(_describe_error, incorrect_clips[:MAX_WORST_CLIPS])),
    )


def build_sweep_table(
    reports: Sequence[EvaluationReport],
) -> list[dict[str, str | float | int | None]]:
    """Return one flat row for each report. Rates are fractions."""
    return [
        {
            "mode": report.mode,
            "grammar": report.grammar,
            "noise": report.noise,
            "snr": report.snr,
            "clips": report.clips,
            "digit_accuracy": report.score.digit_accuracy.value,
            "digit_accuracy_low": report.score.digit_accuracy.low,
            "digit_accuracy_high": report.score.digit_accuracy.high,
            "digit_error_rate": report.score.digit_error_rate.value,
            "word_error_rate": report.score.word_error_rate.value,
            "false_digit_clips": report.score.false_digit_clips.value,
        }
        for report in reports
    ]


def _score_clip(utterance: Utterance, result: Transcript | Failure, grammar: str) -> _ScoredClip:
    reference = tokenize_text(utterance.text)
    digits, text = (result.digits, result.text) if isinstance(result, Transcript) else ("", "")
    hypothesis = tokenize_text(text)
    digit_pairs = align_digit_words(
        spell_out_digits(reference), digits, homophones=grammar != "grid"
    )
    if grammar == "digits":
        if not is_digits_only(utterance.text):  # this grammar skips other words by design
            return _ScoredClip(utterance, result, digit_pairs, 0, 0)
        hypothesis = tokenize_text(digits)
    # A reference written as "0" does not say whether "zero" or "oh" was spoken.
    reference, hypothesis = ([DIGITS.get(w, w) for w in words] for words in (reference, hypothesis))
    word_error_count = count_word_errors(reference, hypothesis)
    return _ScoredClip(utterance, result, digit_pairs, word_error_count, len(reference))


def _compute_digit_calibration_error(clips: Sequence[_ScoredClip]) -> float | None:
    confidences, correctness = [], []
    for clip in clips:
        words = clip.result.words if isinstance(clip.result, Transcript) else ()
        digit_words = [word for word in words if word.word in DIGITS]
        # A clip with number words, such as "forty", does not have one confidence per digit.
        if len(digit_words) == len(clip.hypothesis_correctness):
            confidences += [word.confidence for word in digit_words]
            correctness += clip.hypothesis_correctness
    return compute_calibration_error(confidences, correctness)


def _compute_metrics(clips: Sequence[_ScoredClip]) -> Metrics:
    error_counts = [clip.digit_error_count for clip in clips]
    digit_counts = [sum(reference.isdigit() for reference, _ in clip.digit_pairs) for clip in clips]
    found_count = sum(pair[0] == pair[1] for clip in clips for pair in clip.digit_pairs)
    false_digit_clip_count = sum(not all(clip.hypothesis_correctness) for clip in clips)
    return Metrics(
        digit_accuracy=estimate_proportion(error_counts.count(0), len(clips)),
        digit_error_rate=estimate_error_rate(error_counts, digit_counts),
        digits_found=estimate_proportion(found_count, sum(digit_counts)),
        false_digit_clips=estimate_proportion(false_digit_clip_count, len(clips)),
        word_error_rate=estimate_error_rate(
            [clip.word_error_count for clip in clips], [clip.word_count for clip in clips]
        ),
    )


def _count_confusions(clips: Sequence[_ScoredClip]) -> dict[str, dict[str, int]]:
    confusions: dict[str, dict[str, int]] = defaultdict(dict)
    pair_counts = Counter(pair for clip in clips for pair in clip.digit_pairs)
    for (reference, hypothesis), count in sorted(pair_counts.items()):
        if reference != _HOMOPHONE_MARK:
            confusions[reference][hypothesis] = count
    return dict(confusions)


def _describe_error(clip: _ScoredClip) -> ClipError:
    notes: tuple[str, ...]
    if isinstance(clip.result, Failure):
        hypothesis, notes = "", (clip.result.error,)
    else:
        hypothesis, notes = clip.result.text, clip.result.warnings
    path = str(clip.utterance.path)
    return ClipError(path, clip.utterance.text, hypothesis, clip.digit_error_count, notes)
