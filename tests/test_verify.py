import collections
import json

import numpy as np
import pytest
from decoder_fixtures import BUILDER, FILLER, make_scores
from media_fixtures import Recording

import lipread
from lipread.core.constants import FRAME_RATE, SAMPLE_RATE, SAMPLES_PER_FRAME
from lipread.datasets.loading import load_dataset
from lipread.decoding.digit_verification import score_claim
from lipread.inference.offline import collect_scores
from lipread.inference.options import InputOptions
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.models.task_config import VerificationConfig
from lipread.tasks.demo import DEMO_CLIP_PATH
from lipread.text.lexicon import DIGITS
from lipread.text.normalization import extract_digits
from lipread.training.calibration.examples import CalibrationExample
from lipread.training.calibration.verification import (
    Trial,
    calibrate_verification,
    fit_trials,
    generate_trials,
)


def list_single_edits(digits):
    """Return a claim with one wrong, one extra or one missing digit at each position."""
    claims = [digits + "2"]
    for index, digit in enumerate(digits):
        prefix, suffix = digits[:index], digits[index + 1 :]
        wrong_digit = str((int(digit) + 5) % 10)
        claims += [prefix + wrong_digit + suffix, prefix + "9" + digit + suffix, prefix + suffix]
    return claims


def get_margins(claim, *items):
    return score_claim(make_scores(10, *items, 10), claim, BUILDER).margins


@pytest.mark.parametrize("seed", range(5))
def test_only_the_spoken_string_beats_all_its_edits(seed):
    words = np.random.default_rng(seed).choice(list(DIGITS), 6).tolist()
    items = [FILLER, *words[:3], 15, *words[3:], FILLER]
    digits = extract_digits(words)
    assert min(get_margins(digits, *items)) > 0
    for claim in list_single_edits(digits):
        assert min(get_margins(claim, *items)) < 0, claim


@pytest.mark.parametrize(
    ("text", "claim", "losing_edit"),
    [
        ("four seven one", "481", "substitution"),
        ("four seven one", "4771", "deletion"),
        ("four seven one", "47", "insertion"),
        ("four fifteen", "45", "substitution"),
        ("four double five", "45", "insertion"),
        ("four double five", "4555", "deletion"),
        ("four triple five", "455", "substitution"),
        ("four double five", "455", None),
        ("triple five oh", "5550", None),
    ],
)
def test_a_wrong_claim_loses_to_the_edit_that_corrects_it(text, claim, losing_edit):
    margins = get_margins(claim, *text.split())
    assert getattr(margins, losing_edit) < 0 if losing_edit else min(margins) > 0


def test_the_correct_challenge_matches(run_cli):
    exit_code, stdout, _ = run_cli("verify", DEMO_CLIP_PATH, "47 15", "--format", "json")
    verdict = json.loads(stdout)
    assert (exit_code, verdict["match"]) == (0, True)
    assert (verdict["rejection_reasons"], verdict["recognized_digits"]) == ([], "4715")
    assert min(verdict["lips"], verdict["audio"]) >= 0.5
    assert abs(verdict["offset"]) < 0.1


@pytest.mark.parametrize("digits", ["2980", "4719", "7415", "471", "47155", "94715", "4" * 100])
def test_a_rejection_is_false_and_names_the_recognized_digits(digits):
    verdict = lipread.verify(DEMO_CLIP_PATH, digits)
    assert bool(verdict) is verdict.match is False
    assert "digits_mismatch" in verdict.rejection_reasons
    assert verdict.recognized_digits == "4715"


def test_the_command_prints_the_reasons_for_a_rejection(run_cli):
    exit_code, stdout, _ = run_cli("verify", DEMO_CLIP_PATH, "94715")
    status, *_, recognized, reasons = stdout.rstrip().split("\t")
    assert (exit_code, status, recognized) == (3, "no match", "recognized 4715")
    assert "digits_mismatch" in reasons.split(",")


