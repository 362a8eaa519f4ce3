"""Audiovisual speech enhancement by time-frequency masking (after Yuhas and others 1989)."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lipread.core.arguments import convert_to_path
from lipread.core.constants import SAMPLE_RATE, STEP_RATE
from lipread.core.errors import MediaError, UsageError
from lipread.core.onnx_session import OnnxSession
from lipread.core.overwrite import check_output_paths
from lipread.core.results import ResultWithWarnings
from lipread.core.types import FloatArray, Seconds
from lipread.core.warnings import ResultWarning
from lipread.face.tracked_clip import TrackedClip
from lipread.features.stft import BAND_COUNT, StreamingSTFT, compute_band_power, get_band_matrix
from lipread.inference.frame_decoder import StreamSummary
from lipread.inference.model import Model, ModelSource, load_model
from lipread.inference.offline import run_offline
from lipread.inference.options import InputOptions
from lipread.inference.speech_selection import resolve_audio_selection
from lipread.media.audio import MAX_JITTER_SECONDS, AudioResampler, convert_to_float
from lipread.media.reader import MediaReader
from lipread.media.source import MediaSource, ResolvedSource, describe_source, resolve_source
from lipread.media.stream_decoder import AudioChunk
from lipread.media.writer import get_recording_format, write_recording
from lipread.models.fusion import FusedFrames
from lipread.models.mask_estimator import (
    DEFAULT_ENHANCER_PATH,
    LIP_FEATURE_DIM,
    Enhancer,
    WindowedMaskEstimator,
    get_enhancer_session,
    make_lip_features,
)

MAX_ENHANCEMENT_SECONDS = 2 * 3600.0  # the mask of this duration takes 92 MB
DEFAULT_REDUCTION_DB = 30.0


@dataclass(frozen=True, repr=False)
class Enhancement(ResultWithWarnings):
    duration: Seconds
    used: tuple[str, ...]  # the modalities that were present
    warnings: tuple[ResultWarning, ...]
    complete: bool


def enhance(
    path: MediaSource,
    out: str | os.PathLike[str],
    *,
    mode: str = "auto",
    reduction: float = DEFAULT_REDUCTION_DB,
    face: int | None = None,
    mouth_width: float | None = None,
    audio_track: int | None = None,
    audio_channel: int | None = None,
    enhancer: str | os.PathLike[str] | None = None,
    model: ModelSource = None,
    overwrite: bool = False,
) -> Enhancement:
    """Attenuate everything but the visible speaker's voice, and write the result to `out`.

    `path` is a path, bytes or a binary file object. The video stream is copied without
    re-encoding, unless `out` names an audio file. `reduction` is the maximum attenuation of a band,
    in dB. With `mode` "audio", or without a face, the mask is estimated from the audio alone.
    `overwrite` allows `out` to replace an existing file.
    """
    source, output_path = resolve_source(path), convert_to_path(out, "out")
    options = InputOptions(
        mode=mode,
        face=face,
        mouth_width=mouth_width,
        audio_track=audio_track,
        audio_channel=audio_channel,
    )
    if not options.reads_audio:
        raise UsageError(f"mode must be auto or audio, because enhance needs audio; got {mode!r}")
    if not isinstance(reduction, int | float) or not 0 <= reduction <= 100:
        raise UsageError(f"reduction must be from 0 to 100 dB, got {reduction!r}")
    enhancer_path = convert_to_path(enhancer, "enhancer") if enhancer else DEFAULT_ENHANCER_PATH
    get_recording_format(output_path)
    check_output_paths(
        [output_path], "binary", input_paths=[source, enhancer_path, model], overwrite=overwrite
    )
    network = Enhancer.load(enhancer_path)
    loaded_model = load_model(model)
    try:
        options = _select_audio_track(source, loaded_model, options)
        if not (first_chunk := next(_read_audio_chunks(source, options), None)):
            raise MediaError("the file has no sound to enhance")
        mask, summary = estimate_mask(source, loaded_model, options, network)
        blocks = _fill_audio_gaps(_read_audio_chunks(source, options), first_chunk)
        enhanced = apply_mask(blocks, first_chunk.sample_rate, mask, reduction)
        write_recording(output_path, source, enhanced, first_chunk.sample_rate)
    except MediaError as error:
        raise MediaError(f"{describe_source(source)}: {error}") from error
    warnings = summary.warnings
    if options.reads_lips and "lips" not in summary.modalities:
        warnings += (ResultWarning("lips_unused", "the audio was enhanced without the lips"),)
    return Enhancement(summary.duration, summary.modalities, warnings, summary.complete)


def estimate_mask(
    source: ResolvedSource | TrackedClip, model: Model, options: InputOptions, enhancer: Enhancer
) -> tuple[FloatArray, StreamSummary]:
    """Return the speaker's (T, BAND_COUNT) mask from time zero, and the clip's summary."""
    if isinstance(source, TrackedClip):
        chunks = source.read_audio_chunks()
    else:
        chunks = _read_audio_chunks(source, options)
    decoder = _MaskDecoder(get_enhancer_session(enhancer), chunks)
    return run_offline(source, model, options, decoder, max_duration=MAX_ENHANCEMENT_SECONDS)


def apply_mask(
    blocks: Iterable[FloatArray],
    sample_rate: int,
    mask: FloatArray,
    reduction_db: float = DEFAULT_REDUCTION_DB,
) -> Iterator[FloatArray]:
    """Filter contiguous (N, channels) `blocks` with `mask`. The total length is unchanged."""
    stft, min_gain = StreamingSTFT(sample_rate), np.float32(10 ** (-reduction_db / 20))
    band_ids = get_band_matrix(sample_rate).argmax(0)
    spectrum_count = pending_sample_count = 0
    for block in itertools.chain(blocks, [None]):
        if block is None:
            spectra = stft.flush()
        else:
            spectra = stft.analyze(block)
            pending_sample_count += len(block)
        if not len(spectra):
            continue
        # The hop is a whole number of samples, so at some rates it drifts from the step clock.
        indices = spectrum_count + np.arange(len(spectra))
        steps = (indices * stft.hop_length * STEP_RATE / sample_rate).round().astype(int)
        band_gains = mask[steps.clip(max=len(mask) - 1)].astype(np.float32)
        bin_gains = np.maximum(band_gains, min_gain)[:, band_ids]
        samples = stft.synthesize(spectra * bin_gains[:, None])[:pending_sample_count]
        spectrum_count += len(spectra)
        pending_sample_count -= len(samples)
        yield samples


class _MaskDecoder:
    """A FrameDecoder that pairs the active speaker's mouth motion with the audio's band power."""

    def __init__(self, session: OnnxSession, chunks: Iterable[AudioChunk]) -> None:
        self._estimator = WindowedMaskEstimator(session)
        silence = itertools.repeat(np.zeros(BAND_COUNT, np.float32))
        self._band_powers = itertools.chain(_iter_band_power(chunks), silence)
        self._step_count = 0

    def push(self, frames: FusedFrames) -> None:
        lip_features = make_lip_features(frames.visual.motion, frames.visual.present)
        # The mask starts at time zero, but the fused frames may start before or after it.
        gap_steps = round(frames.start_time * STEP_RATE) - self._step_count
        if gap_steps > 0:
            self._push_steps(np.zeros((gap_steps, LIP_FEATURE_DIM), np.float32))
        self._push_steps(lip_features[max(-gap_steps, 0) :])

    def get_events(self, *, is_final: bool) -> list[None]:
        return []

    def get_result(self, summary: StreamSummary) -> tuple[FloatArray, StreamSummary]:
        return self._estimator.finish(), summary

    def _push_steps(self, lip_features: FloatArray) -> None:
        rows = list(itertools.islice(self._band_powers, len(lip_features)))
        self._estimator.push(np.array(rows).reshape(-1, BAND_COUNT), lip_features)
        self._step_count += len(lip_features)


def _select_audio_track(
    source: ResolvedSource, model: Model, options: InputOptions
) -> InputOptions:
    """Select the track that contains speech. All of its channels are kept, unless one is named."""
    selected = resolve_audio_selection(source, model, options, max_duration=MAX_ENHANCEMENT_SECONDS)
    return dataclasses.replace(options, audio_track=selected.audio_track)


def _read_audio_chunks(source: ResolvedSource, options: InputOptions) -> Iterator[AudioChunk]:
    with MediaReader(
        source, video=False, audio_track=options.audio_track, audio_channel=options.audio_channel
    ) as reader:
        yield from reader.read_audio_chunks()


def _iter_band_power(chunks: Iterable[AudioChunk]) -> Iterator[FloatArray]:
    """Yield the (BAND_COUNT,) power of each step, averaged over channels."""
    resampler, stft = AudioResampler(), StreamingSTFT(SAMPLE_RATE)
    blocks = (
        block
        for time, samples, sample_rate in chunks
        for block in resampler.push(convert_to_float(samples), sample_rate, time)
    )
    for block in itertools.chain(blocks, resampler.flush()):
        yield from compute_band_power(stft.analyze(block)).mean(1)
    yield from compute_band_power(stft.flush()).mean(1)


def _fill_audio_gaps(chunks: Iterable[AudioChunk], first_chunk: AudioChunk) -> Iterator[FloatArray]:
    """Yield contiguous samples from time zero at the source's rate, with silence in the gaps."""
    channel_count, offset = first_chunk.samples.shape[1], 0
    for time, samples, sample_rate in chunks:
        if (sample_rate, samples.shape[1]) != (first_chunk.sample_rate, channel_count):
            raise MediaError(f"the audio's sample rate or channel count changes at {time:.1f} s")
        gap_length = round(time * sample_rate) - offset
        if abs(gap_length) > MAX_JITTER_SECONDS * sample_rate or not offset:
            for start in range(0, gap_length, sample_rate):
                yield np.zeros((min(gap_length - start, sample_rate), channel_count), np.float32)
            samples = samples[max(-gap_length, 0) :]
            offset += max(gap_length, 0)
        offset += len(samples)
        yield convert_to_float(samples)
