"""Batched audio augmentation: rooms, noise, competing speech, beeps, channels and vocal tracts."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lipread.core.constants import SAMPLE_RATE, SAMPLES_PER_FRAME, STEPS_PER_FRAME
from lipread.core.types import FloatArray
from lipread.features.log_mel import FFT_SIZE
from lipread.text.units import SILENCE_UNIT
from lipread.training.augmentation.distributions import RowRandom
from lipread.training.augmentation.noise import NoiseBank, normalize_power
from lipread.training.config import AudioAugmentationConfig
from lipread.training.data.dataset import TrainingDataset, gather_rows
from lipread.training.data.sampler import SPECTRA_PER_FRAME, SequenceBatch
from lipread.training.features import compute_power_spectra

CLEAN_SNR_DB = 40.0  # stands for no added noise
_NO_SPEECH_SNR_DB = -15.0
_IMPULSE_RESPONSE_SAMPLES = int(1.4 * SAMPLE_RATE)
_FREQUENCY_WARP_COUNT = 15


class AugmentedAudio(NamedTuple):
    mel_power: Tensor  # (B, 2T, MEL_BANDS); zero in the padding
    snr_db: Tensor  # (B, 1)


class AudioAugmenter:
    def __init__(
        self,
        dataset: TrainingDataset,
        noise_bank: NoiseBank,
        mel_filters: FloatArray,
        config: AudioAugmentationConfig,
        device: torch.device,
    ) -> None:
        self._samples = dataset.samples
        self._is_speech = torch.tensor((dataset.labels != SILENCE_UNIT).any(1), device=device)
        self._noise_bank = noise_bank
        self._config = config
        warps = np.exp(np.linspace(-1, 1, _FREQUENCY_WARP_COUNT) * config.max_frequency_warp)
        banks = np.stack([_warp_filters(mel_filters, warp) for warp in warps])
        self._filter_banks = torch.tensor(banks, dtype=torch.float32, device=device)

    def augment(self, batch: SequenceBatch) -> AugmentedAudio:
        rng = RowRandom(len(batch.labels), batch.labels.device)
        is_speech = self._is_speech[batch.source_frames]
        speech = gather_rows(self._samples, batch.source_frames).float().flatten(1)
        speech = self._apply_room(speech, rng)
        powers = speech.square().view(*is_speech.shape, -1).mean(2)
        powers = (powers * is_speech).sum(1, keepdim=True) / is_speech.sum(1, keepdim=True)
        has_speech = is_speech.any(1, keepdim=True)
        # Silence alone keeps its level in the clip, whose speech has about this power.
        speech = speech * torch.where(has_speech, powers + 1e-9, 0.01).rsqrt()
        mixture, snr_db = self._add_noise(speech, has_speech, rng)
        mixture = self._add_bursts(mixture, is_speech, rng)
        mel_power = self._apply_channel(mixture, rng)
        first = batch.spectrum_positions.long()[..., None].expand(-1, -1, mel_power.shape[2])
        second = (first + 1).clamp(max=mel_power.shape[1] - 1)
        weights = batch.spectrum_positions[..., None] % 1
        mel_power = mel_power.gather(1, first).lerp(mel_power.gather(1, second), weights)
        gains = self._sample_gains(batch.labels == SILENCE_UNIT, snr_db, rng)
        gains = gains.repeat_interleave(SPECTRA_PER_FRAME // STEPS_PER_FRAME, 1)
        gains = gains * batch.frame_mask.repeat_interleave(SPECTRA_PER_FRAME, 1)
        return AugmentedAudio(mel_power * gains[..., None], snr_db)

    def _apply_room(self, signals: Tensor, rng: RowRandom) -> Tensor:
        """Convolve with an exponentially decaying reverberation tail and discrete echoes."""
        config, length = self._config, _IMPULSE_RESPONSE_SAMPLES
        times = torch.arange(length, device=rng.device) / SAMPLE_RATE
        envelopes = (-7 * times / rng.sample_uniform(0.12, 0.8, 1)).exp() * (times > 0.005)
        responses = functional.normalize(rng.sample_normal(1, length) * envelopes, dim=1)
        responses *= _convert_db_to_amplitude(rng.sample_uniform(-15, 3, 1))
        responses *= rng.sample_bernoulli(config.reverberation_probability, 1)
        delays = (rng.sample_uniform(0.08, 0.68, 1) * SAMPLE_RATE).long()
        gains = _convert_db_to_amplitude(rng.sample_uniform(-28, -6, 1))
        gains *= rng.sample_bernoulli(config.echo_probability, 1)
        responses.scatter_add_(1, delays, gains)
        responses.scatter_add_(1, 2 * delays, gains.square() * rng.sample_bernoulli(0.5, 1))
        size = 2 ** math.ceil(math.log2(signals.shape[1] + length))
        spectra = torch.fft.rfft(signals, size) * torch.fft.rfft(responses, size)
        reflections: Tensor = torch.fft.irfft(spectra, size)[:, : signals.shape[1]]
        return signals + reflections

    def _add_noise(
        self, speech: Tensor, has_speech: Tensor, rng: RowRandom
    ) -> tuple[Tensor, Tensor]:
        config = self._config
        low, high = config.snr_range_db
        noise = self._noise_bank.sample_noise(rng, speech.shape[1])
        noise = normalize_power(self._apply_room(noise, rng))
        snr_db = low + (high - low) * rng.sample_uniform(0, 1, 1) ** 1.3
        is_noisy = rng.sample_bernoulli(config.noise_probability, 1)
        # The next row is the competing voice. Near 0 dB the label is ambiguous from audio alone,
        # so the network learns to keep both hypotheses for the lips to decide between.
        has_interferer = rng.sample_bernoulli(config.interferer_probability, 1)
        has_interferer &= has_speech & has_speech.roll(1, 0)
        noise = torch.where(has_interferer, speech.roll(1, 0), noise)
        interferer_snr_db = -3 + 20 * rng.sample_uniform(0, 1, 1).square()
        snr_db = torch.where(has_interferer, interferer_snr_db, snr_db)
        is_noisy |= has_interferer
        mixture = speech + noise * (_convert_db_to_amplitude(-snr_db) * is_noisy)
        snr_db = torch.where(
            is_noisy, torch.where(has_speech, snr_db, _NO_SPEECH_SNR_DB), CLEAN_SNR_DB
        )
        return mixture, snr_db

    def _add_bursts(self, mixture: Tensor, is_speech: Tensor, rng: RowRandom) -> Tensor:
        """Add a tone or a sound event, up to 40 dB above the speech, during silence."""
        length, frame_count = mixture.shape[1], is_speech.shape[1]
        phases = torch.arange(length, device=rng.device) * (2 * math.pi / SAMPLE_RATE)
        first, second = (
            (phases * rng.sample_uniform(math.log(300), math.log(3500), 1).exp()).sin()
            for _ in range(2)
        )
        tones = normalize_power(first + second * rng.sample_bernoulli(0.4, 1))
        is_tone = rng.sample_bernoulli(0.45, 1)
        bursts = torch.where(is_tone, tones, self._noise_bank.sample_events(rng, length))
        is_leading = (is_speech.cumsum(1) == 0) & rng.sample_bernoulli(0.6, 1)
        gates = (rng.sample_spans(frame_count, 4, 30, 2) | is_leading) & ~is_speech
        gains = _convert_db_to_amplitude(rng.sample_uniform(-10, 25, 1) + 15 * is_tone)
        gains = gates * gains * rng.sample_bernoulli(self._config.burst_probability, 1)
        return torch.addcmul(mixture, bursts, gains.repeat_interleave(SAMPLES_PER_FRAME, 1))

    def _apply_channel(self, mixture: Tensor, rng: RowRandom) -> Tensor:
        """Return mel power after clipping, coloration, band limits, codec noise and warping."""
        limits = mixture.std(1, keepdim=True) * (2 + 1e3 * rng.sample_bernoulli(0.93, 1))
        spectra = compute_power_spectra(mixture.clamp(-limits, limits))
        frequencies = torch.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE, device=rng.device)
        is_telephone = rng.sample_bernoulli(self._config.telephone_probability, 1)
        upper = torch.where(
            is_telephone, rng.sample_uniform(3300, 3950, 1), rng.sample_uniform(4500, 20000, 1)
        )
        lower = rng.sample_uniform(80, 400, 1) * rng.sample_bernoulli(0.25, 1)
        stopband = ((frequencies - upper) / rng.sample_uniform(200, 800, 1)).clamp(0, 1)
        responses_db = -stopband * rng.sample_uniform(35, 90, 1)
        responses_db -= 36 * (1 - frequencies / (lower + 1)).clamp(min=0) * (lower > 0)
        filters = self._filter_banks[rng.sample_integers(_FREQUENCY_WARP_COUNT)]
        mel_power = spectra @ (filters * _convert_db_to_amplitude(2 * responses_db)[..., None])
        colors_db = functional.interpolate(
            rng.sample_normal(4, 1, 6), filters.shape[2], mode="linear"
        )
        codec_db = torch.randn_like(mel_power) * rng.sample_uniform(-3, 2.5, 1, 1).clamp(min=0)
        return mel_power * _convert_db_to_amplitude(2 * (colors_db + codec_db))

    def _sample_gains(self, is_silent: Tensor, snr_db: Tensor, rng: RowRandom) -> Tensor:
        """Return (B, T) power gains: a level change in a pause, and a noise gate."""
        step_count = is_silent.shape[1]
        change_steps = (rng.sample_uniform(0, 1, step_count) * is_silent).argmax(1, keepdim=True)
        is_after = torch.arange(step_count, device=rng.device) >= change_steps
        changes_db = rng.sample_uniform(-35, 25, 1)
        changes_db *= rng.sample_bernoulli(self._config.level_step_probability, 1)
        is_gated = is_silent & (snr_db == CLEAN_SNR_DB) & rng.sample_bernoulli(0.15, 1)
        gate_gains = torch.where(is_gated, 1e-3 * rng.sample_bernoulli(0.5, 1), 1)
        return _convert_db_to_amplitude(2 * changes_db * is_after) * gate_gains


def _convert_db_to_amplitude(decibels: Tensor) -> Tensor:
    return (decibels * (math.log(10) / 20)).exp()


def _warp_filters(filters: FloatArray, warp: float) -> FloatArray:
    """Scale frequencies by `warp` (Jaitly and Hinton 2013), with the Nyquist frequency fixed."""
    bins = np.arange(len(filters))
    knee, last = 0.7 * bins[-1], bins[-1]
    positions = np.interp(bins, [0, knee, last], [0, knee * warp, last])
    return np.stack([np.interp(positions, bins, band) for band in filters.T], 1)
