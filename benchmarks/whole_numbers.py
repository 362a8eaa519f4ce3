"""Measure whole-number confidence, length constraints and number words on unseen speakers.

python benchmarks/whole_numbers.py DATA

The video strings are spliced from GRID-style sentences. The an4 recordings are real.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from harness import (
    AUDIO_UNSEEN_CORPORA,
    CORPUS_TITLES,
    UNSEEN_CORPORA,
    Benchmark,
    print_row,
    run_benchmark,
)

# isort: split
from evaluation_clips import Sample, splice_strings

from lipread.core.results import Transcript
from lipread.datasets.loading import load_dataset
from lipread.datasets.scoring import compute_calibration_error, estimate_proportion
from lipread.inference.frame_decoder import StreamSummary
from lipread.inference.offline import ClipSource, collect_scores
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.word_decoder import WordDecoder
from lipread.models.fusion import FusedFrames
from lipread.text.lexicon import DIGITS
from lipread.text.numbers import CONJUNCTION, NUMERIC_WORDS, convert_to_digits

STRING_COUNT = 150  # per corpus
STRING_LENGTHS = (3, 4, 5, 6, 7)
LENGTH_ERRORS = (-1, 1, -2, 2)  # one for each number, in turn
MAX_DURATION_SECONDS = 60.0


class EncodedNumber(NamedTuple):
    digits: str
    frames: FusedFrames


def encode_number(benchmark: Benchmark, source: ClipSource, text: str) -> EncodedNumber:
    collected = collect_scores(
        source,
        benchmark.model,
        InputOptions(),
        task_name="benchmarking",
        max_duration=MAX_DURATION_SECONDS,
    )
    return EncodedNumber(convert_to_digits(text.split()), collected.frames)


@functools.cache
def encode_an4(benchmark: Benchmark, *, has_number_words: bool) -> list[EncodedNumber]:
    """Return the test utterances that consist of one number; number words may follow "enter"."""
    prefix = "enter " if has_number_words else ""
    return [
        encode_number(benchmark, utterance.path, utterance.text)
        for utterance in load_dataset(benchmark.data_directory / "an4", splits=("test",))
        if (words := set(utterance.text.removeprefix(prefix).split()))
        <= {*NUMERIC_WORDS, CONJUNCTION}
        and has_number_words != (words <= DIGITS.keys())
    ]


@functools.cache
def encode_spliced_strings(benchmark: Benchmark, corpus: str) -> dict[str, list[EncodedNumber]]:
    """Return the same strings under each condition in which the corpus is unseen."""
    sources, count = benchmark.load_samples(corpus), benchmark.limit_count(STRING_COUNT)
    strings = list(splice_strings(sources, count, STRING_LENGTHS, seed=15))

    def encode_samples(samples: Sequence[Sample]) -> list[EncodedNumber]:
        return [encode_number(benchmark, clip, utterance.text) for utterance, clip in samples]

    clean = encode_samples(strings)
    fusion = benchmark.model.sessions.fusion
    audio, lips = (
        [
            number._replace(frames=fusion.fuse_single_modality(number.frames, modality))
            for number in clean
        ]
        for modality in ("audio", "lips")
    )
    if corpus not in AUDIO_UNSEEN_CORPORA:
        return {"lips": lips}
    noisy = encode_samples(benchmark.add_babble(strings, 0))
    return {"audio": audio, "fused": clean, "fused, babble at 0 dB": noisy, "lips": lips}


def iter_conditions(benchmark: Benchmark) -> Iterator[tuple[str, Sequence[EncodedNumber]]]:
    yield "an4 test, digit strings: audio", encode_an4(benchmark, has_number_words=False)
    for corpus in UNSEEN_CORPORA:
        for condition, numbers in encode_spliced_strings(benchmark, corpus).items():
            yield f"{CORPUS_TITLES[corpus]}: {condition}", numbers


def decode_number(benchmark: Benchmark, number: EncodedNumber, **options: Any) -> Transcript:
    """Return the transcript, with only the decoder's warnings."""
    decoder = WordDecoder(benchmark.model.sessions, DecodingOptions(**options))
    decoder.push(number.frames)
    decoder.get_events(is_final=True)
    return decoder.get_result(StreamSummary(number.frames.end_time, (), ()))


def is_unwarned(transcript: Transcript) -> bool:
    return bool(transcript.digits) and not transcript.warnings


def print_outcomes(name: str, outcomes: Sequence[tuple[EncodedNumber, Transcript]], *cells) -> None:
    """Print the rates of correct numbers, of unwarned ones, and of correct among unwarned ones."""
    correct = [transcript.digits == number.digits for number, transcript in outcomes]
    unwarned = [
        is_correct
        for is_correct, (_, transcript) in zip(correct, outcomes, strict=True)
        if is_unwarned(transcript)
    ]
    print_row(
        name,
        estimate_proportion(sum(correct), len(outcomes)),
        estimate_proportion(len(unwarned), len(outcomes)),
        estimate_proportion(sum(unwarned), len(unwarned)),
        *cells,
    )


def measure_confidence(benchmark: Benchmark) -> None:
    """Numbers under the default options."""
    print_row("", "Correct", "No warning", "Correct among those", "Calibration error")
    for name, numbers in iter_conditions(benchmark):
        outcomes = [(number, decode_number(benchmark, number)) for number in numbers]
        confidences, labels = [], []
        for number, transcript in outcomes:
            confidences += [segment.confidence for segment in transcript.segments]
            labels += [segment.digits == number.digits for segment in transcript.segments]
        print_outcomes(name, outcomes, f"{compute_calibration_error(confidences, labels) or 0:.3f}")


def measure_lengths(benchmark: Benchmark) -> None:
    """Numbers under their own --length, and under one that is wrong by 1 or 2."""
    print_row("", "Correct", "No warning", "Correct among those", "Wrong length, no warning")
    for name, numbers in iter_conditions(benchmark):
        outcomes, unwarned_count = [], 0
        for index, number in enumerate(numbers):
            length, error = len(number.digits), LENGTH_ERRORS[index % len(LENGTH_ERRORS)]
            outcomes.append((number, decode_number(benchmark, number, length=length)))
            wrong_length = length + error if length + error > 0 else length - error
            unwarned_count += is_unwarned(decode_number(benchmark, number, length=wrong_length))
        print_outcomes(name, outcomes, estimate_proportion(unwarned_count, len(numbers)))


def measure_number_words(benchmark: Benchmark) -> None:
    """Real utterances such as "fifty six thirty two", under the default options."""
    print_row("", "Correct", "No warning", "Correct among those")
    numbers = encode_an4(benchmark, has_number_words=True)
    print_outcomes("an4 test", [(number, decode_number(benchmark, number)) for number in numbers])


if __name__ == "__main__":
    run_benchmark(__doc__, measure_confidence, measure_lengths, measure_number_words)
