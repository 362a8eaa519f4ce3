"""Estimating the audio-video offset, and correcting it by shifting the visual outputs.

An offset is positive when the audio is late. Uncorrected, a large one lets the lips and the audio
each produce the same digit. Results are on the audio's clock.
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from lipread.core.constants import STEP_RATE, STEPS_PER_FRAME
from lipread.core.types import FloatArray, Seconds
from lipread.core.warnings import ResultWarning
from lipread.inference.step_queue import StepQueue
from lipread.models.encoder_output import (
    AudioOutput,
    EncoderOutput,
    VisualOutput,
    concatenate_steps,
)
from lipread.models.sync_config import SyncConfig
from lipread.text.units import SILENCE_UNIT

MAX_OFFSET_STEPS = STEP_RATE
_MAX_AGREEMENT = 300.0  # older evidence is scaled down beyond this, so that drift is followed
# A large offset is always corrected, and gets a warning.
_MIN_LARGE_OFFSET_STEPS = 10
# The small offsets of ordinary cameras cost digits only in noise, and are corrected only there.
_SMALL_OFFSET_STEPS = range(3, 16)
_CLEAN_NORMALIZED_SNR = 0.5  # 13 dB, above which the lips add little to the audio
_UPDATE_INTERVAL_STEPS = 20


class OffsetEstimator:
    """Cross-correlates the modalities' speech posteriors, as Bhattacharyya coefficients."""

    def __init__(self, config: SyncConfig, unit_count: int) -> None:
        self._config = config
        self._history: FloatArray = np.zeros((2, MAX_OFFSET_STEPS, unit_count), np.float32)
        self._agreement = np.zeros(2 * MAX_OFFSET_STEPS + 1)  # by offset
        self._snr_deficit = 0.0  # summed over the steps in which the lips speak

    def push(self, visual: VisualOutput, audio: AudioOutput) -> None:
        speech_mask = visual.detect_speech() & audio.present
        self._snr_deficit += float(
            (_CLEAN_NORMALIZED_SNR - audio.normalized_snr[speech_mask]).sum()
        )
        roots = np.stack([_get_root_posteriors(audio), _get_root_posteriors(visual)])
        window = np.concatenate([self._history, roots], 1)
        self._history = window[:, -MAX_OFFSET_STEPS:]
        if not window.any((1, 2)).all():
            return
        # Each new step of one modality is compared with the preceding steps of the other.
        steps = np.arange(len(audio))[:, None]
        band = steps, steps + np.arange(MAX_OFFSET_STEPS + 1)
        self._agreement[MAX_OFFSET_STEPS:] += (roots[0] @ window[1].T)[band].sum(0)[::-1]
        self._agreement[:MAX_OFFSET_STEPS] += (roots[1] @ window[0].T)[band].sum(0)[:-1]

    def limit_evidence(self) -> None:
        """Scale the accumulated evidence down to _MAX_AGREEMENT."""
        scale = _MAX_AGREEMENT / max(float(self._agreement.max()), _MAX_AGREEMENT)
        self._agreement *= scale
        self._snr_deficit *= scale

    def get_offset(self) -> Seconds | None:
        """Return the offset of best agreement, or None without enough speech in both modalities."""
        offset_steps, agreement = self._find_peak()
        return offset_steps / STEP_RATE if agreement > self._config.min_report_agreement else None

    def get_large_offset_steps(self) -> int:
        """Return the offset if the modalities are clearly out of sync, or else 0."""
        config, baseline = self._config, self._agreement[MAX_OFFSET_STEPS]
        offset_steps, agreement = self._find_peak()
        threshold = min(
            config.large_offset_ratio * baseline,
            baseline + config.large_offset_significance * math.sqrt(agreement),
        )
        is_clear = agreement > max(config.min_correction_agreement, threshold)
        return offset_steps if is_clear and abs(offset_steps) >= _MIN_LARGE_OFFSET_STEPS else 0

    def get_correction_steps(self) -> int:
        """Return the number of steps by which the visual outputs should be delayed."""
        if offset_steps := self.get_large_offset_steps():
            return offset_steps
        config, baseline = self._config, self._agreement[MAX_OFFSET_STEPS]
        offset_steps, agreement = self._find_peak()
        threshold = max(config.min_correction_agreement, config.small_offset_ratio * baseline)
        is_noisy = self._snr_deficit > 0
        if is_noisy and agreement > threshold and abs(offset_steps) in _SMALL_OFFSET_STEPS:
            return round(offset_steps / STEPS_PER_FRAME) * STEPS_PER_FRAME
        return 0

    def _find_peak(self) -> tuple[int, float]:
        """Return the best offset in steps, and its agreement."""
        index = int(self._agreement.argmax())
        return index - MAX_OFFSET_STEPS, float(self._agreement[index])


def _get_root_posteriors(output: EncoderOutput) -> FloatArray:
    roots: FloatArray = np.exp(output.log_posteriors / 2) * output.present[:, None]
    roots[:, SILENCE_UNIT] = 0
    return roots


