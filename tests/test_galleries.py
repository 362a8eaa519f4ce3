"""Face detection, identification and averaging.

Without real photos, each synthetic person is the demo face multiplied by a random texture.
"""

import csv
import io
import json
import stat
import struct
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from media_fixtures import place_on_canvas

import lipread
from lipread.core.archive import read_archive, write_archive
from lipread.face_analysis.gallery import Gallery
from lipread.face_analysis.subspace_methods import METHODS, compute_pca_basis
from lipread.features.visual import MOTION_DIM
from lipread.inference.profile import EnrollmentSample, Profile

NAMES = ("ada", "007", "Zoë, =1")
RELEASED_DIRECTORY = Path(__file__).parent / "fixtures" / "a247db4"


def apply_texture(frame, person_id):
    log_gain = np.random.default_rng(person_id).normal(0, 0.12, (48, 48)).astype(np.float32)
    gain = np.exp(cv2.resize(log_gain, frame.shape[1::-1], interpolation=cv2.INTER_CUBIC))
    return (0.8 * frame * gain[..., None]).clip(0, 255).astype(np.uint8)


def make_person_recording(recording, person_id):
    return recording.map_frames(lambda frame: apply_texture(frame, person_id))


def write_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())
    return path


@pytest.fixture(scope="module")
def photo_directory(demo_recording, tmp_path_factory):
    directory = tmp_path_factory.mktemp("people")
    for person_id, name in enumerate(NAMES):
        for index in (0, 20, 30):
            image = apply_texture(demo_recording.frames[index], person_id)
            write_image(directory / name / f"{index}.png", image)
    return directory


@pytest.fixture(scope="module")
def gallery_path(photo_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("gallery") / "people.gallery"
    assert lipread.train_gallery(photo_directory, path).used == 9
    return path


def test_find_reports_the_roll_and_a_box_around_the_landmarks(demo_recording, tmp_path):
    photo = place_on_canvas(demo_recording.frames[0], (700, 500), angle=15, center=(0.7, 0.5))
    (track,) = lipread.find_faces(write_image(tmp_path / "a.jpg", photo)).faces
    (face,) = track.sightings
    assert face.roll == pytest.approx(-15, abs=3)
    assert abs(face.yaw) < 8 and abs(face.pitch) < 15
    left, top, width, height = face.box
    assert left < 490 < left + width
    for x, y in face.landmarks.values():
        assert left - 1 <= x <= left + width + 1 and top - 1 <= y <= top + height + 1


def test_find_reads_gif_pgm_and_exif_orientation(demo_recording, tmp_path):
    gray = cv2.cvtColor(demo_recording.frames[0], cv2.COLOR_RGB2GRAY)
    expected = lipread.find_faces(write_image(tmp_path / "a.pgm", gray)).faces[0].sightings[0]
    jpeg = cv2.imencode(".jpg", np.rot90(gray))[1].tobytes()
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    marker = b"\xff\xe1" + struct.pack(">H", len(exif) + 2)
    (tmp_path / "b.jpg").write_bytes(jpeg[:2] + marker + exif + jpeg[2:])
    with av.open(tmp_path / "c.gif", "w") as container:
        stream = container.add_stream("gif", 10, pix_fmt="gray")
        stream.cctx.height, stream.cctx.width = gray.shape
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(gray, "gray")), *stream.encode()])
    for name in ("b.jpg", "c.gif"):
        result = lipread.find_faces(tmp_path / name)
        assert result.complete
        assert result.faces[0].sightings[0].box == pytest.approx(expected.box, abs=4)


@pytest.mark.parametrize(("quarter_turns", "expected_roll"), [(1, -90), (2, 180), (3, 90)])
def test_rotated_photo_without_exif_is_identified(
    gallery_path, demo_recording, tmp_path, quarter_turns, expected_roll
):
    image = np.rot90(apply_texture(demo_recording.frames[45], 0), quarter_turns)
    path = write_image(tmp_path / "a.png", image)
    roll = lipread.find_faces(path).faces[0].sightings[0].roll
    assert (roll - expected_roll + 180) % 360 == pytest.approx(180, abs=4)
    assert lipread.identify(gallery_path, path).label == "ada"


