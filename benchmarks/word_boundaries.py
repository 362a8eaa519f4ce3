"""Score the word boundaries of `extract_features` against the corpora's word times.

    python benchmarks/word_boundaries.py DATA

The baseline spaces the same number of boundaries evenly between the first and the last detected.
"""

from harness import CORPUS_TITLES, UNSEEN_CORPORA, Benchmark, print_row, run_benchmark

# isort: split
import itertools

import numpy as np
from evaluation_clips import select_timed

import lipread
from lipread.datasets.scoring import estimate_proportion
from lipread.datasets.utterance import Utterance

CLIP_COUNT = 150  # per corpus
TOLERANCE_SECONDS = 0.06
MIN_PAUSE_SECONDS = 0.1  # a shorter pause between two words is one boundary


def get_reference_boundaries(utterance: Utterance) -> list[float]:
    boundaries = [utterance.words[0].start]
    for previous, word in itertools.pairwise(utterance.words):
        is_pause = word.start - previous.end >= MIN_PAUSE_SECONDS
        boundaries += [previous.end, word.start] if is_pause else [(previous.end + word.start) / 2]
    return [*boundaries, utterance.words[-1].end]


def count_matches(references: list[float], hypotheses: list[float]) -> int:
    """Match two sorted lists one to one, within TOLERANCE_SECONDS."""
    match_count = reference_index = hypothesis_index = 0
    while reference_index < len(references) and hypothesis_index < len(hypotheses):
        error = hypotheses[hypothesis_index] - references[reference_index]
        match_count += abs(error) <= TOLERANCE_SECONDS
        reference_index += error >= -TOLERANCE_SECONDS
        hypothesis_index += error <= TOLERANCE_SECONDS
    return match_count


def measure_boundaries(benchmark: Benchmark) -> None:
    """Precision and recall within 60 ms."""
    for corpus in UNSEEN_CORPORA:
        samples = select_timed(benchmark.load_samples(corpus, CLIP_COUNT))
        references = [get_reference_boundaries(sample.utterance) for sample in samples]
        detected = [
            lipread.extract_features(
                sample.utterance.path, mode="lips", model=benchmark.model
            ).word_boundaries.tolist()
            for sample in samples
        ]
        uniform = [np.linspace(t[0], t[-1], len(t)).tolist() if t else [] for t in detected]
        for name, hypotheses in {"mouth measures": detected, "evenly spaced": uniform}.items():
            match_count = sum(map(count_matches, references, hypotheses))
            print_row(
                f"{CORPUS_TITLES[corpus]}, {len(samples)} clips, {name}",
                estimate_proportion(match_count, sum(map(len, hypotheses))),
                estimate_proportion(match_count, sum(map(len, references))),
            )


if __name__ == "__main__":
    run_benchmark(__doc__, measure_boundaries)
