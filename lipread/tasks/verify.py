"""The `verify` task: whether the face in a clip says a challenge's digits."""

import os
import secrets
import string
from numbers import Real
from typing import Literal, TypeAlias

from lipread.core.errors import UsageError
from lipread.core.results import Verdict
from lipread.core.warnings import ResultWarning
from lipread.decoding.grammars import MAX_LENGTH
from lipread.inference.challenge_scoring import ChallengeScorer, contains_speech
from lipread.inference.model import Model, ModelSource, load_model
from lipread.inference.offline import ClipSource, collect_scores
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.score_collector import CollectedScores
from lipread.inference.word_decoder import WordDecoder
from lipread.media.source import MediaSource
from lipread.text.lexicon import DIGITS
from lipread.text.normalization import extract_digits, tokenize_text

RejectionReason: TypeAlias = Literal[
    "incomplete_file",
    "no_face",
    "multiple_faces",
    "no_voice",
    "no_lip_motion",
    "out_of_sync",
    "digits_mismatch",
    "lips_mismatch",
]

MAX_VERIFICATION_SECONDS = 60.0
DEFAULT_THRESHOLD = 0.5
_MAX_AV_OFFSET_SECONDS = 0.5  # at a larger offset, the lips could be showing the next digit
_MAX_MULTI_FACE_FRAMES = 4  # tolerates a transient false detection
_NO_VOICE_WARNING = ResultWarning(
    "no_voice", "no voice was detected; to verify the lips alone, use lips mode"
)


class Challenge:
    """A validated digit string, and the score that each modality must reach."""

    def __init__(self, digits: str, threshold: float = DEFAULT_THRESHOLD) -> None:
        words = tokenize_text(digits) if isinstance(digits, str) else []
        if not 1 <= len(words) <= MAX_LENGTH or set(words) - DIGITS.keys():
            raise UsageError(f"digits must be a string of 1 to {MAX_LENGTH} digits, such as '4719'")
        if not isinstance(threshold, Real) or not 0 < threshold < 1:
            raise UsageError(f"threshold must be above 0 and below 1, got {threshold!r}")
        self.digits: str = extract_digits(words)
        self.threshold: float = threshold


def generate_challenge(length: int = 6) -> str:
    """Return `length` digits from the operating system's secure random source."""
    if type(length) is not int or not 1 <= length <= MAX_LENGTH:
        raise UsageError(f"length must be an integer from 1 to {MAX_LENGTH}, got {length!r}")
    return "".join(secrets.choice(string.digits) for _ in range(length))


def verify(
    path: MediaSource,
    digits: str,
    *,
    threshold: float = DEFAULT_THRESHOLD,
    mode: str = "auto",
    face: int | None = None,
    mouth_width: float | None = None,
    frame_rate: float | None = None,
    audio_track: int | None = None,
    audio_channel: int | None = None,
    profile: str | os.PathLike[str] | None = None,
    model: ModelSource = None,
) -> Verdict:
    """Check whether the face in a clip says exactly `digits`. This does not detect deepfakes.

    The voice and the lips must each score at least `threshold`; `mode` "lips" or "audio" requires
    only that one. The verdict is true only for a match. The other options are those of
    `transcribe`.
    """
    options = InputOptions(
        mode=mode,
        face=face,
        mouth_width=mouth_width,
        frame_rate=frame_rate,
        audio_track=audio_track,
        audio_channel=audio_channel,
        profile=profile,
    )
    return verify_clip(path, load_model(model), options, Challenge(digits, threshold))


def verify_clip(
    source: ClipSource, model: Model, options: InputOptions, challenge: Challenge
) -> Verdict:
    collected = collect_scores(
        source, model, options, task_name="verification", max_duration=MAX_VERIFICATION_SECONDS
    )
    return verify_scores(collected, options, challenge)


def verify_scores(
    collected: CollectedScores, options: InputOptions, challenge: Challenge
) -> Verdict:
    """Return the verdict for scores that were collected with `options`."""
    frames, summary = collected.frames, collected.summary
    has_lips, has_voice = "lips" in summary.modalities, detect_voice(collected)
    scores = ChallengeScorer(collected).score_challenge(
        challenge.digits, use_lips=has_lips, use_audio=has_voice
    )
    lips_move = contains_speech(frames.visual)
    lips_differ = lips_move and scores.lips is not None and scores.lips < challenge.threshold
    av_offset = abs(summary.av_offset or 0.0) if summary.is_resynchronized else 0.0
    failures: dict[RejectionReason, bool] = {
        "incomplete_file": not summary.complete,
        "no_face": options.reads_lips and not has_lips,
        "multiple_faces": summary.multi_face_frame_count > _MAX_MULTI_FACE_FRAMES,
        "no_voice": options.reads_audio and not has_voice,
        "no_lip_motion": has_lips and not lips_move,
        "out_of_sync": av_offset > _MAX_AV_OFFSET_SECONDS,
        "digits_mismatch": (
            lips_differ if scores.audio is None else scores.audio < challenge.threshold
        ),
        "lips_mismatch": lips_differ,
    }
    reasons = tuple(reason for reason, has_failed in failures.items() if has_failed)
    return Verdict(
        match=not reasons,
        lips=scores.lips,
        audio=scores.audio,
        offset=summary.av_offset,
        warnings=summary.warnings + ((_NO_VOICE_WARNING,) if "no_voice" in reasons else ()),
        complete=summary.complete,
        rejection_reasons=reasons,
        recognized_digits=recognize_digits(collected),
    )


def detect_voice(collected: CollectedScores) -> bool:
    """Return whether the clip's audio holds speech, and not only noise or silence."""
    return contains_speech(collected.frames.audio) and not collected.summary.is_unvoiced


def recognize_digits(collected: CollectedScores) -> str:
    """Decode the clip with the default grammar: from the voice if it has one, else the lips."""
    modality = "audio" if detect_voice(collected) else "lips"
    decoder = WordDecoder(collected.sessions, DecodingOptions())
    decoder.push(collected.sessions.fusion.fuse_single_modality(collected.frames, modality))
    decoder.get_events(is_final=True)
    return decoder.get_result(collected.summary).digits
