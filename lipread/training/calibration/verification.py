"""Fitting a model's verification scores on the digit strings of held-out speakers."""

import string
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, get_args

import numpy as np
from sklearn.linear_model import LogisticRegression

from lipread.core.progress import logger
from lipread.inference.challenge_scoring import (
    ChallengeScorer,
    Modality,
    average_log_ratios,
    contains_speech,
    get_numerals,
)
from lipread.inference.frame_decoder import StreamSummary
from lipread.inference.score_collector import CollectedScores
from lipread.models.inference_sessions import InferenceSessions
from lipread.models.model_file import ModelFile
from lipread.models.task_config import EditCalibration, ScoreCalibration, VerificationConfig
from lipread.text.lexicon import DIGITS
from lipread.text.normalization import extract_digits
from lipread.training.calibration.examples import CalibrationExample

MIN_TRIAL_COUNT = 20  # of each class, to fit a check
_MIN_DIGIT_COUNT = 2
_DUBBED_TRIAL_COUNT = 20  # per example
_AGREEMENT_CHECK = "lip_agreement"
# The cost of a false acceptance, relative to a false rejection.
_FALSE_ACCEPT_COSTS = {"audio": 3.0, "fused": 3.0, "lips": 0.4, _AGREEMENT_CHECK: 3.0}
_REGULARIZATION = 0.002  # per unit of class weight; bounds the slope if the classes are separable


class Trial(NamedTuple):
    check: str  # a field of VerificationConfig
    edit: str  # a field of EditCalibration, or empty for the lip agreement
    statistic: float
    is_genuine: bool


def calibrate_verification(
    model_file: ModelFile, examples: Sequence[CalibrationExample]
) -> VerificationConfig:
    """Fit on those `examples` that are digit strings. The decoder settings must be final."""
    sessions, rng = InferenceSessions(model_file), np.random.default_rng(0)
    trials = (trial for example in examples for trial in generate_trials(example, sessions, rng))
    return fit_trials(trials, model_file.manifest.verification)


def generate_trials(
    example: CalibrationExample, sessions: InferenceSessions, rng: np.random.Generator
) -> Iterator[Trial]:
    """Yield the statistics of the true claim and of wrong claims, for each modality present."""
    frames, words = example.frames, example.words
    if len(words) < _MIN_DIGIT_COUNT or set(words) - DIGITS.keys():
        return
    digits = extract_digits(words)
    scorer = ChallengeScorer(CollectedScores(frames, StreamSummary(0.0, (), ()), sessions))
    has_lips, has_voice = bool(frames.visual.present.any()), contains_speech(frames.audio)
    presence: dict[Modality, bool] = {
        "audio": has_voice,
        "lips": has_lips,
        "fused": has_voice and has_lips,
    }
    wrong_claims = generate_wrong_claims(digits, rng)
    for modality in filter(presence.get, presence):
        claim = scorer.score_claim(digits, modality)
        if claim is None:
            continue
        for edit, margin in claim.margins._asdict().items():
            yield Trial(modality, edit, margin, True)
            if wrong_claim := scorer.score_claim(wrong_claims[edit], modality):
                yield Trial(modality, edit, getattr(wrong_claim.margins, edit), False)
        if modality == "audio" and has_lips:
            # Other digits at the same times are equivalent to a dub in perfect synchrony.
            log_ratios = scorer.compute_lip_log_ratios(claim.digit_words)
            numerals = get_numerals(claim.digit_words)
            yield Trial(_AGREEMENT_CHECK, "", average_log_ratios(log_ratios, numerals), True)
            for dubbed in rng.integers(10, size=(_DUBBED_TRIAL_COUNT, len(numerals))).tolist():
                if dubbed != numerals:
                    yield Trial(_AGREEMENT_CHECK, "", average_log_ratios(log_ratios, dubbed), False)


def generate_wrong_claims(digits: str, rng: np.random.Generator) -> dict[str, str]:
    """Return a claim for each field of `EditMargins`, which that edit turns into `digits`."""
    index, gap_index = rng.integers(len(digits)), rng.integers(len(digits) + 1)
    wrong_digit = rng.choice(list(string.digits.replace(digits[index], "")))
    return {
        "substitution": digits[:index] + wrong_digit + digits[index + 1 :],
        "deletion": digits[:gap_index] + str(rng.integers(10)) + digits[gap_index:],
        "insertion": digits[:index] + digits[index + 1 :],
    }


def fit_trials(trials: Iterable[Trial], current: VerificationConfig) -> VerificationConfig:
    """Fit each check. One with too few trials keeps its `current` calibration."""
    groups: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in trials:
        groups[trial.check, trial.edit].append(trial)
    unfitted_checks = set()

    def fit_check(check: str, edit: str, fallback: ScoreCalibration) -> ScoreCalibration:
        group = groups[check, edit]
        genuine_count = sum(trial.is_genuine for trial in group)
        if min(genuine_count, len(group) - genuine_count) < MIN_TRIAL_COUNT:
            unfitted_checks.add(check)
            return fallback
        return _fit_logistic(group, _FALSE_ACCEPT_COSTS[check])

    sections = {
        check: EditCalibration(
            **{edit: fit_check(check, edit, fallback) for edit, fallback in getattr(current, check)}
        )
        for check in get_args(Modality)
    }
    lip_agreement = fit_check(_AGREEMENT_CHECK, "", current.lip_agreement)
    if unfitted_checks:
        logger.info(
            "verification keeps its calibration of %s: fewer than %d held-out digit strings",
            ", ".join(sorted(unfitted_checks)),
            MIN_TRIAL_COUNT,
        )
    return VerificationConfig(**sections, lip_agreement=lip_agreement)


def _fit_logistic(trials: Sequence[Trial], false_accept_cost: float) -> ScoreCalibration:
    """Fit a logistic function whose midpoint is the Bayes threshold for `false_accept_cost`."""
    statistics = np.array([trial.statistic for trial in trials])
    is_genuine = np.array([trial.is_genuine for trial in trials])
    weights = np.where(is_genuine, 1 / is_genuine.sum(), false_accept_cost / (~is_genuine).sum())
    scale = np.abs(statistics - np.median(statistics)).mean() + 1e-9
    regression = LogisticRegression(C=1 / _REGULARIZATION)
    regression.fit(statistics[:, None] / scale, is_genuine, weights)
    slope = max(float(regression.coef_[0, 0]), 1e-3) / scale
    return ScoreCalibration(slope=slope, midpoint=-float(regression.intercept_[0]) / slope)
