"""Measure recognition of speakers that the model was not trained on, through the inference engine.

    python benchmarks/unseen_speakers.py DATA [--model FILE] [--only SECTION ...] [--max-clips N]

Lombard GRID dev and the GRID folds are reported apart, the folds only for the lips: the audio
encoder has been trained on their voices. There is no video of connected digits, so strings are
spliced from one speaker's sentences. Tracked clips are cached in work/tracked.
"""

from harness import (
    AUDIO_UNSEEN_CORPORA,
    CORPUS_TITLES,
    UNSEEN_CORPORA,
    Benchmark,
    get_unseen_corpora,
    print_row,
    run_benchmark,
)

# isort: split

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import degradations
import numpy as np
import onnx
from degradations import VideoDegradation
from evaluation_clips import (
    Sample,
    build_resting_face,
    group_by_speaker,
    select_timed,
    splice_digits,
    splice_strings,
)

from lipread.core.constants import SAMPLE_RATE, STEP_RATE
from lipread.core.errors import CorpusError
from lipread.core.filesystem import compute_cache_key, compute_file_hash, find_media_files
from lipread.core.types import FloatArray
from lipread.datasets.loading import load_audio, load_dataset
from lipread.datasets.noise import read_noise, sample_noise_segment
from lipread.datasets.scoring import estimate_proportion
from lipread.datasets.utterance import TimedWord, Utterance
from lipread.face.alignment import MEAN_MOUTH_WIDTH
from lipread.face.tracked_clip import TrackedClip
from lipread.inference.model import Model
from lipread.inference.options import InputOptions
from lipread.media.reader import read_audio
from lipread.tasks.evaluation_report import Metrics, is_digits_only
from lipread.tasks.visemes import decode_visemes
from lipread.text.units import SILENCE_UNIT
from lipread.text.visemes import get_viseme_set
from lipread.training.data.alignment import align_utterance, compute_unit_labels

Columns: TypeAlias = Sequence[Sequence[Sample]]  # the samples of each table column

# Sample sizes per corpus. The first table uses every clip; the others a subsample, to save time.
NOISE_CLIP_COUNT = 200
SECONDARY_CLIP_COUNT = 100
STRING_COUNT = 72
STRING_LENGTHS = range(4, 9)
MODE_NAMES = {"lips": "lips", "audio": "audio", "auto": "fused"}


def load_columns(
    benchmark: Benchmark, count: int | None = None, corpora: Sequence[str] = UNSEEN_CORPORA
) -> Columns:
    """Print the table header, and return up to `count` clips of each corpus."""
    columns = [benchmark.load_samples(corpus, count) for corpus in corpora]
    print_row("", *(CORPUS_TITLES[corpus] for corpus in corpora))
    return columns


def evaluate_columns(
    benchmark: Benchmark, columns: Iterable[Iterable[Sample]], mode: str, **options: Any
) -> list[Metrics]:
    return [benchmark.evaluate(samples, mode, **options).score for samples in columns]


def select_unseen_columns(columns: Columns, mode: str) -> Columns:
    """Keep those of the columns of UNSEEN_CORPORA that are unseen in `mode`."""
    corpora = get_unseen_corpora(mode)
    return [c for corpus, c in zip(UNSEEN_CORPORA, columns, strict=True) if corpus in corpora]


def print_accuracy(
    benchmark: Benchmark, name: str, columns: Iterable[Iterable[Sample]], mode: str, **options: Any
) -> None:
    """Print the digit accuracy, by default under the GRID grammar."""
    metrics = evaluate_columns(benchmark, columns, mode, **(options or {"grammar": "grid"}))
    print_row(name, *(column.digit_accuracy for column in metrics))


def print_digit_error_rate(
    benchmark: Benchmark, name: str, columns: Iterable[Iterable[Sample]], mode: str, **options: Any
) -> None:
    metrics = evaluate_columns(benchmark, columns, mode, **options)
    print_row(name, *(column.digit_error_rate for column in metrics))


def splice_columns(benchmark: Benchmark, columns: Columns, lengths: Sequence[int]) -> Columns:
    count = benchmark.limit_count(STRING_COUNT)
    return [list(splice_strings(samples, count, lengths, seed=0)) for samples in columns]


