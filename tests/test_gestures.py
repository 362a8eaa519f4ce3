"""Facial motion and gesture detection, on synthetic warps of the demo face."""

import json

import cv2
import numpy as np
import pytest
from gesture_fixtures import GESTURE_WARPS, synthesize_gesture
from media_fixtures import Recording, place_on_canvas, run_command

import lipread
from lipread.face_analysis.motion import detect_movements


def make_silent_recording(frames):
    return Recording(frames, np.arange(len(frames)) / 25, np.zeros((len(frames) * 640, 1), "f4"))


@pytest.fixture(scope="module")
def record_gesture(demo_recording, model):
    def record(gesture, **envelope):
        frames = demo_recording.frames[:1] * 45
        return make_silent_recording(
            synthesize_gesture(frames, gesture, model.sessions.faces, **envelope)
        )

    return record


@pytest.fixture(scope="module")
def profile_path(record_gesture, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gestures")
    for gesture in GESTURE_WARPS:
        (directory / gesture).mkdir()
        for rise, hold in ((4, 9), (6, 14)):
            recording = record_gesture(gesture, rise=rise, hold=hold)
            recording.write(directory / gesture / f"{rise}.mp4", audio=None)
    result = lipread.enroll(directory, directory / "me.profile", gestures=True)
    assert (result.added, result.failures) == (6, {})
    assert result.warning_codes[0] == "too_few_examples"
    return directory / "me.profile"


def test_brow_raise_has_an_onset_and_a_reversal(record_gesture, tmp_path):
    path = record_gesture("brows", start=10, rise=6, hold=1).write(tmp_path / "a.mp4")
    motion = lipread.face_motion(path, picture=tmp_path / "energy.png")
    up, down = (movement for movement in motion.movements if movement.region == "brows")
    assert (up.kind, up.direction, down.kind, down.direction) == ("onset", "up", "reversal", "down")
    assert (up.time, down.time) == pytest.approx((0.48, 0.76), abs=0.09)
    assert "mouth" not in {movement.region for movement in motion.movements}
    assert len(motion.regions["eyes"].speed) == len(motion.seen) == 45
    red = cv2.imread(str(tmp_path / "energy.png"))[..., 2]
    assert red[:120].mean() > red[-120:].mean() + 20


def test_motion_of_bytes_is_the_commands_json(record_gesture, tmp_path, run_cli):
    path = record_gesture("smile").write(tmp_path / "a.mp4")
    motion = lipread.face_motion(path.read_bytes())
    _, stdout, _ = run_cli("faces", "motion", path, "--format", "json")
    assert json.loads(stdout) == {"path": str(path), **motion.to_dict()}
    assert len(repr(motion)) < 300


def test_rigid_head_motion_is_removed(demo_recording, tmp_path, run_cli):
    frames = [
        place_on_canvas(
            demo_recording.frames[0], (500, 400), angle=4 * sway, center=(0.5 + sway / 40, 0.5)
        )
        for sway in np.sin(np.arange(40) / 4)
    ]
    path = make_silent_recording(frames).write(tmp_path / "a.mp4")
    assert run_cli("faces", "motion", path)[:2] == (0, "")


def test_movement_after_a_rest_is_an_onset():
    up = np.repeat([0, 0.3, 0, -0.3, 0.3], [5, 4, 12, 4, 4])
    movements = detect_movements("mouth", np.stack([np.zeros_like(up), up], 1))
    assert [(movement.kind, movement.direction) for movement in movements] == [
        ("onset", "up"),
        ("onset", "down"),
        ("reversal", "up"),
    ]


def test_motion_rejects_a_photo_and_protects_existing_images(demo_recording, tmp_path):
    path = tmp_path / "a.png"
    cv2.imwrite(str(path), demo_recording.frames[0])
    with pytest.raises(lipread.MediaError, match="needs a video"):
        lipread.face_motion(path)
    with pytest.raises(lipread.UsageError, match="is an input"):
        lipread.face_motion(path, picture=path, overwrite=True)
    with pytest.raises(lipread.UsageError, match="--overwrite"):
        lipread.face_motion(tmp_path / "a.mp4", picture=path)


@pytest.mark.parametrize("frame_rate", [15, 25])
def test_stream_detects_each_gesture_and_none_in_speech(
    frame_rate, record_gesture, profile_path, demo_recording, model
):
    recording = (
        record_gesture("smile", strength=0.8)
        .concatenate(record_gesture("blink"))
        .concatenate(demo_recording)
        .concatenate(record_gesture("brows", hold=16))
        .convert_frame_rate(frame_rate)
    )
    stream, events = model.stream("lips", profile=profile_path), []
    for frame, time in zip(recording.frames, recording.times + 1000, strict=True):
        events += stream.push_video(frame, time)
    gestures = [event.words[0] for event in events + stream.flush() if event.event == "gesture"]
    assert [gesture.word for gesture in gestures] == ["smile", "blink", "brows"]
    assert (gestures[1].start, gestures[1].end) == pytest.approx((1002.2, 1003.08), abs=0.25)
    assert "smile" not in stream.finish().text


def test_stream_command_prints_gesture_events(record_gesture, profile_path, tmp_path):
    content = record_gesture("brows").write(tmp_path / "a.mkv", audio=None).read_bytes()
    process = run_command("stream", "-", "--mode", "lips", "--profile", profile_path, input=content)
    events = map(json.loads, process.stdout.splitlines())
    assert [event["text"] for event in events if event["event"] == "gesture"] == ["brows"]


def test_static_face_cannot_be_enrolled_as_a_gesture(demo_recording, tmp_path):
    recording = make_silent_recording(demo_recording.frames[:1] * 30)
    path = recording.write(tmp_path / "a.mp4", audio=None)
    with pytest.raises(lipread.CorpusError, match="no facial motion"):
        lipread.enroll(path, tmp_path / "profile", text="nod", gestures=True)
    assert not (tmp_path / "profile").exists()
