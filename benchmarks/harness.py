"""The command line, corpora and output that the accuracy benchmarks share.

Import this module first: it limits the numerical libraries to one thread before they load.
"""

from lipread.core.parallel import limit_library_threads

limit_library_threads()

# ruff: noqa: E402
import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from evaluation_clips import Sample, TrackedClipCache

from lipread.core.results import Failure, Transcript
from lipread.datasets.loading import load_dataset
from lipread.datasets.noise import NoiseCondition
from lipread.datasets.scoring import Rate
from lipread.datasets.utterance import Utterance
from lipread.inference.model import Model, load_model
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.models.model_file import ModelFile
from lipread.tasks.evaluate import recognize_clip
from lipread.tasks.evaluation_report import EvaluationReport, build_report

REPOSITORY_ROOT = Path(__file__).parents[1]
HELD_OUT_MODEL_PATH = REPOSITORY_ROOT / "benchmarks" / "held-out.lipread"
CACHE_DIRECTORY = REPOSITORY_ROOT / "work" / "tracked"
GRID_FOLDS = ("fold-a", "fold-b", "fold-c")
UNSEEN_CORPORA = ("lombard", "grid")
# The audio encoder was initialized from one that was trained on the voices of the GRID folds.
AUDIO_UNSEEN_CORPORA = ("lombard",)
CORPUS_TITLES = {
    "lombard": "Lombard GRID dev",
    "grid": "GRID folds",
    "crema": "CREMA-D dev",
    "lombard-train": "Lombard GRID train",
}
_CORPUS_SPLITS = {
    "lombard": ("lombard-grid", ("dev",)),
    "lombard-train": ("lombard-grid", ("train",)),
    "grid": ("grid", GRID_FOLDS),
    "crema": ("crema-actors", ("dev",)),
}


class Benchmark:
    """A model, and the corpora of speakers that it must not have been trained on."""

    def __init__(self, data_directory: Path, model_path: Path, max_clips: int | None) -> None:
        self.data_directory = data_directory
        self.model_path = model_path
        self.max_clips = max_clips
        self.model_file = ModelFile.load(model_path)
        self.model = load_model(model_path)
        self.clip_cache = TrackedClipCache(CACHE_DIRECTORY, self.model_file.face_front_end)
        self._utterances: dict[str, list[Utterance]] = {}
        self._samples: dict[Utterance, Sample] = {}

    def limit_count(self, count: int) -> int:
        """Apply --max-clips to a number of trials."""
        return min(count, self.max_clips or count)

    def load_samples(self, corpus: str, count: int | None = None) -> list[Sample]:
        """Return up to `count` clips of a corpus in CORPUS_TITLES, in proportion to each speaker's.

        A smaller count selects a prefix of a larger one's clips.
        """
        if corpus not in self._utterances:
            self._utterances[corpus] = self._read_corpus(corpus)
        utterances = self._utterances[corpus]
        selected = utterances[: self.limit_count(count or len(utterances))]
        for utterance in selected:
            if utterance not in self._samples:
                clip = self.clip_cache.load_clip(utterance.path)
                self._samples[utterance] = Sample(utterance, clip)
        return [self._samples[utterance] for utterance in selected]

    def add_babble(self, samples: Iterable[Sample], snr_db: float) -> list[Sample]:
        noise = NoiseCondition(self.data_directory / "noise/test/babble.opus", snr_db)
        return [sample.with_noise(noise) for sample in samples]

    def transcribe(self, sample: Sample, mode: str, **decoding: Any) -> Transcript | Failure:
        """`decoding` holds the fields of `DecodingOptions`."""
        options = InputOptions(mode=mode), DecodingOptions(**decoding)
        return recognize_clip(sample.clip, self.model, *options)

    def evaluate(
        self, samples: Iterable[Sample], mode: str, model: Model | None = None, **decoding: Any
    ) -> EvaluationReport:
        """Score `samples` with `model`, by default the benchmark's."""
        options = InputOptions(mode=mode), DecodingOptions(**decoding)
        utterances, results = [], []
        for sample in samples:
            utterances.append(sample.utterance)
            results.append(recognize_clip(sample.clip, model or self.model, *options))
        return build_report(utterances, results, *options)

    def _read_corpus(self, corpus: str) -> list[Utterance]:
        """Return the utterances in a seeded order in which each speaker's are evenly spaced."""
        name, splits = _CORPUS_SPLITS[corpus]
        by_speaker = defaultdict(list)
        for utterance in load_dataset(self.data_directory / name, splits=splits):
            by_speaker[utterance.speaker].append(utterance)
        if seen_speakers := by_speaker.keys() & self.model_file.manifest.speakers:
            print(
                f"WARNING: {self.model_path} was trained on {len(seen_speakers)} speakers of "
                f"{CORPUS_TITLES[corpus]}; its figures there are not for unseen speakers"
            )
        rng, positions = np.random.default_rng(0), {}
        for group in by_speaker.values():
            offsets = (rng.permutation(len(group)) + rng.random()) / len(group)
            positions.update(zip(group, offsets, strict=True))
        return sorted(positions, key=positions.__getitem__)


def get_unseen_corpora(mode: str) -> tuple[str, ...]:
    """Return the corpora whose speakers are unseen by every encoder that `mode` uses."""
    return UNSEEN_CORPORA if mode == "lips" else AUDIO_UNSEEN_CORPORA


def format_rate(rate: Rate) -> str:
    if rate.value is None:
        return f"{rate.count}/{rate.total}"
    return f"{rate.value:.1%} ({rate.count}/{rate.total}; {rate.low:.1%} to {rate.high:.1%})"


def print_row(name: str, *cells: Rate | str) -> None:
    """Print a table row. A rate is shown with its count, total and 95% interval."""
    texts = [format_rate(cell) if isinstance(cell, Rate) else cell for cell in cells]
    print(f"{name:<52}" + "".join(f"{text:<37} " for text in texts).rstrip(), flush=True)


def run_benchmark(description: str, *sections: Callable[[Benchmark], None]) -> None:
    """Run the sections that the command line selects. `measure_NAME` is selected as NAME."""
    sections_by_name = {section.__name__.removeprefix("measure_"): section for section in sections}
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("--model", type=Path, default=HELD_OUT_MODEL_PATH)
    parser.add_argument("--only", nargs="+", choices=sections_by_name, default=sections_by_name)
    parser.add_argument("--max-clips", type=int, help="per corpus and condition, for a quick run")
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.data_directory, arguments.model, arguments.max_clips)
    for name in arguments.only:
        print(f"\n{name}: {sections_by_name[name].__doc__}", flush=True)
        sections_by_name[name](benchmark)
    print(f"\n{time.process_time():.0f} s of CPU time")
