"""Seeded properties of the audio resampler and the frame rate converter."""

import numpy as np
import pytest

from lipread.core.constants import FRAME_RATE, SAMPLE_RATE
from lipread.face.alignment import SimilarityTransform
from lipread.face.mouth_roi import FrameRateConverter, MouthCrop, TrackedFrame
from lipread.media.audio import AudioResampler


def create_frame(time):
    """Return a frame whose mouth crop has the intensity 100 * `time`."""
    image = np.full((2, 2), round(100 * time), np.uint8)
    return TrackedFrame(time, {1: MouthCrop(image, SimilarityTransform(0, 1), 0)}, 1)


@pytest.mark.parametrize("seed", range(20))
def test_an_impulse_keeps_its_time_for_any_rate_chunking_and_gap(seed):
    rng = np.random.default_rng(seed)
    rate, start = rng.choice([8_000, 11_025, 16_000, 44_100, 96_000]), rng.uniform(0.6, 3)
    impulse_index = int(rng.integers(rate // 10, rate * 9 // 10))
    samples = np.zeros((rate, 1), np.float32)
    samples[impulse_index] = 1
    resampler = AudioResampler()
    outputs = list(resampler.push(samples[: rate // 2] * 0, rate, 0.0))
    splits = np.sort(rng.integers(rate, size=5))
    for offset, chunk in zip([0, *splits], np.split(samples, splits), strict=True):
        outputs += resampler.push(chunk, rate, start + offset / rate)
    resampled = np.concatenate([*outputs, *resampler.flush()])
    assert resampled.argmax() / SAMPLE_RATE == pytest.approx(start + impulse_index / rate, abs=2e-4)
    assert len(resampled) / SAMPLE_RATE == pytest.approx(start + 1, abs=2e-3)


@pytest.mark.parametrize("seed", range(20))
def test_each_output_frame_is_interpolated_at_its_time_for_any_input_rate(seed):
    rng = np.random.default_rng(seed)
    times = np.append(0, np.cumsum(rng.uniform(0.5, 1.5, 400) / rng.uniform(10, 120)))
    converter, times = FrameRateConverter(), times[times < 2.5]
    frames = [mouths for time in times for mouths in converter.push(create_frame(time))]
    frame_times = np.array([mouths[1].image[0, 0] / 100 for mouths in frames])
    assert frame_times == pytest.approx(np.arange(len(frames)) / FRAME_RATE, abs=0.015)
    assert len(frames) >= (times[-1] - 0.03) * FRAME_RATE


def test_a_long_gap_is_missing_and_not_interpolated():
    converter = FrameRateConverter()
    frames = [*converter.push(create_frame(0.0)), *converter.push(create_frame(1.0))]
    assert [bool(mouths) for mouths in frames] == [True, *[False] * 24, True]
