"""The enhancer's training mixtures: a target voice with its lips, plus noise or another voice."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.signal
import torch
from numpy.random import Generator

from lipread.core.constants import SAMPLE_RATE, SAMPLES_PER_STEP, STEPS_PER_FRAME
from lipread.core.types import FloatArray, IntArray
from lipread.features.stft import BIN_COUNT, StreamingSTFT, compute_band_power
from lipread.features.visual import MOTION_DIM
from lipread.models.mask_estimator import WINDOW_STEPS
from lipread.text.units import SILENCE_UNIT, UnitInventory
from lipread.training.augmentation.distributions import RowRandom
from lipread.training.augmentation.lip_synthesis import LipSynthesizer
from lipread.training.augmentation.noise import NoiseBank
from lipread.training.augmentation.splicing import choose_random
from lipread.training.data.scenes import WINDOW_FRAMES, Scene, SceneSampler

NO_LIPS_PROBABILITY = 0.15
INTERFERER_PROBABILITY = 0.4  # of one competing voice, in a mixture with lips
# Of the mixtures without a competing voice:
CLEAN_PROBABILITY = 0.15
NO_SPEECH_PROBABILITY = 0.06
_MAX_OVERHANG_FRAMES = 12  # of a window beyond its scene, so that speech is not always centered
_MIN_WINDOW_SPEECH_STEPS = 7


class Mixture(NamedTuple):
    inputs: FloatArray  # (T, INPUT_DIM)
    # (T, BIN_COUNT) complex spectra, scaled so that a step of target speech has a mean power of 1.
    noisy: FloatArray
    clean: FloatArray
    labels: IntArray  # (T,) unit IDs of the target


class MixtureSampler:
    """Interferers are sampled and placed as targets are, so only the lips distinguish them."""

    def __init__(
        self,
        video_scenes: Sequence[Scene],
        synthetic_lips_probability: float,
        *,
        audio_sampler: SceneSampler,
        noise_bank: NoiseBank,
        units: UnitInventory,
    ) -> None:
        """With `synthetic_lips_probability`, a target comes from `audio_sampler`.

        `video_scenes` are precomputed, because video augmentation is slow.
        """
        self._video_scenes = video_scenes
        self._audio_sampler = audio_sampler
        self._noise_bank = noise_bank
        self._synthetic_lips_probability = synthetic_lips_probability
        self._lip_synthesizer = LipSynthesizer([(s.labels, s.lips) for s in video_scenes], units)

    def sample_mixture(self, rng: Generator) -> Mixture:
        """Noise comes from torch's global generator, and everything else from `rng`."""
        is_audio_only = rng.random() < self._synthetic_lips_probability
        lip_source = target = self._sample_window(is_audio_only, 0.25, rng)
        clean, labels = _compute_voice_spectra(target, rng), target.labels.ravel()
        has_lips = rng.random() > NO_LIPS_PROBABILITY
        if rng.random() < INTERFERER_PROBABILITY * (1 if has_lips else 0.2):
            noise = _compute_voice_spectra(self._sample_interferer(target, is_audio_only, rng), rng)
            # Without lips, only the level can identify the target.
            snr_db = rng.uniform(-4, 7) + (0 if has_lips else 7)
        else:
            noise_samples = self._noise_bank.sample_noise(
                RowRandom(1, torch.device("cpu")), WINDOW_STEPS * SAMPLES_PER_STEP
            )
            noise = _compute_colored_spectra(noise_samples[0].numpy(), rng)
            snr_db = rng.triangular(-8, -1, 18)
            if (selector := rng.random()) < CLEAN_PROBABILITY * (1 if has_lips else 2):
                snr_db = rng.uniform(35, 80)
                if rng.random() < 0.3:  # misread lips must not attenuate a clean voice
                    lip_source = self._sample_window(False, 0.25, rng)
            elif selector > 1 - NO_SPEECH_PROBABILITY:
                clean, labels = np.zeros_like(clean), np.full_like(labels, SILENCE_UNIT)
                lip_source = target.extract_window(-WINDOW_FRAMES)
        noisy = clean + noise * np.float32(10 ** (-snr_db / 20))
        lips = self._augment_lips(lip_source, rng) * has_lips
        return Mixture(np.hstack([compute_band_power(noisy), lips]), noisy, clean, labels)

    def _sample_window(self, is_audio_only: bool, loop_probability: float, rng: Generator) -> Scene:
        """Return a window with speech. With `loop_probability`, the speech fills the window."""
        while True:
            if is_audio_only:
                scene = self._audio_sampler.sample_scene(rng)
            else:
                scene = choose_random(self._video_scenes, rng)
            slack = len(scene.labels) - WINDOW_FRAMES
            overhang = choose_random((0, _MAX_OVERHANG_FRAMES), rng)
            start = int(rng.integers(min(slack, 0) - overhang, max(slack, 0) + overhang + 1))
            window = scene.extract_window(start, loop_speech=rng.random() < loop_probability)
            speech_step_count = np.count_nonzero(window.labels != SILENCE_UNIT)
            if speech_step_count >= _MIN_WINDOW_SPEECH_STEPS and window.samples.any():
                return window

    def _sample_interferer(self, target: Scene, is_audio_only: bool, rng: Generator) -> Scene:
        """Return a voice that is usually from the target's source, and rarely its speaker's."""
        while True:
            interferer = self._sample_window(is_audio_only == (rng.random() < 0.75), 0.35, rng)
            if interferer.speaker != target.speaker or rng.random() < 0.2:
                return interferer

    def _augment_lips(self, window: Scene, rng: Generator) -> FloatArray:
        """Return lip features at the step rate, synthesized where the window has no video."""
        lips = window.lips.astype(np.float32)
        if (is_missing := np.isnan(lips[:, 0])).any():
            synthetic = self._lip_synthesizer.synthesize_features(window.labels, rng)
            lips[is_missing] = synthetic[is_missing]
        if rng.random() < 0.1:  # an occlusion
            lips[slice(*np.sort(rng.integers(-20, WINDOW_FRAMES + 20, 2).clip(0)))] = 0
        lips[:, 1:] *= rng.uniform(0.5, 1.5, MOTION_DIM).astype(np.float32)
        offset_steps = round(rng.normal(0, choose_random((0.7, 0.7, 0.7, 2), rng)))  # A/V offset
        steps = lips.repeat(STEPS_PER_FRAME, 0)
        return steps.take(np.arange(WINDOW_STEPS) - offset_steps, 0, mode="clip")


