"""Tracking a labelled clip, which may be a span of a recording or have a separate audio file."""

import dataclasses

from lipread.datasets.loading import load_audio
from lipread.datasets.utterance import Utterance
from lipread.face.tracked_clip import TrackedClip
from lipread.face.tracking import FaceSessions
from lipread.inference.options import InputOptions


def track_utterance(
    utterance: Utterance, sessions: FaceSessions, options: InputOptions
) -> TrackedClip:
    """Decode and track the streams of `utterance` that `options.mode` uses."""
    if not utterance.audio_path or not options.reads_audio:
        return TrackedClip.from_file(utterance.path, sessions, options, span=utterance.span)
    # The video file may have no audio stream, which audio mode would reject.
    any_stream = dataclasses.replace(options, mode="auto")
    clip = TrackedClip.from_file(utterance.path, sessions, any_stream, span=utterance.span)
    return clip.with_audio(load_audio(utterance))
