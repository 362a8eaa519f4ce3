"""The command line, as users call it."""

import csv
import json
import os
import shutil
import subprocess
import wave
from pathlib import Path

import pytest
import typer.main
from media_fixtures import LIPREAD_COMMAND, run_command
from stub_encoder import write_digits_wav

from lipread.cli.app import app
from lipread.core.errors import UsageError
from lipread.tasks import transcribe
from lipread.tasks.demo import DEMO_CLIP_PATH, DEMO_DIGITS


def write_clip(path, digits="4715"):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_digits_wav(path, digits)


@pytest.fixture
def run_with_stub(run_cli, stub_model_path):
    return lambda *arguments: run_cli(*arguments, "--model", stub_model_path)


def test_the_demo_transcribes_its_clip_and_calls_it_synthetic():
    process = run_command("demo", text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert "synthetic" in process.stdout
    lips_line, _, fused_line = process.stdout.splitlines()[-3:]
    assert DEMO_DIGITS in lips_line
    assert DEMO_DIGITS in fused_line
    assert DEMO_CLIP_PATH.stat().st_size < 500_000


@pytest.mark.parametrize(
    ("mode", "modalities"),
    [
        ("auto", ["lips", "audio"]),
        ("fused", ["lips", "audio"]),
        ("lips", ["lips"]),
        ("audio", ["audio"]),
    ],
)
def test_json_output(run_cli, pinned_model_path, mode, modalities):
    exit_code, stdout, stderr = run_cli(
        *("transcribe", DEMO_CLIP_PATH, "--mode", mode, "--format", "json"),
        *("--min-confidence", 0, "--model", pinned_model_path),
    )
    result = json.loads(stdout)
    assert (exit_code, stderr, result["warnings"]) == (0, "", [])
    assert (result["path"], result["used"]) == (str(DEMO_CLIP_PATH), modalities)
    assert (result["text"], result["digits"]) == ("four seven one five", "4715")
    assert result["duration"] == pytest.approx(3.88, abs=0.05)
    words = result["words"]
    # The times at which the demo's voice starts each word.
    assert [word["start"] for word in words] == pytest.approx([0.36, 1.22, 2.15, 2.99], abs=0.15)
    assert all(0.3 < word["confidence"] <= 1 for word in words)
    (segment,) = result["segments"]
    assert segment["digits"] == "4715"
    assert (segment["start"], segment["end"]) == (words[0]["start"], words[-1]["end"])


def test_each_bad_input_gets_one_line_and_the_rest_still_run(run_cli, demo_recording, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video\n" * 50)
    (tmp_path / "directory").mkdir()
    os.mkfifo(tmp_path / "pipe.mp4")
    demo_recording.write(tmp_path / "voice.m4a", video=None)
    demo_recording.map_frames(lambda frame: frame * 0).write(tmp_path / "dark.mp4")
    expected_errors = {
        "missing.mp4": "no such file",
        "empty.mp4": "is empty",
        "text.mp4": "not video or audio",
        "directory": "no video or audio file",
        "pipe.mp4": "not a regular file",
        "voice.m4a": "no video",
        "dark.mp4": "no face",
    }
    paths = [*(tmp_path / name for name in expected_errors), DEMO_CLIP_PATH]
    exit_code, stdout, stderr = run_cli(
        "transcribe", *paths, "--mode", "lips", "--format", "json", "--min-confidence", 0
    )
    *failures, transcript = map(json.loads, stdout.splitlines())
    assert (exit_code, transcript["digits"]) == (1, "4715")
    for (name, expected_error), failure, line in zip(
        expected_errors.items(), failures, stderr.splitlines(), strict=True
    ):
        assert failure.keys() == {"path", "error"}
        assert expected_error in failure["error"]
        assert line == f"{tmp_path / name}: {failure['error']}"


@pytest.mark.parametrize("error", [MemoryError("too large"), UsageError("too large")])
def test_any_error_in_a_batch_names_its_input_and_fails_no_other(
    run_with_stub, monkeypatch, tmp_path, error
):
    bad_path, good_path = write_clip(tmp_path / "a.wav"), write_clip(tmp_path / "b.wav", "23")
    transcribe_clip = transcribe.transcribe_clip

    def fail_on_bad_path(path, *arguments, **options):
        if path == str(bad_path):
            raise error
        return transcribe_clip(path, *arguments, **options)

    monkeypatch.setattr(transcribe, "transcribe_clip", fail_on_bad_path)
    exit_code, stdout, stderr = run_with_stub("transcribe", tmp_path)
    assert (exit_code, stdout) == (1, f"{good_path}\t23\n")
    assert stderr.startswith(f"{bad_path}: ") and "too large" in stderr


def test_a_file_with_33_channels_does_not_abort_a_batch(run_with_stub, tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((33, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(2 * 33 * 16_000))
    write_clip(tmp_path / "b.wav", "23")
    _, stdout, _ = run_with_stub("transcribe", tmp_path, "--format", "json")
    first_row, second_row = map(json.loads, stdout.splitlines())
    assert (first_row["path"], second_row["digits"]) == (str(tmp_path / "a.wav"), "23")


def test_audio_mode_requires_audio(run_cli, demo_recording, tmp_path):
    path = demo_recording.write(tmp_path / "a.mp4", audio=None)
    exit_code, stdout, stderr = run_cli("transcribe", path, "--mode", "audio")
    assert (exit_code, stdout) == (1, "")
    assert "which audio mode needs" in stderr


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ("--mode eyes", "mode must be"),
        ("--grammar nonsense", "grammar must be"),
        ("--grammar grid --length 2", "digits grammar only"),
        ("--length 0", "length must be"),
        ("--length 1000000", "length must be"),
        ("--min-length 5 --max-length 4", "at most max_length"),
        ("--endpoint-timeout 0", "endpoint_timeout must be"),
        ("--min-confidence 2", "min_confidence must be"),
        ("--audio-track 0", "audio_track must be"),
        ("--audio-channel 0", "audio_channel must be"),
        ("--format xml", "format must be"),
        ("--jobs 0", "Invalid value for '--jobs'"),
        ("--face 0", "face must be"),
        ("--mouth-width nan", "mouth_width must be"),
        ("--frame-rate 0", "frame_rate must be"),
        ("second.mp4 --format srt", "srt holds one clip"),
        ("--alternatives 2 --out a.srt", "alternatives need"),
    ],
)
def test_a_usage_error_names_its_cause(run_cli, monkeypatch, tmp_path, options, expected_error):
    monkeypatch.chdir(tmp_path)
    exit_code, stdout, stderr = run_cli("transcribe", DEMO_CLIP_PATH, *options.split())
    assert (exit_code, stdout) == (2, "")
    assert expected_error in stderr


def test_two_workers_return_a_directory_in_name_order(stub_model_path, tmp_path):
    # The first clip is by far the longest, so the workers finish out of order.
    expected_digits = {"a.WAV": "1234567890" * 10, "b/a.wav": "23", "c.wav": "4"}
    for name in ("b/a.wav", "c.wav", "a.WAV"):
        write_clip(tmp_path / name, expected_digits[name])
    for name in ("notes.txt", "._a.mp4", "thumbnail.jpg"):
        (tmp_path / name).write_text("not a clip")
    options = "--jobs", 2, "--model", stub_model_path, "--min-confidence", 0
    process = run_command("transcribe", tmp_path, *options, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    expected_lines = [f"{tmp_path / name}\t{digits}" for name, digits in expected_digits.items()]
    assert process.stdout.splitlines() == expected_lines


def test_an_output_directory_separates_inputs_with_one_stem(run_with_stub, tmp_path):
    digits_by_name = {"x/a.wav": "1", "y/a.wav": "2", "y/a.wave": "3", "y/b.wav": "4"}
    paths = [write_clip(tmp_path / name, digits) for name, digits in digits_by_name.items()]
    directory = tmp_path / "output"
    assert run_with_stub("transcribe", *paths, "--out", directory)[0] == 0
    contents = {
        path.relative_to(directory).as_posix(): path.read_text().strip()
        for path in directory.rglob("*.txt")
    }
    assert contents == {"x/a.wav.txt": "1", "y/a.wav.txt": "2", "y/a.wave.txt": "3", "b.txt": "4"}


def test_an_input_is_never_overwritten(run_with_stub, tmp_path):
    path = write_clip(tmp_path / "a.bin")
    content = path.read_bytes()
    assert run_with_stub("transcribe", path, "--out", path, "--overwrite")[0] == 2
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "command",
    [
        ["transcribe"],
        ["visemes"],
        ["align", "4715"],
        ["verify", "4715"],
        ["faces find"],
        ["faces motion"],
    ],
)
def test_replacing_another_kind_of_file_requires_overwrite(run_cli, tmp_path, command):
    output_path = Path(shutil.copy(DEMO_CLIP_PATH, tmp_path / "wedding.bin"))
    arguments = *command[0].split(), DEMO_CLIP_PATH, *command[1:], "--out", output_path
    exit_code, _, stderr = run_cli(*arguments)
    assert exit_code == 2 and "--overwrite" in stderr
    assert output_path.read_bytes() == DEMO_CLIP_PATH.read_bytes()
    assert run_cli(*arguments, "--overwrite", "--format", "json")[0] == 0
    assert json.loads(output_path.read_text())["path"] == str(DEMO_CLIP_PATH)


def test_every_command_with_an_output_has_overwrite():
    commands = dict(typer.main.get_command(app).commands)
    commands |= {f"faces {name}": cmd for name, cmd in commands.pop("faces").commands.items()}
    parameters = [{parameter.name for parameter in cmd.params} for cmd in commands.values()]
    writing_commands = [names for names in parameters if "out" in names]
    assert writing_commands and all("overwrite" in names for names in writing_commands)


@pytest.mark.parametrize("output_name", ["digits.txt", "results/"])
def test_a_failed_or_truncated_input_keeps_the_previous_output(
    run_with_stub, tmp_path, output_name
):
    path = write_clip(tmp_path / "a.wav")
    arguments = "transcribe", path, "--out", f"{tmp_path}/{output_name}"
    assert run_with_stub(*arguments)[:2] == (0, "")
    (output_path,) = tmp_path.rglob("*.txt")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    exit_code, _, stderr = run_with_stub(*arguments)
    assert exit_code == 1 and "was not replaced" in stderr
    path.unlink()
    assert run_with_stub(*arguments, "--overwrite")[0] == 1
    assert output_path.read_text() == "4715\n"


def test_a_failed_write_keeps_the_previous_output(run_cli, tmp_path, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError(28, "No space left on device")

    output_path = tmp_path / "digits.txt"
    output_path.write_text("previous")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    exit_code, _, stderr = run_cli("transcribe", DEMO_CLIP_PATH, "--out", output_path)
    assert exit_code == 1 and "No space left" in stderr
    assert (output_path.read_text(), list(tmp_path.iterdir())) == ("previous", [output_path])


def test_evaluate_writes_a_noise_sweep_as_text_and_csv(run_with_stub, tmp_path):
    write_clip(tmp_path / "a.wav", "4715")
    write_clip(tmp_path / "noise.wav", " " * 8)
    (tmp_path / "manifest.csv").write_text("path,text\na.wav,4716\n")
    arguments = "evaluate", tmp_path, "--noise", tmp_path / "noise.wav", "--snr", 60, "--snr", 50
    exit_code, stdout, _ = run_with_stub(*arguments)
    assert exit_code == 0 and "word error rate" in stdout
    table_rows = [line.split()[2:] for line in stdout.splitlines()[-2:]]
    assert table_rows == [[snr, "1", "0.0%", "25.0%", "25.0%"] for snr in ("60", "50")]
    assert run_with_stub(*arguments, "--out", tmp_path / "sweep.csv")[:2] == (0, "")
    content = (tmp_path / "sweep.csv").read_text()
    rows = csv.DictReader(content.splitlines())
    assert [(float(row["snr"]), row["word_error_rate"]) for row in rows] == [
        (60, "0.25"),
        (50, "0.25"),
    ]
    (tmp_path / "a.wav").unlink()
    assert run_with_stub(*arguments, "--out", tmp_path / "sweep.csv")[0] == 1
    assert (tmp_path / "sweep.csv").read_text() == content


def test_a_closed_pipe_ends_silently():
    command = [*LIPREAD_COMMAND, "transcribe", DEMO_CLIP_PATH, DEMO_CLIP_PATH]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["transcribe", DEMO_CLIP_PATH], ["stream", "-"], ["--help"]])
def test_a_full_stdout_gets_one_error_line(arguments):
    with open("/dev/full", "w") as stdout, DEMO_CLIP_PATH.open("rb") as stdin:
        process = subprocess.run(
            [*LIPREAD_COMMAND, *arguments], stdin=stdin, stdout=stdout, stderr=subprocess.PIPE
        )
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1 and b"No space left" in line


@pytest.mark.parametrize("command", [["transcribe"], ["faces", "find"]])
def test_an_old_opencv_gets_one_error_line(run_cli, monkeypatch, command):
    monkeypatch.setattr("cv2.__version__", "4.10.0")
    exit_code, stdout, stderr = run_cli(*command, DEMO_CLIP_PATH)
    assert (exit_code, stdout) == (1, "")
    assert stderr.startswith("lipread: OpenCV 4.10.0 is too old")


def test_help_imports_no_heavy_library():
    process = run_command("--help", text=True, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "transcribe" in process.stdout
    assert "numpy" not in process.stderr