def create_audio_sample(utterance: Utterance, samples: FloatArray) -> Sample:
    clip = TrackedClip(tuple, tuple, len(samples) / SAMPLE_RATE, has_video=False, has_audio=True)
    return Sample(utterance, clip).with_audio(samples)


def load_audio_test_split(benchmark: Benchmark, corpus: str, *, digits: bool) -> list[Sample]:
    """Return the test clips that hold only digits, or else those that hold other words."""
    utterances = load_dataset(benchmark.data_directory / corpus, splits=["test"])
    selected = [utterance for utterance in utterances if is_digits_only(utterance.text) == digits]
    return [create_audio_sample(u, load_audio(u)) for u in selected[: benchmark.max_clips]]


def measure_lips(benchmark: Benchmark) -> None:
    """Sentences from the lips, with --grammar grid"""
    metrics = evaluate_columns(benchmark, load_columns(benchmark), "lips", grammar="grid")
    print_row("digit accuracy", *(column.digit_accuracy for column in metrics))
    print_row("word error rate", *(column.word_error_rate for column in metrics))


def measure_strings(benchmark: Benchmark) -> None:
    """Digit error rate on spliced strings of 4 to 8 digits, at 0.6 to 1.3 times the speed"""
    strings = splice_columns(benchmark, load_columns(benchmark), STRING_LENGTHS)
    print_digit_error_rate(benchmark, "lips", strings, "lips")
    strings = select_unseen_columns(strings, "auto")
    noisy_strings = [benchmark.add_babble(samples, 0) for samples in strings]
    print_digit_error_rate(benchmark, "fused", strings, "auto")
    print_digit_error_rate(benchmark, "audio, babble at 0 dB", noisy_strings, "audio")
    print_digit_error_rate(benchmark, "fused, babble at 0 dB", noisy_strings, "auto")
    rng = np.random.default_rng(0)
    unvoiced_strings = [
        [s.with_audio(rng.normal(0, 0.01, len(s.clip.read_mono_samples()))) for s in samples]
        for samples in strings
    ]
    print_digit_error_rate(benchmark, "fused, white noise and no voice", unvoiced_strings, "auto")


def measure_single_digits(benchmark: Benchmark) -> None:
    """Digit accuracy on one digit, cut from its sentence, with --length 1"""
    columns = [select_timed(samples) for samples in load_columns(benchmark, NOISE_CLIP_COUNT)]
    rng = np.random.default_rng(0)
    padded = [(splice_digits([s], [0], rng.uniform(0.5, 1)) for s in c) for c in columns]
    print_accuracy(benchmark, "lips, between rests, half to full speed", padded, "lips", length=1)
    trimmed = [list(map(trim_to_digit, samples[:SECONDARY_CLIP_COUNT])) for samples in columns]
    for mode, name in MODE_NAMES.items():
        unseen = select_unseen_columns(trimmed, mode)
        print_accuracy(benchmark, f"{name}, trimmed to the digit", unseen, mode, length=1)


def trim_to_digit(sample: Sample) -> Sample:
    word = sample.digit
    utterance = dataclasses.replace(sample.utterance, text=word.word, words=())
    return Sample(utterance, sample.clip.slice_time(word.start, word.end))


def measure_video(benchmark: Benchmark) -> None:
    """Digit accuracy from the lips on degraded and re-encoded video"""
    conditions = {
        "H.264 at CRF 36": VideoDegradation(crf=36),
        "15 frames per second": VideoDegradation(frame_rate=15),
        "a moving head": VideoDegradation(degradations.move_head),
    }
    print_degraded_video(benchmark, conditions, SECONDARY_CLIP_COUNT)


