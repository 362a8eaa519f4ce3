"""Measure visemes, alignment, verification, adaptation and phrases on unseen speakers.

    pip install '.[train]'
    python benchmarks/tasks.py DATA

Phone times are model-labelled by PocketSphinx. Digit strings are spliced from single digits.
"""

from harness import (
    CORPUS_TITLES,
    UNSEEN_CORPORA,
    Benchmark,
    get_unseen_corpora,
    print_row,
    run_benchmark,
)

# isort: split

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from evaluation_clips import Sample, group_by_speaker, select_timed, splice_strings

from lipread.core.constants import STEP_RATE
from lipread.core.results import Failure, Verdict
from lipread.datasets.scoring import Rate, estimate_proportion
from lipread.decoding.forced_alignment import ForcedAligner
from lipread.inference.model import Model
from lipread.inference.offline import collect_scores
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.profile import Profile
from lipread.inference.score_collector import CollectedScores
from lipread.tasks.align import align_scores
from lipread.tasks.enrollment_samples import create_phrase_sample, create_speech_sample
from lipread.tasks.evaluate import recognize_clip
from lipread.tasks.evaluation_report import build_report
from lipread.tasks.verify import DEFAULT_THRESHOLD, Challenge, verify_scores
from lipread.tasks.visemes import decode_visemes
from lipread.text.normalization import extract_digits
from lipread.text.units import SILENCE_UNIT
from lipread.text.visemes import get_viseme_set
from lipread.training.calibration.examples import CalibrationExample
from lipread.training.calibration.verification import (
    fit_trials,
    generate_trials,
    generate_wrong_claims,
)
from lipread.training.data.alignment import align_utterance, compute_unit_labels

MODES = {"lips": "lips", "audio": "audio", "fused": "auto"}
CLIP_COUNT = 120  # per corpus, for visemes and alignment
CONTACT_TOLERANCE_STEPS = 6
OTHER_TEXT = "could you call me tomorrow morning"
STRING_COUNTS = {6: 120, 4: 36, 8: 36}  # per corpus, by length
THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9)
EDIT_TITLES = {
    "substitution": "digit wrong",
    "deletion": "digit left out",
    "insertion": "digit added",
}
ADAPTATION_STRENGTHS = (10.0, 25.0, 50.0, 100.0)
ENROLLED_CLIP_COUNT = 10
MIN_ADAPTATION_CLIPS = 30  # per speaker
MAX_ADAPTATION_TEST_CLIPS = 50
PHRASE_COUNT = 3  # per profile
PHRASE_EXAMPLE_COUNT = 3
MIN_PHRASE_CLIPS = 60  # per speaker


class OutcomeTable:
    """Collects boolean outcomes by row and column, and prints their rates."""

    def __init__(self) -> None:
        self._outcomes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))

    def add(self, row: str, column: str, outcomes: bool | Sequence[bool]) -> None:
        self._outcomes[row][column] += np.ravel(outcomes).tolist()

    def print_rates(self) -> None:
        columns = list(dict.fromkeys(itertools.chain(*self._outcomes.values())))
        print_row("", *columns)
        for name, row in self._outcomes.items():
            print_row(
                name, *(compute_rate(row[column]) if row[column] else "" for column in columns)
            )


def get_unseen_modes(corpus: str) -> dict[str, str]:
    """Return the entries of MODES in which the model has not been trained on `corpus`."""
    return {name: mode for name, mode in MODES.items() if corpus in get_unseen_corpora(mode)}


def compute_rate(outcomes: Sequence[bool]) -> Rate:
    return estimate_proportion(int(sum(outcomes)), len(outcomes))


def collect_sample(sample: Sample, model: Model, mode: str = "auto") -> CollectedScores:
    options = InputOptions(mode=mode)
    return collect_scores(sample.clip, model, options, task_name="benchmarks", max_duration=60)


def find_run_centers(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).mean(1)