def test_find_reads_a_48_megapixel_photo(demo_recording, tmp_path):
    gray = cv2.cvtColor(demo_recording.frames[0], cv2.COLOR_RGB2GRAY)[:, 24:264]
    small, large = (
        lipread.find_faces(write_image(tmp_path / "a.jpg", image)).faces[0].sightings[0]
        for image in (gray, cv2.resize(gray, (6048, 8064)))
    )
    assert np.divide(large.box, 6048 / 240) == pytest.approx(small.box, abs=4)


def test_find_tracks_each_face_of_a_video(demo_recording, tmp_path, run_cli):
    recording = demo_recording.stack_horizontally(demo_recording)
    path = recording.write(tmp_path / "two.mp4", audio=None)
    exit_code, stdout, _ = run_cli("faces", "find", path, "--format", "json", "--every", 1)
    tracks = json.loads(stdout)["faces"]
    assert exit_code == 0 and len(tracks) == 2
    for track in tracks:
        assert track["end"] - track["start"] > recording.duration - 0.2
        assert np.diff([face["time"] for face in track["sightings"]]) == pytest.approx(1)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_identifies_a_new_photo(method, photo_directory, demo_recording, tmp_path):
    lipread.train_gallery(photo_directory, tmp_path / "gallery", method=method)
    for person_id, name in enumerate(NAMES):
        image = apply_texture(demo_recording.frames[45], person_id)
        photo = place_on_canvas(image, (500, 400), scale=0.9, angle=6)
        identity = lipread.identify(tmp_path / "gallery", write_image(tmp_path / "new.png", photo))
        assert identity.label == name
        best_score, second_score, _ = (match.score for match in identity.matches)
        assert best_score > second_score + 0.1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("photo_name", ["known", "unknown"])
def test_version_1_gallery_gives_the_released_result(method, photo_name):
    """expected.json holds the output of commit a247db4, which also wrote the galleries."""
    directory = RELEASED_DIRECTORY / "galleries"
    expected = json.loads((directory / "expected.json").read_text("utf-8"))[method][photo_name]
    (face,) = lipread.identify(
        directory / f"{method}.gallery",
        directory / f"{photo_name}.png",
        model=RELEASED_DIRECTORY / "digits.lipread",
    ).faces
    assert (face.label, list(face.box)) == (expected["label"], expected["box"])
    expected_scores = {match["label"]: match["score"] for match in expected["matches"]}
    scores = {match.label: match.score for match in face.matches}
    assert scores == pytest.approx(expected_scores, abs=0.002)
    assert face.from_face_space == pytest.approx(expected["from_face_space"], abs=0.002)


def test_impostor_is_unknown_and_a_failure_does_not_stop_the_batch(
    gallery_path, demo_recording, tmp_path, run_cli
):
    write_image(tmp_path / "a.png", apply_texture(demo_recording.frames[0], 9))
    write_image(tmp_path / "b.png", np.full((90, 90), 99, np.uint8))
    write_image(tmp_path / "c.png", apply_texture(demo_recording.frames[9], 1))
    exit_code, stdout, _ = run_cli("faces", "identify", gallery_path, tmp_path, "--format", "json")
    impostor, blank, known = map(json.loads, stdout.splitlines())
    assert exit_code == 1 and "no face" in blank["error"]
    assert impostor["label"] is None and len(impostor["matches"]) == 3
    assert known["label"] == "007"
    assert impostor["faces"][0]["from_face_space"] > known["faces"][0]["from_face_space"]


def test_gabor_gallery_works_with_one_photo(demo_recording, tmp_path):
    directory, path = tmp_path / "photos", tmp_path / "gallery"
    write_image(directory / "ada" / "1.png", apply_texture(demo_recording.frames[0], 0))
    lipread.train_gallery(directory, path)
    for person_id, expected_label in ((0, "ada"), (5, None)):
        photo = write_image(tmp_path / "a.png", apply_texture(demo_recording.frames[25], person_id))
        assert lipread.identify(path, photo).label == expected_label
    with pytest.raises(lipread.CorpusError, match="two labels"):
        lipread.train_gallery(directory, path, method="fisherfaces")


