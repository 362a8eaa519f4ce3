import contextlib
import dataclasses
import json
import os
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gesture_fixtures import synthesize_gesture
from media_fixtures import Recording, run_command

import lipread
from lipread.core.constants import SAMPLES_PER_FRAME
from lipread.datasets.loading import load_dataset
from lipread.inference.profile import Profile
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.tasks.demo import DEMO_CLIP_PATH
from lipread.text.units import UnitInventory, build_unit_inventory

RELEASED_DIRECTORY = Path(__file__).parent / "fixtures" / "a247db4"
RELEASED_PROFILE_PATH = RELEASED_DIRECTORY / "speaker.profile"
RELEASED_MODEL_PATH = RELEASED_DIRECTORY / "digits.lipread"
# The frames of "four" and "seven" in the demo clip, under labels that need escaping.
PHRASE_FRAMES = {"はい": (0, 25), '=two "words"': (25, 49)}


def slice_frames(recording, start, end):
    samples = recording.samples[start * SAMPLES_PER_FRAME : end * SAMPLES_PER_FRAME]
    return Recording(recording.frames[start:end], recording.times[: end - start], samples)


def apply_gamma(recording, gamma):
    return recording.map_frames(lambda frame: (255 * (frame / 255) ** gamma).astype(np.uint8))


def write_manifest(directory, clips):
    rows = (json.dumps({"path": str(path), "text": text}) for path, text in clips)
    (directory / "manifest.jsonl").write_text("\n".join(rows))
    return directory


@pytest.fixture(scope="module")
def phrase_profile(demo_recording, tmp_path_factory):
    """Three voiced examples of each phrase, which differ in their lighting."""
    directory, clips = tmp_path_factory.mktemp("phrases"), []
    for label, frames in PHRASE_FRAMES.items():
        for gamma in (0.7, 1.0, 1.4):
            example = apply_gamma(slice_frames(demo_recording, *frames), gamma)
            clips.append((example.write(directory / f"{len(clips)}.mp4"), label))
    enrolment = lipread.enroll(write_manifest(directory, clips), directory / "me", phrases=True)
    assert enrolment == lipread.Enrolment(6, 6, {}, ())
    return directory / "me"


@pytest.mark.parametrize("mode", ["auto", "lips", "audio"])
def test_only_enrolled_phrases_are_spotted(phrase_profile, mode):
    words = lipread.transcribe(DEMO_CLIP_PATH, profile=phrase_profile, mode=mode).words
    assert [word.word for word in words] == list(PHRASE_FRAMES)
    assert [word.start for word in words] == pytest.approx([0.36, 1.22], abs=0.15)


def test_slowly_mouthed_phrases_are_spotted(demo_recording, phrase_profile, tmp_path):
    first, second = (slice_frames(demo_recording, *frames) for frames in PHRASE_FRAMES.values())
    swapped = second.concatenate(first).concatenate(demo_recording.freeze())
    slow = dataclasses.replace(swapped, times=swapped.times * 1.3).convert_frame_rate(25)
    transcript = lipread.transcribe(
        slow.write(tmp_path / "a.mp4", audio=None), profile=phrase_profile
    )
    assert [word.word for word in transcript.words] == list(PHRASE_FRAMES)[::-1]


def test_a_still_face_has_no_phrase(demo_recording, phrase_profile, tmp_path):
    path = demo_recording.freeze().write(tmp_path / "still.mp4")
    assert lipread.transcribe(path, profile=phrase_profile).words == ()


def test_a_stream_spots_the_phrases_of_the_file(phrase_profile):
    command = "stream", "-", "--profile", phrase_profile
    lines = run_command(*command, input=DEMO_CLIP_PATH.read_bytes()).stdout.splitlines()
    final_events = [event for event in map(json.loads, lines) if event["event"] == "final"]
    words = [lipread.Word(**word) for event in final_events for word in event["words"]]
    assert tuple(words) == lipread.transcribe(DEMO_CLIP_PATH, profile=phrase_profile).words