@pytest.mark.parametrize(
    ("select_frames", "expected_reasons"),
    [
        (lambda frames: frames[:1] * len(frames), {"no_lip_motion"}),
        (lambda frames: frames[24:] + frames[:24], {"lips_mismatch", "out_of_sync"}),
        (lambda frames: [0 * frame for frame in frames], {"no_face"}),
    ],
    ids=["photo", "other digits", "no face"],
)
def test_the_correct_audio_needs_matching_lips(
    demo_recording, tmp_path, select_frames, expected_reasons
):
    dubbed = Recording(
        select_frames(demo_recording.frames), demo_recording.times, demo_recording.samples
    )
    verdict = lipread.verify(dubbed.write(tmp_path / "dubbed.mp4"), "4715")
    assert not verdict and verdict.audio >= 0.5
    assert set(verdict.rejection_reasons) <= expected_reasons


def test_audio_alone_matches_only_in_audio_mode(demo_recording, tmp_path):
    path = demo_recording.write(tmp_path / "voice.m4a", video=None)
    assert lipread.verify(path, "4715").rejection_reasons == ("no_face",)
    assert lipread.verify(path, "4715", mode="audio")


@pytest.mark.parametrize(("noise_level", "codec"), [(0, None), (0, "aac"), (1e-3, "aac")])
def test_lips_alone_match_only_in_lips_mode(demo_recording, tmp_path, noise_level, codec):
    rng = np.random.default_rng(0)
    muted = demo_recording.map_audio(lambda samples: rng.normal(0, noise_level, samples.shape))
    path = muted.write(tmp_path / "muted.mp4", audio=codec)
    verdict = lipread.verify(path, "4715")
    assert (verdict.rejection_reasons, verdict.audio) == (("no_voice",), None)
    assert lipread.verify(path, "4715", mode="lips")


@pytest.mark.parametrize("digits", ["2980", "94715", "715", "4765"])
def test_lips_mode_rejects_a_wrong_challenge(digits):
    verdict = lipread.verify(DEMO_CLIP_PATH, digits, mode="lips")
    assert verdict.rejection_reasons == ("digits_mismatch", "lips_mismatch")


def test_two_faces_are_rejected_unless_one_is_selected(demo_recording, tmp_path):
    path = demo_recording.freeze().stack_horizontally(demo_recording).write(tmp_path / "two.mp4")
    assert lipread.verify(path, "4715").rejection_reasons == ("multiple_faces",)
    assert lipread.verify(path, "4715", face=2)
    assert lipread.verify(path, "4715", face=1).rejection_reasons == ("no_lip_motion",)


@pytest.mark.parametrize(("delay", "expected_reasons"), [(0.3, ()), (0.7, ("out_of_sync",))])
def test_the_offset_is_measured_and_limited(demo_recording, tmp_path, delay, expected_reasons):
    padded = demo_recording.concatenate(demo_recording.freeze())
    delayed = padded.map_audio(lambda samples: np.roll(samples, round(delay * SAMPLE_RATE)))
    verdict = lipread.verify(delayed.write(tmp_path / "delayed.mp4"), "4715")
    assert verdict.offset == pytest.approx(delay, abs=0.07)
    assert verdict.rejection_reasons == expected_reasons


def test_a_truncated_file_never_matches(demo_recording, tmp_path):
    padded = demo_recording.concatenate(demo_recording.freeze())
    content = padded.write(tmp_path / "whole.mp4", movflags="faststart").read_bytes()
    assert lipread.verify(content, "4715")
    assert "incomplete_file" in lipread.verify(content[:-2000], "4715").rejection_reasons


def test_the_threshold_decides_the_match():
    scores = {
        digits: lipread.verify(DEMO_CLIP_PATH, digits, mode="lips").lips
        for digits in ("4715", "4719", "4615")
    }
    digits = min(scores, key=lambda digits: abs(scores[digits] - 0.5))
    for offset, expected in ((-1e-4, True), (1e-4, False)):
        threshold = scores[digits] + offset
        assert (
            lipread.verify(DEMO_CLIP_PATH, digits, mode="lips", threshold=threshold).match
            is expected
        )


@pytest.mark.parametrize(("digits", "threshold"), [("", 0.5), ("4a", 0.5), (4715, 0.5), ("4", 0)])
def test_an_invalid_challenge_is_a_usage_error(digits, threshold):
    with pytest.raises(lipread.UsageError):
        lipread.verify(DEMO_CLIP_PATH, digits, threshold=threshold)


