"""The model file's versions, and the encoders as configured by its manifest."""

import dataclasses
import json
import zipfile

import numpy as np
import pytest
from stub_encoder import V2_MODEL_PATH, synthesize_digits

import lipread
from lipread.core.constants import SAMPLES_PER_STEP
from lipread.face.tracked_clip import TrackedClip
from lipread.features.visual import ROI_SHAPE
from lipread.inference.options import InputOptions
from lipread.inference.speaker_tracks import iter_speaker_crops, measure_speaking_time
from lipread.models.encoder_output import concatenate_steps
from lipread.models.model_file import ModelFile
from lipread.tasks.demo import DEMO_CLIP_PATH

# What commit a247db4 returns for the demo clip with its model: (word, start, end, confidence).
V2_WORDS = {
    "auto": [
        ("four", 0.34, 0.78, 0.978),
        ("seven", 1.22, 1.74, 0.981),
        ("one", 2.16, 2.52, 0.976),
        ("five", 2.96, 3.44, 0.984),
    ],
    "lips": [
        ("four", 0.32, 0.88, 0.795),
        ("seven", 1.2, 1.74, 0.819),
        ("one", 2.12, 2.56, 0.83),
        ("five", 2.96, 3.36, 0.754),
    ],
    "audio": [
        ("four", 0.36, 0.8, 0.935),
        ("seven", 1.2, 1.74, 0.948),
        ("one", 2.14, 2.52, 0.942),
        ("five", 2.92, 3.44, 0.955),
    ],
}


def edit_manifest(path, output_path, edit):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(output_path, "w") as target:
        manifest = json.loads(source.read("manifest.json"))
        edit(manifest)
        for name in source.namelist():
            is_manifest = name == "manifest.json"
            target.writestr(name, json.dumps(manifest) if is_manifest else source.read(name))
    return output_path


@pytest.mark.parametrize("mode", V2_WORDS)
def test_the_version_2_model_gives_the_released_words(mode):
    words = lipread.transcribe(DEMO_CLIP_PATH, mode=mode, model=V2_MODEL_PATH).words
    for word, expected in zip(words, V2_WORDS[mode], strict=True):
        assert (word.word, word.start, word.end, word.confidence) == pytest.approx(
            expected, abs=0.021
        )


def test_a_version_2_model_is_saved_as_version_3_without_loss(tmp_path):
    original, path = ModelFile.load(V2_MODEL_PATH), tmp_path / "converted.lipread"
    original.save(path)
    assert json.loads(zipfile.Path(path, "manifest.json").read_text())["version"] == 3
    assert ModelFile.load(path).manifest == original.manifest
    assert "s1" in original.manifest.speakers
    actual, expected = (lipread.transcribe(DEMO_CLIP_PATH, model=p) for p in (path, V2_MODEL_PATH))
    assert actual == expected


@pytest.mark.parametrize(
    "edit",
    [
        lambda manifest: manifest.pop("decoder"),
        lambda manifest: manifest["units"].pop(),
        lambda manifest: manifest["units"].reverse(),
        lambda manifest: manifest["visual"]["context"].update(left=-1),
        lambda manifest: manifest["visual"]["context"].update(left=4),
        lambda manifest: manifest["fusion"]["context"].update(right=2),
        lambda manifest: manifest["audio"].update(peak_decay_db_per_second="fast"),
    ],
)
def test_an_inconsistent_manifest_is_refused_on_loading(stub_model_path, tmp_path, edit):
    with pytest.raises(lipread.ModelError, match="damaged"):
        lipread.load_model(edit_manifest(stub_model_path, tmp_path / "edited.lipread", edit))


def test_networks_for_another_inventory_are_refused_on_loading(stub_model_path):
    graphs = ModelFile.load(V2_MODEL_PATH).graphs
    with pytest.raises(lipread.ModelError):
        lipread.Model(dataclasses.replace(ModelFile.load(stub_model_path), graphs=graphs))


