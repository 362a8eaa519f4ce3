"""Transcription that also writes a timeline plot or an overlay video."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from lipread.core.errors import UsageError
from lipread.core.results import Transcript
from lipread.face.tracked_clip import open_clip
from lipread.inference.model import Model
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.speaker_tracks import iter_speaker_crops
from lipread.inference.speech_selection import resolve_audio_selection
from lipread.media.reader import read_audio
from lipread.media.source import ResolvedSource, describe_source, resolve_source
from lipread.media.writer import check_overlay_path, write_overlay_video
from lipread.visualization.figures import check_figure_path, save_figure
from lipread.visualization.overlay import draw_overlay
from lipread.visualization.timeline import plot_timeline
from lipread.visualization.trace import InferenceTrace, trace_clip

MAX_PLOT_SECONDS = 60.0
MAX_OVERLAY_SECONDS = 1800.0


class VisualizingTranscriber:
    """Called like `transcribe_clip`. The output paths are checked on construction."""

    def __init__(
        self,
        plot_path: Path | None,
        overlay_path: Path | None,
        input_paths: Sequence[str],
        input_options: InputOptions,
        decoding_options: DecodingOptions,
        protected_paths: Iterable[str | os.PathLike[str] | None],
        *,
        overwrite: bool = False,
    ) -> None:
        """The outputs may not replace `protected_paths`, the profile or the grammar file."""
        if len(input_paths) > 1 or (os.path.isdir(input_paths[0]) and not input_options.frame_rate):
            raise UsageError("--plot and --overlay take exactly one input file")
        optional_paths = [*protected_paths, input_options.profile, decoding_options.grammar_path]
        paths = [*input_paths, *filter(None, optional_paths)]
        if plot_path:
            check_figure_path(plot_path, paths, overwrite=overwrite)
        if overlay_path:
            check_overlay_path(overlay_path, paths, overwrite=overwrite)
        self._plot_path = plot_path
        self._overlay_path = overlay_path
        self._decoding_options = decoding_options

    def __call__(
        self, source: str | ResolvedSource, model: Model, options: InputOptions
    ) -> Transcript:
        source = resolve_source(source)
        max_duration = MAX_PLOT_SECONDS if self._plot_path else MAX_OVERLAY_SECONDS
        options = resolve_audio_selection(
            source, model, options, self._decoding_options, max_duration=max_duration
        )
        trace = trace_clip(
            source, model, options, self._decoding_options, max_duration=max_duration
        )
        if self._overlay_path:
            _write_overlay(self._overlay_path, source, trace, options)
        if self._plot_path:
            figure = plot_timeline(
                trace,
                iter_speaker_crops(trace.clip, model),
                model.sessions.audio_encoder.mel_filters,
                Path(describe_source(source)).name,
            )
            save_figure(figure, self._plot_path)
        return trace.transcript


def _write_overlay(
    output_path: Path, source: ResolvedSource, trace: InferenceTrace, options: InputOptions
) -> None:
    if options.reads_audio or options.frame_rate:
        samples = trace.clip.read_mono_samples()
    else:
        samples = read_audio(
            source, audio_track=options.audio_track, audio_channel=options.audio_channel
        )
    with open_clip(source, InputOptions(mode="lips", frame_rate=options.frame_rate)) as reader:
        frames = draw_overlay(reader.read_frames(color=True), trace)
        write_overlay_video(output_path, frames, samples)
