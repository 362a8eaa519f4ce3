"""Numbers as people say them: conversion to digits, and decoding under the default grammar."""

import numpy as np
import pytest
from decoder_fixtures import get_unit_sequence, make_frames, stream_frames, transcribe_words

from lipread.core.results import Word
from lipread.inference.frame_decoder import StreamSummary
from lipread.inference.transcript_builder import TranscriptBuilder, convert_words_to_digits
from lipread.text.lexicon import DIGIT_WORDS, DIGITS, NUMBER_WORDS
from lipread.text.numbers import (
    MULTIPLIERS,
    NUMERIC_WORDS,
    TEENS,
    TENS,
    convert_to_digits,
    spell_out_digits,
)

SPOKEN_NUMBERS = [
    ("two forty", "240"),
    ("twenty one", "21"),
    ("four hundred", "400"),
    ("fifty six thirty two", "5632"),
    ("nineteen eighty four", "1984"),
    ("twenty oh five", "2005"),
    ("forty nine hundred", "4900"),
    ("four hundred five", "405"),
    ("eight hundred and twenty three", "823"),
    ("two thousand five hundred and fifty two", "2552"),
    ("three hundred thousand", "300000"),
    ("two hundred three hundred", "200300"),
    ("one eight hundred five five five", "1800555"),
    ("hundred and one", "101"),
    ("double five", "55"),
    ("one triple oh two", "10002"),
    ("double six double seven", "6677"),
    ("twenty double five", "2055"),
]


@pytest.mark.parametrize(
    ("text", "digits"),
    [
        *SPOKEN_NUMBERS,
        ("double nought seven", "007"),
        ("twenty , one", "201"),
        ("four , hundred , and , two", "402"),
        ("bay twenty door one", "201"),
        ("one and two", "12"),
        ("double check", ""),
    ],
)
def test_words_convert_to_written_digits(text, digits):
    assert convert_to_digits(text.split()) == digits


def spell_cardinal(value):
    for word, multiplier in reversed(MULTIPLIERS.items()):
        if value >= multiplier:
            head, tail = divmod(value, multiplier)
            return [*spell_cardinal(head), word, *spell_cardinal(tail)]
    names = {number: word for word, number in (TEENS | TENS).items()} | dict(enumerate(DIGIT_WORDS))
    if value in names:
        return [names[value]] if value else []
    return [names[value - value % 10], names[value % 10]]


def test_every_cardinal_round_trips():
    for value in (*range(1, 2000), *np.random.default_rng(0).integers(2000, 10**6, 1000).tolist()):
        assert convert_to_digits(spell_cardinal(value)) == str(value)


def test_number_vocabulary_matches_the_lexicon():
    assert [*TEENS, *TENS, *MULTIPLIERS] == NUMBER_WORDS


def test_spelling_out_keeps_other_words():
    words = "go to oh twenty one double two".split()
    assert spell_out_digits(words) == "go to oh two one two two".split()


@pytest.mark.parametrize(("text", "digits"), SPOKEN_NUMBERS)
@pytest.mark.parametrize("has_length", [False, True])
def test_spoken_number_is_decoded(text, digits, has_length):
    transcript = transcribe_words(text, length=len(digits) if has_length else None)
    assert (transcript.digits, transcript.warnings) == (digits, ())
    assert [segment.digits for segment in transcript.segments] == [digits]
    times = [time for word in transcript.words for time in (word.start, word.end)]
    assert times == sorted(times)


def test_pause_separates_tens_from_units():
    assert transcribe_words("twenty", 30, "one").digits == "201"
    hesitant = transcribe_words("twenty", 30, "one", length=2)
    assert (hesitant.digits, hesitant.warning_codes) == ("21", ("low_confidence",))


@pytest.mark.parametrize("seed", range(20))
def test_final_events_concatenate_to_the_written_number(seed):
    rng, builder, events = np.random.default_rng(seed), TranscriptBuilder(), []
    vocabulary = [*sorted(NUMERIC_WORDS), *[*MULTIPLIERS, "and", "two", "five"] * 5]
    starts = np.cumsum(rng.choice([0.2, 0.2, 0.8], 40))
    words = [Word(str(rng.choice(vocabulary)), start, start + 0.2, 1.0) for start in starts]
    for word in words:
        builder.add_word(word)
        events += builder.get_events([])
    events += builder.get_events(None)
    streamed = "".join(event.digits for event in events if event.event == "final")
    transcript = builder.build_transcript(StreamSummary(0.0, (), ()))
    assert streamed == transcript.digits == convert_words_to_digits(words)


def test_held_number_word_is_shown_as_partial():
    _, timed_events = stream_frames(make_frames(10, "twenty", "one", 120))
    assert [(event.event, event.digits) for _, event in timed_events][-2:] == [
        ("partial", "21"),
        ("final", "21"),
    ]


@pytest.mark.parametrize("text", ["one forty five", "one double five"])
def test_lips_alone_read_single_digits_only(text):
    transcript = transcribe_words(text, modality="lips")
    assert {word.word for word in transcript.words} <= DIGITS.keys()
    assert transcript.digits != convert_to_digits(text.split()) and transcript.warnings


def test_repeat_word_without_a_digit_is_reported():
    transcript = transcribe_words("one double")
    assert transcript.digits == "1" and "skipped_speech" in transcript.warning_codes
    assert transcribe_words("one double", 80, "five").digits == "15"


def test_nought_is_a_digit_only_inside_a_number():
    assert transcribe_words("one nought seven").digits == "107"
    assert transcribe_words("nought seven").digits == "07"
    assert transcribe_words("nought").digits == ""


@pytest.mark.parametrize(
    ("attenuation_db", "pause_steps", "digits"), [(10, 4, "5"), (4, 4, "55"), (10, 40, "55")]
)
def test_a_prompt_and_much_quieter_repetition_is_an_echo(attenuation_db, pause_steps, digits):
    frames = make_frames(10, "five", pause_steps, "five", 30)
    frames.audio.spectra[len(get_unit_sequence(10, "five")) :] -= attenuation_db * np.log(10) / 40
    transcript, _ = stream_frames(frames)
    assert transcript.digits == digits
    assert ("skipped_speech" in transcript.warning_codes) == (digits == "5")


def test_an_echo_can_follow_the_next_word():
    frames = make_frames(10, "two", "eight", "two", "eight", 30)
    frames.audio.spectra[len(get_unit_sequence(10, "two", "eight")) :] -= 15 * np.log(10) / 40
    transcript, _ = stream_frames(frames)
    assert transcript.digits == "28"
    assert "skipped_speech" in transcript.warning_codes