def test_phrase_labels_remain_text(run_cli, phrase_profile):
    command = "transcribe", DEMO_CLIP_PATH, "--profile", phrase_profile
    assert run_cli(*command)[1].splitlines() == list(PHRASE_FRAMES)
    assert ",\"'=two" in run_cli(*command, "--format", "csv")[1]


def test_a_profile_is_extended_and_stores_only_features(run_cli, phrase_profile, tmp_path):
    path = tmp_path / "me"
    path.write_bytes(phrase_profile.read_bytes())
    assert run_cli("enroll", DEMO_CLIP_PATH, "--text", "4715", "--out", path)[0] == 0
    repeated = lipread.enroll(DEMO_CLIP_PATH.read_bytes(), path, text="4715")
    assert (repeated.added, repeated.held) == (0, 7)
    assert repeated.warning_codes == ("missing_digit_examples",)
    transcript = lipread.transcribe(DEMO_CLIP_PATH, profile=path)
    assert transcript.text == " ".join([*PHRASE_FRAMES, "one", "five"])
    assert lipread.transcribe(DEMO_CLIP_PATH, profile=path, length=4, mode="lips").digits == "4715"
    with zipfile.ZipFile(path) as archive:
        member_kinds = {name.split(".")[1] for name in archive.namelist()}
    assert member_kinds == {"json", "motion", "spectra", "units"}
    assert path.stat().st_size < 200_000
    assert Profile.load(path.read_bytes()).to_bytes() == path.read_bytes()


def test_stored_motion_does_not_depend_on_the_visual_encoder(tmp_path):
    model_file = ModelFile.load(DEFAULT_MODEL_PATH)
    other_file = dataclasses.replace(model_file, eigenmotions=model_file.eigenmotions[:, ::-1])
    motions = []
    for name, model in (("default", None), ("other", lipread.Model(other_file))):
        lipread.enroll(DEMO_CLIP_PATH, tmp_path / name, text="4715", model=model)
        motions.append(Profile.load(tmp_path / name).samples[0].arrays["motion"])
    assert np.array_equal(*motions)


def test_concurrent_enrollments_all_reach_the_profile(demo_recording, tmp_path, monkeypatch):
    paths = [
        apply_gamma(demo_recording, gamma).write(tmp_path / f"{gamma}.mp4")
        for gamma in (0.8, 1, 1.2)
    ]
    barrier, save_profile = threading.Barrier(len(paths)), Profile.save

    def save_after_others(profile, path):
        """Without a lock, every run reads the profile before any of them writes it."""
        with contextlib.suppress(threading.BrokenBarrierError):
            barrier.wait(timeout=1)
        save_profile(profile, path)

    monkeypatch.setattr(Profile, "save", save_after_others)
    with ThreadPoolExecutor(len(paths)) as pool:
        results = list(
            pool.map(lambda path: lipread.enroll(path, tmp_path / "me", text="4715"), paths)
        )
    assert sorted((result.added, result.held) for result in results) == [(1, 1), (1, 2), (1, 3)]
    assert len(Profile.load(tmp_path / "me").samples) == 3


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")
def test_a_new_profile_is_private_and_a_rewrite_keeps_the_mode(tmp_path):
    path = tmp_path / "me"
    for expected_mode in (0o600, 0o640):
        lipread.enroll(DEMO_CLIP_PATH, path, text="4715")
        assert path.stat().st_mode & 0o777 == expected_mode
        path.chmod(0o640)


def test_another_file_is_replaced_only_with_overwrite(run_cli, tmp_path):
    path = tmp_path / "notes"
    path.write_text("important")
    command = "enroll", DEMO_CLIP_PATH, "--text", "4715", "--out", path
    exit_code, _, stderr = run_cli(*command)
    assert (exit_code, path.read_text()) == (2, "important") and "--overwrite" in stderr
    assert run_cli(*command, "--overwrite")[0] == 0
    assert len(Profile.load(path).samples) == 1


