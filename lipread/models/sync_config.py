"""The manifest section with the thresholds of audio-video offset correction.

They depend on how sharp a model's posteriors are. A step at which both modalities are certain of
the same speech unit adds 1 to the agreement.
"""

from pydantic import Field, PositiveFloat

from lipread.core.config import ConfigModel


class SyncConfig(ConfigModel):
    min_report_agreement: PositiveFloat = 2.0
    min_correction_agreement: PositiveFloat = 6.0
    # Of the agreement at the best offset to that at zero.
    small_offset_ratio: float = Field(default=1.1, ge=1)
    large_offset_ratio: float = Field(default=1.8, ge=1)
    # A large offset is also accepted if its lead exceeds this many square roots of its agreement.
    # Continuous speech agrees a little at every offset, which keeps the ratio low.
    large_offset_significance: PositiveFloat = 2.0
