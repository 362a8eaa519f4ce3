"""The DTW and GMM-HMM recognizers: training, decoding and stored models."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hmmlearn.hmm import GMMHMM

import lipread
from lipread.features.visual import FLOW_DIM
from lipread.models.gmm_hmm import WordModels, stack_eigenmotions
from lipread.models.model_file import ModelFile
from lipread.tasks.demo import DEMO_CLIP_PATH
from lipread.training.classic.word_models import fit_dtw_templates, fit_gmm_hmm

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "a247db4"
DEMO_WORD_TIMES = [(0.36, 0.84), (1.2, 1.68), (2.16, 2.52), (3.0, 3.52)]


def write_manifest(directory, rows):
    lines = [json.dumps({"path": str(DEMO_CLIP_PATH)} | row) for row in rows]
    (directory / "manifest.jsonl").write_text("\n".join(lines))
    return directory


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module", params=["dtw", "hmm"])
def classic_model_path(request, cache_directory, tmp_path_factory):
    directory = write_manifest(tmp_path_factory.mktemp("classic"), [{"text": "4715"}] * 2)
    lipread.train_model(directory, directory / "model", method=request.param, work=cache_directory)
    return directory / "model"


@pytest.fixture
def released_model_path(tmp_path):
    """Reassemble the model that a247db4 wrote with `train --method hmm` on the demo clip.

    The fixture holds only the members that differ from the released model's.
    """
    with zipfile.ZipFile(tmp_path / "hmm.lipread", "w") as output:
        members = {}
        for name in ("digits.lipread", "classic-members.zip"):
            with zipfile.ZipFile(FIXTURE_DIRECTORY / name) as archive:
                members |= {member: archive.read(member) for member in archive.namelist()}
        for name, content in members.items():
            output.writestr(zipfile.ZipInfo(name), content)
    return tmp_path / "hmm.lipread"


def test_model_stored_by_a247db4_gives_the_same_transcript(released_model_path):
    transcript = lipread.transcribe(DEMO_CLIP_PATH, model=released_model_path)
    assert transcript.digits == "4715"
    assert [(word.start, word.end) for word in transcript.words] == DEMO_WORD_TIMES
    confidences = [word.confidence for word in transcript.words]
    assert confidences == pytest.approx([0.794, 0.822, 0.759, 0.84], abs=0.002)
    assert ModelFile.load(released_model_path).manifest.speakers == ("a",)


def test_classic_model_reads_its_training_clip(classic_model_path, demo_recording):
    transcript = lipread.transcribe(DEMO_CLIP_PATH, model=classic_model_path)
    assert (transcript.digits, transcript.used) == ("4715", ("lips",))
    assert (
        "0, 2, 3, 6, 8, 9" in transcript.warnings[transcript.warning_codes.index("untrained_words")]
    )
    word_times = np.array([(word.start, word.end) for word in transcript.words])
    assert word_times == pytest.approx(np.array(DEMO_WORD_TIMES), abs=0.13)
    for recording, expected_digits in ((demo_recording, "4715"), (demo_recording.freeze(), "")):
        stream = lipread.load_model(classic_model_path).stream("lips")
        for frame, time in zip(recording.frames, recording.times, strict=True):
            stream.push_video(frame, time)
        assert stream.finish().digits == expected_digits


def test_classic_model_rejects_audio_and_fine_tuning(
    classic_model_path, run_cli, demo_recording, tmp_path
):
    model_option = "--model", classic_model_path
    assert run_cli("transcribe", DEMO_CLIP_PATH, *model_option, "--mode", "audio")[0] == 2
    assert (
        run_cli("train", classic_model_path.parent, *model_option, "--out", tmp_path / "m")[0] == 2
    )
    audio_path = demo_recording.write(tmp_path / "a.m4a", video=None)
    with pytest.raises(lipread.MediaError, match="lips"):
        lipread.transcribe(audio_path, model=classic_model_path)


def test_state_id_out_of_range_is_a_damaged_model(classic_model_path, tmp_path):
    model_file = ModelFile.load(classic_model_path)
    model_file.word_models.chains["four"] = [[10**6]]
    model_file.save(tmp_path / "bad")
    with pytest.raises(lipread.ModelError, match="damaged"):
        lipread.load_model(tmp_path / "bad")


def test_custom_words_are_trained_and_scored_with_their_grammar(run_cli, cache_directory, tmp_path):
    write_manifest(tmp_path, [{"text": "fore Sevn won fife", "speaker": name} for name in "abc"])
    (tmp_path / "words.toml").write_text(
        'sentences = ["<a>+"]\n[slots]\na = ["fore", "sevn", "won", "fife"]\n'
        '[pronunciations]\nsevn = "S EH V N"'
    )
    output_path = tmp_path / "model"
    command = "train", tmp_path, "--method", "dtw", "--work", cache_directory, "--out", output_path
    exit_code, _, stderr = run_cli(*command)
    assert exit_code == 1
    assert '--say "sevn=' in stderr
    command += "--say", "Sevn=s eh1 v n"
    assert "name the words with --grammar" in run_cli(*command)[2]
    stdout = run_cli(*command, "--grammar", tmp_path / "words.toml")[1]
    assert "word error rate     0.0% (0/4)" in stdout
    assert run_cli("transcribe", DEMO_CLIP_PATH, "--model", output_path)[0] == 2


def test_pipeline_trains_without_torch_or_held_out_clips(cache_directory, tmp_path):
    # Only speaker c says "one" and "five", so the model knows them only if c's clip leaks.
    rows = [{"text": "47", "end": 1.95, "speaker": name} for name in "ab"]
    write_manifest(tmp_path, [*rows, {"text": "4715", "speaker": "c"}])
    (tmp_path / "a.toml").write_text(
        '[[steps]]\ndo = "train"\nmethod = "hmm"\nlabelled = "."\nout = "m"\nhold_out = ["c"]'
    )
    code = (
        "import sys, lipread; lipread.run_pipeline(sys.argv[1], work=sys.argv[2]);"
        "sys.exit('torch' in sys.modules)"
    )
    command = [sys.executable, "-c", code, tmp_path / "a.toml", cache_directory]
    stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "1 clips of new talkers" in stdout
    assert "digit error rate    50.0% (2/4)" in stdout
    assert set(ModelFile.load(tmp_path / "m").word_models.chains) == {"four", "seven"}


def test_hmm_generalizes_to_other_recordings_of_its_speaker(data_directory, tmp_path):
    lines = (data_directory / "grid" / "manifest.jsonl").read_text().splitlines()
    rows = [
        row | {"path": str(data_directory / "grid" / row["path"])} for row in map(json.loads, lines)
    ]
    test_rows = [row for row in rows if row["split"] == "test"][::5]
    write_manifest(tmp_path, [row for row in rows if row["split"] == "train"] + test_rows)
    training = lipread.train_model(tmp_path, tmp_path / "m", method="hmm", hold_out="test", jobs=1)
    (check,) = training.checks
    assert (check.group, check.report.clips) == ("known talkers", 20)
    assert check.report.score.digit_accuracy.value >= 0.7


@pytest.mark.parametrize("fit", [fit_dtw_templates, fit_gmm_hmm])
def test_chain_recovers_synthetic_levels(fit):
    rng, levels = np.random.default_rng(0), np.array([-6.0, 0.0, 6.0])
    warped = [levels.repeat(rng.integers(1, 4, 3))[:, None] for _ in range(30)]
    chains = fit([example + rng.normal(0, 0.3, (len(example), 2)) for example in warped], rng)
    assert chains
    for chain in chains:
        means = np.einsum("sm,sm->s", chain.weights, chain.means[..., 0])
        assert (means[0], np.abs(means).min(), means[-1]) == pytest.approx(levels, abs=1)


def test_log_likelihoods_match_hmmlearn():
    rng, oracle = np.random.default_rng(0), GMMHMM(3, 2)
    oracle.weights_, oracle.means_ = rng.dirichlet([1, 1], 3), rng.normal(size=(3, 2, 4))
    oracle.covars_ = rng.uniform(0.5, 2, (3, 2, 4))
    basis, projection = rng.normal(size=(FLOW_DIM, 2)), rng.normal(size=(10, 4))
    mixtures = np.log(oracle.weights_), oracle.means_, oracle.covars_
    flows = rng.normal(size=(12, FLOW_DIM))
    expected = oracle._compute_log_likelihood(stack_eigenmotions(flows, basis) @ projection)
    actual = WordModels("hmm", {}, basis, projection, *mixtures).compute_log_likelihoods(flows)
    assert actual == pytest.approx(expected + 2 * np.log(2 * np.pi))
