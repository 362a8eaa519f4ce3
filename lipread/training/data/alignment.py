"""Phone-level alignment of training transcripts, by PocketSphinx or from the manifest's times."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pocketsphinx

from lipread.core.constants import FRAME_RATE, SAMPLE_RATE, STEP_RATE
from lipread.core.errors import CorpusError
from lipread.core.types import FloatArray, IntArray, Seconds
from lipread.datasets.utterance import TimedPhone, TimedWord, Utterance
from lipread.text.dictionary import format_pronunciation_hint
from lipread.text.lexicon import PHONES, PRONUNCIATIONS, Phones
from lipread.text.normalization import tokenize_text
from lipread.text.units import SILENCE_UNIT, UnitInventory

PRONUNCIATION_HINT = format_pronunciation_hint('--say "{}=PHONES"')
MAX_WORD_OFFSET_SECONDS = 0.15  # between the word centers of PocketSphinx and of the manifest
_SPHINX_FRAME_RATE = 100
_SPHINX_PADDING_SECONDS = 0.2  # PocketSphinx needs silence around a tightly trimmed word
# British vowels of the BEEP set, which Lombard GRID uses, and their nearest ARPAbet vowels.
_BRITISH_VOWELS = {"AX": "AH", "OH": "AA", "EA": "EH", "IA": "IH", "UA": "UH"}
_SILENCE_LABELS = ("SIL", "SP")


@dataclass(frozen=True, slots=True)
class AlignedWord:
    word: str
    phones: Phones
    boundaries: tuple[Seconds, ...]  # the start of each phone, then the end of the last

    @property
    def start(self) -> Seconds:
        return self.boundaries[0]

    @property
    def end(self) -> Seconds:
        return self.boundaries[-1]


def align_utterance(
    utterance: Utterance, samples: FloatArray, pronunciations: Mapping[str, str] | None = None
) -> tuple[AlignedWord, ...]:
    """Align the transcript with 16 kHz `samples`. `pronunciations` overrides the dictionary.

    If `samples` is silent, or PocketSphinx disagrees with `utterance.words`, each word takes its
    times from `utterance.phones`, or else is divided evenly among its phones.
    """
    pronunciations = pronunciations or {}
    words = tokenize_text(utterance.text)
    if not words:
        return ()
    entries = [_get_dictionary_entry(word, pronunciations) for word in words]
    alignment = _run_pocketsphinx(entries, samples) if samples.any() else []
    if not _agrees_with_word_times(alignment, utterance.words):
        alignment = [
            _align_from_phone_times(word, utterance.phones) or _divide_evenly(word, pronunciations)
            for word in utterance.words
        ]
    if len(alignment) != len(words):
        raise CorpusError("the text cannot be aligned with the audio; give word times in `words`")
    return tuple(alignment)


def compute_unit_labels(
    words: Sequence[AlignedWord], step_count: int, units: UnitInventory
) -> IntArray:
    """Return the (step_count,) unit ID at each step. Steps outside all words are silence."""
    labels = np.full(step_count, SILENCE_UNIT, np.int16)
    step_centers = (np.arange(step_count) + 0.5) / STEP_RATE
    for word in words:
        unit_ids = np.array(units.get_unit_ids(word.word, word.phones))
        word_mask = (step_centers >= word.start) & (step_centers < word.end)
        boundary_positions = np.linspace(0, len(unit_ids), len(word.boundaries))
        positions = np.interp(step_centers[word_mask], word.boundaries, boundary_positions)
        labels[word_mask] = unit_ids[np.minimum(positions.astype(int), len(unit_ids) - 1)]
    return labels


def find_silent_frames(words: Sequence[AlignedWord], frame_count: int) -> list[range]:
    """Return the runs of video frames before, between and after `words`."""
    edges = [min(round(t * FRAME_RATE), frame_count) for w in words for t in (w.start, w.end)]
    edges = [0, *edges, frame_count]
    runs = map(range, edges[::2], edges[1::2])
    return [run for run in runs if run]


@functools.cache
def _get_decoder() -> pocketsphinx.Decoder:
    decoder = pocketsphinx.Decoder(lm=None, bestpath=False, loglevel="FATAL", beam=1e-80)
    decoder.add_word("z(2)", "Z EH D")
    return decoder


def _get_dictionary_entry(word: str, pronunciations: Mapping[str, str]) -> str:
    """Return the name of `word` in PocketSphinx's dictionary, adding a user's pronunciation."""
    decoder = _get_decoder()
    if word in pronunciations:
        # PocketSphinx cannot remove an entry, so each user pronunciation gets a unique name.
        entry = f"{word}:{pronunciations[word].replace(' ', '-')}"
        if not decoder.lookup_word(entry):
            decoder.add_word(entry, pronunciations[word])
        return entry
    if not decoder.lookup_word(word):
        hint = PRONUNCIATION_HINT.format(word)
        raise CorpusError(f"'{word}' is not in the pronouncing dictionary; {hint}")
    return word


def _agrees_with_word_times(alignment: Sequence[AlignedWord], words: Sequence[TimedWord]) -> bool:
    return bool(alignment) and all(
        abs(aligned.start + aligned.end - word.start - word.end) / 2 < MAX_WORD_OFFSET_SECONDS
        for aligned, word in zip(alignment, words, strict=False)
    )


def _normalize_word(word: TimedWord) -> str:
    return "".join(tokenize_text(word.word))


def _align_from_phone_times(word: TimedWord, phones: Sequence[TimedPhone]) -> AlignedWord | None:
    """Collect the phones centered in `word`. Return None if there is none, or one is unknown."""
    labels, starts = [], []
    for phone in sorted(phones, key=lambda phone: phone.start):
        label = phone.phone.upper().rstrip("012")  # without the stress mark
        if word.start <= (phone.start + phone.end) / 2 < word.end and label not in _SILENCE_LABELS:
            labels.append(_BRITISH_VOWELS.get(label, label))
            starts.append(max(phone.start, word.start))
    if not labels or not set(labels) <= set(PHONES):
        return None
    return AlignedWord(_normalize_word(word), tuple(labels), (word.start, *starts[1:], word.end))


def _divide_evenly(word: TimedWord, pronunciations: Mapping[str, str]) -> AlignedWord:
    text = _normalize_word(word)
    if text in pronunciations:
        phones = tuple(pronunciations[text].split())
    elif text in PRONUNCIATIONS:
        phones = PRONUNCIATIONS[text][0]
    else:
        phones = tuple((_get_decoder().lookup_word(text) or "AH").split())
    boundaries = np.linspace(word.start, word.end, len(phones) + 1)
    return AlignedWord(text, phones, tuple(boundaries.tolist()))


def _run_pocketsphinx(entries: list[str], samples: FloatArray) -> list[AlignedWord]:
    """Return the forced alignment of dictionary `entries`, or an empty list if it fails."""
    scaled = samples.astype(np.float32) / float(np.abs(samples).max()) * 20_000
    padded = np.pad(scaled, int(_SPHINX_PADDING_SECONDS * SAMPLE_RATE))
    dither = np.random.default_rng(0).normal(0, 8, len(padded))
    pcm = (padded + dither).astype(np.int16).tobytes()
    decoder = _get_decoder()

    def decode_utterance() -> None:
        decoder.reinit_feat()  # discards the previous clip's noise estimate
        decoder.start_utt()
        decoder.process_raw(pcm, full_utt=True)
        decoder.end_utt()

    try:
        decoder.set_align_text(" ".join(entries))
        decode_utterance()  # words
        decoder.set_alignment()
        decode_utterance()  # phones
    except RuntimeError:
        return []
    alignment = []
    for entry in decoder.get_alignment() or ():
        if entry.name[0].isalpha():  # not silence or noise
            phones, start_frames = zip(*((p.name, p.start) for p in entry), strict=True)
            boundaries = tuple(
                max(frame / _SPHINX_FRAME_RATE - _SPHINX_PADDING_SECONDS, 0.0)
                for frame in (*start_frames, entry.start + entry.duration)
            )
            alignment.append(AlignedWord(re.split("[(:]", entry.name)[0], phones, boundaries))
    return alignment if len(alignment) == len(entries) else []
