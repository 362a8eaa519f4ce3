"""`lipread train`: held-out splits, fine-tuning, option validation and the corpus pipelines."""

import json
import shutil
from pathlib import Path

import pytest

import lipread
from lipread.datasets.utterance import Utterance
from lipread.media.reader import read_audio
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.pipeline.config import read_pipeline_config
from lipread.tasks.demo import DEMO_CLIP_PATH
from lipread.training.data.alignment import align_utterance
from lipread.training.data.splits import split_utterances

REPOSITORY_ROOT = Path(__file__).parents[1]
RELEASED_MODEL_PATH = REPOSITORY_ROOT / "tests" / "fixtures" / "a247db4" / "digits.lipread"
FIRST_HALF = {"text": "47", "end": 1.95}  # spans of the demo clip
SECOND_HALF = {"text": "15", "start": 1.95}


def make_utterances(speakers, clips_per_speaker=2):
    return [
        Utterance(Path(f"{speaker}{index}.mp4"), "1", speaker, "train")
        for speaker in speakers
        for index in range(clips_per_speaker)
    ]


def get_speakers(utterances):
    return {utterance.speaker for utterance in utterances}


def write_manifest(directory, rows):
    lines = [json.dumps({"path": str(DEMO_CLIP_PATH)} | row) for row in rows]
    (directory / "manifest.jsonl").write_text("\n".join(lines))
    return directory


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def trained_utterances(monkeypatch):
    """Replace the training of the encoders, and record the utterances that it receives."""
    utterances = []

    def record_clips(base, clips, *_, **__):
        utterances.extend(clip.utterance for clip in clips)
        return base

    monkeypatch.setattr("lipread.training.tasks.adaptation.retrain_encoders", record_clips)
    return utterances


def test_whole_speakers_are_held_out_and_never_known_ones():
    training, held_out = split_utterances(Path(), make_utterances("abcdefg"), known_speakers="abcd")
    assert len(get_speakers(held_out)) == 2
    assert get_speakers(held_out) <= set("efg")
    assert get_speakers(training) == set("abcdefg") - get_speakers(held_out)


def test_clips_of_a_single_speaker_are_held_out_if_there_are_enough():
    training, held_out = split_utterances(Path(), make_utterances("a", 36))
    assert (len(training), len(held_out), set(training) & set(held_out)) == (30, 6, set())
    assert split_utterances(Path(), make_utterances("a", 10)).held_out == []


def test_speaker_or_split_is_held_out_by_name():
    test_utterance = Utterance(Path("t.mp4"), "1", "a", "test")

    def hold_out(name):
        return split_utterances(Path(), [*make_utterances("abc"), test_utterance], hold_out=[name])

    assert hold_out("a") == (make_utterances("bc"), make_utterances("a"))
    assert hold_out("test") == (make_utterances("abc"), [test_utterance])
    assert hold_out("none") == (make_utterances("abc"), [])
    with pytest.raises(lipread.UsageError, match="its speakers are a, b, c"):
        hold_out("d")
    with pytest.raises(lipread.CorpusError, match="no clip is left"):
        hold_out("train")


@pytest.mark.parametrize(
    ("base_speakers", "expected_groups"),
    [
        (("b",), {"b": "known talkers", "c": "new talkers"}),
        (("", "b"), {"b": "known talkers", "c": "talkers who may be known"}),
    ],
)
def test_held_out_speaker_is_not_trained_on_and_is_new_only_to_both_models(
    base_speakers, expected_groups, trained_utterances, cache_directory, tmp_path
):
    base = ModelFile.load(DEFAULT_MODEL_PATH).with_manifest(speakers=base_speakers)
    base.save(tmp_path / "base")
    rows = [FIRST_HALF | {"speaker": "a"}, SECOND_HALF | {"speaker": "b"}]
    rows.append(SECOND_HALF | {"speaker": "c", "text": "19"})  # a wrong reference: one error
    training = lipread.train_model(
        write_manifest(tmp_path, rows),
        tmp_path / "new",
        model=tmp_path / "base",
        hold_out=["b", "c"],
        work=cache_directory,
    )
    assert get_speakers(trained_utterances) == {"a"}
    assert {s: c.group for c in training.checks for s in c.report.talkers} == expected_groups
    assert {
        (speaker, check.model): metrics.digit_error_rate.count
        for check in training.checks
        for speaker, metrics in check.report.talkers.items()
        if check.report.mode == "auto"
    } == {("b", "start"): 0, ("b", "trained"): 0, ("c", "start"): 1, ("c", "trained"): 1}
    speakers = ModelFile.load(tmp_path / "new").manifest.speakers
    assert speakers == tuple(sorted({"a", *base_speakers}))


def test_model_that_gets_worse_is_reported(monkeypatch, stub_model_path, cache_directory, tmp_path):
    monkeypatch.setattr(
        "lipread.training.tasks.adaptation.retrain_encoders",
        lambda *_, **__: ModelFile.load(stub_model_path),  # which recognizes no real speech
    )
    write_manifest(tmp_path, [FIRST_HALF | {"speaker": "a"}, SECOND_HALF | {"speaker": "b"}])
    training = lipread.train_model(tmp_path, tmp_path / "new", hold_out="b", work=cache_directory)
    assert set(training.warning_codes) == {"accuracy_regression"}
    assert "in auto mode" in training.warnings[-1]


