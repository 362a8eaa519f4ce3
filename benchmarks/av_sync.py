"""Digit errors under an audio-video offset: uncorrected, corrected live, and corrected in a file.

    python benchmarks/av_sync.py DATA

Each trial is a spliced string of ten digits, whose audio is shifted against its video.
"""

from harness import CORPUS_TITLES, Benchmark, print_row, run_benchmark

# isort: split
import numpy as np
from evaluation_clips import Sample, splice_strings

from lipread.core.constants import SAMPLE_RATE
from lipread.datasets.scoring import align_digits, count_errors, estimate_error_rate
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.stream import Stream
from lipread.media.stream_decoder import merge_by_time
from lipread.text.normalization import extract_digits

CLIP_COUNT = 150
STRING_COUNT = 18
STRING_LENGTH = 10
OFFSETS = (0.0, 0.12, 0.36, -0.36)  # within the silence at either end of a string
STREAM_OPTIONS = {
    "uncorrected": {"is_live": False, "resynchronize": False},
    "live": {"is_live": True},
    "file": {"is_live": False},
}


def count_digit_errors(benchmark: Benchmark, sample: Sample, options: dict[str, bool]) -> int:
    decoder = benchmark.model.create_word_decoder(InputOptions(), DecodingOptions())
    stream = Stream(benchmark.model.sessions, InputOptions(), decoder, **options)
    for item in merge_by_time(sample.clip.read_frames(), sample.clip.read_audio_chunks()):
        stream.push(item)
    reference = extract_digits(sample.utterance.text.split())
    return count_errors(align_digits(reference, stream.finish().digits))


def measure_offsets(benchmark: Benchmark) -> None:
    """Fused digit error rate in babble at 0 dB"""
    samples = benchmark.load_samples("lombard", CLIP_COUNT)
    strings = splice_strings(samples, benchmark.limit_count(STRING_COUNT), [STRING_LENGTH], seed=0)
    noisy_strings = benchmark.add_babble(strings, 0.0)
    print_row(f"{CORPUS_TITLES['lombard']}, {len(noisy_strings)} spliced strings", *STREAM_OPTIONS)
    for offset in OFFSETS:
        shifted_strings = [
            string.with_audio(np.roll(string.clip.read_mono_samples(), round(offset * SAMPLE_RATE)))
            for string in noisy_strings
        ]
        rates = [
            estimate_error_rate(
                [count_digit_errors(benchmark, string, options) for string in shifted_strings],
                [STRING_LENGTH] * len(shifted_strings),
            )
            for options in STREAM_OPTIONS.values()
        ]
        print_row(f"audio {offset} s late", *rates)


if __name__ == "__main__":
    run_benchmark(__doc__, measure_offsets)
