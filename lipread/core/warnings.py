"""Warnings that results carry: a message for people and a stable code for programs."""

from typing import Any, Literal, Self, TypeAlias

WarningCode: TypeAlias = Literal[
    # Input
    "incomplete_file",
    "late_input",
    "dropped_frames",
    "out_of_sync",
    "silent_audio",
    "no_voice",
    # Face
    "no_face",
    "mouth_covered",
    "face_too_small",
    "face_turned",
    "face_too_dark",
    # Decoding
    "low_confidence",
    "length_mismatch",
    "grammar_mismatch",
    "digit_rejected",
    "skipped_speech",
    "untrained_words",
    # Tasks
    "poor_text_fit",
    "missing_digit_examples",
    "too_few_examples",
    "unknown_speaker",
    "missing_profile",
    "closed_set_assumed",
    "lips_unused",
    # Training
    "unlabeled_clips",
    "model_not_evaluated",
    "accuracy_regression",
]


class ResultWarning(str):
    """A warning message with a `code`. Messages may change between releases; codes do not."""

    code: WarningCode

    def __new__(cls, code: WarningCode, message: str) -> Self:
        warning = super().__new__(cls, message)
        warning.code = code
        return warning

    def __reduce__(self) -> tuple[type[Self], tuple[WarningCode, str]]:
        return type(self), (self.code, str(self))

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: object, handler: Any) -> Any:
        """Let pydantic validate and document a warning as a string."""
        return handler(str)
