"""Scoring augmented sequences of held-out speakers, for fitting fusion and the decoder.

The lips are nearly perfect on training speakers, so fusion fitted on those would overweight them.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from lipread.core.constants import STEPS_PER_FRAME
from lipread.core.types import FloatArray, IntArray
from lipread.models.encoder_output import AudioOutput, VisualOutput
from lipread.text.lexicon import HOMOPHONES
from lipread.training.augmentation.audio import AudioAugmenter
from lipread.training.augmentation.splicing import choose_random
from lipread.training.config import AudioAugmentationConfig, SamplerConfig
from lipread.training.data.corpora import DataPartition, WeightedClips
from lipread.training.data.packing import PackedCorpora, create_noise_bank
from lipread.training.data.sampler import SequenceBatch
from lipread.training.tasks.audio import AudioModel
from lipread.training.tasks.visual import VisualModel

_BATCH_SIZE = 8
_OFFSET_STEPS = (-4, -2, 0, 0, 0, 0, 0, 0, 0, 0, 2, 4)  # of the lips against the audio
_DROPOUT_PROBABILITY = 0.04  # that the lips are lost for a while
_UNEDITED_SPEECH = SamplerConfig(
    frame_count=112,
    spliced_fraction=0,
    single_word_fraction=0,
    silence_fraction=0,
    other_word_probabilities=(0.0,),
    join_clips=False,
    min_speed=0.6,
    speaker_exponent=0.8,
)
_DIGIT_STRINGS = _UNEDITED_SPEECH.model_copy(update={"spliced_fraction": 1})
_SINGLE_WORDS = _UNEDITED_SPEECH.model_copy(update={"single_word_fraction": 1, "frame_count": 48})
_SILENCE_AND_MIXED_WORDS = _UNEDITED_SPEECH.model_copy(
    update={"silence_fraction": 0.8, "spliced_fraction": 0.2, "other_word_probabilities": (0.4,)}
)
_SCENARIOS = (_DIGIT_STRINGS, _UNEDITED_SPEECH, _SINGLE_WORDS, _SILENCE_AND_MIXED_WORDS)
_LIGHT_NOISE = AudioAugmentationConfig(
    noise_probability=0.5,
    snr_range_db=(5, 25),
    interferer_probability=0,
    reverberation_probability=0.2,
    echo_probability=0.08,
    burst_probability=0.1,
    level_step_probability=0.05,
    telephone_probability=0.1,
    max_frequency_warp=0,
)
_HEAVY_NOISE = _LIGHT_NOISE.model_copy(
    update={"noise_probability": 1, "snr_range_db": (-13, 10), "interferer_probability": 0.2}
)
_COMPETING_VOICE = _LIGHT_NOISE.model_copy(update={"interferer_probability": 1})
_NO_VOICE = _LIGHT_NOISE.model_copy(update={"noise_probability": 1, "snr_range_db": (-40, -10)})
_NO_VOICE_PROBABILITY = 0.3  # a larger share costs accuracy against a competing voice
_OVERSAMPLED_CONDITIONS = (_COMPETING_VOICE, _NO_VOICE)
_MIXED_NOISE = _LIGHT_NOISE.model_copy(update={"noise_probability": 0.6, "snr_range_db": (-3, 25)})


class ScoredSequence(NamedTuple):
    visual: VisualOutput
    audio: AudioOutput
    labels: IntArray
    words: tuple[str, ...]
    snr_db: float  # NaN without audio
    is_oversampled: bool = False  # a rare condition that fusion needs more of; not for calibration


@torch.no_grad()
def score_held_out(
    visual_model: VisualModel,
    audio_model: AudioModel,
    data: DataPartition,
    cache_directory: Path,
    *,
    sequence_count: int,
    seed: int,
) -> list[ScoredSequence]:
    """Score `sequence_count` face sequences in several conditions, and as many voice sequences.

    A face is scored alone, in light noise, in heavy noise, with a competing voice, and sometimes
    in noise that masks its voice entirely.
    """
    torch.manual_seed(seed)
    rng, device, unit_count = (
        np.random.default_rng(seed),
        torch.device("cpu"),
        len(audio_model.units),
    )
    noise_bank, filters = create_noise_bank(data, device), audio_model.mel_filters
    sequences = []

    def iter_batches(corpora: PackedCorpora) -> Iterator[tuple[SequenceBatch, list[list[str]]]]:
        samplers = [corpora.create_sampler(config) for config in _SCENARIOS]
        for index in range(-(-sequence_count // _BATCH_SIZE)):
            yield samplers[index % len(samplers)].sample_transcribed_batch(rng, _BATCH_SIZE)

    def iter_audio(
        augmenter: AudioAugmenter, batch: SequenceBatch
    ) -> Iterator[tuple[AudioOutput, float]]:
        features, snr_db = audio_model.compute_features(augmenter, batch)
        log_posteriors, normalized_snr = audio_model.network(features)
        present = features[..., 0].numpy()
        for index, step_count in enumerate(_count_steps(batch)):
            flags = present[index, :step_count]
            output = dataclasses.replace(
                AudioOutput.create_missing(0.0, step_count, unit_count),
                present=flags > 0,
                log_posteriors=log_posteriors[index, :step_count].numpy() * flags[:, None],
                normalized_snr=normalized_snr[index, :step_count].numpy() * flags,
            )
            yield output, snr_db[index].item()

    faces = PackedCorpora(
        data.faces, visual_model.units, cache_directory, video_variants=2, audio=True
    )
    augmenters = {
        config: AudioAugmenter(faces.dataset, noise_bank, filters, config, device)
        for config in (_LIGHT_NOISE, _HEAVY_NOISE, *_OVERSAMPLED_CONDITIONS)
    }
    for batch, transcripts in iter_batches(faces):
        scores = visual_model.score_batch(faces.dataset, batch).numpy()
        visibility = batch.visibility_mask.numpy().repeat(STEPS_PER_FRAME, 1)
        conditions = {c: list(iter_audio(augmenter, batch)) for c, augmenter in augmenters.items()}
        for index, step_count in enumerate(_count_steps(batch)):
            steps = index, slice(step_count)
            labels, words = batch.labels.numpy()[steps], tuple(transcripts[index])
            visual = _create_visual_output(scores[steps], visibility[steps])
            silence = AudioOutput.create_missing(0.0, step_count, unit_count)
            sequences.append(ScoredSequence(visual, silence, labels, words, np.nan))
            for config, outputs in conditions.items():
                if config is _NO_VOICE and rng.random() > _NO_VOICE_PROBABILITY:
                    continue
                (audio, snr_db), lips = outputs[index], _perturb_lips(visual, rng)
                is_oversampled = config in _OVERSAMPLED_CONDITIONS
                sequences.append(ScoredSequence(lips, audio, labels, words, snr_db, is_oversampled))
    voices = PackedCorpora(_select_voices(data), audio_model.units, cache_directory, audio=True)
    augmenter = AudioAugmenter(voices.dataset, noise_bank, filters, _MIXED_NOISE, device)
    for batch, transcripts in iter_batches(voices):
        for index, (audio, snr_db) in enumerate(iter_audio(augmenter, batch)):
            visual = VisualOutput.create_missing(0.0, len(audio), unit_count)
            labels = batch.labels.numpy()[index, : len(audio)]
            sequences.append(
                ScoredSequence(visual, audio, labels, tuple(transcripts[index]), snr_db)
            )
    return [sequence for sequence in sequences if HOMOPHONES.keys().isdisjoint(sequence.words)]


def _select_voices(data: DataPartition) -> list[WeightedClips]:
    """Return the held-out voices, or the faces' clips if none has audio."""
    return [*(data.voices if any(clips for clips, _ in data.voices) else data.faces)]


def _count_steps(batch: SequenceBatch) -> list[int]:
    return (batch.frame_mask.sum(1) * STEPS_PER_FRAME).tolist()


def _create_visual_output(log_posteriors: FloatArray, present: FloatArray) -> VisualOutput:
    missing = VisualOutput.create_missing(0.0, *log_posteriors.shape)
    return dataclasses.replace(
        missing, present=present, log_posteriors=log_posteriors * present[:, None]
    )


def _perturb_lips(visual: VisualOutput, rng: np.random.Generator) -> VisualOutput:
    """Offset the lips from the audio, as cameras do, and sometimes hide them for a while."""
    steps = (np.arange(len(visual)) + choose_random(_OFFSET_STEPS, rng)).clip(0, len(visual) - 1)
    present = visual.present[steps]
    if rng.random() < _DROPOUT_PROBABILITY:
        start, length = STEPS_PER_FRAME * rng.integers((0, 2), (len(visual) // STEPS_PER_FRAME, 20))
        present[start : start + length] = False
    return _create_visual_output(visual.log_posteriors[steps], present)
