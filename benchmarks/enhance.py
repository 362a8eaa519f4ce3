"""Measure speech enhancement on synthetic mixtures.

python benchmarks/enhance.py DATA [--only lombard folds other_voices speed] [--max-clips N]
    [--model FILE] [--fold-enhancers work/enhancers]

Noise is added at 0 dB, relative to the speech power from the first word to the last. SI-SDR is
reported over the whole clip and over that interval. STOI needs pystoi. The `folds` section needs
the enhancers that pipelines/enhancer.toml trains without each GRID fold.
"""

from lipread.core.parallel import limit_library_threads

limit_library_threads()

# ruff: noqa: E402
import argparse
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from pystoi import stoi

import lipread
from lipread.core.constants import SAMPLE_RATE
from lipread.datasets.loading import load_dataset
from lipread.datasets.noise import mix_at_snr, read_noise, sample_noise_segment
from lipread.face.tracked_clip import TrackedClip
from lipread.inference.options import InputOptions
from lipread.media.reader import read_audio
from lipread.models.mask_estimator import DEFAULT_ENHANCER_PATH, Enhancer
from lipread.tasks.enhance import apply_mask, estimate_mask

GRID_FOLDS = ("fold-a", "fold-b", "fold-c")
MODE_BY_SYSTEM = {"without lips": "audio", "with lips": "auto"}
UNPROCESSED = "unprocessed"
WHOLE_CLIP = slice(None)


def compute_si_sdr(reference, estimate):
    """Return the scale-invariant signal-to-distortion ratio in dB."""
    target = reference * (estimate @ reference) / (reference @ reference)
    return 10 * np.log10((target @ target) / (np.square(estimate - target).sum() + 1e-12))


def get_speech_slice(utterance):
    start, end = utterance.words[0].start, utterance.words[-1].end
    return slice(int(start * SAMPLE_RATE), int(end * SAMPLE_RATE))


def add_noise(clip, noise, rng, speech_slice=WHOLE_CLIP):
    clean = clip.read_mono_samples()
    return mix_at_snr(clean, sample_noise_segment(noise, len(clean), rng), 0, speech_slice)


class ScoreTable:
    def __init__(self, model_path):
        self.model = lipread.load_model(model_path)
        self.enhancer = Enhancer.load(DEFAULT_ENHANCER_PATH)
        self._scores = defaultdict(list)

    def track_file(self, path):
        return TrackedClip.from_file(path, self.model.sessions.faces, InputOptions())

    def add_trial(self, condition, clip, noisy=None, speech_slice=WHOLE_CLIP):
        """Enhance `noisy`, by default the clip's own audio, and score it against that audio."""
        clean = clip.read_mono_samples()
        estimates = {} if noisy is None else {UNPROCESSED: noisy}
        samples = clean if noisy is None else noisy
        for system, mode in MODE_BY_SYSTEM.items():
            if clip.has_video or mode == "audio":
                options = InputOptions(mode=mode)
                mask, _ = estimate_mask(
                    clip.with_audio(samples), self.model, options, self.enhancer
                )
                blocks = list(apply_mask([samples[:, None]], SAMPLE_RATE, mask))
                estimates[system] = np.concatenate(blocks)[:, 0]
        for system, estimate in estimates.items():
            self._scores[condition, system].append(
                (
                    compute_si_sdr(clean, estimate),
                    compute_si_sdr(clean[speech_slice], estimate[speech_slice]),
                    stoi(clean, estimate, SAMPLE_RATE),
                )
            )

    def print_rows(self):
        print(
            f"{'':<44}{'clips':>6}{'whole':>7}{'words':>7}{'STOI':>7}{'worst 5%':>10}{'worse':>7}"
        )
        for (condition, system), rows in self._scores.items():
            whole_sdr, speech_sdr, mean_stoi = np.mean(rows, 0)
            low_sdr = np.quantile(rows, 0.05, 0)[0]
            baseline = self._scores.get((condition, UNPROCESSED))
            degraded = f"{np.less(rows, baseline)[:, 0].mean():.0%}" if baseline else ""
            print(
                f"{condition:<30}{system:<14}{len(rows):>6}{whole_sdr:>7.1f}{speech_sdr:>7.1f}"
                f"{mean_stoi:>7.3f}{low_sdr:>10.1f}{degraded:>7}"
            )