def test_clip_with_a_voice_and_no_text_is_left_out(trained_utterances, cache_directory, tmp_path):
    write_manifest(tmp_path, [FIRST_HALF, SECOND_HALF | {"text": ""}, {"start": 1.95}])
    training = lipread.train_model(tmp_path, tmp_path / "m", hold_out="none", work=cache_directory)
    assert [utterance.text for utterance in trained_utterances] == ["47"]
    assert (training.clips, training.left_out) == (1, 2)
    assert training.warning_codes == ("unlabeled_clips",)


@pytest.mark.parametrize("base_path", [DEFAULT_MODEL_PATH, RELEASED_MODEL_PATH])
def test_fine_tuning_updates_the_encoders_and_keeps_other_digits(base_path, tmp_path):
    output_path = tmp_path / "new.lipread"
    write_manifest(tmp_path, [FIRST_HALF])
    lipread.train_model(tmp_path, output_path, model=base_path, steps=1)
    base, trained = ModelFile.load(base_path), ModelFile.load(output_path)
    changed_graphs = {name for name, graph in base.graphs.items() if trained.graphs[name] != graph}
    assert changed_graphs == {"appearance", "lips", "audio"}
    for mode in ("lips", "audio"):
        transcript = lipread.transcribe(DEMO_CLIP_PATH, mode=mode, length=4, model=output_path)
        assert transcript.digits == "4715"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["manifest.jsonl", "new.lipread"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "svm"], "fine-tune, from-nothing, dtw or hmm"),
        (["--method", "dtw", "--steps", 5], "apply to the networks"),
        (["--keep", 1], "below 1"),
        (["--grammar", "missing.toml"], "missing.toml"),
        (["--noise", "missing.wav"], "no noise recording"),
        (["--out", "manifest.jsonl"], "will not be overwritten"),
        (["--out", "manifest.jsonl", "--overwrite"], "will not be overwritten"),
    ],
)
def test_invalid_options_stop_before_any_work(options, message, run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(write_manifest(tmp_path, [FIRST_HALF]))
    exit_code, _, stderr = run_cli("train", ".", "--out", "model", *options)
    assert exit_code == 2
    assert message in stderr
    assert [path.name for path in tmp_path.iterdir()] == ["manifest.jsonl"]


def test_output_replaces_only_a_model_unless_overwrite_is_set(
    trained_utterances, cache_directory, tmp_path
):
    output_path = tmp_path / "out.lipread"
    shutil.copy(RELEASED_MODEL_PATH.with_name("enhancer.lipread"), output_path)
    write_manifest(tmp_path, [FIRST_HALF])
    with pytest.raises(lipread.UsageError, match="is an enhancer"):
        lipread.train_model(tmp_path, output_path, work=cache_directory)
    assert not trained_utterances
    lipread.train_model(tmp_path, output_path, work=cache_directory, overwrite=True)
    lipread.train_model(tmp_path, output_path, work=cache_directory)
    assert len(trained_utterances) == 2


@pytest.mark.parametrize("corpus", ["grid", "lombard-grid", "cuave", "ouluvs2"])
def test_each_corpus_card_names_its_pipeline(corpus):
    (step,) = read_pipeline_config(REPOSITORY_ROOT / "pipelines" / f"train-{corpus}.toml").steps
    assert step.do == "train"
    assert f"train-{corpus}.toml" in (REPOSITORY_ROOT / "corpora" / f"{corpus}.md").read_text()


def test_cuave_pipeline_runs_on_a_synthetic_copy_of_its_layout(
    run_cli, demo_recording, trained_utterances, tmp_path
):
    words = align_utterance(Utterance(DEMO_CLIP_PATH, "4715"), read_audio(DEMO_CLIP_PATH))
    video = demo_recording.write(tmp_path / "demo.mpg", video="mpeg2video", audio="mp2")
    (data_directory := tmp_path / "data").mkdir()
    # Each speaker is labelled with a different number of words, so the report identifies them.
    word_counts = {"s01m": 2, "s02m": 3, "s03m": 4}
    for name, word_count in word_counts.items():
        rows = [f"{w.start * 1e7:.0f} {w.end * 1e7:.0f} {w.word}\r\n" for w in words[:word_count]]
        shutil.copy(video, data_directory / f"{name}.mpg")
        (data_directory / f"{name}.LAB").write_text("".join(["#Normal\r\n", *rows, "#Moving"]))
    pipeline = (REPOSITORY_ROOT / "pipelines" / "train-cuave.toml").read_text()
    (data_directory / "a.toml").write_text(f'{pipeline}format = "json"')
    exit_code, stdout, _ = run_cli("run", data_directory / "a.toml")
    training = json.loads(stdout)
    assert (exit_code, training["clips"]) == (0, 2)
    ((speaker, metrics),) = training["checks"][-1]["report"]["talkers"].items()
    (held_out_name,) = word_counts.keys() - {u.path.stem for u in trained_utterances}
    assert speaker not in training["talkers"]
    assert metrics["digits_found"]["count"] == word_counts[held_out_name]
    assert metrics["digits_found"]["total"] == word_counts[held_out_name]
