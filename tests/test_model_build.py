"""Building a model from a recipe, at toy sizes, on copies of the synthetic clip."""

import json
from pathlib import Path

import numpy as np
import pytest
from stub_encoder import write_digits_wav

import lipread
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.tasks.demo import DEMO_CLIP_PATH
from lipread.training.build import create_mel_filters
from lipread.training.data.corpora import RecipeData
from lipread.training.recipe import DataRecipe, is_held_out_name

RECIPE = """
[[steps]]
do = "train"
out = "new.lipread"
held_out_model = "held-out.lipread"
fold_models = "folds"
[steps.recipe]
corpora = [{ path = "manifest.jsonl" }]
folds = ["a", "b"]
audio_steps = 2
audio_fold_steps = 1
lip_teacher_steps = 1
lip_steps = 1
lip_fold_steps = 1
fusion_steps = 2
tuning_takes = 3
audio_network = { width = 16, offsets = [[-1, 0, 1]] }
audio_training = { batch_size = 2, sampler = { frame_count = 24 } }
lip_training = { batch_size = 2, sampler = { frame_count = 24 } }
[steps.recipe.lip_network]
convolutions = [[4, 2], [4, 2]]
embedding_width = 8
tdnn = { width = 16, offsets = [[-1, 0, 1]] }
[steps.recipe.lip_teacher_network]
convolutions = [[4, 2], [8, 2]]
embedding_width = 8
tdnn = { width = 16, offsets = [[-3, 0, 3]] }
"""


@pytest.fixture
def corpus(tmp_path):
    """Three speakers, and a test row whose missing file is reported if it is read."""
    rows = [
        {"path": str(DEMO_CLIP_PATH), "text": "4715", "speaker": name, "split": name}
        for name in ("train", "a", "b")
    ]
    rows.append({"path": "missing.mp4", "text": "1", "speaker": "t", "split": "test"})
    (tmp_path / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path


def list_checkpoints(corpus):
    return {path: path.stat().st_mtime_ns for path in corpus.rglob("*.pt")}


def test_a_recipe_builds_models_and_retrains_only_what_changed(run_cli, corpus):
    exit_code, _, stderr = run_cli("run", corpus / "recipe.toml", "--jobs", 1)
    assert exit_code == 0, stderr
    assert "missing.mp4" not in stderr
    assert "validation_cross_entropy" in stderr
    final, held_out = (ModelFile.load(corpus / f"{name}.lipread") for name in ("new", "held-out"))
    assert final.manifest.speakers == ("a", "b", "train")
    assert held_out.manifest.speakers == ("train",)
    assert {name for name, graph in final.graphs.items() if graph != held_out.graphs[name]} == {
        "appearance",
        "lips",
        "audio",
    }
    assert (corpus / "folds/a.lipread").read_bytes() == (corpus / "held-out.lipread").read_bytes()
    assert lipread.transcribe(DEMO_CLIP_PATH, model=corpus / "new.lipread").used == (
        "lips",
        "audio",
    )

    checkpoints = list_checkpoints(corpus)
    (corpus / "recipe.toml").write_text(RECIPE.replace("lip_fold_steps = 1", "lip_fold_steps = 2"))
    assert run_cli("run", corpus / "recipe.toml", "--jobs", 1)[0] == 0
    written = {path.stem for path, _ in list_checkpoints(corpus).items() - checkpoints.items()}
    assert written == {"lips-final", "fusion"}
    assert ModelFile.load(corpus / "held-out.lipread").graphs == held_out.graphs


def test_training_and_held_out_data_share_no_speaker(corpus):
    names = [f"voice-{index}" for index in range(12)]
    voices = [
        next(name for name in names if is_held_out_name(name) == is_held_out)
        for is_held_out in (False, True)
    ]
    write_digits_wav(corpus / "voice.wav", "1")
    words = [{"word": "one", "start": 0.1, "end": 0.4}]
    with (corpus / "manifest.jsonl").open("a") as file:
        for name in voices:
            file.write(
                "\n"
                + json.dumps({"path": "voice.wav", "text": "1", "speaker": name, "words": words})
            )
    recipe = DataRecipe(corpora=[{"path": "manifest.jsonl"}], folds=["a"])
    data = RecipeData(
        recipe, corpus, ModelFile.load(DEFAULT_MODEL_PATH).face_front_end, corpus / "cache"
    )

    def list_speakers(corpora):
        return {clip.utterance.speaker for clips, _ in corpora for clip in clips}

    training, held_out = data.select_training(["a"]), data.select_held_out(["a"])
    assert list_speakers(training.faces) == {"train", "b"}
    assert list_speakers(training.voices) == {"train", "b", voices[0]}
    assert list_speakers(held_out.faces) == {"a"}
    assert list_speakers(held_out.voices) == {"a", voices[1]}
    assert list_speakers(data.select_training([]).voices) == {"train", "a", "b", *voices}


def test_a_speaker_in_two_splits_and_a_test_split_are_rejected(run_cli, corpus):
    recipe, manifest = corpus / "recipe.toml", corpus / "manifest.jsonl"
    manifest.write_text(manifest.read_text().replace('"speaker": "b"', '"speaker": "a"'))
    assert "whole speakers" in run_cli("run", recipe)[2]
    recipe.write_text(RECIPE.replace('"manifest.jsonl"', '"manifest.jsonl", splits = ["test"]'))
    assert "test split is never trained on" in run_cli("run", recipe)[2]


def test_the_default_model_has_the_filter_bank_of_a_new_build():
    np.testing.assert_allclose(
        create_mel_filters(), ModelFile.load(DEFAULT_MODEL_PATH).mel_filters, rtol=1e-5
    )


def test_the_held_out_model_has_the_settings_of_the_default_model():
    held_out = ModelFile.load(Path(__file__).parents[1] / "benchmarks/held-out.lipread")
    default = ModelFile.load(DEFAULT_MODEL_PATH)
    assert set(held_out.manifest.speakers) < set(default.manifest.speakers)
    assert held_out.with_manifest(speakers=default.manifest.speakers).manifest == default.manifest
    assert held_out.graphs["fusion"] == default.graphs["fusion"]
