"""A clip's intermediate features as timed arrays, for research."""

import os
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from lipread.core.constants import (
    FRAME_RATE,
    SAMPLE_RATE,
    SAMPLES_PER_STEP,
    STEP_RATE,
    STEPS_PER_FRAME,
)
from lipread.core.results import ResultWithWarnings
from lipread.core.types import BoolArray, FloatArray, Image, IntArray, Seconds
from lipread.core.warnings import ResultWarning
from lipread.face.landmarks import predict_landmarks
from lipread.face.mouth_roi import EMPTY_CROP, TrackedFrame
from lipread.face.tracked_clip import TrackedClip
from lipread.face.tracking import FaceSessions
from lipread.features.log_mel import HOP_LENGTH, MEL_BANDS, MIN_POWER, StreamingMelSpectrogram
from lipread.features.mouth_measures import (
    CAVITY_MEASURE_NAMES,
    MOUTH_MEASURE_NAMES,
    append_derivatives,
    detect_word_boundaries,
    measure_oral_cavity,
)
from lipread.features.visual import FLOW_DIM, FLOW_SHAPE, project_eigenmotions
from lipread.inference.model import ModelSource, load_model
from lipread.inference.offline import collect_scores
from lipread.inference.options import InputOptions
from lipread.inference.speech_selection import resolve_audio_selection
from lipread.media.source import MediaSource, resolve_source
from lipread.media.stream_decoder import VideoFrame
from lipread.models.fusion import FusedFrames

MAX_FEATURE_SECONDS = 600.0  # whose arrays take about 300 MB


@dataclass(frozen=True, repr=False, eq=False)
class Features(ResultWithWarnings):
    """Arrays over N video frames, 2 * N steps and 4 * N spectra. Missing input is zeros."""

    duration: Seconds
    times: FloatArray  # (N,)
    visible: BoolArray  # (N,): whether the speaker's mouth is visible
    mouth_rois: Image  # (N, 96, 96)
    flow: FloatArray  # (N, 10, 12, 2): encoder ROI pixels per frame, right and down
    eigenmotions: FloatArray  # (N, components)
    mouth_measures: FloatArray  # (N, 8), NaN without landmarks
    mouth_measure_names: tuple[str, ...]
    word_boundaries: FloatArray  # times, estimated from `mouth_measures`
    log_mel_times: FloatArray  # (4 * N,): the center of each window
    log_mel: FloatArray  # (4 * N, 40): natural log of the power
    step_times: FloatArray  # (2 * N,)
    lip_posteriors: FloatArray  # (2 * N, units)
    audio_posteriors: FloatArray  # (2 * N, units)
    posteriors: FloatArray  # (2 * N, units), fused
    units: tuple[str, ...]
    used: tuple[str, ...]
    warnings: tuple[ResultWarning, ...]
    complete: bool


