"""The work behind each upload endpoint. These functions run in worker processes."""

import base64
import io
import json
import wave
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
from fastapi import Response

from lipread.core.constants import SAMPLE_RATE
from lipread.core.errors import MediaError
from lipread.core.types import FloatArray
from lipread.datasets.noise import generate_speech_shaped_noise, mix_at_snr
from lipread.decoding.forced_alignment import ForcedAligner
from lipread.face.tracked_clip import TrackedClip
from lipread.server.schemas import CompareForm, EnrollForm, TranscribeForm, VerifyForm, VisemesForm
from lipread.server.uploads import Upload
from lipread.tasks.enroll import add_samples, get_enrollment_warnings
from lipread.tasks.enrollment_samples import MAX_ENROLLMENT_SECONDS, create_speech_sample
from lipread.tasks.transcribe import transcribe_clip
from lipread.tasks.verify import MAX_VERIFICATION_SECONDS, Challenge, verify_clip
from lipread.tasks.visemes import decode_visemes
from lipread.writers.formats import OutputFormat
from lipread.writers.transcripts import (
    TRANSCRIPT_FORMATS,
    build_transcript_json,
    check_alternatives_format,
)
from lipread.writers.verification import VERDICT_FORMATS
from lipread.writers.visemes import get_viseme_formats, serialize_visemes

Result = TypeVar("Result")

JSON_MEDIA_TYPE = "application/json"
TEXT_MEDIA_TYPE = "text/plain"
PROFILE_MEDIA_TYPE = "application/octet-stream"
_UNKNOWN_WORD_HINT = "replace it with dictionary words that sound the same"
_MAX_PLAYBACK_AMPLITUDE = 0.5  # of full scale; louder noisy audio is attenuated


def transcribe_upload(form: TranscribeForm, upload: Upload) -> Response:
    options, decoding_options = upload.create_input_options(form), form.create_decoding_options()
    check_alternatives_format(form.format, form.alternatives)
    clip = _add_noise(upload.track_clip(options, decoding_options), form.snr)
    transcript = transcribe_clip(clip, upload.model, options, decoding_options)
    return _format_response(TRANSCRIPT_FORMATS, form.format, upload, transcript)


def decode_upload_visemes(form: VisemesForm, upload: Upload) -> Response:
    options = upload.create_input_options(form)
    aligner = None if form.text is None else ForcedAligner(form.text, {}, _UNKNOWN_WORD_HINT)
    clip = upload.track_clip(options)
    visemes = decode_visemes(
        clip, upload.model, options, form.set, output_fps=form.output_fps, aligner=aligner
    )
    # An absolute soundFile would disclose the server's working directory.
    return _format_response(get_viseme_formats(resolve_paths=False), form.format, upload, visemes)


def verify_upload(form: VerifyForm, upload: Upload) -> Response:
    options, challenge = upload.create_input_options(form), Challenge(form.digits, form.threshold)
    clip = upload.track_clip(options, max_duration=MAX_VERIFICATION_SECONDS)
    verdict = verify_clip(clip, upload.model, options, challenge)
    return _format_response(VERDICT_FORMATS, "json", upload, verdict)


def compare_modes(form: CompareForm, upload: Upload) -> Response:
    options, decoding_options = upload.create_input_options(form), form.create_decoding_options()
    clip = _add_noise(upload.track_clip(options, decoding_options), form.snr)

    def transcribe_mode(mode: str) -> dict[str, object]:
        transcript = transcribe_clip(
            clip, upload.model, replace(options, mode=mode), decoding_options
        )
        return build_transcript_json(upload.filename, transcript)

    def try_transcribe_mode(mode: str) -> dict[str, object]:
        try:
            return transcribe_mode(mode)
        except MediaError as error:
            return {"path": upload.filename, "error": str(error)}

    visemes = decode_visemes(clip, upload.model, options, form.set)
    has_noise = form.snr is not None and clip.has_audio
    comparison = {
        "path": upload.filename,
        "lips": try_transcribe_mode("lips"),
        "audio": try_transcribe_mode("audio"),
        "fused": transcribe_mode("auto"),
        "mouthCues": serialize_visemes(upload.filename, visemes)["mouthCues"],
        "sound": _encode_wav_base64(clip.read_mono_samples()) if has_noise else None,
        "has_video": clip.has_video,
    }
    return Response(json.dumps(comparison), media_type=JSON_MEDIA_TYPE)


def enroll_upload(form: EnrollForm, upload: Upload) -> Response:
    options, earlier_profile = form.create_input_options(None), upload.load_profile()
    clip = upload.track_clip(options, max_duration=MAX_ENROLLMENT_SECONDS)
    sample = create_speech_sample(clip, form.text, upload.model, options)
    profile = add_samples(earlier_profile, [sample], upload.model)
    headers = {
        "Content-Disposition": 'attachment; filename="me.profile"',
        "Lipread-Warnings": json.dumps(get_enrollment_warnings(profile)),
    }
    return Response(profile.to_bytes(), headers=headers, media_type=PROFILE_MEDIA_TYPE)


def _format_response(
    formats: Mapping[str, OutputFormat[Result]], format_name: str, upload: Upload, result: Result
) -> Response:
    output_format = formats[format_name]
    text = output_format.header + output_format.format_result(upload.filename, result)
    return Response(text, media_type=JSON_MEDIA_TYPE if format_name == "json" else TEXT_MEDIA_TYPE)


def _add_noise(clip: TrackedClip, snr_db: float | None) -> TrackedClip:
    if snr_db is None or not len(speech := clip.read_mono_samples()):
        return clip
    return clip.with_audio(mix_at_snr(speech, generate_speech_shaped_noise(speech), snr_db))


def _encode_wav_base64(samples: FloatArray) -> str:
    gain = min(1.0, _MAX_PLAYBACK_AMPLITUDE / np.abs(samples).max(initial=1e-9))
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as wav:
        wav.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        wav.writeframes((samples * gain * 32767).astype(np.int16).tobytes())
    return base64.b64encode(buffer.getvalue()).decode()
