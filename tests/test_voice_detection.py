from pathlib import Path

import numpy as np
import pytest

import lipread
from lipread.core.constants import SAMPLE_RATE
from lipread.inference.challenge_scoring import contains_speech
from lipread.models.model_file import DEFAULT_MODEL_PATH

RELEASED_MODEL_PATH = Path(__file__).parent / "fixtures" / "a247db4" / "digits.lipread"
SPECTRAL_EXPONENTS = {"white": 0.0, "pink": 0.5, "brown": 1.0}  # of the amplitude spectrum


@pytest.fixture(params=[DEFAULT_MODEL_PATH, RELEASED_MODEL_PATH], ids=["default", "released"])
def audio_encoder(request):
    return lipread.load_model(request.param).sessions.audio_encoder


def generate_noise(color, sample_count, seed):
    """Return noise of unit power, with a flat spectrum below 25 Hz."""
    spectrum = np.fft.rfft(np.random.default_rng(seed).normal(size=sample_count))
    frequencies = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE).clip(min=25)
    noise = np.fft.irfft(spectrum / frequencies ** SPECTRAL_EXPONENTS[color], sample_count)
    return (noise / noise.std()).astype(np.float32)


@pytest.mark.parametrize("color", SPECTRAL_EXPONENTS)
def test_noise_alone_contains_no_speech(audio_encoder, color):
    for seed, level in enumerate((0.0, 1e-4, 1e-3, 1e-2, 0.1)):
        samples = level * generate_noise(color, 4 * SAMPLE_RATE, seed)
        assert not contains_speech(audio_encoder.encode(samples))


def test_noise_without_a_voice_does_not_suppress_the_lips(demo_recording, tmp_path):
    recording = demo_recording.map_audio(
        lambda samples: 0.05 * generate_noise("white", len(samples), 0)[:, None]
    )
    path = recording.write(tmp_path / "a.mp4")
    doubtful, accepted = (lipread.transcribe(path, min_confidence=limit) for limit in (1, 0))
    assert doubtful.digits == accepted.digits == "4715"
    assert doubtful.warning_codes == ("low_confidence", "no_voice")
    assert accepted.warning_codes == ()


@pytest.mark.parametrize("color", SPECTRAL_EXPONENTS)
def test_a_voice_at_0_db_is_detected(audio_encoder, demo_recording, color):
    samples = demo_recording.samples.ravel().astype(np.float32)
    clean_mask = audio_encoder.encode(samples).detect_speech()
    speech_level = samples.std() / np.sqrt(clean_mask.mean(dtype=np.float32))
    noisy_output = audio_encoder.encode(
        samples + speech_level * generate_noise(color, len(samples), 0)
    )
    assert contains_speech(noisy_output)
    assert noisy_output.detect_speech()[clean_mask].mean() > 0.5
