"""The manifest sections that hold a model's fitted settings for adaptation and verification."""

from pydantic import Field

from lipread.core.config import ConfigModel


class AdaptationConfig(ConfigModel):
    strength: float = Field(default=25.0, ge=0)  # the scale of the log-posterior biases
    ridge: float = Field(default=0.4, gt=0)
    phone_sharing: float = Field(
        default=0.5, ge=0, le=1
    )  # the target weight of units with an equal phone


class ScoreCalibration(ConfigModel):
    """Maps a statistic to a logit. At `midpoint`, the score is the default threshold of 0.5."""

    slope: float = Field(default=0.25, gt=0)
    midpoint: float = 0.0

    def compute_logit(self, statistic: float) -> float:
        return self.slope * (statistic - self.midpoint)


class EditCalibration(ConfigModel):
    """The calibration of a digit string's score margin over each kind of single edit."""

    substitution: ScoreCalibration = ScoreCalibration()
    deletion: ScoreCalibration = ScoreCalibration()
    insertion: ScoreCalibration = ScoreCalibration()


class VerificationConfig(ConfigModel):
    audio: EditCalibration = EditCalibration()
    lips: EditCalibration = EditCalibration()  # without a voice
    fused: EditCalibration = EditCalibration()
    lip_agreement: ScoreCalibration = ScoreCalibration(slope=3.0)  # at the voice's digit times


def _create_edit_calibration(*midpoints: float) -> EditCalibration:
    edits = zip(EditCalibration.model_fields, midpoints, strict=True)
    return EditCalibration(**{edit: ScoreCalibration(midpoint=value) for edit, value in edits})


# Version 2 manifests have neither section.
VERSION_2_ADAPTATION = AdaptationConfig(strength=100.0, ridge=0.4, phone_sharing=0.5)
VERSION_2_VERIFICATION = VerificationConfig(
    audio=_create_edit_calibration(-25.0, -10.0, -6.0),
    lips=_create_edit_calibration(-25.0, -25.0, 0.0),
    fused=_create_edit_calibration(-35.0, -18.0, -12.0),
)
