"""Transcribing a clip."""

import functools
import os
from pathlib import Path

from lipread.core.errors import UsageError
from lipread.core.results import Transcript
from lipread.core.types import Seconds
from lipread.inference.model import Model, ModelSource, load_model
from lipread.inference.offline import ClipSource, run_offline
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.media.source import MediaSource, resolve_source

_DEFAULT_DECODING_OPTIONS = DecodingOptions()


def transcribe(
    path: MediaSource,
    *,
    mode: str = "auto",
    grammar: str | os.PathLike[str] = "digits",
    length: int | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
    endpoint_timeout: Seconds | None = None,
    min_confidence: float | None = None,
    alternatives: int | None = None,
    face: int | None = None,
    mouth_width: float | None = None,
    frame_rate: float | None = None,
    audio_track: int | None = None,
    audio_channel: int | None = None,
    profile: str | os.PathLike[str] | None = None,
    gallery: str | os.PathLike[str] | None = None,
    model: ModelSource = None,
) -> Transcript:
    """Transcribe the digits in a video or audio file.

    Args:
        path: A path, the file's bytes, or a binary file object.
        mode: "auto" or "fused" (all modalities that the clip has), "lips" or "audio".
        grammar: "digits", "grid" or the path of a grammar file.
        length: The number of digits in each number.
        min_length: A lower bound on that number, in place of `length`.
        max_length: An upper bound on that number, in place of `length`.
        endpoint_timeout: The pause, in seconds, that ends a number or a sentence.
        min_confidence: A number below this confidence gets the `low_confidence` warning.
        alternatives: The number of best hypotheses to return.
        face: The face to read, counted from 1 at the left. The default is the active speaker.
        mouth_width: For video cropped to the mouth: its width, as a fraction of the frame's.
        frame_rate: For a `path` that is a directory of images: their frame rate.
        audio_track: The audio track, counted from 1. The default is the one with the speech.
        audio_channel: The audio channel, likewise.
        profile: A file from `enroll`. With `gallery`, also a directory with one for each name.
        gallery: A file from `train_gallery`, with which the speaker is identified.
        model: A model file or a loaded `Model`. The default is the packaged model.

    Raises:
        LipreadError: An option is invalid, or the file is unreadable or lacks what `mode` needs.
    """
    input_options = InputOptions(
        mode=mode,
        face=face,
        mouth_width=mouth_width,
        frame_rate=frame_rate,
        audio_track=audio_track,
        audio_channel=audio_channel,
        profile=profile,
    )
    decoding_options = DecodingOptions(
        grammar=grammar,
        length=length,
        min_length=min_length,
        max_length=max_length,
        endpoint_timeout=endpoint_timeout,
        min_confidence=min_confidence,
        alternatives=alternatives,
    )
    source = resolve_source(path)
    if not gallery:
        return transcribe_clip(source, load_model(model), input_options, decoding_options)
    if not isinstance(gallery, str | os.PathLike):
        raise UsageError(f"gallery must be a path, got {type(gallery).__name__}")
    # Imported here because most calls do not need it.
    from lipread.face_analysis.speaker_identification import IdentifyingTranscriber

    transcribe_file = functools.partial(transcribe_clip, decoding_options=decoding_options)
    transcriber = IdentifyingTranscriber(Path(gallery), input_options, transcribe_file)
    return transcriber(source, load_model(model), transcriber.options)


def transcribe_clip(
    source: ClipSource,
    model: Model,
    input_options: InputOptions,
    decoding_options: DecodingOptions = _DEFAULT_DECODING_OPTIONS,
) -> Transcript:
    decoder = model.create_word_decoder(input_options, decoding_options)
    return run_offline(source, model, input_options, decoder, decoding_options=decoding_options)
