"""`lipread evaluate`, `evaluate_model` and the `evaluate` pipeline step."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from stub_encoder import write_digits_wav

import lipread
from lipread.core.results import Failure, Transcript, Word
from lipread.datasets.utterance import Utterance
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.pipeline.config import read_pipeline_config
from lipread.tasks.demo import DEMO_CLIP_PATH
from lipread.tasks.evaluation_report import build_report
from lipread.text.normalization import extract_digits

RELEASED_MODEL_PATH = Path(__file__).parent / "fixtures" / "a247db4" / "digits.lipread"


def write_manifest(directory, rows):
    path = directory / "manifest.csv"
    path.write_text("\n".join(["path,text,speaker,split", *rows]))
    return path


def get_counts(rate):
    return rate["count"], rate["total"]


def score_texts(pairs, grammar="digits"):
    """Score (reference, hypothesis) texts. A hypothesis of None is a failed clip."""
    utterances = [Utterance(Path(f"{index}.wav"), text) for index, (text, _) in enumerate(pairs)]
    results = []
    for _, text in pairs:
        words = tuple(Word(word, 0, 1, 1.0) for word in (text or "").split())
        digits = extract_digits(word.word for word in words)
        transcript = Transcript(1.0, text, digits, ("audio",), words, (), ())
        results.append(Failure("unreadable") if text is None else transcript)
    return build_report(utterances, results, InputOptions(), DecodingOptions(grammar=grammar))


@pytest.fixture
def manifest(tmp_path):
    """Four rows, for which the stub model reads 4715 three times and fails once."""
    write_digits_wav(tmp_path / "a.wav", "4715")
    rows = ["a.wav,4715,ada,x", "a.wav,4 7 2 5 9,ada,x", "a.wav,please 471,bo,y", "gone.wav,3,bo,z"]
    return write_manifest(tmp_path, rows)


@pytest.fixture
def evaluate(run_cli, manifest, stub_model_path):
    return lambda *options: run_cli("evaluate", manifest, "--model", stub_model_path, *options)


@pytest.fixture
def noise_path(tmp_path, demo_recording):
    rng = np.random.default_rng(0)
    noise = demo_recording.map_audio(lambda samples: rng.normal(0, 0.1, samples.shape))
    return noise.write(tmp_path / "noise.flac", video=None, audio="flac")


def test_report_counts_known_errors(evaluate):
    exit_code, stdout, stderr = evaluate("--format", "json")
    report = json.loads(stdout)
    assert (exit_code, list(report["failures"].values())) == (1, ["no such file"])
    assert "gone.wav" in stderr
    assert get_counts(report["score"]["digit_accuracy"]) == (1, 4)
    assert get_counts(report["score"]["digit_error_rate"]) == (4, 13)
    assert get_counts(report["score"]["false_digit_clips"]) == (2, 4)
    assert get_counts(report["talkers"]["ada"]["digit_error_rate"]) == (2, 9)
    assert [report["confusions"][digit] for digit in ("2", "9", "")] == [
        {"1": 1},
        {"": 1},
        {"5": 1},
    ]


def test_text_report_and_filters(evaluate):
    exit_code, stdout, _ = evaluate("--split", "x", "--split", "y", "--digits-only")
    assert exit_code == 0
    assert "digit accuracy         50.0%  (1/2; 9.5% to 90.5%)" in stdout
    assert "word error rate        22.2%  (2/9;" in stdout
    assert "its splits are: x, y, z" in evaluate("--split", "w")[2]
    assert evaluate("--snr", "0")[0] == 2


def test_word_error_rate_covers_all_words_of_a_sentence_grammar():
    pairs = [
        ("bin blue at f two now", "bin red at f two now"),
        ("lay red by g zero soon", "lay red by g zero soon"),
        ("set white in a one again", None),
    ]
    score = score_texts(pairs, "grid").score
    assert (score.word_error_rate.count, score.word_error_rate.total) == (7, 18)
    assert (score.digit_accuracy.count, score.digit_accuracy.total) == (2, 3)


def test_word_error_rate_of_the_digits_grammar_ignores_skipped_words_and_oh():
    rate = score_texts([("407", "four oh eight"), ("call me on 5", "five")]).score.word_error_rate
    assert (rate.count, rate.total) == (1, 3)


def test_number_words_in_a_reference_are_scored_as_digits():
    pairs = [("fifty six thirty two", "five six three two"), ("bay forty", "four")]
    rate = score_texts(pairs).score.digit_error_rate
    assert (rate.count, rate.total) == (1, 6)


def test_speech_on_one_channel_is_selected_as_in_transcribe(tmp_path, demo_recording):
    noise = np.random.default_rng(0).normal(0, 0.3, demo_recording.samples.shape)
    stereo = demo_recording.map_audio(lambda samples: np.hstack([noise, 0.02 * samples]))
    stereo.write(tmp_path / "a.flac", video=None, audio="flac")
    (report,) = lipread.evaluate_model(write_manifest(tmp_path, ["a.flac,4715,ada,x"]))
    assert report.score.digit_accuracy.count == 1


def test_evaluate_model_returns_the_reports_of_the_command(evaluate, manifest, stub_model_path):
    (report,) = lipread.evaluate_model(manifest, splits="x", modes="audio", model=stub_model_path)
    stdout = evaluate("--split", "x", "--mode", "audio", "--format", "json")[1]
    assert report.to_dict() == json.loads(stdout)
    assert "digit_accuracy=1/2" in repr(report)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labelled": 3}, "labelled must be a path"),
        ({"modes": []}, "at least one mode"),
        ({"noises": "a.wav"}, "given together"),
        ({"noises": "a.wav", "snrs": float("nan")}, "from -100 to 100 dB"),
        ({"noises": "a.wav", "snrs": "0"}, "from -100 to 100 dB"),
        ({"model": "a", "fold_models": "b"}, "not both"),
        ({"grammar": "missing.toml"}, "missing.toml"),
    ],
)
def test_evaluate_model_rejects_invalid_options(manifest, options, message):
    with pytest.raises(lipread.UsageError, match=message):
        lipread.evaluate_model(**{"labelled": manifest} | options)


def test_noise_sweep_has_one_csv_row_per_condition(evaluate, noise_path):
    options = "--split", "x", "--noise", noise_path, "--snr", "40", "--snr", "-40"
    rows = list(csv.DictReader(evaluate(*options, "--format", "csv")[1].splitlines()))
    assert [(float(row["snr"]), float(row["digit_accuracy"])) for row in rows] == [
        (40, 0.5),
        (-40, 0),
    ]
    assert float(rows[0]["word_error_rate"]) == pytest.approx(2 / 9, abs=1e-3)


def test_lips_recover_digits_that_noise_masks(tmp_path, noise_path):
    manifest = write_manifest(tmp_path, [f"{DEMO_CLIP_PATH},471,ada,x"])
    reports = lipread.evaluate_model(
        manifest,
        modes=["audio", "fused"],
        noises=noise_path,
        snrs=[30, -30],
        model=RELEASED_MODEL_PATH,
    )
    assert {(report.mode, report.snr): report.score.digits_found.count for report in reports} == {
        ("audio", 30): 3,
        ("auto", 30): 3,
        ("audio", -30): 0,
        ("auto", -30): 3,
    }


def test_each_split_is_scored_by_its_own_fold_model(run_cli, tmp_path, stub_model_path):
    # Only the stub model reads tones, and only the released model reads speech.
    write_digits_wav(tmp_path / "tones.wav", "4715")
    paths = {"tones": "tones.wav", "speech": DEMO_CLIP_PATH}
    rows = [f"{paths[kind]},4715,{kind}-{split},{split}" for split in "xyz" for kind in paths]
    (models := tmp_path / "models").mkdir()
    shutil.copy(stub_model_path, models / "x.lipread")
    shutil.copy(RELEASED_MODEL_PATH, models / "y.lipread")
    command = "evaluate", write_manifest(tmp_path, rows), "--fold-models", models, "--mode", "audio"
    speakers = json.loads(run_cli(*command, "--format", "json")[1])["talkers"]
    assert {name: metrics["digit_accuracy"]["count"] for name, metrics in speakers.items()} == {
        "tones-x": 1,
        "speech-x": 0,
        "tones-y": 0,
        "speech-y": 1,
    }
    assert "no model for z" in run_cli(*command, "--split", "x", "--split", "z")[2]


def test_pipeline_file_with_bom_and_crlf(run_cli, manifest):
    text = (
        '[[steps]]\ndo = "evaluate"\nlabelled = "manifest.csv"\nsplits = ["x"]\nformat = "json"\n'
    )
    (path := manifest.parent / "a.toml").write_text(text, "utf-8-sig", newline="\r\n")
    exit_code, stdout, _ = run_cli("run", path)
    assert (exit_code, json.loads(stdout)["clips"]) == (0, 2)


@pytest.mark.parametrize(
    ("second_step", "message"),
    [
        ('do = "evaluate"\nlabeled = "a"', "steps.2.evaluate.labeled: unknown key"),
        ('do = "evaluate"\nlabelled = "a"\nmodes = ["eyes"]', "mode must be"),
        ('do = "evaluate"\nlabelled = "manifest.csv"\ngrammar = "absent.toml"', "absent.toml"),
        ('do = "evaluate"\nlabelled = "absent"', "--data"),
        ('do = "dance"', "steps.2: `do`"),
        ("do = ", "line 5"),
    ],
)
def test_pipeline_is_validated_before_any_step_runs(run_cli, manifest, second_step, message):
    path = manifest.parent / "a.toml"
    path.write_text(
        f'[[steps]]\ndo = "evaluate"\nlabelled = "manifest.csv"\n[[steps]]\n{second_step}\n'
    )
    exit_code, stdout, stderr = run_cli("run", path)
    assert (exit_code, stdout) == (2, "")
    assert message in stderr


def test_bundled_pipeline_files_are_valid():
    paths = list((Path(__file__).parents[1] / "pipelines").glob("*.toml"))
    assert len(paths) >= 3
    assert all(read_pipeline_config(path).steps for path in paths)


def test_held_out_model_reads_unseen_lips(data_directory):
    (report,) = lipread.evaluate_model(
        data_directory / "grid",
        splits="fold-c",
        modes="lips",
        grammar="grid",
        model=Path(__file__).parents[1] / "benchmarks" / "held-out.lipread",
    )
    assert report.score.digit_accuracy.total == 79
    assert report.score.digit_accuracy.value >= 0.7


def test_default_model_reads_real_digit_strings(data_directory):
    (report,) = lipread.evaluate_model(data_directory / "an4", splits="test", digits_only=True)
    assert report.score.digit_error_rate.total == 136
    assert report.score.digit_error_rate.value <= 0.06
