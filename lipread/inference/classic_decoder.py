"""Decodes words from mouth flow with a classic recognizer: whole-word HMMs or DTW templates.

On a template's states the Viterbi search is one-pass DTW (Ney 1984). It warps each template to the
input, at up to twice its speed, and finds the word boundaries in the same pass.
"""

import dataclasses
import functools
import math
from typing import Final

import numpy as np

from lipread.core.constants import STEPS_PER_FRAME
from lipread.core.errors import MediaError, UsageError
from lipread.core.results import Event, Transcript, Word
from lipread.core.types import BoolArray, FloatArray, Seconds
from lipread.core.warnings import ResultWarning
from lipread.decoding.arcs import create_arc_builder
from lipread.decoding.endpointing import Utterance, UtteranceSearch
from lipread.decoding.grammars import Grammar
from lipread.decoding.graph import FILLER_COLUMN, Arc, DecodingGraph, get_meaning
from lipread.decoding.nbest import ConfusionNetwork
from lipread.decoding.viterbi import ViterbiDecoder, WordHypothesis
from lipread.features.visual import FLOW_DIM
from lipread.inference.digit_postprocessing import convert_step_to_time
from lipread.inference.frame_decoder import StreamSummary
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.segmentation import create_mismatch_warning
from lipread.inference.transcript_builder import TranscriptBuilder
from lipread.inference.word_decoder import load_grammar
from lipread.models.context_buffer import ContextBuffer, create_delay_line
from lipread.models.fusion import FusedFrames
from lipread.models.gmm_hmm import FEATURE_CONTEXT, SILENCE_STATE, WordModels
from lipread.models.inference_sessions import InferenceSessions
from lipread.text.lexicon import DIGITS

_FILLER_PENALTY = 1.4  # a step of filler scores this much below the best state
_CONFIDENCE_TEMPERATURE = 22.0
_MISMATCH_SCORE_GAP = _CONFIDENCE_TEMPERATURE  # odds of e to 1 for the free path
_DEFAULT_MIN_CONFIDENCE = 0.5


class ClassicDecoder:
    """The FrameDecoder for one stream's words, from the lips alone."""

    def __init__(
        self, sessions: InferenceSessions, input_options: InputOptions, options: DecodingOptions
    ) -> None:
        models = sessions.word_models
        assert models is not None
        if not input_options.reads_lips or input_options.profile:
            limitation = "takes no profile" if input_options.profile else "cannot read audio"
            raise UsageError(f"a {models.method} model {limitation}; it reads the lips by itself")
        arc_builder = create_arc_builder(sessions)
        phone_grammar = load_grammar(arc_builder, options)
        self._options = options
        self._grammar = grammar = _substitute_grammar(phone_grammar, models)
        self._untrained_words = _find_untrained_words(phone_grammar, models)
        self._scorer = ContextBuffer(models.compute_log_likelihoods, FEATURE_CONTEXT)
        self._visibility_delay = create_delay_line(FEATURE_CONTEXT.right)
        self._padding_frame_count = FEATURE_CONTEXT.right  # scored frames before the start
        self._start_time: Seconds | None = None
        min_confidence = options.min_confidence
        self._builder = TranscriptBuilder(
            endpoint_timeout=options.endpoint_timeout,
            min_confidence=_DEFAULT_MIN_CONFIDENCE if min_confidence is None else min_confidence,
            spans_sentences=grammar.kind == "sentence",
        )
        self._search = (
            ViterbiDecoder(grammar.graph)
            if grammar.graph.is_loop
            else UtteranceSearch(grammar, self._builder.timeout_steps)
        )
        self._last_word_end = 0
        self._confusion_network = ConfusionNetwork(grammar, arc_builder.costs.word)

    def push(self, frames: FusedFrames) -> None:
        if self._start_time is None:
            self._start_time = frames.start_time
        visual = frames.visual
        self._decode_flows(
            visual.motion[::STEPS_PER_FRAME, :FLOW_DIM], visual.present[::STEPS_PER_FRAME]
        )

    def get_events(self, *, is_final: bool) -> list[Event]:
        if not is_final:
            deadline = self._last_word_end + self._builder.timeout_steps
            if isinstance(self._search, ViterbiDecoder) and self._search.is_settled_until(deadline):
                self._builder.end_segment()
            hypotheses = [word for word in self._search.get_partial_words() if word.word]
            return self._builder.get_events(list(map(self._create_word, hypotheses)))
        frame_count = FEATURE_CONTEXT.right
        self._decode_flows(np.zeros((frame_count, FLOW_DIM)), np.zeros(frame_count, bool))
        self._add_final_words(self._search.finish())
        return self._builder.get_events(None)

    def get_result(self, summary: StreamSummary) -> Transcript:
        if "lips" not in summary.modalities:
            raise MediaError("no mouth was seen, and this model reads nothing but the lips")
        transcript = self._builder.build_transcript(summary)
        warnings = list(transcript.warnings)
        if self._untrained_words:
            message = f"the model has not learned {', '.join(self._untrained_words)}"
            warnings.append(ResultWarning("untrained_words", message))
        count = self._options.alternatives
        vocabulary: Final = "sentence" if self._options.grammar_path else "digits"
        return dataclasses.replace(
            transcript,
            used=("lips",),
            warnings=tuple(warnings),
            alternatives=self._confusion_network.find_alternatives(count) if count else (),
            vocabulary=vocabulary,
        )

    def _decode_flows(self, flows: FloatArray, visibility_mask: BoolArray) -> None:
        delayed_mask = self._visibility_delay.push(visibility_mask[:, None])[:, 0] > 0
        scores = _compute_emission_scores(self._scorer.push(flows), delayed_mask)
        padding_count = min(self._padding_frame_count, len(scores))
        self._padding_frame_count -= padding_count
        self._add_final_words(self._search.push(scores[padding_count:].repeat(STEPS_PER_FRAME, 0)))

    def _add_final_words(self, results: list[WordHypothesis] | list[Utterance]) -> None:
        for result in results:
            if isinstance(result, Utterance):
                self._add_utterance(result)
            elif result.word:
                self._builder.add_word(self._create_final_word(result))
                self._last_word_end = result.end

    def _add_utterance(self, utterance: Utterance) -> None:
        if utterance.score_gap > _MISMATCH_SCORE_GAP:
            warning = create_mismatch_warning(self._grammar, utterance, self._start_time or 0.0)
            self._builder.warnings.append(warning)
        self._builder.add_utterance(list(map(self._create_final_word, utterance.words)))
        self._builder.end_segment()

    def _create_final_word(self, hypothesis: WordHypothesis) -> Word:
        word = self._create_word(hypothesis)
        if self._options.alternatives:
            self._confusion_network.add_word(hypothesis, [word])
        return word

    def _create_word(self, hypothesis: WordHypothesis) -> Word:
        """The confidence is a softmax over the word, its competitors and, in a loop, no word."""
        margins = [0.0, *(margin for _, margin in hypothesis.competitors)]
        if self._grammar.graph.is_loop:
            margins.append(hypothesis.log_likelihood_ratio)
        confidence = math.exp(-np.logaddexp.reduce(np.divide(margins, -_CONFIDENCE_TEMPERATURE)))
        start, end = (
            convert_step_to_time(step, self._start_time or 0.0)
            for step in (hypothesis.start, hypothesis.end)
        )
        return Word(hypothesis.word, start, end, round(confidence, 3))


