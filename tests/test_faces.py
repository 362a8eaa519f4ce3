"""Face tracking, active speaker selection and the warnings about poor video."""

import itertools

import cv2
import numpy as np
import pytest
from media_fixtures import SAMPLE_RATE, Recording, assert_same_words, place_on_canvas

import lipread
from lipread.datasets.loading import load_dataset
from lipread.datasets.noise import mix_at_snr
from lipread.face.alignment import SimilarityTransform, round_to_quarter_turns
from lipread.face.mouth_roi import MouthCrop
from lipread.face.quality import FaceQualityMonitor
from lipread.face.tracking import FaceTracker
from lipread.inference.offline import collect_scores
from lipread.inference.options import InputOptions
from lipread.media.reader import MediaReader


@pytest.fixture
def transcribe_recording(tmp_path, pinned_model_path):
    def transcribe(recording, **options):
        path = recording.write(tmp_path / "clip.mp4")
        return lipread.transcribe(path, model=pinned_model_path, **options)

    return transcribe


def remove_face(image):
    return np.full_like(image, 120)


def occlude_mouth(image):
    return cv2.ellipse(image.copy(), (150, 225), (70, 42), -15, 0, 360, (205, 160, 130), -1)


def shrink_face(image):
    return place_on_canvas(image, image.shape[1::-1], scale=0.7)


@pytest.mark.parametrize("mode", ["lips", "auto"])
@pytest.mark.parametrize("is_speaker_left", [True, False])
def test_active_speaker_is_selected_regardless_of_position_and_size(
    demo_recording, transcribe_recording, mode, is_speaker_left
):
    speaker, listener = demo_recording.map_frames(shrink_face), demo_recording.freeze()
    left, right = (speaker, listener) if is_speaker_left else (listener, speaker)
    assert transcribe_recording(left.stack_horizontally(right), mode=mode).digits == "4715"


def test_active_speaker_switches_between_faces(demo_recording, transcribe_recording):
    speaker, listener = demo_recording, demo_recording.freeze()
    recording = speaker.stack_horizontally(listener).concatenate(
        listener.stack_horizontally(speaker)
    )
    assert transcribe_recording(recording, mode="lips").digits == "47154715"


def test_face_option_counts_from_the_left(demo_recording, transcribe_recording):
    recording = demo_recording.freeze().stack_horizontally(demo_recording)
    assert transcribe_recording(recording, mode="lips", face=1).digits == ""
    assert transcribe_recording(recording, mode="lips", face=2).digits == "4715"
    with pytest.raises(lipread.MediaError, match="no face number 3"):
        transcribe_recording(recording, mode="lips", face=3)


@pytest.mark.parametrize("occlude", [remove_face, occlude_mouth])
def test_occluded_mouth_is_treated_as_missing(demo_recording, transcribe_recording, occlude):
    recording = demo_recording.map_frames_between(1.0, 1.9, occlude)
    lips_transcript = transcribe_recording(recording, mode="lips")
    assert lips_transcript.digits == "415"
    assert "mouth_covered" in lips_transcript.warning_codes
    assert transcribe_recording(recording).digits == "4715"


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_video_without_a_flag_gives_the_upright_result(
    demo_recording, transcribe_recording, quarter_turns
):
    rotated = demo_recording.map_frames(lambda image: np.rot90(image, quarter_turns))
    transcript = transcribe_recording(rotated, mode="lips")
    assert_same_words(transcript, transcribe_recording(demo_recording, mode="lips"))
    assert transcript.warnings == ()


@pytest.mark.parametrize("quarter_turns", [1, 2])
def test_face_option_counts_from_the_upright_left(
    demo_recording, transcribe_recording, quarter_turns
):
    recording = demo_recording.freeze().stack_horizontally(demo_recording)
    rotated = recording.map_frames(lambda image: np.rot90(image, quarter_turns))
    assert transcribe_recording(rotated, mode="lips", face=2).digits == "4715"


