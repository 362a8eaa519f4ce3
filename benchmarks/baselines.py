"""Compare lipread with PocketSphinx, Whisper and its own classic recognizers, on unseen speakers.

    pip install '.[train,plot]' transformers
    python benchmarks/baselines.py DATA [--model FILE] [--only babble classic]

The section `babble` writes docs/pictures/noise.png. PocketSphinx decodes with the GRID grammar.
Whisper tiny takes no grammar, so its answer is the last digit in its transcript, or else the last
homophone of one.
"""

from harness import (
    AUDIO_UNSEEN_CORPORA,
    CORPUS_TITLES,
    REPOSITORY_ROOT,
    UNSEEN_CORPORA,
    Benchmark,
    print_row,
    run_benchmark,
)

# isort: split

import dataclasses
import functools
import inspect
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pocketsphinx
from evaluation_clips import Sample

import lipread
from lipread.core.constants import SAMPLE_RATE
from lipread.core.filesystem import compute_cache_key
from lipread.core.types import FloatArray
from lipread.datasets.grid import SENTENCE_SLOTS
from lipread.datasets.scoring import Rate, estimate_proportion
from lipread.text.lexicon import HOMOPHONES
from lipread.text.normalization import extract_digits, tokenize_text
from lipread.training.data.cache import ensure_cached, load_array
from lipread.training.data.splits import read_trainable_utterances
from lipread.visualization.curves import CLEAN_SNR_DB, plot_snr_curves
from lipread.visualization.figures import save_figure

Recognizer: TypeAlias = Callable[[FloatArray], str]  # from 16 kHz samples to digits

WORK_DIRECTORY = REPOSITORY_ROOT / "work" / "baselines"
CLIP_COUNT = 100  # per corpus
WHISPER_CLIP_COUNT = 40
SNRS_DB = (CLEAN_SNR_DB, 10, 5, 0, -5, -10)
WHISPER_SNRS_DB = (CLEAN_SNR_DB, 10, 0)
SPHINX_SNRS_DB = (CLEAN_SNR_DB, 10, 5, 0)  # both are near chance below 0 dB
CLASSIC_LOMBARD_CLIP_COUNT = 500  # the classic recognizers use at most 80 examples of a word


@functools.cache
def load_pocketsphinx() -> Recognizer:
    decoder = pocketsphinx.Decoder(lm=None, loglevel="FATAL")
    decoder.add_word("z(2)", "Z EH D")
    rule = " ".join(f"({' | '.join(slot.values())})" for slot in SENTENCE_SLOTS)
    decoder.add_jsgf_string("grid", f"#JSGF V1.0; grammar grid; public <sentence> = {rule};")
    decoder.activate_search("grid")

    def recognize_digits(samples: FloatArray) -> str:
        pcm = (samples / np.abs(samples).max() * 20_000).astype(np.int16)
        decoder.reinit_feat()
        decoder.start_utt()
        decoder.process_raw(pcm.tobytes(), full_utt=True)
        decoder.end_utt()
        return extract_digits(decoder.hyp().hypstr.split()) if decoder.hyp() else ""

    return recognize_digits


@functools.cache
def load_whisper() -> Recognizer:
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    network = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def recognize_digits(samples: FloatArray) -> str:
        features = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        tokens = network.generate(features, language="en", max_new_tokens=20)
        words = tokenize_text(processor.decode(tokens[0], skip_special_tokens=True))
        return (extract_digits(words) or "".join(HOMOPHONES.get(word, "") for word in words))[-1:]

    return recognize_digits


def score_baseline(load_recognizer: Callable[[], Recognizer], samples: Sequence[Sample]) -> Rate:
    """Return the digit accuracy. Answers are cached, since no lipread model affects them."""
    source, correct_count = inspect.getsource(load_recognizer), 0
    for utterance, clip in samples:
        audio = clip.read_mono_samples()
        entry = ensure_cached(
            WORK_DIRECTORY / compute_cache_key(source, audio.tobytes()),
            lambda audio=audio: {"digits": np.array([load_recognizer()(audio)])},
        )
        expected = extract_digits(tokenize_text(utterance.text))
        correct_count += str(load_array(entry, "digits")[0]) == expected
    return estimate_proportion(correct_count, len(samples))


