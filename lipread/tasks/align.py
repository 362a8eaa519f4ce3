"""The `align` task: the times of the words, phones and visemes of a known text."""

import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence

from lipread.core.constants import STEP_RATE
from lipread.core.results import Alignment, Span
from lipread.core.types import Seconds
from lipread.core.warnings import ResultWarning
from lipread.decoding.arcs import create_arc_builder
from lipread.decoding.forced_alignment import ForcedAligner, ForcedAlignment
from lipread.decoding.graph import GrammarType
from lipread.inference.frame_decoder import StreamSummary
from lipread.inference.model import Model, ModelSource, load_model
from lipread.inference.offline import ClipSource, collect_scores
from lipread.inference.options import InputOptions
from lipread.inference.score_collector import CollectedScores
from lipread.media.source import MediaSource
from lipread.text.dictionary import format_pronunciation_hint
from lipread.text.units import SILENCE_PHONE
from lipread.text.visemes import VisemeSet, get_viseme_set

MAX_ALIGNMENT_SECONDS = 300.0
_POOR_FIT_WARNING = ResultWarning(
    "poor_text_fit", "the text fits poorly; it may differ from the speech"
)
PRONUNCIATION_HINT = format_pronunciation_hint('pronunciations={{"{}": "PHONES"}}')


def align(
    path: MediaSource,
    text: str,
    *,
    set: str = "oculus",
    pronunciations: Mapping[str, str] | None = None,
    mode: str = "auto",
    face: int | None = None,
    mouth_width: float | None = None,
    frame_rate: float | None = None,
    audio_track: int | None = None,
    audio_channel: int | None = None,
    profile: str | os.PathLike[str] | None = None,
    model: ModelSource = None,
) -> Alignment:
    """Return the times of the words, phones and visemes of the English `text`.

    `pronunciations` maps words outside the dictionary to ARPAbet phones. The other options are
    those of `visemes`.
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
    aligner = ForcedAligner(text, pronunciations or {}, PRONUNCIATION_HINT)
    return align_clip(path, load_model(model), options, aligner, set)


def align_clip(
    source: ClipSource, model: Model, options: InputOptions, aligner: ForcedAligner, set_name: str
) -> Alignment:
    viseme_set = get_viseme_set(set_name)
    collected = collect_scores(
        source, model, options, task_name="alignment", max_duration=MAX_ALIGNMENT_SECONDS
    )
    alignment, summary = align_scores(collected, aligner)

    def create_span(start_step: int, end_step: int, value: str) -> Span:
        start, end = (min(step / STEP_RATE, summary.duration) for step in (start_step, end_step))
        return Span(start, end, value)

    phones = tuple(
        create_span(phone.start_step, phone.end_step, phone.phone) for phone in alignment.phones
    )
    return Alignment(
        duration=summary.duration,
        words=tuple(
            create_span(word.start_step, word.end_step, word.word) for word in alignment.words
        ),
        phones=phones,
        visemes=_convert_to_visemes(phones, summary.duration, viseme_set),
        used=summary.modalities,
        warnings=summary.warnings,
        complete=summary.complete,
    )


def align_scores(
    collected: CollectedScores, aligner: ForcedAligner
) -> tuple[ForcedAlignment, StreamSummary]:
    """Return the alignment of a whole clip, and its summary with a warning for a poor fit."""
    # The constrained prior scale can be low, which extends words into the silence around them.
    scores, summary = collected.get_emission_scores(GrammarType.OPEN), collected.summary
    alignment = aligner.align(scores, create_arc_builder(collected.sessions))
    if not alignment.is_good_fit:
        summary = dataclasses.replace(summary, warnings=(*summary.warnings, _POOR_FIT_WARNING))
    return alignment, summary


def _convert_to_visemes(
    phones: Sequence[Span], duration: Seconds, viseme_set: VisemeSet
) -> tuple[Span, ...]:
    """Return contiguous viseme spans from 0 to `duration`, with the rest shape between words."""
    boundaries = {0.0, duration, *(time for phone in phones for time in (phone.start, phone.end))}
    phone_by_start = {phone.start: phone.value for phone in phones}
    spans: list[Span] = []
    for start, end in itertools.pairwise(sorted(boundaries)):
        viseme = viseme_set.viseme_by_phone[phone_by_start.get(start, SILENCE_PHONE)]
        continues_previous = spans and spans[-1].value == viseme
        spans.append(Span(spans.pop().start if continues_previous else start, end, viseme))
    return tuple(spans)