@pytest.fixture(params=["packaged", "version 2", "stub"])
def sessions(request, stub_model_path):
    paths = {"packaged": None, "version 2": V2_MODEL_PATH, "stub": stub_model_path}
    return lipread.load_model(paths[request.param]).sessions


def test_the_audio_encoder_gives_the_same_output_in_chunks(sessions):
    encoder, samples = sessions.audio_encoder, synthesize_digits("47")
    expected = encoder.encode(samples)
    stream = encoder.create_stream(start_time=-1.0)
    chunks = np.split(samples[:, None], [100, 101, 5000, 5400])
    streamed = concatenate_steps([output for c in chunks if (output := stream.push(c))])
    actual = streamed[encoder.config.context.right :]
    assert (expected.start_time, len(expected)) == (0, len(samples) // SAMPLES_PER_STEP)
    assert actual.start_time == -1.0
    assert actual.end_time == pytest.approx(expected.end_time - 1 - encoder.lookahead_seconds)
    expected_posteriors = expected[: len(actual)].get_posteriors()
    np.testing.assert_allclose(actual.get_posteriors(), expected_posteriors, atol=1e-3)


def test_the_visual_encoder_gives_the_same_output_in_chunks(sessions):
    encoder, rng = sessions.visual_encoder, np.random.default_rng(0)
    rois = rng.integers(0, 9, (40, *ROI_SHAPE), np.uint8) + rng.integers(0, 200, ROI_SHAPE, "u1")
    visibility_mask = rng.random(40) > 0.2
    expected = encoder.encode(rois, visibility_mask)
    stream = encoder.create_stream()
    chunks = zip(np.split(rois, [1, 3, 20]), np.split(visibility_mask, [1, 3, 20]), strict=True)
    streamed = concatenate_steps([stream.push(chunk[mask], mask) for chunk, mask in chunks])
    actual = streamed[2 * encoder.lookahead_frames :]
    assert actual.start_time == expected.start_time == 0
    assert (expected.present == visibility_mask.repeat(2)).all()
    assert not expected.log_posteriors[~expected.present].any()
    expected_posteriors = expected[: len(actual)].get_posteriors()
    np.testing.assert_allclose(actual.get_posteriors(), expected_posteriors, atol=1e-3)


def test_stored_spectra_do_not_depend_on_the_models_normalization():
    model_file, samples = ModelFile.load(V2_MODEL_PATH), synthesize_digits("47")
    config = model_file.manifest.audio.model_copy(update={"peak_decay_db_per_second": None})
    original, changed = (
        lipread.Model(file).sessions.audio_encoder.encode(samples)
        for file in (model_file, model_file.with_manifest(audio=config))
    )
    assert (original.spectra == changed.spectra).all()
    assert not np.allclose(original.log_posteriors, changed.log_posteriors, atol=0.1)


@pytest.mark.parametrize("is_speaker_left", [True, False])
def test_the_speaking_face_is_selected_for_the_whole_clip(
    model, demo_recording, tmp_path, is_speaker_left
):
    faces = [demo_recording, demo_recording.freeze()][:: 1 if is_speaker_left else -1]
    path = faces[0].stack_horizontally(faces[1]).write(tmp_path / "two-faces.mp4")
    clip = TrackedClip.from_file(path, model.sessions.faces, InputOptions())
    mouths = list(clip.iter_mouth_crops())[-2]
    track_ids = sorted(mouths, key=lambda track_id: mouths[track_id].transform.center.real)
    speaker_id = track_ids[0 if is_speaker_left else 1]
    speaking_times = measure_speaking_time(clip, model)
    assert len(track_ids) == 2
    assert speaking_times.pop(speaker_id) > 1
    assert sum(speaking_times.values()) < 0.2
    assert (list(iter_speaker_crops(clip, model))[-2] == mouths[speaker_id].image).all()