def compute_accuracy_curves(benchmark: Benchmark, corpus: str) -> dict[str, dict[float, Rate]]:
    samples = benchmark.load_samples(corpus, CLIP_COUNT)
    noisy = {
        snr: samples if snr == CLEAN_SNR_DB else benchmark.add_babble(samples, snr)
        for snr in SNRS_DB
    }

    def score_mode(mode: str, snr_db: float) -> Rate:
        return benchmark.evaluate(noisy[snr_db], mode, grammar="grid").score.digit_accuracy

    return {
        "fused": {snr: score_mode("auto", snr) for snr in SNRS_DB},
        "audio": {snr: score_mode("audio", snr) for snr in SNRS_DB},
        "lips": dict.fromkeys(SNRS_DB, score_mode("lips", CLEAN_SNR_DB)),
        "PocketSphinx": {
            snr: score_baseline(load_pocketsphinx, noisy[snr]) for snr in SPHINX_SNRS_DB
        },
        "Whisper tiny": {
            snr: score_baseline(load_whisper, noisy[snr][:WHISPER_CLIP_COUNT])
            for snr in WHISPER_SNRS_DB
        },
    }


def measure_babble(benchmark: Benchmark) -> None:
    """Digit accuracy on GRID sentences in babble"""
    for corpus in AUDIO_UNSEEN_CORPORA:
        curves = compute_accuracy_curves(benchmark, corpus)
        titles = ("no noise" if snr == CLEAN_SNR_DB else f"{snr} dB" for snr in SNRS_DB)
        print_row(CORPUS_TITLES[corpus], "".join(f"{title:>10}" for title in titles))
        for name, curve in curves.items():
            cells = (f"{curve[snr].value:.1%}" if snr in curve else "" for snr in SNRS_DB)
            row_name = f"{name} ({curve[CLEAN_SNR_DB].total} clips)"
            print_row(row_name, "".join(f"{cell:>10}" for cell in cells))
        if corpus == "lombard" and not benchmark.max_clips:
            figure = plot_snr_curves(
                curves, title=f"Unseen speakers in babble ({CORPUS_TITLES[corpus]})"
            )
            save_figure(figure, REPOSITORY_ROOT / "docs" / "pictures" / "noise.png")


def measure_classic(benchmark: Benchmark) -> None:
    """From the lips, after training on GRID's train split and a subsample of Lombard GRID's"""
    lombard, grid = (
        read_trainable_utterances(benchmark.data_directory / corpus, ["train"])
        for corpus in ("lombard-grid", "grid")
    )
    count = benchmark.limit_count(CLASSIC_LOMBARD_CLIP_COUNT)
    indices = np.random.default_rng(0).choice(len(lombard), count, replace=False)
    rows = [
        {
            "path": str(utterance.path.absolute()),
            "text": utterance.text,
            "speaker": utterance.speaker,
            "words": [dataclasses.asdict(word) for word in utterance.words],
        }
        for utterance in [*(lombard[index] for index in indices), *grid]
    ]
    columns = [benchmark.load_samples(corpus, 2 * CLIP_COUNT) for corpus in UNSEEN_CORPORA]
    print_row("", *(CORPUS_TITLES[corpus] for corpus in UNSEEN_CORPORA))
    with tempfile.TemporaryDirectory() as directory:
        manifest_path, model_path = Path(directory, "manifest.jsonl"), Path(directory, "model")
        manifest_path.write_text("\n".join(map(json.dumps, rows)))
        for method in ("dtw", "hmm"):
            options = {"model": benchmark.model_path, "work": WORK_DIRECTORY, "jobs": 1}
            lipread.train_model(
                manifest_path, model_path, method=method, hold_out="none", **options
            )
            model = lipread.load_model(model_path)
            metrics = [benchmark.evaluate(c, "lips", model, grammar="grid").score for c in columns]
            print_row(f"{method}, --grammar grid: accuracy", *(m.digit_accuracy for m in metrics))
            print_row(
                f"{method}, --grammar grid: word errors", *(m.word_error_rate for m in metrics)
            )
            metrics = [benchmark.evaluate(c, "lips", model).score for c in columns]
            print_row(
                f"{method}, default grammar: digits found", *(m.digits_found for m in metrics)
            )
            false_digit_rates = (m.false_digit_clips for m in metrics)
            print_row(f"{method}, default grammar: false digit clips", *false_digit_rates)


if __name__ == "__main__":
    run_benchmark(__doc__, measure_babble, measure_classic)
