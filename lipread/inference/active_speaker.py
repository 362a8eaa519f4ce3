"""Active speaker selection: choosing which of several face tracks is read."""

import dataclasses

import numpy as np

from lipread.core.constants import FRAME_RATE, STEPS_PER_FRAME
from lipread.core.types import FloatArray
from lipread.inference.channels import TrackOutputs
from lipread.models.encoder_output import (
    NO_TRACK,
    AudioOutput,
    EncoderOutput,
    VisualOutput,
    concatenate_steps,
)
from lipread.text.units import SILENCE_UNIT

_SMOOTHING_RATE = 0.08  # of the activity's exponential mean, per frame
_SWITCH_MARGIN = 0.08  # of activity, which another track needs to replace the selected one
_SOLE_TRACK_ACTIVITY = 0.2  # an advantage over a face that enters later
_VISUAL_SPEECH_WEIGHT = 0.5  # relative to the agreement with the audio
_HOLD_FRAMES = FRAME_RATE // 2  # for which an occluded mouth remains a candidate


class ActiveSpeakerSelector:
    """Selects the mouth that looks most like speech and agrees best with the audio.

    A track's activity is an exponential mean of its speech probability and of the Bhattacharyya
    coefficient between its speech posteriors and the audio's.
    """

    def __init__(self) -> None:
        self.track_id = NO_TRACK  # the latest selection
        self._activities: dict[int, float] = {}
        self._last_visible_frames: dict[int, int] = {}
        self._frame_index = 0

    def select(self, tracks: TrackOutputs, audio: AudioOutput) -> VisualOutput:
        """Return the selected track's output at each step of `tracks` and `audio`."""
        track_ids = [self._select_frame(tracks, audio, i) for i in range(len(tracks.mouths))]
        changes = [i for i in range(1, len(track_ids)) if track_ids[i] != track_ids[i - 1]]
        if not changes and self.track_id != NO_TRACK:
            return tracks.outputs[self.track_id]
        missing = VisualOutput.create_missing(audio.start_time, *audio.log_posteriors.shape)
        parts = [
            tracks.outputs.get(track_ids[start], missing)[_get_steps(start, stop)]
            for start, stop in zip([0, *changes], [*changes, len(track_ids)], strict=True)
        ]
        return dataclasses.replace(concatenate_steps(parts), start_time=audio.start_time)

    def _select_frame(self, tracks: TrackOutputs, audio: AudioOutput, index: int) -> int:
        self._frame_index += 1
        last_visible = self._last_visible_frames | dict.fromkeys(
            tracks.mouths[index], self._frame_index
        )
        self._last_visible_frames = candidates = {
            track_id: frame_index
            for track_id, frame_index in last_visible.items()
            if self._frame_index - frame_index <= _HOLD_FRAMES
        }
        if len(candidates) <= 1:
            self._activities = dict.fromkeys(candidates, _SOLE_TRACK_ACTIVITY)
            self.track_id = next(iter(candidates), NO_TRACK)
            return self.track_id
        steps = _get_steps(index, index + 1)
        audio_speech = _get_speech_posteriors(audio[steps])
        activities = {}
        for track_id in candidates:
            speech = _get_speech_posteriors(tracks.outputs[track_id][steps])
            activity = _VISUAL_SPEECH_WEIGHT * speech.sum() + np.sqrt(speech * audio_speech).sum()
            previous = self._activities.get(track_id, 0.0)
            activities[track_id] = previous + _SMOOTHING_RATE * (float(activity) - previous)
        self._activities = activities
        self.track_id = max(
            activities, key=lambda key: activities[key] + _SWITCH_MARGIN * (key == self.track_id)
        )
        return self.track_id


def _get_steps(start_frame: int, stop_frame: int) -> slice:
    return slice(start_frame * STEPS_PER_FRAME, stop_frame * STEPS_PER_FRAME)


def _get_speech_posteriors(output: EncoderOutput) -> FloatArray:
    """Return the mean posteriors over the steps of `output`, with silence set to zero."""
    posteriors: FloatArray = output.get_posteriors().mean(0)
    posteriors[SILENCE_UNIT] = 0
    return posteriors
