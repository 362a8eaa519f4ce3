"""Which face track speaks in a whole clip, according to `ActiveSpeakerSelector`."""

import functools
from collections import Counter
from collections.abc import Iterator

from lipread.core.constants import STEP_RATE
from lipread.core.types import Image, Seconds
from lipread.face.mouth_roi import MouthCrop
from lipread.face.tracked_clip import TrackedClip
from lipread.inference.frame_decoder import StreamSummary
from lipread.inference.model import Model
from lipread.inference.offline import run_offline
from lipread.inference.options import InputOptions
from lipread.models.fusion import FusedFrames


def measure_speaking_time(clip: TrackedClip, model: Model) -> dict[int, Seconds]:
    """Return, by track ID, for how long the track is the active speaker and its lips speak.

    Tracks that never speak are left out.
    """
    return run_offline(clip, model, InputOptions(), _SpeakingTimeCounter(), resynchronize=False)


def iter_speaker_mouths(clip: TrackedClip, model: Model) -> Iterator[MouthCrop | None]:
    """Yield for each frame the visible mouth that speaks longest in the clip, or None."""
    get_speaking_times = functools.cache(lambda: measure_speaking_time(clip, model))
    for mouths in clip.iter_mouth_crops():
        if len(mouths) > 1:
            yield mouths[max(mouths, key=lambda track_id: get_speaking_times().get(track_id, 0.0))]
        else:
            yield next(iter(mouths.values()), None)


def iter_speaker_crops(clip: TrackedClip, model: Model) -> Iterator[Image | None]:
    """Yield the 96x96 image of each mouth from `iter_speaker_mouths`."""
    return (mouth.image if mouth else None for mouth in iter_speaker_mouths(clip, model))


class _SpeakingTimeCounter:
    def __init__(self) -> None:
        self._step_counts: Counter[int] = Counter()

    def push(self, frames: FusedFrames) -> None:
        self._step_counts.update(frames.visual.track_ids[frames.visual.detect_speech()].tolist())

    def get_events(self, *, is_final: bool) -> list[None]:
        return []

    def get_result(self, summary: StreamSummary) -> dict[int, Seconds]:
        return {track_id: count / STEP_RATE for track_id, count in self._step_counts.items()}