def test_rotating_the_camera_during_a_clip(demo_recording, transcribe_recording):
    upright = demo_recording.map_frames(lambda image: place_on_canvas(image, (320, 320)))
    recording = upright.concatenate(upright.map_frames(np.rot90)).concatenate(upright)
    assert transcribe_recording(recording, mode="lips").digits == "4715" * 3


def track_faces(sessions, images):
    """Return (detection, is_keyframe) of the only face in each image."""
    tracker, results = FaceTracker(sessions), []
    for index, image in enumerate(images):
        (track,) = tracker.update(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), index / 25)
        results.append((track.detection, track.keyframe_time == index / 25))
    return results


@pytest.mark.parametrize("speed, max_keyframe_count", [(1.5, 10), (15, 24)])
def test_landmarks_follow_the_head_between_keyframes(
    demo_recording, model, speed, max_keyframe_count
):
    shifts = speed * (np.cos(np.arange(24)) + 1j * np.sin(np.arange(24)))
    image = demo_recording.frames[0]
    images = [
        cv2.warpAffine(image, np.array([[1, 0, z.real], [0, 1, z.imag]]), image.shape[1::-1])
        for z in shifts
    ]
    detections, keyframe_mask = zip(*track_faces(model.sessions.faces, images), strict=True)
    offsets = np.array([detection.transform.center for detection in detections]) - shifts
    assert np.abs(offsets - offsets.mean()).max() < 0.03 * abs(detections[0].transform.axis)
    assert 6 <= sum(keyframe_mask) <= max_keyframe_count


def test_occlusion_is_detected_by_the_next_keyframe(demo_recording, model):
    image = demo_recording.frames[0]
    results = track_faces(model.sessions.faces, [image] + [occlude_mouth(image)] * 8)
    assert results[0][0].mouth_logit > 0
    assert all(detection.mouth_logit < 0 for detection, _ in results[6:])


def test_inverted_real_faces_are_not_tracked_as_upright(data_directory, model):
    """The detector alone takes about a quarter of these for upright faces."""
    utterances = load_dataset(data_directory / "grid", splits=["fold-a", "fold-b", "fold-c"])
    for path in {utterance.speaker: utterance.path for utterance in utterances}.values():
        with MediaReader(path, audio=False) as reader:
            image = next(itertools.islice(reader.read_frames(), 9, None)).image
        (track,) = FaceTracker(model.sessions.faces).update(image[::-1, ::-1], 0)
        assert round_to_quarter_turns(track.detection.transform.axis) == 2


