"""Using an existing model to detect a voice in a training clip, and to align text with lips."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lipread.core.constants import SAMPLE_RATE, STEP_RATE
from lipread.core.errors import CorpusError
from lipread.core.types import FloatArray
from lipread.datasets.utterance import TimedWord, Utterance
from lipread.decoding.forced_alignment import ForcedAligner
from lipread.inference.model import load_model
from lipread.inference.offline import collect_scores
from lipread.inference.options import InputOptions
from lipread.tasks.align import MAX_ALIGNMENT_SECONDS, align_scores
from lipread.tasks.utterances import track_utterance
from lipread.training.data.alignment import PRONUNCIATION_HINT

_MIN_SPEECH_STEPS_PER_WORD = 2
_MIN_UNTRANSCRIBED_SPEECH_STEPS = 8  # shorter detections are clicks and breaths
_CHUNK_SAMPLES = 60 * SAMPLE_RATE  # bounds the encoder's memory


@dataclass(frozen=True)
class BootstrapAligner:
    model_path: Path

    def detect_voice(self, samples: FloatArray, word_count: int) -> bool:
        """Return whether `samples` has enough speech for `word_count` words, or any for 0."""
        encoder = load_model(self.model_path).sessions.audio_encoder
        speech_step_count = 0
        for offset in range(0, len(samples), _CHUNK_SAMPLES):
            chunk = samples[offset : offset + _CHUNK_SAMPLES].astype(np.float32)
            speech_step_count += int(np.count_nonzero(encoder.encode(chunk).detect_speech()))
        min_step_count = _MIN_SPEECH_STEPS_PER_WORD * word_count or _MIN_UNTRANSCRIBED_SPEECH_STEPS
        return speech_step_count >= min_step_count

    def align_from_lips(
        self, utterance: Utterance, pronunciations: Mapping[str, str]
    ) -> tuple[TimedWord, ...]:
        """Return the word times of a forced alignment of the text with the video."""
        aligner = ForcedAligner(utterance.text, pronunciations, PRONUNCIATION_HINT)
        model, options = load_model(self.model_path), InputOptions(mode="lips")
        scores = collect_scores(
            track_utterance(utterance, model.sessions.faces, options),
            model,
            options,
            task_name="aligning words from the lips",
            max_duration=MAX_ALIGNMENT_SECONDS,
        )
        alignment, _ = align_scores(scores, aligner)
        if not alignment.is_good_fit:
            raise CorpusError("the clip has no voice, and the lips do not match its text")
        return tuple(
            TimedWord(word.word, word.start_step / STEP_RATE, word.end_step / STEP_RATE)
            for word in alignment.words
        )