def measure_visemes(benchmark: Benchmark) -> None:
    """Oculus visemes: correct steps of speech, and lip contacts (PP, FF) within 0.12 s"""
    table, units = OutcomeTable(), benchmark.model.sessions.units
    unit_visemes = np.array([*map(get_viseme_set("oculus").viseme_by_phone.get, units.phones)])
    for corpus in UNSEEN_CORPORA:
        title = CORPUS_TITLES[corpus]
        for utterance, clip in benchmark.load_samples(corpus, CLIP_COUNT):
            words = align_utterance(utterance, clip.read_mono_samples())
            labels = compute_unit_labels(words, int(clip.duration * STEP_RATE), units)
            expected, speech_mask = unit_visemes[labels], labels != SILENCE_UNIT
            times = (np.arange(len(labels)) + 0.5) / STEP_RATE
            for name, mode in get_unseen_modes(corpus).items():
                result = decode_visemes(clip, benchmark.model, InputOptions(mode=mode), "oculus")
                cue_indices = np.searchsorted([cue.start for cue in result.cues], times) - 1
                actual = np.array([cue.value for cue in result.cues])[cue_indices]
                table.add(f"{name}: frame accuracy", title, (actual == expected)[speech_mask])
                if mode != "lips":
                    continue
                for viseme in ("PP", "FF"):
                    centers = (find_run_centers(steps == viseme) for steps in (expected, actual))
                    is_near = np.abs(np.subtract.outer(*centers)) <= CONTACT_TOLERANCE_STEPS
                    table.add("lips: contact recall", title, is_near.any(1))
                    table.add("lips: contact precision", title, is_near.any(0))
                speaking = [
                    any(span.start <= time < span.end for span in result.speaking) for time in times
                ]
                table.add("lips: `speaking` accuracy", title, speaking == speech_mask)
    table.print_rates()


def measure_align(benchmark: Benchmark) -> None:
    """Word boundary errors, and clips whose text is reported as a poor fit"""
    table, other_aligner = OutcomeTable(), ForcedAligner(OTHER_TEXT, {}, "")
    conditions = [
        (corpus, *item) for corpus in UNSEEN_CORPORA for item in get_unseen_modes(corpus).items()
    ]
    for corpus, name, mode in conditions:
        title, errors = CORPUS_TITLES[corpus], []
        for sample in select_timed(benchmark.load_samples(corpus, CLIP_COUNT)):
            collected = collect_sample(sample, benchmark.model, mode)
            alignment, _ = align_scores(collected, ForcedAligner(sample.utterance.text, {}, ""))
            for actual, expected in zip(alignment.words, sample.utterance.words, strict=True):
                errors.append(abs(actual.start_step / STEP_RATE - expected.start))
                errors.append(abs(actual.end_step / STEP_RATE - expected.end))
            other_alignment, _ = align_scores(collected, other_aligner)
            table.add(f"{name}: poor fit of the true text", title, not alignment.is_good_fit)
            table.add(f"{name}: poor fit of another text", title, not other_alignment.is_good_fit)
        print_row(
            f"{title}, {name}: median error", f"{1000 * np.median(errors):.0f} ms ({len(errors)})"
        )
    table.print_rates()


class StringScores(NamedTuple):
    """A spliced string's scores, by condition."""

    speaker: str
    words: tuple[str, ...]
    genuine: dict[str, CollectedScores]
    dubbed: CollectedScores | None


def dub_sample(voice: Sample, face: Sample) -> Sample:
    """Return `voice` with the video of `face`, retimed so that the word boundaries coincide."""

    def list_knots(sample: Sample) -> list[float]:
        words = sample.utterance.words
        times = (time for word in words for time in (word.start, word.end - 1e-3))
        return [0.0, *times, sample.clip.duration]

    knots = list_knots(face), list_knots(voice)
    return voice.with_frames(
        frame._replace(time=float(np.interp(frame.time, *knots)))
        for frame in face.clip.read_frames()
    )


def collect_strings(benchmark: Benchmark, corpus: str, length: int) -> Iterator[StringScores]:
    model, samples = benchmark.model, benchmark.load_samples(corpus)
    count = benchmark.limit_count(STRING_COUNTS[length])
    # Both sequences take the speakers in the same order.
    strings, faces = (splice_strings(samples, count, [length], seed) for seed in (length, 100))
    for sample, face in zip(strings, faces, strict=True):
        genuine, dubbed = {"lips": collect_sample(sample, model, "lips")}, None
        if corpus in get_unseen_corpora("auto"):
            (noisy,) = benchmark.add_babble([sample], 10)
            genuine["clean"] = collect_sample(sample, model)
            genuine["10 dB"] = collect_sample(noisy, model)
            dubbed = collect_sample(dub_sample(sample, face), model)
        words = tuple(sample.utterance.text.split())
        yield StringScores(sample.utterance.speaker, words, genuine, dubbed)