def measure_camera(benchmark: Benchmark) -> None:
    """Digit accuracy from the lips with a poor camera, re-encoded"""
    conditions = {
        "a mouth 30 pixels wide": VideoDegradation(degradations.shrink_mouth),
        "Gaussian blur, sigma 2 pixels": VideoDegradation(degradations.blur_image),
        "a quarter of the light, with noise": VideoDegradation(degradations.underexpose_image),
    }
    print_degraded_video(benchmark, conditions, SECONDARY_CLIP_COUNT // 2)


def print_degraded_video(
    benchmark: Benchmark, conditions: Mapping[str, VideoDegradation], count: int
) -> None:
    code_hash = compute_file_hash(Path(degradations.__file__))

    def degrade_sample(name: str, sample: Sample) -> Sample:
        degradation, path = conditions[name], sample.utterance.path
        mouths = (mouth for frame in sample.clip.read_frames() for mouth in frame.mouths.values())
        mouth_width = MEAN_MOUTH_WIDTH * np.median([abs(m.transform.axis) for m in mouths])
        transcode = functools.partial(degradation.encode_video, path, mouth_width)
        key = compute_cache_key(code_hash, degradation.transform.__name__, degradation[1:])
        return sample._replace(clip=benchmark.clip_cache.load_clip(path, transcode, key))

    columns = load_columns(benchmark, count)
    print_accuracy(benchmark, "original", columns, "lips")
    for name in conditions:
        degraded = [map(functools.partial(degrade_sample, name), samples) for samples in columns]
        print_accuracy(benchmark, name, degraded, "lips")


def measure_babble(benchmark: Benchmark) -> None:
    """Digit accuracy in babble, with --grammar grid"""
    columns = load_columns(benchmark, NOISE_CLIP_COUNT, AUDIO_UNSEEN_CORPORA)
    for mode, name in MODE_NAMES.items():
        print_accuracy(benchmark, f"{name}, no noise", columns, mode)
    for snr_db in (0, -5, -10):
        noisy = [benchmark.add_babble(samples, snr_db) for samples in columns]
        for mode in ("audio", "auto"):
            print_accuracy(benchmark, f"{MODE_NAMES[mode]}, {snr_db} dB", noisy, mode)


def measure_interferer(benchmark: Benchmark) -> None:
    """Digit accuracy while another unseen speaker says another digit at the same time, at 0 dB"""
    rng = np.random.default_rng(0)
    columns = list(
        map(select_timed, load_columns(benchmark, NOISE_CLIP_COUNT, AUDIO_UNSEEN_CORPORA))
    )
    mixed = [[add_interferer(sample, samples, rng) for sample in samples] for samples in columns]
    for mode in ("audio", "auto"):
        print_accuracy(benchmark, MODE_NAMES[mode], mixed, mode)


def add_interferer(target: Sample, samples: Sequence[Sample], rng: np.random.Generator) -> Sample:
    candidates = [
        sample
        for sample in samples
        if sample.utterance.speaker != target.utterance.speaker
        and sample.digit.word != target.digit.word
    ]
    interferer = candidates[rng.integers(len(candidates))]
    speech = target.clip.read_mono_samples()
    shift = round((target.digit.start - interferer.digit.start) * SAMPLE_RATE)
    padded = np.pad(interferer.clip.read_mono_samples(), (0, len(speech)))
    gain = compute_speech_rms(target) / compute_speech_rms(interferer)
    return target.with_audio(speech + gain * np.roll(padded, shift)[: len(speech)])


def compute_speech_rms(sample: Sample) -> float:
    words = sample.utterance.words
    return float(sample.clip.slice_time(words[0].start, words[-1].end).read_mono_samples().std())


def measure_video_faults(benchmark: Benchmark) -> None:
    """Fused digit accuracy in babble at 0 dB, when the video fails or is out of sync"""
    columns = load_columns(benchmark, SECONDARY_CLIP_COUNT // 2, AUDIO_UNSEEN_CORPORA)
    columns = [benchmark.add_babble(samples, 0) for samples in columns]
    print_accuracy(benchmark, "audio alone", columns, "audio")
    for name, transform in {
        "no fault": lambda frame: frame,
        "mouth never visible": lambda frame: frame._replace(mouths={}),
        "mouth lost from 1.2 s": lambda f: f if f.time < 1.2 else f._replace(mouths={}),
        "audio 120 ms early": lambda frame: frame._replace(time=frame.time + 0.12),
        "audio 120 ms late": lambda frame: frame._replace(time=frame.time - 0.12),
    }.items():
        faulty = [[s.with_frames(map(transform, s.clip.read_frames())) for s in c] for c in columns]
        print_accuracy(benchmark, name, faulty, "auto")


def measure_audio(benchmark: Benchmark) -> None:
    """Audio test splits, with the default grammar"""
    an4, commands, fsdd = (
        [load_audio_test_split(benchmark, corpus, digits=True)]
        for corpus in ("an4", "commands", "fsdd")
    )
    print_digit_error_rate(benchmark, "AN4 digit strings: digit error rate", an4, "audio")
    print_accuracy(benchmark, "Speech Commands: accuracy", commands, "audio", grammar="digits")
    print_accuracy(benchmark, "FSDD: accuracy", fsdd, "audio", grammar="digits")


def measure_audio_robustness(benchmark: Benchmark) -> None:
    """Digit error rate from audio, on real digit strings (AN4) and spliced ones"""
    sentences = [benchmark.load_samples(corpus) for corpus in AUDIO_UNSEEN_CORPORA]
    columns = [*splice_columns(benchmark, sentences, STRING_LENGTHS)]
    columns.append(list(map(add_word_times, load_audio_test_split(benchmark, "an4", digits=True))))
    print_row(
        "", *(f"{CORPUS_TITLES[corpus]}, spliced" for corpus in AUDIO_UNSEEN_CORPORA), "AN4 test"
    )
    rng = np.random.default_rng(0)
    prompts = [sample.clip.read_mono_samples() for sample in benchmark.load_samples("crema", 8)]
    transcode = degradations.transcode_telephone
    conditions: dict[str, Callable[[FloatArray, TimedWord], FloatArray]] = {
        "original": lambda samples, _: samples,
        "a loud beep, then a quiet voice": lambda samples, _: degradations.prepend_beep(samples),
        "a loud sentence, then a quiet voice": lambda samples, _: degradations.prepend_prompt(
            samples, prompts[rng.integers(len(prompts))]
        ),
        "an echo after 100 to 600 ms": lambda samples, _: degradations.add_echo(samples, rng),
        "the first fifth of the first word cut off": lambda samples, word: samples[
            round((0.8 * word.start + 0.2 * word.end) * SAMPLE_RATE) :
        ],
        "G.711 at 8 kHz": lambda samples, _: transcode(samples, "pcm_mulaw", 64_000),
        "G.723.1 at 6.3 kbit/s": lambda samples, _: transcode(samples, "g723_1", 6300),
    }
    for name, degrade in conditions.items():
        degraded = [
            [
                create_audio_sample(
                    utterance, degrade(clip.read_mono_samples(), utterance.words[0])
                )
                for utterance, clip in samples
            ]
            for samples in columns
        ]
        print_digit_error_rate(benchmark, name, degraded, "audio")
    count = benchmark.limit_count(STRING_COUNT // 2)
    for name, is_repeated in {"four fast digits": False, "one fast digit four times": True}.items():
        strings = [splice_fast_strings(samples, count, is_repeated) for samples in sentences]
        print_digit_error_rate(benchmark, name, strings, "audio")


def add_word_times(sample: Sample) -> Sample:
    alignment = align_utterance(sample.utterance, sample.clip.read_mono_samples())
    words = tuple(TimedWord(word.word, word.start, word.end) for word in alignment)
    return sample._replace(utterance=dataclasses.replace(sample.utterance, words=words))


def splice_fast_strings(samples: Sequence[Sample], count: int, is_repeated: bool) -> list[Sample]:
    """Splice four digits without pauses, at 1 to 1.3 times the speed."""
    rng, groups, strings = np.random.default_rng(0), list(group_by_speaker(samples).values()), []
    for string_index in range(count):
        group = groups[string_index % len(groups)]
        if is_repeated:
            word = group[rng.integers(len(group))].digit.word
            group = [sample for sample in group if sample.digit.word == word]
        sources = [group[index] for index in rng.integers(len(group), size=4)]
        strings.append(splice_digits(sources, [0] * 4, rng.uniform(1, 1.3)))
    return strings


def measure_false_digits(benchmark: Benchmark) -> None:
    """Clips with a false digit, where none is said, with the default grammar"""

    def print_false_digits(name: str, samples: Sequence[Sample], mode: str, **options: Any) -> None:
        print_row(name, benchmark.evaluate(samples, mode, **options).score.false_digit_clips)

    sentences = benchmark.load_samples("crema")
    for mode, name in MODE_NAMES.items():
        print_false_digits(f"{name}, CREMA-D dev sentences", sentences, mode)
    other_words = load_audio_test_split(benchmark, "commands", digits=False)
    print_false_digits("audio, other words of Speech Commands", other_words, "audio")
    noise_directory = benchmark.data_directory / "noise" / "test"
    event_paths = find_media_files(noise_directory / "events")[: benchmark.max_clips]
    events = [create_audio_sample(Utterance(path, ""), read_audio(path)) for path in event_paths]
    print_false_digits("audio, sound events", events, "audio")
    # Lombard GRID's clips hold too little rest.
    timed = select_timed(benchmark.load_samples("grid", SECONDARY_CLIP_COUNT))
    resting = [build_resting_face(sample, 3.0) for sample in timed]
    print_false_digits("lips, a resting face looped for 3 s", resting, "lips")
    print_false_digits("lips, the same with --length 1", resting, "lips", length=1)
    rng = np.random.default_rng(0)
    for name in ("cafe", "babble", "music"):
        noise = read_noise(noise_directory / f"{name}.opus")
        noisy = [s.with_audio(sample_noise_segment(noise, 3 * SAMPLE_RATE, rng)) for s in resting]
        print_false_digits(f"audio, 3 s of {name}", noisy, "audio")
        print_false_digits(f"fused, a resting face in {name}", noisy, "auto")


def measure_visemes(benchmark: Benchmark) -> None:
    """Oculus visemes from the lips: correct steps of speech, against model-labelled phone times"""
    columns = load_columns(benchmark, SECONDARY_CLIP_COUNT)
    counts = [np.sum([count_correct_visemes(benchmark.model, s) for s in c], 0) for c in columns]
    print_row("frame accuracy", *(estimate_proportion(*pair.tolist()) for pair in counts))


def count_correct_visemes(model: Model, sample: Sample) -> tuple[int, int]:
    """Return the number of correct speech steps, and the number of speech steps."""
    try:
        words = align_utterance(sample.utterance, sample.clip.read_mono_samples())
    except CorpusError:
        return 0, 0
    units = model.sessions.units
    labels = compute_unit_labels(words, int(sample.clip.duration * STEP_RATE), units)
    viseme_by_phone = get_viseme_set("oculus").viseme_by_phone
    expected = np.array([viseme_by_phone[phone] for phone in units.phones])[labels]
    cues = decode_visemes(sample.clip, model, InputOptions(mode="lips"), "oculus").cues
    step_centers = (np.arange(len(labels)) + 0.5) / STEP_RATE
    cue_indices = np.searchsorted([cue.start for cue in cues], step_centers) - 1
    is_correct = np.array([cue.value for cue in cues])[cue_indices] == expected
    return int(is_correct[labels != SILENCE_UNIT].sum()), int((labels != SILENCE_UNIT).sum())


def measure_ablation(benchmark: Benchmark) -> None:
    """Sentences from the lips with one input of the visual TDNN zeroed, as in its training"""
    columns, model_file = load_columns(benchmark, NOISE_CLIP_COUNT), benchmark.model_file
    graphs = model_file.graphs | {"appearance": zero_graph_output(model_file.graphs["appearance"])}
    variants = {
        "flow and appearance": model_file,
        "appearance only": dataclasses.replace(
            model_file, eigenmotions=0 * model_file.eigenmotions
        ),
        "flow only": dataclasses.replace(model_file, graphs=graphs),
    }
    for name, variant in variants.items():
        metrics = evaluate_columns(benchmark, columns, "lips", model=Model(variant), grammar="grid")
        print_row(f"{name}: digit accuracy", *(column.digit_accuracy for column in metrics))
        print_row(f"{name}: word error rate", *(column.word_error_rate for column in metrics))


def zero_graph_output(graph_bytes: bytes) -> bytes:
    model = onnx.load_from_string(graph_bytes)
    output = model.graph.output[0]
    model.graph.node.append(onnx.helper.make_node("Sub", [output.name] * 2, ["zeros"]))
    output.name = "zeros"
    return model.SerializeToString()


if __name__ == "__main__":
    run_benchmark(
        __doc__,
        measure_lips,
        measure_strings,
        measure_single_digits,
        measure_babble,
        measure_interferer,
        measure_false_digits,
        measure_audio,
        measure_audio_robustness,
        measure_video,
        measure_visemes,
        measure_ablation,
        measure_video_faults,
        measure_camera,
    )
