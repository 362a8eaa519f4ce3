"""Synthetic scores in which given words are the best path, and decoders that read them."""

import dataclasses
from types import SimpleNamespace

import numpy as np

from lipread.decoding.arcs import ArcBuilder
from lipread.decoding.graph import AUDIO_BONUS_COLUMN, FILLER_COLUMN
from lipread.decoding.viterbi import ViterbiDecoder
from lipread.inference.frame_decoder import StreamSummary
from lipread.inference.options import DecodingOptions
from lipread.inference.word_decoder import WordDecoder
from lipread.models.decoder_config import ConditionConfig, DecoderConfig
from lipread.models.encoder_output import AudioOutput, VisualOutput, normalize_snr
from lipread.models.fusion import FusedFrames
from lipread.text.dictionary import get_pronunciations
from lipread.text.numbers import EXTRA_PRONUNCIATIONS
from lipread.text.units import SILENCE_UNIT, build_unit_inventory

UNITS = build_unit_inventory()
CONFIG = DecoderConfig(lips=ConditionConfig(filler_penalty=0.3))
BUILDER = ArcBuilder(UNITS, CONFIG.costs)
FILLER = "<filler>"


def get_unit_sequence(*items):
    """An item is a word, FILLER, or a number of silent steps."""
    unit_ids = []
    for item in items:
        if isinstance(item, int):
            unit_ids += [SILENCE_UNIT] * item
        elif item == FILLER:
            unit_ids += [FILLER_COLUMN] * 20
        else:
            phones = (EXTRA_PRONUNCIATIONS.get(item) or get_pronunciations([item], {}, "")[item])[0]
            unit_ids += np.repeat(UNITS.get_unit_ids(item, phones), 2).tolist()
    return unit_ids


def make_scores(*items):
    """Return emission scores."""
    unit_ids = get_unit_sequence(*items)
    scores = np.random.default_rng(0).normal(-3, 0.5, (len(unit_ids), len(UNITS) + 2))
    scores[np.arange(len(unit_ids)), unit_ids] = 2
    scores[:, AUDIO_BONUS_COLUMN] = 0
    return scores


def search_words(graph, scores, chunk_boundaries=()):
    decoder = ViterbiDecoder(graph)
    hypotheses = [
        word for chunk in np.split(scores, chunk_boundaries) for word in decoder.push(chunk)
    ]
    return [hypothesis for hypothesis in hypotheses + decoder.finish() if hypothesis.word]


def make_frames(*items, modality="audio", snr_db=30.0, start_time=0.0, seed=0):
    """Return FusedFrames. Use ordinary words, not FILLER, for out-of-grammar speech."""
    unit_ids = get_unit_sequence(*items)
    unit_ids += [SILENCE_UNIT] * (len(unit_ids) % 2)
    step_count = len(unit_ids)
    scores = np.random.default_rng(seed).normal(-3, 0.3, (step_count, len(UNITS)))
    scores[np.arange(step_count), unit_ids] = 2
    visual = VisualOutput.create_missing(start_time, step_count, len(UNITS))
    audio = AudioOutput.create_missing(start_time, step_count, len(UNITS))
    present = np.ones(step_count, bool)
    if modality != "audio":
        visual = dataclasses.replace(visual, present=present)
    if modality != "lips":
        snr = np.full(step_count, normalize_snr(snr_db))
        audio = dataclasses.replace(audio, present=present, normalized_snr=snr)
    return FusedFrames(visual, audio, scores.astype(np.float32), np.ones((step_count, 2)))


def create_decoder(config=CONFIG, **options):
    sessions = SimpleNamespace(
        units=UNITS, log_prior=np.zeros(len(UNITS)), manifest=SimpleNamespace(decoder=config)
    )
    return WordDecoder(sessions, DecodingOptions(**options))


def stream_frames(frames, chunk_steps=4, config=CONFIG, **options):
    """Return the transcript, and each event with the time at which it was emitted."""
    decoder, timed_events = create_decoder(config, **options), []
    for start in range(0, len(frames), chunk_steps):
        decoder.push(chunk := frames[start : start + chunk_steps])
        timed_events += [(chunk.end_time, event) for event in decoder.get_events(is_final=False)]
    timed_events += [(frames.end_time, event) for event in decoder.get_events(is_final=True)]
    return decoder.get_result(StreamSummary(frames.end_time, ("audio",), ())), timed_events


def transcribe_words(*items, modality="audio", snr_db=30.0, **options):
    """Decode items between silences. A string item may hold several words."""
    items = [part for item in items for part in (item.split() if isinstance(item, str) else [item])]
    return stream_frames(make_frames(10, *items, 30, modality=modality, snr_db=snr_db), **options)[
        0
    ]
