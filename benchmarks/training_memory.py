"""Measure the peak memory of `lipread train` as the corpus grows.

    python benchmarks/training_memory.py DATA/grid WORK 100 1000 5000

Beyond the corpus's size, its clips are listed again under other speaker names. That takes the same
memory as new clips would.
"""

import argparse
import dataclasses
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lipread.training.data.splits import read_trainable_utterances

TRAINING_STEPS = 20


def measure_peak_megabytes(source: Path, cache_directory: Path, clip_count: int) -> float:
    utterances = read_trainable_utterances(source)
    with tempfile.TemporaryDirectory() as directory:
        manifest_path = Path(directory, "manifest.jsonl")
        with manifest_path.open("w") as file:
            for index, utterance in zip(range(clip_count), itertools.cycle(utterances)):
                row = {
                    "path": str(utterance.path.absolute()),
                    "text": utterance.text,
                    "speaker": f"{utterance.speaker}-{index // len(utterances)}",
                    "words": [dataclasses.asdict(word) for word in utterance.words],
                }
                print(json.dumps(row), file=file)
        command = [sys.executable, "-m", "lipread", "train", manifest_path, "--hold-out=none"]
        command += [f"--out={directory}/model", f"--work={cache_directory}"]
        command += [f"--steps={TRAINING_STEPS}", "--jobs=1"]
        process = subprocess.Popen(command, stdout=sys.stderr)
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit(f"lipread train exited with code {os.waitstatus_to_exitcode(wait_status)}")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("cache_directory", type=Path)
    parser.add_argument("clip_counts", type=int, nargs="+")
    arguments = parser.parse_args()
    for clip_count in arguments.clip_counts:
        megabytes = measure_peak_megabytes(arguments.source, arguments.cache_directory, clip_count)
        print(f"{clip_count} clips: {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