def get_max_threshold(verdict: Verdict) -> float:
    """Return the highest threshold at which the clip would match, or 0 if there is none."""
    if set(verdict.rejection_reasons) - {"digits_mismatch", "lips_mismatch"}:
        return 0.0
    return min(score for score in (verdict.lips, verdict.audio) if score is not None)


def run_verification_trials(
    string: StringScores, model: Model, rng: np.random.Generator
) -> Iterator[tuple[str, float]]:
    """Yield the title and the `get_max_threshold` of each trial, under `model`'s calibration."""
    digits = extract_digits(string.words)
    claims = {"true": digits} | {
        EDIT_TITLES[edit]: claim for edit, claim in generate_wrong_claims(digits, rng).items()
    }

    def score_trial(collected: CollectedScores, mode: str, claim: str) -> float:
        collected = dataclasses.replace(collected, sessions=model.sessions)
        return get_max_threshold(
            verify_scores(collected, InputOptions(mode=mode), Challenge(claim))
        )

    for (condition, collected), (title, claim) in itertools.product(
        string.genuine.items(), claims.items()
    ):
        mode = "lips" if condition == "lips" else "auto"
        yield f"{condition}: {title}", score_trial(collected, mode, claim)
    if string.dubbed:
        yield "dubbed", score_trial(string.dubbed, "auto", digits)


def measure_verify(benchmark: Benchmark) -> None:
    """Accepted spliced strings. Each half of the speakers is scored with the other half's fit"""
    rng, model_file = np.random.default_rng(0), benchmark.model_file
    strings = [
        (corpus, string)
        for corpus, length in itertools.product(UNSEEN_CORPORA, STRING_COUNTS)
        for string in collect_strings(benchmark, corpus, length)
    ]
    speakers = dict.fromkeys(string.speaker for _, string in strings)
    halves = {speaker: index % 2 for index, speaker in enumerate(speakers)}
    trials = [], []
    for _, string in strings:
        frames = string.genuine[rng.choice(["clean", "10 dB"]) if string.dubbed else "lips"].frames
        example = CalibrationExample(frames, string.words)
        trials[halves[string.speaker]].extend(
            generate_trials(example, benchmark.model.sessions, rng)
        )
    current = model_file.manifest.verification
    models = [
        Model(model_file.with_manifest(verification=fit_trials(other_trials, current)))
        for other_trials in reversed(trials)
    ]
    by_corpus, by_length, by_threshold = OutcomeTable(), OutcomeTable(), OutcomeTable()
    for corpus, string in strings:
        for title, score in run_verification_trials(string, models[halves[string.speaker]], rng):
            by_length.add(title, f"{len(string.words)} digits", score >= DEFAULT_THRESHOLD)
            if len(string.words) == 6:
                by_corpus.add(
                    title, f"{CORPUS_TITLES[corpus]}, 6 digits", score >= DEFAULT_THRESHOLD
                )
                for threshold in THRESHOLDS:
                    by_threshold.add(title, f"threshold {threshold}, 6 digits", score >= threshold)
    for table in (by_corpus, by_length, by_threshold):
        table.print_rates()
    print(
        "Fitted on all speakers:", fit_trials(itertools.chain(*trials), current).model_dump_json()
    )


def list_speakers(
    benchmark: Benchmark, min_clip_count: int
) -> Iterator[tuple[str, str, list[Sample]]]:
    for corpus in UNSEEN_CORPORA:
        for speaker, samples in group_by_speaker(benchmark.load_samples(corpus)).items():
            if len(samples) >= min_clip_count:
                yield corpus, speaker, samples