@pytest.mark.parametrize("text", ["2980", "4765", "471", "47125"])
@pytest.mark.parametrize("codec", ["aac", None])
def test_a_clip_with_a_wrong_digit_is_not_enrolled(
    demo_recording, tmp_path, pinned_model_path, text, codec
):
    path = demo_recording.write(tmp_path / "line.mp4", audio=codec)
    with pytest.raises(
        lipread.CorpusError, match=f"expected {' '.join(text)} but recognized 4 7 1 5"
    ):
        lipread.enroll(path, tmp_path / "me", text=text, model=pinned_model_path)
    assert not (tmp_path / "me").exists()


def test_invalid_input_creates_no_profile(run_cli, demo_recording, tmp_path):
    def get_error(*arguments):
        exit_code, _, stderr = run_cli("enroll", *arguments, "--out", tmp_path / "me")
        assert exit_code != 0 and not (tmp_path / "me").exists()
        return stderr

    still_path = demo_recording.freeze().write(tmp_path / "still.mp4")
    (tmp_path / "two.csv").write_text(
        f"path,text,speaker\n{DEMO_CLIP_PATH},4715,a\n{still_path},1,b"
    )
    assert "--text" in get_error(DEMO_CLIP_PATH)
    assert "does not match its text" in get_error(DEMO_CLIP_PATH, "--text", "she may miss my lunch")
    assert "no voiced or mouthed speech" in get_error(still_path, "--text", "hi", "--phrases")
    assert "--speaker" in get_error(tmp_path / "two.csv")


def test_an_inconsistent_profile_is_rejected(tmp_path):
    profile = Profile.load(RELEASED_PROFILE_PATH)
    speech = profile.samples[0]
    motion, unit_ids = speech.arrays["motion"], speech.arrays["units"]
    for arrays in (
        {},
        {"motion": motion},
        {"motion": motion[:, :7], "units": unit_ids},
        {"motion": motion * np.nan, "units": unit_ids},
        {"motion": motion, "units": unit_ids + len(profile.units)},
    ):
        Profile([speech._replace(arrays=arrays)], profile.units).save(tmp_path / "bad")
        with pytest.raises(lipread.ModelError, match="damaged"):
            lipread.transcribe(DEMO_CLIP_PATH, profile=tmp_path / "bad")
    with pytest.raises(lipread.ModelError, match="not a lipread profile"):
        lipread.transcribe(DEMO_CLIP_PATH, profile=DEFAULT_MODEL_PATH)


@pytest.fixture(scope="module")
def released_results():
    """What a247db4 returned for its demo clip with its own model and the stored profile."""
    return json.loads((RELEASED_DIRECTORY / "speaker-profile.json").read_text())


@pytest.mark.parametrize("model_path", [RELEASED_MODEL_PATH, None])
@pytest.mark.parametrize("mode", ["auto", "lips", "audio"])
def test_a_released_profile_spots_the_same_words(released_results, model_path, mode):
    options = {"mode": mode, "profile": RELEASED_PROFILE_PATH, "model": model_path}
    words = lipread.transcribe(DEMO_CLIP_PATH, **options).words
    labels, starts, ends, _ = zip(*released_results[mode], strict=True)
    tolerance = 0 if model_path else 0.2  # the released model ends the last word 0.14 s early
    assert tuple(word.word for word in words) == labels
    assert [word.start for word in words] == pytest.approx(starts, abs=tolerance)
    assert [word.end for word in words] == pytest.approx(ends, abs=tolerance)


def test_a_released_profile_adapts_the_released_model_as_before(released_results):
    options = {"mode": "lips", "profile": RELEASED_PROFILE_PATH, "model": RELEASED_MODEL_PATH}
    weights = [
        frame.weights for frame in lipread.visemes(DEMO_CLIP_PATH, **options).frames[10:20:3]
    ]
    assert np.allclose(weights, released_results["adapted_viseme_weights"], atol=0.01)


