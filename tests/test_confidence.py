"""Segment confidence, length constraints, endpoints and alternatives."""

import dataclasses
import json

import numpy as np
import pytest
from decoder_fixtures import UNITS, get_unit_sequence, make_frames, stream_frames, transcribe_words

from lipread.core.constants import STEP_RATE
from lipread.decoding import endpointing
from lipread.models.decoder_config import ConditionConfig, DecoderConfig
from lipread.text.lexicon import DIGIT_WORDS

MAX_ENCODER_LOOKAHEAD_SECONDS = 0.4


def spell_digits(digits):
    return [DIGIT_WORDS[int(digit)] for digit in digits]


def get_timed_segments(timed_events):
    return [(time, segment) for time, event in timed_events for segment in event.segments]


def test_clear_number_has_high_confidence_and_no_warning():
    transcript = transcribe_words("four seven one five")
    assert transcript.segments[0].confidence > 0.9 and transcript.warnings == ()


@pytest.mark.parametrize("mouthed_word, expected_digits", [("four", "4"), ("two", "")])
def test_digit_that_the_lips_do_not_show_is_rejected(mouthed_word, expected_digits):
    weights = (-2.5, 0.9, 0.8, 0, 0, 0, 0, 0, 0, 3.0)
    config = DecoderConfig(both=ConditionConfig(word_confidence_weights=(weights,) * 3))
    frames = make_frames(10, "four", 30, modality="both")
    unit_ids = get_unit_sequence(10, mouthed_word, 50)[: len(frames)]
    frames.visual.log_posteriors[:] = np.log(0.9 * np.eye(len(UNITS))[unit_ids] + 5e-4)
    assert stream_frames(frames, config=config)[0].digits == expected_digits


def test_min_confidence_selects_the_warning():
    transcript = transcribe_words("four seven", min_confidence=1)
    assert (transcript.digits, transcript.warning_codes) == ("47", ("low_confidence",))


def test_weak_trace_of_a_dropped_digit_lowers_only_the_segment_confidence():
    frames = make_frames(10, "four", "seven", 10, "six", 30)
    clear = stream_frames(make_frames(10, "four", "seven", 56))[0]
    six_steps = slice(52, 68)
    frames.scores[six_steps, 0] = 1.9  # silence nearly explains the digit
    transcript = stream_frames(frames)[0]
    assert transcript.digits == clear.digits == "47"
    assert min(word.confidence for word in transcript.words) > 0.95
    assert transcript.segments[0].confidence < clear.segments[0].confidence - 0.05


def test_ambiguous_digit_gives_low_confidence():
    frames = make_frames(10, "four", "five", "two", 30)
    frames.scores[:] = np.maximum(frames.scores, make_frames(10, "four", "nine", "two", 30).scores)
    transcript = stream_frames(frames, alternatives=3)[0]
    assert transcript.warning_codes == ("low_confidence",)
    assert {alternative.digits for alternative in transcript.alternatives[:2]} == {"452", "492"}


def test_occluded_mouth_inside_a_number_gives_low_confidence():
    frames = make_frames(10, "four", 20, "two", 30, modality="lips")
    frames.visual.present[24:40], frames.scores[24:40] = False, 0
    assert stream_frames(frames)[0].warning_codes == ("low_confidence",)


def test_other_speech_inside_a_number_is_reported():
    transcript = transcribe_words("one maybe five")
    assert transcript.digits == "15" and "skipped_speech" in transcript.warning_codes


def test_digit_in_loud_noise_is_rejected_unless_a_length_expects_it():
    transcript = transcribe_words("five", snr_db=-10)
    assert (transcript.digits, transcript.warning_codes) == ("", ("digit_rejected",))
    assert transcribe_words("five", snr_db=-10, length=1).digits == "5"


@pytest.mark.parametrize(
    "options",
    [{"length": length} for length in (1, 3, 4, 6, 7, 12)]
    + [{"min_length": 6}, {"max_length": 4}, {"min_length": 2, "max_length": 4}],
)
def test_wrong_length_gives_a_warning_and_no_digits(options):
    transcript = transcribe_words(*spell_digits("15217"), **options)
    assert (transcript.digits, transcript.warning_codes) == ("", ("length_mismatch",))
    assert "15217" in transcript.warnings[0]


@pytest.mark.parametrize(
    "options",
    [{"length": 5}, {"min_length": 3}, {"max_length": 8}, {"min_length": 5, "max_length": 6}],
)
def test_allowed_length_gives_the_number(options):
    transcript = transcribe_words(*spell_digits("15217"), **options)
    assert (transcript.digits, transcript.warnings) == ("15217", ())


