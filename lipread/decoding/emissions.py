"""Conversion of fused scores to the emission scores that the search reads."""

import numpy as np

from lipread.core.types import FloatArray
from lipread.decoding.graph import AUDIO_BONUS_COLUMN, FILLER_COLUMN, GrammarType
from lipread.models.decoder_config import ConditionConfig, DecoderConfig
from lipread.models.fusion import CONDITIONS, FusedFrames
from lipread.text.units import SHARED_UNITS, SILENCE_UNIT

# Without any modality, silence wins by this margin: small, so that a word survives a lost frame.
_NO_INPUT_MARGIN = 0.5
_NO_INPUT_CONFIG = ConditionConfig(
    filler_penalty=_NO_INPUT_MARGIN, prior_scale=0.0, constrained_prior_scale=0.0
)
_LIPS_ONLY_BONUS = -10.0  # excludes the words that require audio


def get_condition_config(config: DecoderConfig, condition_id: int) -> ConditionConfig:
    """Return the settings for an index into CONDITIONS."""
    return (_NO_INPUT_CONFIG, config.audio, config.lips, config.both)[condition_id]


def compute_emission_scores(
    frames: FusedFrames, log_prior: FloatArray, config: DecoderConfig, grammar_type: GrammarType
) -> FloatArray:
    """Return (T, units + 2) scores: the units, FILLER_COLUMN and AUDIO_BONUS_COLUMN.

    The scores are relative to the better of silence and filler at each step, so the sum along a
    word's states is its log-likelihood ratio against that background.
    """
    is_open = grammar_type == GrammarType.OPEN
    parameters = [
        (
            condition.acoustic_scale,
            condition.filler_penalty,
            condition.prior_scale if is_open else condition.constrained_prior_scale,
        )
        for condition in (_NO_INPUT_CONFIG, config.audio, config.lips, config.both)
    ]
    condition_ids = frames.condition_ids
    acoustic_scales, filler_penalties, prior_scales = np.array(parameters)[condition_ids].T

    emissions = np.empty((len(frames), len(log_prior) + 2))
    scores, unit_scores = emissions[:, :AUDIO_BONUS_COLUMN], emissions[:, :FILLER_COLUMN]
    np.add(frames.scores, prior_scales[:, None] * log_prior, out=unit_scores)
    unit_scores[:, SILENCE_UNIT] += _NO_INPUT_MARGIN * (condition_ids == 0)
    emissions[:, FILLER_COLUMN] = unit_scores[:, SHARED_UNITS].max(1) - filler_penalties
    scores *= acoustic_scales[:, None]
    scores -= np.maximum(emissions[:, SILENCE_UNIT], emissions[:, FILLER_COLUMN])[:, None]

    normalized_snr = np.where(frames.audio.present, frames.audio.normalized_snr, -1.0)
    bonuses = config.noisy_audio_bonus, config.clean_audio_bonus
    audio_bonus = np.interp(normalized_snr, config.audio_bonus_snrs, bonuses)
    audio_bonus[condition_ids == CONDITIONS.index("lips")] = _LIPS_ONLY_BONUS
    emissions[:, AUDIO_BONUS_COLUMN] = audio_bonus
    return emissions
