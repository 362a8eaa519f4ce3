"""Scoring a digit challenge against the fused frames of one clip, modality by modality."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from lipread.core.types import FloatArray
from lipread.decoding.arcs import create_arc_builder
from lipread.decoding.confidence import convert_logit_to_confidence
from lipread.decoding.digit_verification import (
    ClaimScores,
    EditMargins,
    compute_digit_log_ratios,
    score_claim,
)
from lipread.decoding.graph import GrammarType
from lipread.decoding.viterbi import WordHypothesis
from lipread.inference.score_collector import CollectedScores
from lipread.models.encoder_output import EncoderOutput
from lipread.models.task_config import EditCalibration
from lipread.text.lexicon import DIGITS

Modality: TypeAlias = Literal["lips", "audio", "fused"]

_MIN_SPEECH_STEPS = 5  # shorter than any digit


class ModalityScores(NamedTuple):
    """Calibrated scores from 0 to 1. That of a modality which was not scored is None."""

    lips: float | None
    audio: float | None


class ChallengeScorer:
    """Scores any number of challenges against one clip."""

    def __init__(self, collected: CollectedScores) -> None:
        self._config = collected.sessions.manifest.verification
        self._builder = create_arc_builder(collected.sessions)
        self._get_emission_scores = functools.cache(
            functools.partial(collected.get_emission_scores, GrammarType.EXPECTED)
        )

    def score_challenge(self, digits: str, *, use_lips: bool, use_audio: bool) -> ModalityScores:
        """Score the digits. With audio, the lips must show each digit while it is voiced."""
        config = self._config
        audio_claim = self.score_claim(digits, "audio") if use_audio else None
        audio_score = _calibrate_claim(audio_claim, config.audio)
        if audio_claim is None or not use_lips:
            lip_claim = self.score_claim(digits, "lips") if use_lips else None
            return ModalityScores(
                _calibrate_claim(lip_claim, config.lips) if use_lips else None,
                audio_score if use_audio else None,
            )
        words = audio_claim.digit_words
        agreement = average_log_ratios(self.compute_lip_log_ratios(words), get_numerals(words))
        agreement_score = convert_logit_to_confidence(config.lip_agreement.compute_logit(agreement))
        # The fused scores detect single edits best, so they decide. If they reject digits that the
        # voice alone supports, the cause is in the lips, and only the lips' score shows it.
        fused_score = _calibrate_claim(self.score_claim(digits, "fused"), config.fused)
        return ModalityScores(min(agreement_score, fused_score), max(audio_score, fused_score))

    def score_claim(self, digits: str, modality: Modality) -> ClaimScores | None:
        scores = self._get_emission_scores(None if modality == "fused" else modality)
        return score_claim(scores, digits, self._builder)

    def compute_lip_log_ratios(self, words: Sequence[WordHypothesis]) -> FloatArray:
        """Return the lips' (words, 10) support for each digit at the time of each word."""
        return compute_digit_log_ratios(self._get_emission_scores("lips"), words, self._builder)


def contains_speech(output: EncoderOutput) -> bool:
    return bool(output.detect_speech().sum() >= _MIN_SPEECH_STEPS)


def get_numerals(words: Sequence[WordHypothesis]) -> list[int]:
    return [int(DIGITS[word.word]) for word in words]


def average_log_ratios(log_ratios: FloatArray, numerals: Sequence[int]) -> float:
    """Return the lip agreement: the mean of (words, 10) `log_ratios` at the claimed `numerals`."""
    return float(log_ratios[np.arange(len(numerals)), numerals].mean())


def _calibrate_claim(claim: ClaimScores | None, calibration: EditCalibration) -> float:
    """Return the score of the kind of edit that the claim is least certain to beat."""
    if claim is None:
        return 0.0
    logits = (
        getattr(calibration, edit).compute_logit(margin)
        for edit, margin in zip(EditMargins._fields, claim.margins, strict=True)
    )
    return convert_logit_to_confidence(min(logits))
