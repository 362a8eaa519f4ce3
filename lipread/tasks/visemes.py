"""The `visemes` task: timed mouth shapes for a clip."""

import os
from collections.abc import Mapping

from lipread.core.constants import FRAME_RATE
from lipread.core.results import Visemes
from lipread.decoding.forced_alignment import ForcedAligner
from lipread.inference.model import Model, ModelSource, load_model
from lipread.inference.offline import ClipSource, collect_scores, run_offline
from lipread.inference.options import InputOptions
from lipread.inference.viseme_decoder import VisemeDecoder
from lipread.media.source import MediaSource
from lipread.tasks.align import MAX_ALIGNMENT_SECONDS, PRONUNCIATION_HINT, align_scores
from lipread.text.visemes import get_viseme_set


def visemes(
    path: MediaSource,
    *,
    set: str = "oculus",
    output_fps: float = FRAME_RATE,
    text: str | None = None,
    pronunciations: Mapping[str, str] | None = None,
    mode: str = "auto",
    face: int | None = None,
    mouth_width: float | None = None,
    frame_rate: float | None = None,
    audio_track: int | None = None,
    audio_channel: int | None = None,
    profile: str | os.PathLike[str] | None = None,
    model: ModelSource = None,
) -> Visemes:
    """Return the mouth shapes of any English speech, with blend weights at `output_fps`.

    `set` is "oculus", "rhubarb", "preston-blair", "arkit" or "vrm". With `text`, the shapes follow
    that script, and `pronunciations` is as for `align`. The other options are those of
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
    aligner = (
        None if text is None else ForcedAligner(text, pronunciations or {}, PRONUNCIATION_HINT)
    )
    return decode_visemes(
        path, load_model(model), options, set, output_fps=output_fps, aligner=aligner
    )


def decode_visemes(
    source: ClipSource,
    model: Model,
    options: InputOptions,
    set_name: str,
    *,
    output_fps: float = FRAME_RATE,
    aligner: ForcedAligner | None = None,
) -> Visemes:
    decoder = VisemeDecoder(model.sessions, get_viseme_set(set_name), frame_rate=output_fps)
    if aligner is None:
        return run_offline(source, model, options, decoder)
    collected = collect_scores(
        source, model, options, task_name="alignment", max_duration=MAX_ALIGNMENT_SECONDS
    )
    alignment, summary = align_scores(collected, aligner)
    decoder.push_aligned(collected.frames, alignment.get_unit_ids(len(collected.frames)))
    decoder.get_events(is_final=True)
    return decoder.get_result(summary)
