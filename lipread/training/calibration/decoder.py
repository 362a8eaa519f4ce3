"""Fits all of a model's decoder settings on held-out speakers."""

from collections.abc import Sequence

from lipread.models.decoder_config import DecoderConfig
from lipread.models.model_file import ModelFile
from lipread.training.calibration.costs import fit_decoder_costs
from lipread.training.calibration.examples import (
    FITTED_CONDITIONS,
    CalibrationExample,
    select_examples,
)
from lipread.training.calibration.segments import fit_segment_settings

__all__ = ["CalibrationExample", "calibrate_decoder"]

DEFAULT_MAX_STEPS = 240_000  # per condition: 80 minutes, which take about 15 CPU-minutes to fit


def calibrate_decoder(
    model_file: ModelFile,
    examples: Sequence[CalibrationExample],
    *,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> DecoderConfig:
    """Return fitted settings, starting from those in the model's manifest.

    `examples` should cover each condition (audio, lips, both) with digit strings, single digits,
    GRID sentences, other speech and non-speech, clean and noisy; and the audio conditions with
    number words. At most `max_steps` steps per condition are used, which bounds the time. Settings
    for which there are no examples keep their defaults. The result is deterministic.
    """
    examples_by_condition = {
        condition: select_examples(
            [example for example in examples if example.condition == condition], max_steps
        )
        for condition in FITTED_CONDITIONS
    }
    selected = [example for group in examples_by_condition.values() for example in group]
    config = fit_decoder_costs(model_file, selected)
    for condition, group in examples_by_condition.items():
        config = fit_segment_settings(model_file, config, condition, group, max_steps)
    return DecoderConfig.model_validate(config.model_dump())
