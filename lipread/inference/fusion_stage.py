"""The stages between the encoders and the decoder: speaker selection, synchronization, fusion."""

from collections.abc import Iterable, Sequence

from lipread.core.constants import STEP_RATE, STEPS_PER_FRAME
from lipread.face.quality import FaceQualityMonitor
from lipread.inference.active_speaker import ActiveSpeakerSelector
from lipread.inference.av_sync import AVSynchronizer
from lipread.inference.channels import TrackOutputs
from lipread.models.encoder_output import AudioOutput, VisualOutput, concatenate_steps
from lipread.models.fusion import FusedFrames
from lipread.models.inference_sessions import InferenceSessions

_MIN_UNVOICED_STEPS = STEP_RATE // 2  # of visible speech
_MAX_UNVOICED_FRACTION = 0.1  # of audible to visible speech


class FusionStage:
    """Converts both channels' outputs to one speaker's fused frames, and keeps statistics."""

    def __init__(self, sessions: InferenceSessions, synchronizer: AVSynchronizer) -> None:
        self.speaker_selector = ActiveSpeakerSelector()
        self.synchronizer = synchronizer
        self.face_quality = FaceQualityMonitor()
        self._fusion = sessions.fusion.create_stream()
        self._has_lips = False
        self._has_audio = False
        self._visual_speech_steps = 0
        self._audio_speech_steps = 0

    @property
    def modalities(self) -> tuple[str, ...]:
        presence = {"lips": self._has_lips, "audio": self._has_audio}
        return tuple(name for name, is_present in presence.items() if is_present)

    @property
    def is_unvoiced(self) -> bool:
        """Whether the lips speak while the audio has no voice."""
        return (
            self._has_audio
            and self._visual_speech_steps > _MIN_UNVOICED_STEPS
            and self._audio_speech_steps < _MAX_UNVOICED_FRACTION * self._visual_speech_steps
        )

    def push(self, blocks: Sequence[TrackOutputs], audio: AudioOutput) -> FusedFrames | None:
        """Process the same steps of both channels. Return None if all are held back."""
        parts, offset = [], 0
        for tracks in blocks:
            block_audio = audio[offset : offset + len(tracks)] if len(blocks) > 1 else audio
            parts.append(self._select_speaker(tracks, block_audio))
            offset += len(tracks)
        return self._fuse(self.synchronizer.push(concatenate_steps(parts), audio))

    def flush(self) -> FusedFrames | None:
        return self._fuse(self.synchronizer.flush())

    def _select_speaker(self, tracks: TrackOutputs, audio: AudioOutput) -> VisualOutput:
        visual = self.speaker_selector.select(tracks, audio)
        track_ids = visual.track_ids[::STEPS_PER_FRAME].tolist()
        for mouths, track_id in zip(tracks.mouths, track_ids, strict=True):
            self.face_quality.update(mouths.get(track_id))
        return visual

    def _fuse(self, pairs: Iterable[tuple[VisualOutput, AudioOutput]]) -> FusedFrames | None:
        if not (modalities := list(zip(*pairs, strict=True))):
            return None
        visual, audio = map(concatenate_steps, modalities)
        self._has_lips = self._has_lips or bool(visual.present.any())
        self._has_audio = self._has_audio or bool(audio.present.any())
        self._visual_speech_steps += int(visual.detect_speech().sum())
        self._audio_speech_steps += int(audio.detect_speech().sum())
        return self._fusion.push(visual, audio)
