"""Decodes fused frames into timed words and numbers, with confidences."""

import dataclasses
import os
from typing import Final

from lipread.core.errors import UsageError
from lipread.core.results import Event, Transcript
from lipread.core.warnings import ResultWarning
from lipread.decoding.arcs import ArcBuilder, create_arc_builder
from lipread.decoding.grammar_parser import read_grammar_file
from lipread.decoding.grammars import (
    Grammar,
    build_grid_grammar,
    build_length_grammar,
    build_number_grammar,
)
from lipread.inference.frame_decoder import StreamSummary
from lipread.inference.options import DecodingOptions
from lipread.inference.segmentation import create_segmenter
from lipread.models.fusion import FusedFrames
from lipread.models.inference_sessions import InferenceSessions

_NO_VOICE_WARNING = ResultWarning(
    "no_voice", "the lips move but no voice is heard; to read them alone, use lips mode"
)


def load_grammar(builder: ArcBuilder, options: DecodingOptions) -> Grammar:
    """Return the grammar that `options` select."""
    if path := options.grammar_path:
        if not os.path.isfile(path):
            raise UsageError(f"grammar must be digits, grid or a file, got {str(path)!r}")
        return read_grammar_file(path, builder)
    if options.grammar == "grid":
        return build_grid_grammar(builder)
    if not options.has_length_constraint:
        return build_number_grammar(builder)
    min_length = options.length or options.min_length or 1
    return build_length_grammar(builder, min_length, options.length or options.max_length)


class WordDecoder:
    """The FrameDecoder for one stream's words."""

    def __init__(self, sessions: InferenceSessions, options: DecodingOptions) -> None:
        self._options = options
        self._grammar = load_grammar(create_arc_builder(sessions), options)
        self._segmenter = create_segmenter(
            sessions.manifest.decoder, sessions.log_prior, self._grammar, options
        )

    def push(self, frames: FusedFrames) -> None:
        self._segmenter.push(frames)

    def get_events(self, *, is_final: bool) -> list[Event]:
        if is_final:
            self._segmenter.finish()
        partial_words = None if is_final else self._segmenter.get_partial_words()
        return self._segmenter.builder.get_events(partial_words)

    def get_result(self, summary: StreamSummary) -> Transcript:
        transcript = self._segmenter.builder.build_transcript(summary)
        warnings = transcript.warnings
        # Loud babble also hides a voice, so the warning only explains an empty or doubtful result.
        if summary.is_unvoiced and (
            not transcript.words or "low_confidence" in transcript.warning_codes
        ):
            warnings += (_NO_VOICE_WARNING,)
        count = self._options.alternatives
        alternatives = self._segmenter.confusion_network.find_alternatives(count) if count else ()
        vocabulary: Final = "sentence" if self._grammar.kind == "sentence" else "digits"
        return dataclasses.replace(
            transcript, warnings=warnings, alternatives=alternatives, vocabulary=vocabulary
        )