class AVSynchronizer:
    """Delays or advances the visual outputs by the estimated offset.

    The first `holdback_steps` steps are held back until the offset has been estimated from all of
    them. After that the correction is updated at fixed step indices, so that it does not depend on
    chunking. An update inserts missing visual steps or drops some; no step is used twice.
    """

    def __init__(
        self, config: SyncConfig, unit_count: int, *, holdback_steps: int, is_enabled: bool
    ) -> None:
        self.estimator = OffsetEstimator(config, unit_count)
        self.has_shifted = False
        self._unit_count = unit_count
        self._is_enabled = is_enabled
        self._is_holding_back = is_enabled and holdback_steps > 0
        self._steps_until_update = max(holdback_steps, _UPDATE_INTERVAL_STEPS)
        self._correction_steps = 0
        self._unmeasured: list[tuple[VisualOutput, AudioOutput]] = []
        self._visual_queue = StepQueue[VisualOutput]()
        self._audio_queue = StepQueue[AudioOutput]()
        self._end_time: Seconds = 0.0

    def push(
        self, visual: VisualOutput, audio: AudioOutput
    ) -> Iterator[tuple[VisualOutput, AudioOutput]]:
        """Process the same steps of both modalities, and yield aligned whole frames."""
        while len(audio) > (step_count := self._steps_until_update):
            yield from self._push_within_interval(visual[:step_count], audio[:step_count])
            visual, audio = visual[step_count:], audio[step_count:]
        yield from self._push_within_interval(visual, audio)
        self._end_time = audio.end_time

    def flush(self) -> Iterator[tuple[VisualOutput, AudioOutput]]:
        """Yield the remaining steps. Delayed visual steps can extend past the end of the audio."""
        self._measure()
        if self._is_holding_back:
            self._update_correction()
        visual_parts = self._visual_queue.pop(self._visual_queue.step_count)
        audio_parts = self._audio_queue.pop(self._audio_queue.step_count)
        padding = 2 * MAX_OFFSET_STEPS + STEPS_PER_FRAME, self._unit_count
        visual = concatenate_steps([*visual_parts, VisualOutput.create_missing(0.0, *padding)])
        audio = concatenate_steps(
            [*audio_parts, AudioOutput.create_missing(self._end_time, *padding)]
        )
        visible_step_count = int(np.flatnonzero(visual.present).max(initial=-1)) + 1
        step_count = max(visible_step_count, sum(map(len, audio_parts)))
        if step_count := step_count + step_count % STEPS_PER_FRAME:
            yield _align_times(visual[:step_count], audio[:step_count])

    def get_warnings(self) -> list[ResultWarning]:
        offset = self.estimator.get_large_offset_steps() / STEP_RATE
        if not offset:
            return []
        direction = "late" if offset > 0 else "early"
        message = f"the sound is out of sync with the lips, about {abs(offset):.1f} s {direction}"
        return [ResultWarning("out_of_sync", message)]

    def _push_within_interval(
        self, visual: VisualOutput, audio: AudioOutput
    ) -> Iterator[tuple[VisualOutput, AudioOutput]]:
        self._visual_queue.append(visual)
        self._audio_queue.append(audio)
        self._unmeasured.append((visual, audio))
        self._steps_until_update -= len(audio)
        if self._is_holding_back:
            self._measure()  # block by block, because its cost is quadratic in the block size
            if not self._steps_until_update:
                self._is_holding_back = False
                self._update_correction()
        if not self._is_holding_back:
            yield from self._pop_frames()
        if not self._steps_until_update:
            self._steps_until_update = _UPDATE_INTERVAL_STEPS
            self._measure()
            self._update_correction()
            self.estimator.limit_evidence()

    def _pop_frames(self) -> Iterator[tuple[VisualOutput, AudioOutput]]:
        step_count = min(self._visual_queue.step_count, self._audio_queue.step_count)
        if step_count := step_count - step_count % STEPS_PER_FRAME:
            yield _align_times(
                concatenate_steps(self._visual_queue.pop(step_count)),
                concatenate_steps(self._audio_queue.pop(step_count)),
            )

    def _measure(self) -> None:
        if self._unmeasured:
            visual_parts, audio_parts = zip(*self._unmeasured, strict=True)
            self.estimator.push(concatenate_steps(visual_parts), concatenate_steps(audio_parts))
            self._unmeasured = []

    def _update_correction(self) -> None:
        if not self._is_enabled:
            return
        change = self.estimator.get_correction_steps() - self._correction_steps
        self._correction_steps += change
        self.has_shifted |= change != 0
        if change > 0:
            self._visual_queue.prepend(VisualOutput.create_missing(0.0, change, self._unit_count))
        else:
            self._visual_queue.discard(-change)


def _align_times(visual: VisualOutput, audio: AudioOutput) -> tuple[VisualOutput, AudioOutput]:
    if visual.start_time != audio.start_time:
        visual = dataclasses.replace(visual, start_time=audio.start_time)
    return visual, audio
