"""The decoder settings that are fitted to a model and stored in its manifest.

Costs are negative log scores, in the units of the emission scores after `acoustic_scale`. The
features that the logistic weights apply to are defined in decoding/confidence.py.
"""

from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias

from pydantic import Field, PositiveFloat

from lipread.core.config import ConfigModel

WORD_FEATURE_COUNT = 10
SEGMENT_FEATURE_COUNT = 8
WordWeights: TypeAlias = Annotated[
    tuple[float, ...], Field(min_length=WORD_FEATURE_COUNT, max_length=WORD_FEATURE_COUNT)
]
SegmentWeights: TypeAlias = Annotated[
    tuple[float, ...], Field(min_length=SEGMENT_FEATURE_COUNT, max_length=SEGMENT_FEATURE_COUNT)
]
_DEFAULT_WORD_WEIGHTS = (-2.5, 0.9, 0.8, *[0.0] * (WORD_FEATURE_COUNT - 3))


class GraphCosts(ConfigModel):
    """The costs and minimum durations on the arcs of the decoding graphs."""

    begin: float = Field(default=8.0, ge=0)  # of starting a number or a sentence
    word: float = 2.0
    expected_digit: float = 1.0  # added to `word` under a length constraint
    oh: float = 1.5  # added for "oh" and "nought", which resemble parts of many other words
    repeat_word: float = 3.0  # "double" or "triple"
    number_word: float = 3.0  # such as "fifteen"
    filler_entry: float = 2.0
    expected_filler_step: float = 0.5  # per step of filler, if the grammar expects words
    pause_step: float = 0.1  # per step of silence inside a number
    grid_pause: float = 5.0  # per pause inside a GRID sentence
    min_word_steps: int = Field(default=8, ge=1, le=50)  # prevents a transient from matching


class SegmentConfig(ConfigModel):
    """The calibration of whole numbers or sentences under one kind of grammar."""

    confidence_weights: SegmentWeights = (-0.5, 1.0, 0.8, 0.0, 0.0, -0.3, 0.3, -0.7)
    # Of the probability that the speech does not fit the length or the grammar.
    mismatch_weights: SegmentWeights = (0.0, -1.0, 0.0, 0.0, 0.0, 0.0, -0.8, 1.5)
    mismatch_warning_threshold: float = 0.5
    mismatch_rejection_threshold: float = 0.9


class ConditionConfig(ConfigModel):
    """The settings for one combination of present modalities."""

    acoustic_scale: PositiveFloat = 1.0  # of the emission scores, relative to the graph costs
    filler_penalty: float = 0.7  # a step of filler scores this much below the best shared unit
    prior_scale: float = 0.75  # of the units' log prior: 0 for likelihoods, 1 for posteriors
    constrained_prior_scale: float = 0.5  # replaces `prior_scale` under a length or a grammar
    # By GrammarType: open, expected, closed.
    word_confidence_weights: tuple[WordWeights, WordWeights, WordWeights] = (
        _DEFAULT_WORD_WEIGHTS,
    ) * 3
    min_isolated_confidence: float = 0.5  # of a word that starts a number
    min_adjacent_confidence: float = 0.1  # of a word next to an accepted one
    min_snr_db: float | None = None  # of a word that starts a number
    min_segment_confidence: float = 0.85  # the default of the min_confidence option
    number: SegmentConfig = SegmentConfig()  # under the default grammar
    length: SegmentConfig = SegmentConfig()  # under a length constraint
    sentence: SegmentConfig = SegmentConfig()  # under a grammar file


class DecoderConfig(ConfigModel):
    # Without the lips, noise that is louder than any speech can match a digit, and nothing
    # reveals a short digit that the search dropped.
    audio: ConditionConfig = ConditionConfig(min_snr_db=0.0, min_segment_confidence=0.88)
    lips: ConditionConfig = ConditionConfig()
    both: ConditionConfig = ConditionConfig()
    costs: GraphCosts = GraphCosts()
    # The score per step of a word that only audio can distinguish from other speech. It is
    # interpolated between these two values, at the two normalized SNRs.
    noisy_audio_bonus: float = -0.5
    clean_audio_bonus: float = 0.0
    audio_bonus_snrs: tuple[float, float] = (-0.5, 0.3)


def convert_v2_tunings(tunings: Mapping[str, Mapping[str, Any]]) -> DecoderConfig:
    """Convert a version 2 manifest's "tunings". Its graph costs are the defaults."""
    conditions = {}
    for condition in ("audio", "lips", "both"):
        tuning = tunings[condition]
        # Version 2 has the first three word features, for each of the three grammar types.
        weights, padding = tuning["confidence"], [0.0] * (WORD_FEATURE_COUNT - 3)
        # The generic mismatch weights overstate the evidence from these models' lips.
        segment_config = {"mismatch_rejection_threshold": 0.995} if condition == "lips" else {}
        conditions[condition] = {
            "acoustic_scale": tuning["scale"],
            "filler_penalty": tuning["filler"],
            "prior_scale": tuning["lean"],
            "constrained_prior_scale": min(tuning["lean"], 0.5),
            "word_confidence_weights": [
                [*group, *padding] for group in (weights[:3], weights[3:6], weights[6:])
            ],
            "min_snr_db": 0.0 if condition == "audio" else None,
            "length": segment_config,
            "sentence": segment_config,
        }
    return DecoderConfig.model_validate(
        {**conditions, "noisy_audio_bonus": -1.5, "clean_audio_bonus": 0.7}
    )