def test_training_reports_unusable_photos(demo_recording, tmp_path, run_cli):
    write_image(tmp_path / "photos" / "ada" / "1.png", demo_recording.frames[0])
    write_image(tmp_path / "photos" / "bob" / "1.png", np.hstack(demo_recording.frames[:2]))
    command = "faces", "train", tmp_path / "photos", "--out", tmp_path / "gallery"
    exit_code, _, stderr = run_cli(*command)
    assert exit_code == 1 and "several faces" in stderr and "'bob' has no usable face" in stderr
    assert run_cli(*command, "--method", "x")[0] == 2


def test_outputs_never_replace_a_photo_or_the_gallery(
    photo_directory, gallery_path, tmp_path, run_cli
):
    input_photo = photo_directory / "ada" / "0.png"
    other_photo = write_image(tmp_path / "b.png", np.eye(9, dtype=np.uint8))
    contents = {path: path.read_bytes() for path in (other_photo, input_photo, gallery_path)}
    for output_path in (other_photo, input_photo):
        assert run_cli("faces", "train", photo_directory, "--out", output_path)[0] == 2
        assert run_cli("faces", "find", input_photo, "--out", output_path)[0] == 2
    assert run_cli("faces", "identify", gallery_path, input_photo, "--out", gallery_path)[0] == 2
    assert contents == {path: path.read_bytes() for path in contents}


def test_gallery_replaces_another_kind_of_file_only_with_overwrite(photo_directory, tmp_path):
    path = tmp_path / "notes"
    path.write_text("keep")
    with pytest.raises(lipread.UsageError, match="--overwrite"):
        lipread.train_gallery(photo_directory, path)
    assert path.read_text() == "keep"
    lipread.train_gallery(photo_directory, path, overwrite=True)
    assert set(Gallery.load(path).labels) == set(NAMES)