def _compute_voice_spectra(window: Scene, rng: Generator) -> FloatArray:
    samples, speech_steps = window.samples.ravel(), np.flatnonzero(window.labels != SILENCE_UNIT)
    if rng.random() < 0.15:
        samples = _add_reverberation(samples, rng)
    return _compute_colored_spectra(samples, rng, slice(speech_steps[0], speech_steps[-1] + 1))


def _add_reverberation(samples: FloatArray, rng: Generator) -> FloatArray:
    length = int(rng.uniform(0.12, 0.7) * SAMPLE_RATE)
    response = rng.standard_normal(length) * np.exp(np.linspace(0, -7, length))
    response[:80] = 0  # the first reflection arrives after 5 ms
    response *= 10 ** (rng.uniform(-15, 3) / 20) / np.linalg.norm(response)
    response[0] = 1
    reverberant: FloatArray = scipy.signal.fftconvolve(samples, response.astype(np.float32))
    return reverberant[: len(samples)]


def _compute_colored_spectra(
    samples: FloatArray, rng: Generator, reference_steps: slice = slice(None)
) -> FloatArray:
    """Apply a random frequency response, and scale `reference_steps` to a mean power of 1."""
    log_frequencies = np.log1p(np.arange(BIN_COUNT) / 12)
    knots = np.linspace(0, log_frequencies[-1], 7)
    gains_db = np.interp(log_frequencies, knots, rng.normal(0, 3.5, 7)).astype(np.float32)
    if rng.random() < 0.1:  # a low-pass filter above 3.4 kHz
        gains_db[rng.integers(135, BIN_COUNT) :] -= 50
    spectra = StreamingSTFT().analyze(samples[:, None])[:, 0] * 10 ** (gains_db / 20)
    power = compute_band_power(spectra[reference_steps]).sum(1).mean()
    scaled: FloatArray = spectra / (np.sqrt(power) + 1e-9)
    return scaled