def measure_adaptation(benchmark: Benchmark) -> None:
    """Digit errors from lips after ten sentences are enrolled: GRID grammar / spliced strings"""
    model_file = benchmark.model_file
    config = model_file.manifest.adaptation
    models = {"no profile": benchmark.model} | {
        f"strength {strength:g}{' (manifest)' if strength == config.strength else ''}": Model(
            model_file.with_manifest(adaptation=config.model_copy(update={"strength": strength}))
        )
        for strength in sorted({*ADAPTATION_STRENGTHS, config.strength})
    }
    print_row("speaker, digits", *models)
    totals = np.zeros((len(models), 2, 2), int)  # by model, grammar, and (errors, digits)

    def print_errors(name: str, counts: np.ndarray) -> None:
        cells = ("{} / {}".format(*errors) for errors in counts[..., 0])
        print_row("{}, {} / {}".format(name, *counts[0, :, 1]), *cells)

    for _, speaker, samples in list_speakers(benchmark, MIN_ADAPTATION_CLIPS):
        enrolled = [
            create_speech_sample(clip, utterance.text, benchmark.model, InputOptions())
            for utterance, clip in samples[:ENROLLED_CLIP_COUNT]
        ]
        profile = Profile(enrolled, model_file.units)
        sentences = samples[ENROLLED_CLIP_COUNT:][:MAX_ADAPTATION_TEST_CLIPS]
        test_sets = {"grid": sentences, "digits": list(splice_strings(sentences, 12, [5], 0))}
        counts = np.zeros_like(totals)
        for model_index, model in enumerate(models.values()):
            input_options = InputOptions(mode="lips", profile=profile if model_index else None)
            for set_index, (grammar, test_samples) in enumerate(test_sets.items()):
                options = input_options, DecodingOptions(grammar=grammar)
                results = [recognize_clip(sample.clip, model, *options) for sample in test_samples]
                utterances = [sample.utterance for sample in test_samples]
                rate = build_report(utterances, results, *options).score.digit_error_rate
                counts[model_index, set_index] = rate.count, rate.total
        print_errors(speaker, counts)
        totals += counts
    print_errors("all", totals)


def get_phrase(sample: Sample) -> str:
    """Return a GRID sentence's command and color."""
    return " ".join(sample.utterance.text.split()[:2])


def get_phrase_span(sample: Sample) -> tuple[float, float]:
    return sample.utterance.words[0].start, sample.utterance.words[1].end


def measure_phrases(benchmark: Benchmark) -> None:
    """Two-word phrases ("lay blue") inside sentences, from three examples of each of three"""
    table, model = OutcomeTable(), benchmark.model
    for corpus, _, samples in list_speakers(benchmark, MIN_PHRASE_CLIPS):
        by_phrase = defaultdict(list)
        for sample in samples:
            by_phrase[get_phrase(sample)].append(sample)
        phrases, enrolled_words = [], set()
        for phrase in sorted(by_phrase, key=lambda phrase: -len(by_phrase[phrase])):
            if len(phrases) < PHRASE_COUNT and enrolled_words.isdisjoint(phrase.split()):
                phrases.append(phrase)
                enrolled_words.update(phrase.split())
        examples = [
            create_phrase_sample(
                sample.clip, phrase, model, InputOptions(), get_phrase_span(sample)
            )
            for phrase in phrases
            for sample in by_phrase[phrase][:PHRASE_EXAMPLE_COUNT]
        ]
        profile = Profile(examples, model.sessions.units)
        genuine = [
            sample for phrase in phrases for sample in by_phrase[phrase][PHRASE_EXAMPLE_COUNT:]
        ]
        look_alikes = [
            sample
            for sample in samples
            if get_phrase(sample) not in phrases
            and enrolled_words & set(get_phrase(sample).split())
        ]
        modes = get_unseen_modes(corpus).items()
        for sample, (name, mode) in itertools.product(genuine + look_alikes[:20], modes):
            options = InputOptions(mode=mode, profile=profile), DecodingOptions()
            result = recognize_clip(sample.clip, model, *options)
            words = () if isinstance(result, Failure) else result.words
            start, end = get_phrase_span(sample)
            labels = [word.word for word in words if word.start < end and word.end > start]
            if get_phrase(sample) in phrases:
                table.add("enrolled phrases found", name, get_phrase(sample) in labels)
            else:
                table.add("phrases that share one word, reported", name, bool(labels))
            table.add("sentences with a report in the other words", name, len(words) > len(labels))
    table.print_rates()


if __name__ == "__main__":
    run_benchmark(
        __doc__, measure_visemes, measure_align, measure_verify, measure_adaptation, measure_phrases
    )