def test_new_gallery_is_private_and_retraining_keeps_the_mode(photo_directory, tmp_path):
    path = tmp_path / "gallery"
    lipread.train_gallery(photo_directory, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o640)
    lipread.train_gallery(photo_directory, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.parametrize("member", ["mean", "axes", "codes", "owners", "scales", "layer0"])
def test_gallery_with_inconsistent_shapes_is_rejected(
    member, gallery_path, photo_directory, tmp_path
):
    archive = read_archive(gallery_path, "gallery", {1: lambda archive: archive})
    members = archive.members | {member: archive.members[member][:-1]}
    write_archive(tmp_path / "gallery", "gallery", 1, archive.manifest, members)
    with pytest.raises(lipread.ModelError, match="damaged"):
        lipread.identify(tmp_path / "gallery", photo_directory / "ada" / "0.png")


def test_pca_basis_is_the_same_from_the_gram_and_covariance_matrices():
    rows = np.random.default_rng(0).normal(size=(6, 20)).astype(np.float32)
    gram_basis = compute_pca_basis(rows, 3)
    covariance_basis = compute_pca_basis(np.tile(rows, (4, 1)), 3)
    assert np.abs(gram_basis.T @ covariance_basis) == pytest.approx(np.eye(3), abs=1e-3)


def test_averaging_cancels_the_textures(photo_directory, demo_recording, tmp_path):
    def compute_average(inputs, name):
        lipread.average_faces(inputs, tmp_path / name, eigenfaces=2)
        return cv2.imread(str(tmp_path / name / "average.png")).astype(float)

    plain_photo = write_image(tmp_path / "a.png", (0.8 * demo_recording.frames[0]).astype(np.uint8))
    plain = compute_average([plain_photo], "plain")
    all_people = compute_average([photo_directory], "all")
    one_person = compute_average([photo_directory / "ada"], "one")
    assert (all_people - plain).std() < 0.8 * (one_person - plain).std()
    assert len(list((tmp_path / "all").glob("eigenface-0[12].png"))) == 2
    assert not list((tmp_path / "plain").glob("eigenface*"))


def test_average_accepts_a_single_source_of_any_type(photo_directory, tmp_path):
    path = photo_directory / "ada" / "0.png"
    content = path.read_bytes()
    images = set()
    for index, inputs in enumerate([[path], path, str(path), content, io.BytesIO(content)]):
        summary = lipread.average_faces(inputs, tmp_path / str(index), eigenfaces=0)
        assert (summary.used, summary.failures) == (1, {})
        images.add((tmp_path / str(index) / "average.png").read_bytes())
    assert len(images) == 1
    summary = lipread.average_faces([content, b"not an image"], tmp_path / "mixed", eigenfaces=0)
    assert list(summary.failures) == ["inputs[1]"]


def test_average_replaces_images_only_with_overwrite(photo_directory, tmp_path):
    path = write_image(tmp_path / "average.png", np.eye(9, dtype=np.uint8))
    content = path.read_bytes()
    with pytest.raises(lipread.UsageError, match="--overwrite"):
        lipread.average_faces(photo_directory / "ada", tmp_path)
    assert path.read_bytes() == content
    lipread.average_faces(photo_directory / "ada", tmp_path, overwrite=True)
    assert path.read_bytes() != content


@pytest.mark.parametrize("command", ["find", "identify"])
def test_bytes_and_file_objects_give_the_commands_json(
    command, gallery_path, photo_directory, run_cli
):
    path = photo_directory / "ada" / "0.png"
    function, arguments = (
        (lipread.find_faces, ()) if command == "find" else (lipread.identify, (gallery_path,))
    )
    expected = json.loads(run_cli("faces", command, *arguments, path, "--format", "json")[1])
    del expected["path"]
    with path.open("rb") as file:
        for source in (path.read_bytes(), file):
            result = function(*arguments, source)
            assert result.to_dict() == expected
            assert len(repr(result)) < 200


def test_arguments_of_the_wrong_type_are_usage_errors(gallery_path, photo_directory, tmp_path):
    photo = photo_directory / "ada" / "0.png"
    for call in (
        lambda: lipread.find_faces(None),
        lambda: lipread.find_faces(photo, every="1"),
        lambda: lipread.identify(gallery_path, 3),
        lambda: lipread.identify(None, photo),
        lambda: lipread.identify(gallery_path, photo, matches=1.5),
        lambda: lipread.average_faces(3, tmp_path),
        lambda: lipread.average_faces([photo], None),
        lambda: lipread.train_gallery(b"", tmp_path / "gallery"),
        lambda: lipread.face_motion([photo]),
    ):
        with pytest.raises(lipread.UsageError, match=r"got \S+$"):
            call()


def test_transcribe_identifies_the_speaker_and_uses_their_profile(
    gallery_path, demo_recording, model, tmp_path, run_cli
):
    directory = tmp_path / "profiles"
    motion = np.random.default_rng(0).normal(size=(20, MOTION_DIM))
    sample = EnrollmentSample("phrase", "hello", {"motion": motion})
    Profile([sample], model.sessions.units).save(directory / "ada.profile")
    paths = [
        make_person_recording(demo_recording, person_id).write(tmp_path / f"{person_id}.mp4")
        for person_id in (0, 1, 9)
    ]
    enrolled, without_profile, unknown = (
        lipread.transcribe(path.read_bytes(), mode="audio", gallery=gallery_path, profile=directory)
        for path in paths
    )
    assert (enrolled.talker, enrolled.vocabulary) == ("ada", "phrases")
    assert (without_profile.talker, without_profile.vocabulary) == ("007", "digits")
    assert without_profile.warning_codes[-1] == "missing_profile"
    assert (unknown.talker, unknown.warning_codes[-1]) == (None, "unknown_speaker")
    assert unknown.digits == without_profile.digits == "4715"
    command = "transcribe", paths[1], "--mode", "audio", "--profile", directory
    assert run_cli(*command, "--gallery", gallery_path)[1] == "007: 4715\n"
    assert run_cli(*command)[0] == 2


def test_csv_and_textgrid_include_the_speaker(gallery_path, demo_recording, tmp_path, run_cli):
    paths = [
        make_person_recording(demo_recording, person_id).write(tmp_path / f"{person_id}.mp4")
        for person_id in (2, 9)
    ]
    command = "transcribe", "--mode", "audio", "--gallery", gallery_path
    _, stdout, _ = run_cli(*command, *paths, tmp_path / "missing.mp4", "--format=csv", "--jobs=2")
    rows = [(row["talker"], bool(row["error"])) for row in csv.DictReader(stdout.splitlines())]
    assert rows == [(NAMES[2], False)] * 4 + [("", False)] * 4 + [("", True)]
    plot_path = tmp_path / "plot.png"
    _, stdout, _ = run_cli(*command, paths[0], "--format", "textgrid", "--plot", plot_path)
    assert f'text = "{NAMES[2]}"' in stdout.partition('name = "talker"')[2]
    assert plot_path.exists()


def test_imbalanced_classes_generalize_to_new_people(demo_recording, tmp_path):
    frames = demo_recording.frames
    differences = [frame[:, :, 0].astype(float) - frames[0][:, :, 0] for frame in frames]
    frame_by_label = {"closed": frames[0], "open": frames[np.argmax(np.std(differences, (1, 2)))]}
    for label, person_ids in (("closed", range(18)), ("open", range(18, 24))):
        for person_id in person_ids:
            image = apply_texture(frame_by_label[label], person_id)
            write_image(tmp_path / "photos" / label / f"{person_id}.png", image)
    summary = lipread.train_gallery(tmp_path / "photos", tmp_path / "gallery")
    assert summary.warning_codes == ("closed_set_assumed",)
    assert Gallery.load(tmp_path / "gallery").method_name == "gradients"
    for person_id in range(30, 34):
        for label, frame in frame_by_label.items():
            photo = write_image(tmp_path / "new.png", apply_texture(frame, person_id))
            identity = lipread.identify(tmp_path / "gallery", photo)
            assert identity.label == label
            assert sum(match.score for match in identity.matches) == pytest.approx(1, abs=2e-3)


def test_only_the_active_speaker_is_identified(gallery_path, demo_recording, tmp_path):
    def identify_speaker(recording, **options):
        path = recording.write(tmp_path / "clip.mp4")
        return lipread.transcribe(path, mode="audio", gallery=gallery_path, **options).talker

    left, right = (make_person_recording(demo_recording, person_id) for person_id in (1, 2))
    left_speaks = left.stack_horizontally(right.freeze())
    right_speaks = left.freeze().stack_horizontally(right)
    assert identify_speaker(left_speaks) == NAMES[1]
    assert identify_speaker(right_speaks) == NAMES[2]
    assert identify_speaker(left_speaks.concatenate(right_speaks)) is None
    assert identify_speaker(left.stack_horizontally(right)) is None
    assert identify_speaker(left.stack_horizontally(right), face=1) == NAMES[1]


def test_real_people_are_identified_and_classes_are_never_unknown(data_directory, tmp_path):
    def train_on_rows(rows):
        lines = (json.dumps({"path": str(path), "text": label}) for label, path in rows)
        (tmp_path / "photos.jsonl").write_text("\n".join(lines))
        return lipread.train_gallery(tmp_path / "photos.jsonl", tmp_path / "gallery")

    def predict_label(path):
        return lipread.identify(tmp_path / "gallery", path).label

    neutral, smiling = (
        sorted((data_directory / "london" / name).glob("*")) for name in ("neutral", "smiling")
    )
    train_on_rows((path.stem, path) for path in neutral[:8])
    assert sum(predict_label(path) == path.stem for path in smiling[:8]) >= 7
    assert sum(bool(predict_label(path)) for path in smiling[8:16]) <= 1
    summary = train_on_rows((path.parent.name, path) for path in neutral[:12] + smiling[:12])
    assert summary.warning_codes == ("closed_set_assumed",)
    assert all(map(predict_label, smiling[12:16]))