def test_generated_challenges_are_uniform_digit_strings():
    challenges = [lipread.generate_challenge() for _ in range(2000)]
    assert {len(challenge) for challenge in challenges} == {6}
    first_digit_counts = collections.Counter(challenge[0] for challenge in challenges)
    assert set(first_digit_counts) == set("0123456789")
    assert min(first_digit_counts.values()) > 100  # 7 standard deviations below the mean
    assert len(lipread.generate_challenge(length=9)) == 9
    for length in (0, 101, 6.0, "6", True):
        with pytest.raises(lipread.UsageError, match="length"):
            lipread.generate_challenge(length)


def splice_digits(utterances):
    """Join the digit of each GRID sentence, between the resting frames of the first."""

    def cut_recording(utterance, start, end):
        recording = Recording.read(utterance.path)
        first, last = round(start * FRAME_RATE), round(end * FRAME_RATE)
        samples = recording.samples[first * SAMPLES_PER_FRAME : last * SAMPLES_PER_FRAME]
        return Recording(recording.frames[first:last], recording.times[: last - first], samples)

    spliced = rest = cut_recording(utterances[0], 0, 0.32)
    for utterance in utterances:
        digit = utterance.words[4]
        spliced = spliced.concatenate(cut_recording(utterance, digit.start, digit.end))
    return spliced.concatenate(rest)


def test_spliced_real_video_matches_only_its_own_digits(data_directory, tmp_path):
    by_digit = {
        DIGITS[utterance.words[4].word]: utterance
        for utterance in load_dataset(data_directory / "grid", splits=["train"])
        if utterance.words
    }
    genuine, other = (
        splice_digits([by_digit[digit] for digit in digits]) for digits in ("510472", "263958")
    )
    path = genuine.write(tmp_path / "genuine.mp4")
    assert lipread.verify(path, "510472")
    for claim in ("510672", "5104732", "51072"):
        assert "digits_mismatch" in lipread.verify(path, claim).rejection_reasons
    times = other.times * genuine.duration / other.duration
    dubbed = Recording(other.frames, times, genuine.samples).write(tmp_path / "dubbed.mp4")
    assert lipread.verify(dubbed, "510472").rejection_reasons == ("lips_mismatch",)


def test_real_spoken_strings_match_only_their_own_digits(data_directory):
    utterances = [
        utterance
        for utterance in load_dataset(data_directory / "an4", splits=["train"])
        if len(words := utterance.text.split()) >= 5 and set(words) <= DIGITS.keys()
    ][:6]
    rng, genuine_count = np.random.default_rng(0), 0
    for utterance in utterances:
        digits = extract_digits(utterance.text.split())
        genuine_count += lipread.verify(utterance.path, digits, mode="audio").match
        for claim in rng.choice(list_single_edits(digits), 3, replace=False).tolist():
            assert not lipread.verify(utterance.path, claim, mode="audio"), (digits, claim)
    assert genuine_count >= 5


def test_calibration_places_the_midpoint_between_the_classes():
    rng, current = np.random.default_rng(0), VerificationConfig()
    trials = [
        Trial("audio", "deletion", statistic, is_genuine)
        for mean, is_genuine in ((20, True), (-60, False))
        for statistic in rng.normal(mean, 10, 200).tolist()
    ]
    config = fit_trials(trials, current)
    assert -25 < config.audio.deletion.midpoint < -5
    assert (
        config.audio.deletion.compute_logit(20) > 3 > -3 > config.audio.deletion.compute_logit(-60)
    )
    assert (config.lips, config.audio.insertion) == (current.lips, current.audio.insertion)


def test_calibration_trials_separate_true_claims_from_wrong_ones(model):
    collected = collect_scores(
        DEMO_CLIP_PATH, model, InputOptions(), task_name="a test", max_duration=9
    )
    example = CalibrationExample(collected.frames, ("four", "seven", "one", "five"))
    statistics = collections.defaultdict(dict)
    for trial in generate_trials(example, model.sessions, np.random.default_rng(0)):
        statistics[trial.check, trial.edit][trial.is_genuine] = trial.statistic
    assert len(statistics) == 10
    assert all(values[True] > values[False] for values in statistics.values())
    model_file = ModelFile.load(DEFAULT_MODEL_PATH)
    assert calibrate_verification(model_file, [example]) == model_file.manifest.verification
