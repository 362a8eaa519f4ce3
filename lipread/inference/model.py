"""A loaded model, and the streams and decoders that are created from it."""

import functools
import os
from pathlib import Path
from typing import TypeAlias

from lipread.core.constants import FRAME_RATE
from lipread.core.errors import UsageError
from lipread.core.filesystem import get_file_signature
from lipread.core.results import Event, Transcript, VisemeFrame, Visemes
from lipread.core.types import Seconds
from lipread.inference.block_scheduler import WordBlockScheduler
from lipread.inference.classic_decoder import ClassicDecoder
from lipread.inference.frame_decoder import FrameDecoder
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.profile import Profile, load_profile
from lipread.inference.stream import Stream
from lipread.inference.viseme_decoder import VisemeDecoder
from lipread.inference.word_decoder import WordDecoder
from lipread.models.inference_sessions import InferenceSessions
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.models.speaker_adaptation import SpeakerAdapter
from lipread.text.visemes import get_viseme_set


class Model:
    """The networks of one model file, shared by any number of streams and threads."""

    def __init__(self, model_file: ModelFile) -> None:
        self.sessions = InferenceSessions(model_file)

    def stream(
        self,
        mode: str = "auto",
        grammar: str | os.PathLike[str] = "digits",
        *,
        length: int | None = None,
        min_length: int | None = None,
        max_length: int | None = None,
        endpoint_timeout: Seconds | None = None,
        min_confidence: float | None = None,
        face: int | None = None,
        mouth_width: float | None = None,
        profile: str | os.PathLike[str] | None = None,
    ) -> Stream[Event, Transcript]:
        """Create a stream that transcribes one live source. The options are `transcribe`'s."""
        return self.create_word_stream(
            InputOptions(mode=mode, face=face, mouth_width=mouth_width, profile=profile),
            DecodingOptions(
                grammar=grammar,
                length=length,
                min_length=min_length,
                max_length=max_length,
                endpoint_timeout=endpoint_timeout,
                min_confidence=min_confidence,
            ),
        )

    def viseme_stream(
        self,
        mode: str = "auto",
        set: str = "oculus",
        *,
        output_fps: float = FRAME_RATE,
        face: int | None = None,
        mouth_width: float | None = None,
        profile: str | os.PathLike[str] | None = None,
    ) -> Stream[VisemeFrame, Visemes]:
        """Create a stream that returns the visemes of one live source."""
        options = InputOptions(mode=mode, face=face, mouth_width=mouth_width, profile=profile)
        return self.create_viseme_stream(options, set, output_fps)

    def create_word_stream(
        self, input_options: InputOptions, decoding_options: DecodingOptions
    ) -> Stream[Event, Transcript]:
        decoder = self.create_word_decoder(input_options, decoding_options)
        profile, gesture_detector = _get_profile(input_options), None
        if profile and profile.gesture_templates and not input_options.mouth_width:
            # Imported here because dtaidistance is slow to import.
            from lipread.inference.gesture_detection import GestureDetector

            gesture_detector = GestureDetector(profile.gesture_templates)
        return Stream(
            self.sessions,
            input_options,
            decoder,
            is_live=True,
            adapter=self.get_adapter(input_options),
            gesture_detector=gesture_detector,
            get_block_frames=WordBlockScheduler().get_block_frames,
        )

    def create_viseme_stream(
        self, input_options: InputOptions, set_name: str, output_fps: float = FRAME_RATE
    ) -> Stream[VisemeFrame, Visemes]:
        decoder = VisemeDecoder(
            self.sessions, get_viseme_set(set_name), live=True, frame_rate=output_fps
        )
        adapter = self.get_adapter(input_options)
        return Stream(self.sessions, input_options, decoder, is_live=True, adapter=adapter)

    def create_word_decoder(
        self, input_options: InputOptions, decoding_options: DecodingOptions
    ) -> FrameDecoder[Event, Transcript]:
        """Return the decoder for these options.

        A profile's phrases replace the default grammar, or extend it if the profile also adapts.
        """
        if self.sessions.word_models:
            return ClassicDecoder(self.sessions, input_options, decoding_options)
        decoder = WordDecoder(self.sessions, decoding_options)
        profile = _get_profile(input_options)
        is_default_grammar = (
            decoding_options.grammar == "digits" and not decoding_options.has_length_constraint
        )
        if not profile or not is_default_grammar or not profile.phrase_templates:
            return decoder
        # Imported here because dtaidistance is slow to import.
        from lipread.inference.keyword_spotting import KeywordSpotter

        return KeywordSpotter(
            profile.phrase_templates,
            decoder if profile.has_speech else None,
            endpoint_timeout=decoding_options.endpoint_timeout,
        )

    def get_adapter(self, input_options: InputOptions) -> SpeakerAdapter | None:
        """Return the speaker adapter of `input_options.profile`, fitted to this model."""
        profile = _get_profile(input_options)
        if not profile:
            return None
        return profile.get_adapter(self.sessions.units, self.sessions.manifest.adaptation)


ModelSource: TypeAlias = Model | str | os.PathLike[str] | None


def load_model(path: ModelSource = None) -> Model:
    """Load a model file, by default the packaged one. An unchanged file is loaded only once."""
    if isinstance(path, Model):
        return path
    if path is not None and not isinstance(path, str | os.PathLike):
        raise UsageError(f"model must be a path or a Model, got {type(path).__name__}")
    model_path = DEFAULT_MODEL_PATH if path is None else Path(path)
    return _load_cached(model_path, get_file_signature(model_path))


@functools.lru_cache(maxsize=4)
def _load_cached(path: Path, _signature: object) -> Model:
    return Model(ModelFile.load(path))


def _get_profile(options: InputOptions) -> Profile | None:
    profile = options.profile
    if isinstance(profile, Profile | None):
        return profile
    if not isinstance(profile, str | os.PathLike):
        raise UsageError(f"profile must be a path, got {type(profile).__name__}")
    return load_profile(Path(profile)) if profile else None