def test_a_released_profile_detects_the_same_gesture(released_results):
    model = lipread.load_model(RELEASED_MODEL_PATH)
    frames = synthesize_gesture(
        Recording.read(DEMO_CLIP_PATH).frames[:1] * 45,
        "smile",
        model.sessions.faces,
        rise=5,
        hold=8,
    )
    stream, events = model.stream("lips", profile=RELEASED_PROFILE_PATH), []
    for index, frame in enumerate(frames):
        events += stream.push_video(frame, index / 25)
    gestures = [event.words[0] for event in events + stream.flush() if event.event == "gesture"]
    assert [list(dataclasses.astuple(word)) for word in gestures] == released_results["gestures"]


def test_a_profile_maps_its_units_by_name(model):
    profile, config = Profile.load(RELEASED_PROFILE_PATH), model.sessions.manifest.adaptation
    motion, unit_count = profile.samples[0].arrays["motion"], len(profile.units)
    shared_count = profile.units.owners.count("")
    extra_names = build_unit_inventory().names[unit_count:]
    names = profile.units.names
    extended = UnitInventory((*names[:shared_count], *extra_names, *names[shared_count:]))
    columns = [extended.state_ids[key] for key in profile.units.state_ids]
    assert columns != list(range(unit_count))
    expected = profile.get_adapter(profile.units, config).compute_biases(motion)
    actual = profile.get_adapter(extended, config).compute_biases(motion)
    assert expected.any() and np.allclose(actual[:, columns], expected, atol=1e-3)


def test_a_released_profile_keeps_its_samples_when_extended(tmp_path):
    path = tmp_path / "me"
    path.write_bytes(RELEASED_PROFILE_PATH.read_bytes())
    lipread.enroll(DEMO_CLIP_PATH, path, text="count", phrases=True)
    released, extended = Profile.load(RELEASED_PROFILE_PATH), Profile.load(path)
    assert extended.units.names[: len(released.units)] == released.units.names
    for expected, actual in zip(released.samples, extended.samples[:-1], strict=True):
        np.testing.assert_equal(actual._asdict(), expected._asdict())


def test_adaptation_repairs_a_model_that_misreads_the_speaker(data_directory, tmp_path):
    """The released model was trained on this speaker, so its motion input is corrupted."""
    model_file = ModelFile.load(RELEASED_MODEL_PATH)
    model = lipread.Model(
        dataclasses.replace(model_file, eigenmotions=-2 * model_file.eigenmotions)
    )
    utterances = load_dataset(data_directory / "grid", splits=["fold-c"])
    write_manifest(tmp_path, [(utterance.path, utterance.text) for utterance in utterances[:15]])
    assert not lipread.enroll(tmp_path, tmp_path / "me").failures

    def count_errors(profile):
        options = {"mode": "lips", "grammar": "grid", "model": model, "profile": profile}
        return sum(
            lipread.transcribe(utterance.path, **options).text.split()[4:5]
            != utterance.text.split()[4:5]
            for utterance in utterances[15:45]
        )

    assert count_errors(tmp_path / "me") < count_errors(None) / 2


@pytest.mark.parametrize("mode", ["auto", "lips", "audio"])
def test_a_phrase_that_shares_one_word_is_rejected(demo_recording, tmp_path, mode):
    four, seven, one, five = (
        slice_frames(demo_recording, start, end)
        for start, end in ((6, 24), (28, 46), (51, 69), (72, 90))
    )
    rest = slice_frames(demo_recording, 0, 6)

    def write_phrase(name, first, second, gamma=1.0):
        recording = rest.concatenate(first).concatenate(second).concatenate(rest)
        return apply_gamma(recording, gamma).write(tmp_path / f"{name}.mp4")

    clips = [(write_phrase(gamma, four, seven, gamma), "go") for gamma in (0.7, 1.4)]
    lipread.enroll(write_manifest(tmp_path, clips), tmp_path / "me", phrases=True)
    for first, second, expected in ((four, seven, "go"), (four, one, ""), (five, seven, "")):
        path = write_phrase("test", first, second)
        assert lipread.transcribe(path, profile=tmp_path / "me", mode=mode).text == expected