def score_speakers(arguments, corpus, splits, enhancer_directory=None):
    data_directory, table = arguments.data_directory, ScoreTable(arguments.model)
    utterances = load_dataset(data_directory / corpus, splits=splits)
    utterances = [utterance for utterance in utterances if utterance.words]
    read_speech = load_dataset(data_directory / "librispeech", splits=["test"])
    babble = read_noise(data_directory / "noise/test/babble.opus")
    clip_count = min(arguments.max_clips or len(utterances), len(utterances))
    for index in np.arange(clip_count) * len(utterances) // clip_count:
        utterance, rng = utterances[index], np.random.default_rng(index)
        if enhancer_directory:
            table.enhancer = Enhancer.load(enhancer_directory / f"{utterance.split}.lipread")
        clip, speech_slice = table.track_file(utterance.path), get_speech_slice(utterance)
        interferer = rng.choice(
            [other for other in utterances if other.speaker != utterance.speaker]
        )
        sentence = read_audio(interferer.path)[get_speech_slice(interferer)]
        noises = {
            "babble": babble,
            "read speech": read_audio(rng.choice(read_speech).path),
            "GRID sentence, looped": sentence,
        }
        for condition, noise in noises.items():
            noisy = add_noise(clip, noise, rng, speech_slice)
            table.add_trial(condition, clip, noisy, speech_slice)
        clean = clip.read_mono_samples()
        aligned = np.pad(sentence / sentence.std(), (speech_slice.start, len(clean)))[: len(clean)]
        noisy = clean + aligned * clean[speech_slice].std()
        table.add_trial("GRID sentence, simultaneous", clip, noisy, speech_slice)
        table.add_trial("clean", clip, None, speech_slice)
    table.print_rows()


def measure_lombard(arguments):
    """The shipped enhancer on Lombard GRID dev, a corpus that it was not trained on."""
    score_speakers(arguments, "lombard-grid", ["dev"])


def measure_folds(arguments):
    """Each GRID fold, with an enhancer that was trained without it."""
    score_speakers(arguments, "grid", GRID_FOLDS, arguments.fold_enhancers)


def measure_other_voices(arguments):
    """The shipped enhancer on test speech that is unlike GRID's."""
    data_directory, table = arguments.data_directory, ScoreTable(arguments.model)
    cafe, rng = read_noise(data_directory / "noise/test/cafe.opus"), np.random.default_rng(0)
    for corpus in ("librispeech", "an4"):
        utterances = load_dataset(data_directory / corpus, splits=["test"])
        for utterance in utterances[: arguments.max_clips or 40]:
            clip = table.track_file(utterance.path)
            table.add_trial(f"{corpus}, clean", clip)
            table.add_trial(f"{corpus}, cafe", clip, add_noise(clip, cafe, rng))
    babble = read_noise(data_directory / "noise/test/babble.opus")
    for path in sorted(data_directory.glob("crema/**/*.flv")):
        clip = table.track_file(path)
        table.add_trial("crema, as recorded", clip)
        table.add_trial("crema, babble", clip, add_noise(clip, babble, rng))
    table.print_rows()


def measure_speed(arguments):
    """CPU time for GRID's test clips, from file to file."""
    utterances = load_dataset(arguments.data_directory / "grid", splits=["test"])
    paths = [utterance.path for utterance in utterances[: arguments.max_clips]]
    with tempfile.TemporaryDirectory() as directory:
        for suffix in (".wav", ".mp4"):
            output_path, start_time = Path(directory, "enhanced" + suffix), time.process_time()
            duration = sum(
                lipread.enhance(path, output_path, model=arguments.model, overwrite=True).duration
                for path in paths
            )
            speed = duration / (time.process_time() - start_time)
            print(f"{len(paths)} clips to {suffix}: {speed:.0f} times real time")


def main():
    sections = {
        section.__name__.removeprefix("measure_"): section
        for section in (measure_lombard, measure_folds, measure_other_voices, measure_speed)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    default_sections = ["lombard", "other_voices", "speed"]
    parser.add_argument("--only", nargs="+", choices=sections, default=default_sections)
    parser.add_argument("--max-clips", type=int)
    parser.add_argument("--model", type=Path, help="for tracking and A/V sync; default: shipped")
    parser.add_argument("--fold-enhancers", type=Path, default=Path("work/enhancers"))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="pystoi")  # it warns about every short clip
    for name in arguments.only:
        print(f"\n{name}: {sections[name].__doc__}", flush=True)
        sections[name](arguments)


if __name__ == "__main__":
    main()