@pytest.mark.parametrize("quarter_turns", [0, 1])
@pytest.mark.parametrize("width", [110, 130])
def test_face_that_fills_the_frame(demo_recording, transcribe_recording, width, quarter_turns):
    """The demo face's outer eye corners are 100 pixels apart."""

    def crop_close_up(image):
        close_up = image[70:270, 144 - width // 2 : 144 + width // 2]
        return np.rot90(cv2.resize(close_up, None, fx=2, fy=2), quarter_turns)

    assert (
        transcribe_recording(demo_recording.map_frames(crop_close_up), mode="lips").digits == "4715"
    )


def test_cropped_mouth_is_not_taken_for_a_close_up(demo_recording, transcribe_recording):
    recording = demo_recording.map_frames(lambda image: image[165:265, 84:204])
    with pytest.raises(lipread.MediaError, match="no face"):
        transcribe_recording(recording, mode="lips")


def test_mouth_outside_the_frame_is_not_used(demo_recording, transcribe_recording):
    recording = demo_recording.map_frames(lambda image: image[:200])
    assert transcribe_recording(recording).used == ("audio",)


def test_scene_cut_to_another_position(demo_recording, transcribe_recording):
    left = demo_recording.map_frames(
        lambda image: place_on_canvas(image, (640, 360), center=(0.25, 0.5))
    )
    right = demo_recording.map_frames(
        lambda image: place_on_canvas(image, (640, 360), scale=0.7, center=(0.8, 0.5))
    )
    assert transcribe_recording(left.concatenate(right), mode="lips").digits == "47154715"


def test_scene_cut_to_another_person(data_directory, transcribe_recording):
    first = Recording.read(data_directory / "grid/s1/bbaf2n.mp4")
    second = Recording.read(data_directory / "grid/s2/bbaf1n.mp4")
    second = second.map_frames(lambda image: cv2.resize(image, first.frames[0].shape[1::-1]))
    assert transcribe_recording(first.concatenate(second)).digits == "21"


@pytest.mark.parametrize("options", [{}, {"mode": "lips"}, {"length": 4}, {"grammar": "grid"}])
def test_resting_face_gives_no_words(demo_recording, transcribe_recording, options):
    rng = np.random.default_rng(0)
    recording = demo_recording.freeze().map_frames(
        lambda image: place_on_canvas(image, (320, 320), center=rng.normal(0.5, 0.002, 2))
    )
    recording = recording.map_audio(lambda samples: rng.normal(0, 0.01, samples.shape))
    assert transcribe_recording(recording, **options).words == ()


@pytest.mark.parametrize("seed", range(3))
def test_random_texture_is_not_detected_as_a_face(demo_recording, transcribe_recording, seed):
    rng = np.random.default_rng(seed)

    def generate_texture(_image):
        cells = rng.integers(256, size=(*rng.integers(3, 40, 2), 3), dtype=np.uint8)
        return cv2.resize(cells, (320, 240), interpolation=cv2.INTER_CUBIC)

    with pytest.raises(lipread.MediaError, match="no face"):
        transcribe_recording(demo_recording.map_frames(generate_texture), mode="lips")
    transcript = transcribe_recording(demo_recording.map_frames(generate_texture))
    assert (transcript.digits, transcript.used) == ("4715", ("audio",))
    assert transcript.warning_codes == ("no_face",)


@pytest.mark.parametrize(
    ("degrade_image", "expected_code"),
    [
        (lambda image: place_on_canvas(image, (160, 120), scale=0.3), "face_too_small"),
        (lambda image: image // 8, "face_too_dark"),
    ],
)
def test_poor_video_gets_a_warning(
    demo_recording, transcribe_recording, degrade_image, expected_code
):
    transcript = transcribe_recording(demo_recording.map_frames(degrade_image))
    assert expected_code in transcript.warning_codes


def test_turned_face_gets_a_warning():
    monitor, image = FaceQualityMonitor(), np.full((9, 9), 128, np.uint8)
    for nose_offset in (0.3, -0.3, 0.0):
        monitor.update(MouthCrop(image, SimilarityTransform(0, 80), nose_offset))
    assert [warning.code for warning in monitor.get_warnings(3)] == ["face_turned"]


def test_good_video_gets_no_warning(demo_recording, transcribe_recording):
    assert transcribe_recording(demo_recording).warnings == ()


@pytest.mark.parametrize(("delay", "expected_text"), [(0.4, "0.4 s late"), (-0.3, "0.3 s early")])
def test_large_av_offset_is_corrected_with_a_warning(
    demo_recording, transcribe_recording, delay, expected_text
):
    recording = demo_recording.map_audio(lambda samples: np.roll(samples, int(delay * SAMPLE_RATE)))
    transcript = transcribe_recording(recording)
    assert transcript.digits == "4715"
    assert expected_text in transcript.warnings[transcript.warning_codes.index("out_of_sync")]


@pytest.mark.parametrize("delay", [-0.12, 0.0, 0.12])
@pytest.mark.parametrize("snr_db", [0, 60])
def test_small_av_offset_is_corrected_only_in_noise(demo_recording, model, delay, snr_db, tmp_path):
    noise = np.random.default_rng(0).normal(size=demo_recording.samples.shape)
    recording = demo_recording.map_audio(
        lambda samples: mix_at_snr(np.roll(samples / 4, int(delay * SAMPLE_RATE)), noise, snr_db)
    )
    path = recording.write(tmp_path / "clip.mp4")
    summary = collect_scores(path, model, InputOptions(), task_name="", max_duration=60).summary
    assert summary.is_resynchronized == (delay != 0 and snr_db == 0)
    assert summary.av_offset == pytest.approx(delay, abs=0.05)
    assert not summary.warnings