def _find_untrained_words(grammar: Grammar, models: WordModels) -> list[str]:
    """Return the digits, and the words of a grammar file, for which `models` has no chain."""
    words = {
        arc.word
        for arc in grammar.graph.arcs
        if arc.word in DIGITS or (grammar.kind == "sentence" and not arc.requires_audio)
    }
    return sorted({*map(get_meaning, words)} - {"", *map(get_meaning, models.chains)})


def _compute_emission_scores(log_likelihoods: FloatArray, visibility_mask: BoolArray) -> FloatArray:
    """Return scores whose units are the states. SILENCE_STATE has the silence unit's index."""
    no_input_scores = np.where(np.arange(log_likelihoods.shape[1]) == SILENCE_STATE, 0.0, -1.0)
    state_scores = np.where(visibility_mask[:, None], log_likelihoods, no_input_scores)
    scores = np.pad(state_scores, ((0, 0), (0, 2)))
    scores[:, FILLER_COLUMN] = state_scores.max(1) - _FILLER_PENALTY
    scores[:, :-1] -= scores[:, [SILENCE_STATE, FILLER_COLUMN]].max(1, keepdims=True)
    return scores


@functools.lru_cache(maxsize=8)
def _substitute_grammar(grammar: Grammar, models: WordModels) -> Grammar:
    return grammar._replace(
        graph=_substitute_word_models(grammar.graph, models),
        free_graph=grammar.free_graph and _substitute_word_models(grammar.free_graph, models),
    )


def _substitute_word_models(graph: DecodingGraph, models: WordModels) -> DecodingGraph:
    """Replace each word's pronunciations with its chains in `models`."""
    arcs: list[Arc] = []
    for arc in dict.fromkeys(arc._replace(units=()) if arc.word else arc for arc in graph.arcs):
        if not arc.word:
            arcs.append(arc)
        elif arc.requires_audio or arc.word not in models.chains:
            # The arc is disabled and not removed, which preserves the node count.
            arcs.append(arc._replace(units=(SILENCE_STATE,), cost=math.inf))
        else:
            arcs += [arc._replace(units=tuple(chain)) for chain in models.chains[arc.word]]
    if not any(arc.word and arc.cost < math.inf for arc in arcs):
        raise UsageError("the model has learned no word of this grammar; give --grammar FILE")
    return dataclasses.replace(graph, arcs=tuple(arcs))
