"""Extracting a profile's speech and phrase samples from a clip."""

import numpy as np

from lipread.core.constants import FRAME_RATE, STEPS_PER_FRAME
from lipread.core.errors import CorpusError, MediaError
from lipread.core.types import Seconds
from lipread.decoding.forced_alignment import ForcedAligner
from lipread.decoding.grammars import MAX_LENGTH
from lipread.inference.challenge_scoring import ChallengeScorer
from lipread.inference.model import Model
from lipread.inference.offline import ClipSource, collect_scores
from lipread.inference.options import InputOptions
from lipread.inference.profile import EnrollmentSample
from lipread.inference.score_collector import CollectedScores
from lipread.tasks.align import align_scores
from lipread.tasks.verify import detect_voice, recognize_digits
from lipread.text.lexicon import DIGITS
from lipread.text.normalization import extract_digits
from lipread.text.units import SILENCE_UNIT

MAX_ENROLLMENT_SECONDS = 120.0  # per clip
MAX_PHRASE_SECONDS = 6.0
_MIN_PHRASE_FRAMES = 3
_MIN_SPEECH_VISIBILITY = 0.5  # the fraction of the speech in which the mouth is visible
_MIN_PHRASE_VISIBILITY = 0.8
# Below verification's threshold, because the speakers who need a profile are recognized worst.
_MIN_AUDIO_SCORE = 0.2
_MIN_LIP_SCORE = 0.3


def create_speech_sample(
    source: ClipSource, text: str, model: Model, options: InputOptions
) -> EnrollmentSample:
    """Return a sample to adapt to. Raises `CorpusError` if the speech differs from `text`."""
    aligner = ForcedAligner(text, {}, "enroll such a word with --phrases")
    collected = _collect_complete_clip(source, model, options)
    frames = collected.frames
    alignment, _ = align_scores(collected, aligner)
    _check_digits(collected, aligner.words)
    if not alignment.is_good_fit:
        raise CorpusError("its speech does not match its text")
    unit_ids = alignment.get_unit_ids(len(frames))
    if frames.visual.present[unit_ids != SILENCE_UNIT].mean() < _MIN_SPEECH_VISIBILITY:
        raise MediaError("the mouth was not visible during the speech")
    visibility_mask = frames.visual.present[::STEPS_PER_FRAME]
    arrays = {
        "motion": frames.visual.motion[::STEPS_PER_FRAME][visibility_mask],
        "units": unit_ids.reshape(-1, STEPS_PER_FRAME)[visibility_mask],
    }
    return EnrollmentSample("speech", " ".join(aligner.words), arrays)


def create_phrase_sample(
    source: ClipSource,
    text: str,
    model: Model,
    options: InputOptions,
    span: tuple[Seconds, Seconds] | None = None,
) -> EnrollmentSample:
    """Return a phrase template, trimmed to `span`, else to the voice, else to the lip motion."""
    label = " ".join(text.split())
    if not label:
        raise CorpusError("it has no label")
    collected = _collect_complete_clip(source, model, options)
    visual, audio = collected.frames.visual, collected.frames.audio
    voice_mask = audio.detect_speech()[::STEPS_PER_FRAME]
    has_voice = voice_mask.sum() >= _MIN_PHRASE_FRAMES and not collected.summary.is_unvoiced
    if span:
        speech_frames = np.arange(len(voice_mask))[slice(*(round(t * FRAME_RATE) for t in span))]
    else:
        speech_mask = voice_mask if has_voice else visual.detect_speech()[::STEPS_PER_FRAME]
        speech_frames = np.flatnonzero(speech_mask)
    if len(speech_frames) < _MIN_PHRASE_FRAMES:
        raise MediaError("no voiced or mouthed speech was detected")
    phrase = slice(speech_frames[0], speech_frames[-1] + 1)
    if phrase.stop - phrase.start > MAX_PHRASE_SECONDS * FRAME_RATE:
        raise MediaError(
            f"the phrase exceeds the limit of {MAX_PHRASE_SECONDS:g} s; record one phrase per clip"
        )
    arrays = {}
    if visual.present[::STEPS_PER_FRAME][phrase].mean() > _MIN_PHRASE_VISIBILITY:
        arrays["motion"] = visual.motion[::STEPS_PER_FRAME][phrase]
    if has_voice:
        arrays["spectra"] = audio.frame_spectra[phrase]
    if not arrays:
        raise MediaError("the mouth was not visible, and no voice was detected")
    return EnrollmentSample("phrase", label, arrays)


def _collect_complete_clip(
    source: ClipSource, model: Model, options: InputOptions
) -> CollectedScores:
    collected = collect_scores(
        source, model, options, task_name="enrollment", max_duration=MAX_ENROLLMENT_SECONDS
    )
    if not collected.summary.complete:
        raise MediaError(collected.summary.warnings[0])
    return collected


def _check_digits(collected: CollectedScores, words: list[str]) -> None:
    """Reject a digit string with a wrong, missing or extra digit, which a mean score conceals."""
    if len(words) > MAX_LENGTH or set(words) - DIGITS.keys():
        return
    digits, has_voice = extract_digits(words), detect_voice(collected)
    lip_score, audio_score = ChallengeScorer(collected).score_challenge(
        digits, use_lips=not has_voice, use_audio=has_voice
    )
    if (audio_score or 0) >= _MIN_AUDIO_SCORE or (lip_score or 0) >= _MIN_LIP_SCORE:
        return
    recognized = recognize_digits(collected)
    if recognized != digits:
        raise CorpusError(
            f"expected {' '.join(digits)} but recognized {' '.join(recognized) or 'no digits'}"
        )