def extract_features(
    path: MediaSource,
    *,
    mode: str = "auto",
    face: int | None = None,
    mouth_width: float | None = None,
    frame_rate: float | None = None,
    audio_track: int | None = None,
    audio_channel: int | None = None,
    profile: str | os.PathLike[str] | None = None,
    model: ModelSource = None,
) -> Features:
    """Return the features and posteriors of the active speaker. The options are `transcribe`'s.

    All arrays are on the file's clock: an audio-video offset is not corrected.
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
    source, model = resolve_source(path), load_model(model)
    sessions, max_duration = model.sessions, MAX_FEATURE_SECONDS
    options = resolve_audio_selection(source, model, options, max_duration=max_duration)
    recorder = _CavityRecorder(sessions.faces)
    clip = TrackedClip.from_file(
        source, sessions.faces, options, on_frame=recorder.add_frame, max_duration=max_duration
    )
    collected = collect_scores(
        clip,
        model,
        options,
        task_name="extracting features",
        max_duration=max_duration,
        resynchronize=False,
    )
    frames, summary = collected.frames, collected.summary
    step_times = frames.start_time + np.arange(len(frames)) / STEP_RATE
    times = step_times[::STEPS_PER_FRAME]
    track_ids = frames.visual.track_ids[::STEPS_PER_FRAME]
    flow = frames.visual.motion[::STEPS_PER_FRAME, :FLOW_DIM].copy()
    mouth_measures = append_derivatives(recorder.resample(times, track_ids))
    log_mel = _compute_log_mel(clip, frames, sessions.audio_encoder.mel_filters)
    return Features(
        duration=summary.duration,
        times=times,
        visible=frames.visual.present[::STEPS_PER_FRAME],
        mouth_rois=_collect_crops(clip, round(frames.start_time * FRAME_RATE), track_ids),
        flow=flow.reshape(-1, *FLOW_SHAPE),
        eigenmotions=project_eigenmotions(flow, sessions.visual_encoder.eigenmotion_basis),
        mouth_measures=mouth_measures,
        mouth_measure_names=MOUTH_MEASURE_NAMES,
        word_boundaries=frames.start_time + detect_word_boundaries(mouth_measures),
        log_mel_times=frames.start_time
        + (np.arange(len(log_mel)) + 0.5) * HOP_LENGTH / SAMPLE_RATE,
        log_mel=log_mel,
        step_times=step_times,
        lip_posteriors=frames.visual.get_posteriors(),
        audio_posteriors=frames.audio.get_posteriors(),
        posteriors=_compute_fused_posteriors(frames, sessions.log_prior),
        units=sessions.units.names,
        used=summary.modalities,
        warnings=summary.warnings,
        complete=summary.complete,
    )


class _CavityRecorder:
    """Measures every mouth in every frame. The tracker runs the network only on keyframes."""

    def __init__(self, sessions: FaceSessions) -> None:
        self._session = sessions.landmarks
        self._rows_by_track: dict[int, list[FloatArray]] = defaultdict(list)  # time, measures

    def add_frame(self, frame: VideoFrame, tracked_frame: TrackedFrame) -> None:
        for track_id in tracked_frame.mouths.keys() & tracked_frame.detections.keys():
            prior = tracked_frame.detections[track_id].transform
            measures = measure_oral_cavity(predict_landmarks(self._session, frame.image, prior))
            self._rows_by_track[track_id].append(np.append(frame.time, measures))

    def resample(self, times: FloatArray, track_ids: IntArray) -> FloatArray:
        """Return the measures of track_ids[i] at times[i], or NaN."""
        measures = np.full((len(times), len(CAVITY_MEASURE_NAMES)), np.nan)
        for track_id, rows in self._rows_by_track.items():
            track_times, *columns = np.transpose(rows)
            mask = track_ids == track_id
            measures[mask] = np.transpose([np.interp(times[mask], track_times, c) for c in columns])
        return measures


def _collect_crops(clip: TrackedClip, start_frame: int, track_ids: IntArray) -> Image:
    crops = np.zeros((len(track_ids), *EMPTY_CROP.shape), np.uint8)
    for index, mouths in enumerate(clip.iter_mouth_crops(), -start_frame):
        if 0 <= index < len(crops) and (mouth := mouths.get(track_ids[index])):
            crops[index] = mouth.image
    return crops


def _compute_log_mel(clip: TrackedClip, frames: FusedFrames, filters: FloatArray) -> FloatArray:
    padded = np.zeros(((len(frames) + 1) * SAMPLES_PER_STEP, 1), np.float32)
    samples = clip.read_mono_samples()[round(frames.start_time * SAMPLE_RATE) :][: len(padded)]
    padded[: len(samples), 0] = samples
    spectrogram = StreamingMelSpectrogram(filters)
    chunks = np.array_split(padded, len(padded) // SAMPLE_RATE + 1)  # to bound the FFT's memory
    power = np.concatenate([spectrogram.push(chunk) for chunk in chunks])
    log_mel: FloatArray = np.log(power.reshape(-1, MEL_BANDS) + MIN_POWER)
    return log_mel


def _compute_fused_posteriors(frames: FusedFrames, log_prior: FloatArray) -> FloatArray:
    logits = frames.scores + log_prior
    posteriors: FloatArray = np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True))
    posteriors[frames.condition_ids == 0] = 0
    return posteriors
