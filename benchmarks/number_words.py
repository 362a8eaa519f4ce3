"""Measure "double five" and "fifteen" on synthetic speech, in a voice excluded from training.

python benchmarks/number_words.py work/speech-test

pipelines/make_speech.py writes the directory.
"""

import argparse
from collections import defaultdict
from pathlib import Path

from harness import print_row

import lipread
from lipread.datasets.loading import load_dataset
from lipread.datasets.scoring import estimate_proportion
from lipread.text.lexicon import NUMBER_WORDS, REPEAT_COUNTS
from lipread.text.numbers import convert_to_digits


def classify_text(words: list[str]) -> str:
    if REPEAT_COUNTS.keys() & words:
        return 'With "double" or "triple"'
    if set(NUMBER_WORDS) & set(words):
        return 'With a word such as "fifteen"'
    return (
        "Single digits" if convert_to_digits(words) else "No number: rhymes of digits, and others"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech_directory", type=Path)
    parser.add_argument("--model", type=Path)
    arguments, outcomes = parser.parse_args(), defaultdict(list)
    for utterance in load_dataset(arguments.speech_directory):
        words = utterance.text.split()
        transcript = lipread.transcribe(utterance.path, model=arguments.model)
        is_correct = transcript.digits == convert_to_digits(words)
        outcomes[classify_text(words)].append((is_correct, is_correct or bool(transcript.warnings)))
    print_row("", "Correct", "Correct or warned")
    for name, rows in sorted(outcomes.items()):
        counts = map(sum, zip(*rows, strict=True))
        print_row(name, *(estimate_proportion(count, len(rows)) for count in counts))


if __name__ == "__main__":
    main()