def test_length_does_not_turn_other_speech_into_digits():
    assert transcribe_words("hello how are you", length=4).digits == ""


def test_each_number_of_a_known_length_is_final_within_a_second():
    numbers = ["15217", "90210", "55555", "83064", "11223", "47150"]
    items = [item for number in numbers for item in (*spell_digits(number), 30)]
    transcript, timed_events = stream_frames(make_frames(10, *items), length=5)
    timed_segments = get_timed_segments(timed_events)
    assert [segment.digits for _, segment in timed_segments] == numbers
    assert transcript.segments == tuple(segment for _, segment in timed_segments)
    assert transcript.warnings == ()
    for time, segment in timed_segments:
        assert time + MAX_ENCODER_LOOKAHEAD_SECONDS - segment.end < 1


@pytest.mark.parametrize("options", [{}, {"length": 4}, {"min_length": 2, "max_length": 6}])
def test_pause_ends_an_unfinished_number_only_after_the_timeout(options):
    items = "four seven", 60, "one five"
    assert [segment.digits for segment in transcribe_words(*items, **options).segments] == ["4715"]
    split = transcribe_words(*items, endpoint_timeout=1.0, **options)
    expected = [] if "length" in options else ["47", "15"]
    assert [segment.digits for segment in split.segments] == expected


def test_default_grammar_completes_a_segment_while_the_stream_runs():
    frames = make_frames(10, "four", "seven", 200, "one", 200)
    timed_segments = get_timed_segments(stream_frames(frames)[1])
    assert [segment.digits for _, segment in timed_segments] == ["47", "1"]
    assert all(1.5 <= time - segment.end <= 2 for time, segment in timed_segments)


@pytest.mark.parametrize("options", [{}, {"length": 3}, {"max_length": 4}, {"grammar": "grid"}])
@pytest.mark.parametrize("seed", range(3))
def test_transcript_does_not_depend_on_chunking(options, seed):
    rng = np.random.default_rng(seed)
    vocabulary = np.array([*DIGIT_WORDS, "forty", "hello", 10, 25, 80, 600], object)
    frames = make_frames(*rng.choice(vocabulary, 30), seed=seed)
    frames.scores[:] += rng.normal(0, 1.5, (len(frames), len(UNITS)))
    whole = stream_frames(frames, len(frames), alternatives=3, **options)[0]
    assert stream_frames(frames, 6, alternatives=3, **options)[0] == whole
    assert whole.alternatives[0].digits == whole.digits


@pytest.mark.parametrize("options", [{}, {"length": 2}])
def test_clock_may_start_below_zero(options):
    transcript = stream_frames(make_frames(10, "two", "six", 30, start_time=-5.0), **options)[0]
    assert (transcript.digits, transcript.segments[0].start) == ("26", -4.8)


def test_output_is_linear_in_an_unbounded_number():
    def count_output_words(digit_count):
        frames = make_frames(*spell_digits("1234567890") * (digit_count // 10))
        return sum(len(event.words) for _, event in stream_frames(frames, min_length=1)[1])

    assert count_output_words(160) < 2.6 * count_output_words(80)


def test_utterance_cut_at_the_duration_limit_has_low_confidence(monkeypatch):
    monkeypatch.setattr(endpointing, "MAX_UTTERANCE_STEPS", 2 * STEP_RATE)
    transcript = transcribe_words(*spell_digits("1234567890"), min_length=1)
    assert len(transcript.segments) == 2 and transcript.segments[0].confidence <= 0.5


@pytest.mark.parametrize("options", [{}, {"length": 4}])
def test_alternatives_are_distinct_and_ordered(options):
    transcript = transcribe_words("four seven one five", alternatives=5, **options)
    digits, probabilities = zip(
        *((other.digits, other.probability) for other in transcript.alternatives), strict=True
    )
    assert digits[0] == "4715" and len(set(digits)) == 5
    assert list(probabilities) == sorted(probabilities, reverse=True) and sum(probabilities) <= 1
    assert not options or {len(other) for other in digits} == {4}


def test_results_serialize_with_codes_and_have_a_short_repr():
    transcript, timed_events = stream_frames(
        make_frames(*spell_digits("1234567890") * 5), min_confidence=1
    )
    fields = transcript.to_dict()
    assert json.loads(json.dumps(fields)) == fields
    assert fields["warning_codes"] == ["low_confidence"] and len(fields["warnings"]) == 1
    assert fields["segments"][0].keys() == {"digits", "start", "end", "confidence", "text"}
    assert timed_events[-1][1].to_dict()["segments"] == fields["segments"]
    assert dataclasses.asdict(transcript)["warnings"][0].code == "low_confidence"
    assert len(repr(transcript)) < 300
