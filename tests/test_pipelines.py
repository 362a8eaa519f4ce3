"""Pipelines over clips: their steps, their journal, and worker failures."""

import csv
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
import wave
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from media_fixtures import LIPREAD_COMMAND, run_command
from stub_encoder import get_digit_start, synthesize_digits, write_digits_wav

import lipread
from lipread.face.tracking import FaceTracker
from lipread.pipeline import batch
from lipread.tasks.demo import DEMO_CLIP_PATH

BUNDLED_PIPELINES = Path(__file__).parents[1] / "pipelines"
RELEASED_FIXTURES = Path(__file__).parent / "fixtures" / "a247db4"
STEPS_SOURCE = """
import os, pathlib, time

def log_call(clip, block_at=""):
    directory = pathlib.Path(__file__).parent
    with open(directory / "calls", "a") as calls:
        print(clip.path.stem, os.getpid(), file=calls)
    while clip.path.stem == block_at and not (directory / "unblock").exists():
        time.sleep(0.05)
    return clip.path.stem

def inject_fault(clip):
    print("output that must not reach the results")
    faults = {"crash": os.abort, "hang": lambda: time.sleep(600), "raise": lambda: 1 / 0}
    faults.get(clip.path.stem, int)()
    if clip.path.stem == "slow":
        for _ in range(8):
            time.sleep(0.5)
            clip.samples()

def mute_audio(clip):
    return clip.with_sound(0 * clip.samples())

def count_crops(clip, scale):
    count = sum(crop is not None for crop in clip.mouths())
    return {"count": scale * count, "used": clip.results["transcribe"].used}
"""
INPUTS = 'inputs = ["clips"]\n'
PYTHON_STEP = '[[steps]]\ndo = "python"\ncall = "steps.py:{}"\n'
LOG_STEP = PYTHON_STEP.format("log_call")
TRANSCRIBE_STEP = '[[steps]]\ndo = "transcribe"\n'
SUBTITLE_STEP = f'{TRANSCRIBE_STEP}name = "subtitles"\nformat = "srt"\n'
LOGGED_PIPELINE = INPUTS + LOG_STEP + TRANSCRIBE_STEP
BLOCKING_PIPELINE = f'{INPUTS}{LOG_STEP}settings.block_at = "c"\n{TRANSCRIBE_STEP}'


class Project:
    """A directory with a pipeline file, Python steps, clips and the stub model."""

    def __init__(self, directory, model_path):
        self.directory = directory
        self.config_path = directory / "pipeline.toml"
        self.output_directory = directory / "results"
        shutil.copy(model_path, directory / "model.lipread")
        (directory / "steps.py").write_text(STEPS_SOURCE)

    def get_clip_path(self, name, directory="clips"):
        path = self.directory / directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add_clips(self, *names, digits="4715", directory="clips"):
        for name in names:
            write_digits_wav(self.get_clip_path(f"{name}.wav", directory), digits)

    def write_config(self, text):
        self.config_path.write_text(f'model = "model.lipread"\n{text}')

    def run_pipeline(self, text=None, **options):
        if text:
            self.write_config(text)
        return lipread.run_pipeline(self.config_path, **{"jobs": 1, **options})

    def read_rows(self, name):
        text = (self.output_directory / f"{name}.jsonl").read_text()
        return list(map(json.loads, text.splitlines()))

    def read_digits(self):
        return [row.get("digits") for row in self.read_rows("transcribe")]

    def read_outputs(self):
        """Return the content of each result file, by relative path."""
        return {
            path.relative_to(self.output_directory).as_posix(): path.read_text()
            for path in self.output_directory.rglob("*.*")
            if path.is_file() and path.stem not in ("failures", "journal")
        }

    def read_calls(self):
        """Return the worker's process ID for each clip that log_call has received."""
        path = self.directory / "calls"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def pop_processed_clips(self):
        names = [name for name, _ in self.read_calls()]
        (self.directory / "calls").write_text("")
        return names

    def wait_for_call(self, name, process):
        """Return the worker process that has received the clip `name`."""
        wait_until(lambda: process.poll() is not None or name in dict(self.read_calls()))
        return psutil.Process(int(dict(self.read_calls())[name]))


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.fixture
def project_with_workers(tmp_path, stub_model_path):
    return Project(tmp_path, stub_model_path)


@pytest.fixture
def project(project_with_workers, monkeypatch):
    """Process clips in a thread, which saves the startup time of a worker for every run."""
    monkeypatch.setattr(batch, "try_in_worker", lambda function, _timeout, item: function(item))
    return project_with_workers


def test_every_step_matches_its_command(project_with_workers, run_cli):
    project = project_with_workers
    clip_path = shutil.copy(DEMO_CLIP_PATH, project.get_clip_path("a.mp4"))
    (project.directory / "list.csv").write_text("path,text\nclips/a.mp4,4715\n")
    steps = {
        "transcribe": ("min_length = 3\nmin_confidence = 1", "--min-length 3 --min-confidence 1"),
        "visemes": (
            'set = "vrm"\noutput_fps = 60\ntext = "4715"',
            "--set vrm --output-fps 60 --text 4715",
        ),
        "align": ("", "4715"),
        "verify": ('mode = "fused"', "4715"),
    }
    text = "".join(f'[[steps]]\ndo = "{do}"\n{keys}\n' for do, (keys, _) in steps.items())
    text += '[[steps]]\ndo = "evaluate"\n'
    text += "".join(f'[[steps]]\ndo = "export"\nwhat = "{w}"\n' for w in ("crops", "features"))
    project.config_path.write_text(f'inputs = ["list.csv"]\n{text}')
    assert project.run_pipeline()
    for command, (_, arguments) in steps.items():
        _, stdout, _ = run_cli(command, clip_path, *arguments.split(), "--format", "json")
        assert project.read_rows(command) == [json.loads(stdout.splitlines()[-1])]
    assert project.read_rows("reports")[0]["score"]["digit_accuracy"]["count"] == 1
    crops = np.load(project.output_directory / "crops" / "a.npz")
    assert crops["crops"].shape == (97, 96, 96) and crops["seen"].all()
    features = np.load(project.output_directory / "features" / "a.npz")
    assert features["eigenmotions"].shape == (97, 32)
    assert np.exp(features["audio_scores"][features["heard"]]).sum(1) == pytest.approx(1, abs=1e-3)


def test_a_clip_is_tracked_once_for_all_steps(project, monkeypatch):
    times, update = [], FaceTracker.update

    def record_update(tracker, image, time):
        times.append(time)
        return update(tracker, image, time)

    monkeypatch.setattr(FaceTracker, "update", record_update)
    shutil.copy(DEMO_CLIP_PATH, project.get_clip_path("a.mp4"))
    assert project.run_pipeline(f'{INPUTS}{TRANSCRIBE_STEP}[[steps]]\ndo = "visemes"')
    assert len(times) == len(set(times)) == 97


def test_trim_and_noise_transform_the_clip_for_later_steps(project):
    project.add_clips("a")
    write_digits_wav(project.directory / "hiss.wav", " " * 8)
    start, end = get_digit_start(1) - 0.08, get_digit_start(3) - 0.08
    trim_step = f'[[steps]]\ndo = "trim"\nstart = {start}\nend = {end}\n'
    noise_step = '[[steps]]\ndo = "noise"\nnoises = ["hiss.wav"]\nsnrs = [50, -60]\nclean = true\n'
    assert project.run_pipeline(f'inputs = ["clips/*"]\n{trim_step}{noise_step}{TRANSCRIBE_STEP}')
    clean, quiet_noise, loud_noise = (
        project.read_rows(f"transcribe{branch}")[0] for branch in ("", ".hiss.50dB", ".hiss.-60dB")
    )
    assert clean["digits"] == quiet_noise["digits"] == "71" != loud_noise["digits"]
    assert clean["duration"] == pytest.approx(end - start)
    assert clean["words"][0]["start"] == pytest.approx(0.08, abs=0.07)


def test_a_noise_sweep_gives_one_table(project, capsys):
    project.add_clips("a")
    write_digits_wav(project.directory / "hiss.wav", " " * 8)
    (project.directory / "list.csv").write_text("path,text\nclips/a.wav,4716\n")
    noise_step = '[[steps]]\ndo = "noise"\nnoises = ["hiss.wav"]\nsnrs = [50]\nclean = true\n'
    assert project.run_pipeline(f'inputs = ["list.csv"]\n{noise_step}[[steps]]\ndo = "evaluate"')
    rows = csv.DictReader(project.read_outputs()["reports.csv"].splitlines())
    assert [(row["snr"], row["word_error_rate"]) for row in rows] == [
        ("", "0.25"),
        ("50.0", "0.25"),
    ]
    assert capsys.readouterr().out.splitlines()[-3].split()[:2] == ["step", "mode"]


def test_a_python_step_reads_and_transforms_the_clip(project):
    shutil.copy(DEMO_CLIP_PATH, project.get_clip_path("a.mp4"))
    steps = PYTHON_STEP.format("mute_audio") + TRANSCRIBE_STEP + PYTHON_STEP.format("count_crops")
    assert project.run_pipeline(f"{INPUTS}{steps}settings.scale = 2")
    assert project.read_rows("count_crops")[0]["result"] == {"count": 194, "used": ["lips"]}


def test_a_python_step_imports_its_siblings_and_reruns_when_they_change(project):
    project.add_clips("a")
    sources = {
        "steps.py": "import first\ndef add(clip):\n    from package import late\n"
        "    return first.VALUE + late.VALUE",
        "first.py": "from second import VALUE",
        "second.py": "VALUE = 1",
        "package/late.py": "VALUE = 10",
    }
    for name, source in sources.items():
        project.get_clip_path(name, ".").write_text(source)
    assert project.run_pipeline(INPUTS + PYTHON_STEP.format("add"))
    assert project.read_rows("add")[0]["result"] == 11
    (project.directory / "second.py").write_text("VALUE = 2")
    assert project.run_pipeline()
    assert project.read_rows("add")[0]["result"] == 12
    assert "first" not in sys.modules and str(project.directory) not in sys.path


def test_manifest_rows_can_be_spans_of_one_file(project):
    project.add_clips("a")
    boundary = get_digit_start(2) - 0.08
    rows = f"clips/a.wav,,0,{boundary}\nclips/a.wav,,{boundary},\n"
    (project.directory / "list.csv").write_text(f"path,text,start,end\n{rows}")
    assert project.run_pipeline(f'inputs = ["list.csv"]\n{TRANSCRIBE_STEP}{SUBTITLE_STEP}')
    assert project.read_digits() == ["47", "15"]
    assert {"subtitles/a.srt", "subtitles/a#2.srt"} < project.read_outputs().keys()


def test_the_lombard_grid_layout_uses_the_separate_wav(project, demo_recording):
    name = "s2_l_bbim3a"
    demo_recording.write(project.get_clip_path(f"front/{name}.mov"), audio=None)
    audio_path = write_digits_wav(project.get_clip_path(f"audio/{name}.wav"), "3")
    assert project.run_pipeline(
        f'{INPUTS}[[steps]]\ndo = "evaluate"\nmode = "audio"\n{TRANSCRIBE_STEP}'
    )
    assert project.read_digits() == ["3"]
    write_digits_wav(audio_path, "8")
    assert project.run_pipeline()
    assert project.read_digits() == ["8"]


def test_the_channel_with_the_digits_is_selected_unless_one_is_named(project):
    channels = np.stack([synthesize_digits("23  "), synthesize_digits("4715")], axis=1)
    with wave.open(str(project.get_clip_path("call.wav")), "wb") as file:
        file.setparams((2, 2, 16_000, 0, "NONE", ""))
        file.writeframes((channels * 32767).astype("<i2").tobytes())
    assert project.run_pipeline(INPUTS + TRANSCRIBE_STEP)
    assert project.read_digits() == ["4715"]
    assert project.run_pipeline(f"audio_channel = 1\n{INPUTS}{TRANSCRIBE_STEP}")
    assert project.read_digits() == ["23"]


def test_a_bad_clip_a_crash_and_a_hang_each_fail_one_clip(project_with_workers):
    project = project_with_workers
    project.add_clips("a", "crash", "hang", "raise", "slow")
    project.get_clip_path("bad.mp4").write_text("not a video")
    fault_step = PYTHON_STEP.format("inject_fault")
    project.write_config(f"timeout = 3\n{INPUTS}{fault_step}{TRANSCRIBE_STEP}")
    process = run_command("run", project.config_path, text=True)
    assert (process.returncode, process.stdout) == (1, "")
    outcomes = [row.get("digits") or row["error"] for row in project.read_rows("transcribe")]
    # The slow clip takes longer than the timeout, but keeps making progress.
    expected = ["4715", "not video or audio", "died", "hung", "ZeroDivisionError", "4715"]
    assert all(part in outcome for part, outcome in zip(expected, outcomes, strict=True))
    assert len({row["path"] for row in project.read_rows("failures")}) == 4


def test_a_rerun_processes_only_what_has_changed(project):
    project.add_clips("a", "b")
    assert project.run_pipeline(LOGGED_PIPELINE)
    assert project.pop_processed_clips() == ["a", "b"]
    assert (project.run_pipeline(), project.pop_processed_clips()) == (True, [])
    status = (changed_path := project.get_clip_path("b.wav")).stat()
    (output_path := project.output_directory / "transcribe.jsonl").chmod(0o600)
    project.add_clips("b", digits="2345")
    os.utime(changed_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (project.run_pipeline(), project.pop_processed_clips()) == (True, ["b"])
    assert project.read_digits() == ["4715", "2345"]
    assert output_path.stat().st_mode & 0o777 == 0o600
    for path in (project.directory / "model.lipread", project.directory / "steps.py"):
        path.write_bytes(path.read_bytes() + b"\n")
        assert (project.run_pipeline(), project.pop_processed_clips()) == (True, ["a", "b"])
    assert project.run_pipeline(f"{LOGGED_PIPELINE}length = 4")
    assert project.pop_processed_clips() == ["a", "b"]


def test_a_rerun_from_another_directory_reuses_results_and_updates_paths(project, monkeypatch):
    project.add_clips("a")
    project.write_config(LOGGED_PIPELINE + SUBTITLE_STEP)
    monkeypatch.chdir(project.directory)
    assert lipread.run_pipeline("pipeline.toml")
    assert project.pop_processed_clips() == ["a"]
    monkeypatch.chdir(project.directory / "clips")
    assert lipread.run_pipeline("../pipeline.toml")
    assert project.pop_processed_clips() == []
    assert project.read_rows("transcribe")[0]["path"] == "../clips/a.wav"


def test_files_per_clip_do_not_collide_or_replace_a_users_file(project):
    project.add_clips("x/a", "y/a", "b", "c")
    (directory := project.output_directory / "subtitles").mkdir(parents=True)
    (directory / "c.srt").write_text("edited")
    assert not project.run_pipeline(f'inputs = ["clips/**/*.wav", "clips"]\n{SUBTITLE_STEP}')
    assert (directory / "c.srt").read_text() == "edited"
    assert "not be overwritten" in project.read_rows("failures")[0]["error"]
    (directory / "x" / "a.wav.srt").unlink()
    assert project.run_pipeline(overwrite=True)
    outputs = project.read_outputs()
    assert outputs.keys() == {f"subtitles/{name}.srt" for name in ("x/a.wav", "y/a.wav", "b", "c")}
    assert all("4715" in content for content in outputs.values())


def test_an_unrelated_output_file_stops_the_run_before_any_work(project):
    project.add_clips("a")
    project.output_directory.mkdir()
    (path := project.output_directory / "transcribe.jsonl").write_text("unrelated")
    with pytest.raises(lipread.UsageError, match="not be overwritten"):
        project.run_pipeline(LOGGED_PIPELINE)
    assert (path.read_text(), project.pop_processed_clips()) == ("unrelated", [])


@pytest.mark.parametrize("damage_file", [Path.unlink, truncate_file])
def test_an_unreadable_or_truncated_clip_keeps_its_results(project, damage_file):
    project.add_clips("a", "b")
    (project.directory / "list.csv").write_text("path,text\nclips/a.wav,4715\nclips/b.wav,4715\n")
    steps = f'{TRANSCRIBE_STEP}{SUBTITLE_STEP}[[steps]]\ndo = "evaluate"\n'
    assert project.run_pipeline(f'inputs = ["list.csv"]\n{steps}')
    outputs = project.read_outputs()
    damage_file(project.get_clip_path("a.wav"))
    for overwrite in (False, True):
        assert not project.run_pipeline(overwrite=overwrite)
        assert project.read_outputs() == outputs
        assert [row["kept_previous_result"] for row in project.read_rows("failures")] == [True] * 3
    project.add_clips("a", digits="23")
    assert project.run_pipeline()
    assert project.read_digits() == ["23", "4715"]


@pytest.mark.parametrize(
    ("step", "second_name"), [(TRANSCRIBE_STEP, "b"), (TRANSCRIBE_STEP, "a"), (SUBTITLE_STEP, "a")]
)
def test_a_second_batch_replaces_the_first_only_with_overwrite(project, step, second_name):
    project.add_clips("a", directory="first")
    project.add_clips(second_name, digits="2323", directory="second")
    assert project.run_pipeline(f'inputs = ["."]\n{step}', data=project.directory / "first")
    outputs = project.read_outputs()
    with pytest.raises(lipread.UsageError, match=r"first.a\.wav, which is not an input"):
        project.run_pipeline(data=project.directory / "second")
    assert project.read_outputs() == outputs
    assert project.run_pipeline(data=project.directory / "second", overwrite=True)
    assert all("2323" in content for content in project.read_outputs().values())


def test_batches_with_distinct_files_can_share_a_directory(project):
    project.write_config(f'inputs = ["."]\n{SUBTITLE_STEP}')
    for name in "ab":
        project.add_clips(name, directory=name)
        assert project.run_pipeline(data=project.directory / name)
    assert project.read_outputs().keys() == {"subtitles/a.srt", "subtitles/b.srt"}


def test_clips_can_be_added_or_moved_but_not_silently_dropped(project):
    project.add_clips("a")
    assert project.run_pipeline(f'inputs = ["."]\n{TRANSCRIBE_STEP}{SUBTITLE_STEP}')
    (project.directory / "clips").rename(project.directory / "moved")
    project.add_clips("b", digits="23", directory="moved")
    assert project.run_pipeline()
    assert project.read_digits() == ["4715", "23"]
    project.get_clip_path("a.wav", "moved").unlink()
    with pytest.raises(lipread.UsageError, match="not an input"):
        project.run_pipeline()


def test_after_sigkill_no_worker_survives_and_a_rerun_resumes(project):
    project.add_clips(*"abcd")
    project.write_config(BLOCKING_PIPELINE)
    with subprocess.Popen([*LIPREAD_COMMAND, "run", project.config_path, "--jobs", "1"]) as process:
        try:
            worker = project.wait_for_call("c", process)
            with pytest.raises(lipread.LipreadError, match="another run"):
                project.run_pipeline()
        finally:
            process.kill()
    wait_until(lambda: has_exited(worker))
    assert not (project.output_directory / "transcribe.jsonl").exists()
    project.pop_processed_clips()
    (project.directory / "unblock").touch()
    assert run_command("run", project.config_path, "--jobs", 1).returncode == 0
    assert project.pop_processed_clips() == ["c", "d"]
    assert [Path(row["path"]).stem for row in project.read_rows("transcribe")] == list("abcd")


def test_after_a_full_disk_a_rerun_resumes(project_with_workers):
    project, resource = project_with_workers, pytest.importorskip("resource")
    project.add_clips(*"abcdefgh")
    project.write_config(LOGGED_PIPELINE)
    max_file_bytes = 120_000  # the journal exceeds this after a few clips
    process = run_command(
        *("run", project.config_path, "--jobs", 1),
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes,) * 2),
    )
    assert process.returncode == 1 and "Traceback" not in process.stderr
    project.pop_processed_clips()
    assert run_command("run", project.config_path, "--jobs", 1).returncode == 0
    assert 0 < len(project.pop_processed_clips()) < 8
    assert project.read_digits() == ["4715"] * 8


def test_a_journal_of_a_later_version_is_not_modified(project):
    project.add_clips("a")
    (directory := project.output_directory / ".lipread").mkdir(parents=True)
    with closing(sqlite3.connect(directory / "journal.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    content = (directory / "journal.sqlite").read_bytes()
    with pytest.raises(lipread.LipreadError, match="version 2"):
        project.run_pipeline(LOGGED_PIPELINE, overwrite=True)
    assert (directory / "journal.sqlite").read_bytes() == content


@pytest.mark.parametrize("intact_bytes", [0, 4096, 8192])
def test_overwrite_replaces_a_corrupt_journal(project, intact_bytes):
    project.add_clips("a")
    assert project.run_pipeline(LOGGED_PIPELINE + SUBTITLE_STEP)
    outputs = project.read_outputs()
    path = project.output_directory / ".lipread" / "journal.sqlite"
    path.write_bytes(path.read_bytes()[:intact_bytes].ljust(path.stat().st_size, b"x"))
    with pytest.raises(lipread.LipreadError, match="corrupt; pass --overwrite"):
        project.run_pipeline()
    assert project.run_pipeline(overwrite=True) and project.run_pipeline()
    assert project.read_outputs() == outputs


@pytest.fixture
def released_project(project, monkeypatch):
    """The output directory and journal that version 0.1.0 wrote for the demo clip."""
    shutil.copytree(RELEASED_FIXTURES / "journal", project.directory, dirs_exist_ok=True)
    shutil.copy(RELEASED_FIXTURES / "digits.lipread", project.directory / "model.lipread")
    shutil.copy(DEMO_CLIP_PATH, project.get_clip_path("a.mp4"))
    project.get_clip_path("bad.mp4").write_text("not a video\n")
    project.write_config(project.config_path.read_text())
    monkeypatch.chdir(project.directory)
    project.config_path = Path("pipeline.toml")
    return project


def test_a_released_journal_opens_and_gives_the_same_answer(released_project):
    outputs = released_project.read_outputs()
    expected_row, _ = released_project.read_rows("transcribe")
    assert not released_project.run_pipeline()
    row, failure = released_project.read_rows("transcribe")
    for key in ("path", "duration", "text", "digits", "used", "complete"):
        assert row[key] == expected_row[key]
    assert failure.keys() == {"path", "error"}
    assert released_project.read_outputs()["subtitles/a.srt"] == outputs["subtitles/a.srt"]
    assert {row["path"] for row in released_project.read_rows("failures")} == {"clips/bad.mp4"}


def test_a_released_journal_protects_its_results(released_project):
    subtitles = released_project.read_outputs()["subtitles/a.srt"]
    expected_row, _ = released_project.read_rows("transcribe")
    released_project.add_clips("b", directory="other/clips")
    with pytest.raises(lipread.UsageError, match="not an input"):
        released_project.run_pipeline(data="other")
    released_project.get_clip_path("a.mp4").write_text("not a video")
    assert not released_project.run_pipeline()
    assert released_project.read_rows("transcribe")[0] == expected_row
    assert released_project.read_outputs()["subtitles/a.srt"] == subtitles


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (f"{LOGGED_PIPELINE}lenght = 4", "steps.2.transcribe.lenght: unknown key"),
        (f'{LOGGED_PIPELINE}format = "doc"', "steps.2.transcribe: format must be"),
        (f"{LOGGED_PIPELINE}min_confidence = 2", "steps.2.transcribe: min_confidence must be"),
        (f'{LOGGED_PIPELINE}grammar = "absent.toml"', "steps.2: there is no"),
        (f'{LOGGED_PIPELINE}grammar = "steps.py"', "steps.2: "),
        (f'{LOGGED_PIPELINE}name = "../up"', "steps.2.transcribe.name"),
        (LOGGED_PIPELINE + TRANSCRIBE_STEP, "another `name`"),
        ('inputs = ["clips/*.wav"]\n[[steps]]\ndo = "align"', "inputs.1: a step needs each clip's"),
        (f'{INPUTS}{LOG_STEP}[[steps]]\ndo = "verify"\ndigits = "4x"', "steps.2: digits must be"),
        (f'{INPUTS}{LOG_STEP}[[steps]]\ndo = "trim"\nend = 1', "no later step"),
        (INPUTS + PYTHON_STEP.format("absent"), "steps.1: call:"),
        (f'inputs = ["clips", "*.mov"]\n{LOG_STEP}', "inputs.2: there is no clip"),
        (f'model = "steps.py"\n{LOGGED_PIPELINE}', "model: "),
        (f"audio_track = 0\n{LOGGED_PIPELINE}", "audio_track must be"),
        (TRANSCRIBE_STEP, "inputs: name the clips"),
    ],
)
def test_a_config_error_names_its_key_before_any_work(project, text, expected_error):
    project.add_clips("a")
    project.config_path.write_text(text)
    with pytest.raises(lipread.UsageError) as error_info:
        project.run_pipeline()
    assert expected_error in str(error_info.value)
    assert not project.output_directory.exists()


@pytest.mark.parametrize(
    ("name", "output_name"), [("transcribe", "subtitles/a.srt"), ("export-crops", "crops/a.npz")]
)
def test_the_bundled_pipelines_run(project, run_cli, name, output_name):
    shutil.copy(DEMO_CLIP_PATH, clip_path := project.get_clip_path("a.mp4"))
    options = "--data", clip_path.parent, "--out", project.output_directory
    assert run_cli("run", BUNDLED_PIPELINES / f"{name}.toml", *options)[0] == 0
    assert (project.output_directory / output_name).stat().st_size


def test_a_dask_run_survives_losing_one_worker_and_reports_losing_all(project_with_workers):
    project = project_with_workers
    project.add_clips(*"abcdef")
    project.write_config(BLOCKING_PIPELINE)
    scheduler_file = project.directory / "scheduler.json"
    dask_options = ["--host", "127.0.0.1", "--scheduler-file", scheduler_file, "--no-dashboard"]
    dask_options += ["--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start_process(*command, **options):
            process = subprocess.Popen(command, cwd=project.directory, **options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def kill_dask_worker_of(worker):
            {process.pid: process for process in dask_workers}[worker.ppid()].kill()

        dask = sys.executable, "-m", "dask"
        start_process(*dask, "scheduler", *dask_options, "--port", "0")
        dask_workers = [
            start_process(*dask, "worker", *dask_options, "--nthreads", "1", "--no-nanny")
            for _ in range(2)
        ]
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        command = *LIPREAD_COMMAND, "run", "pipeline.toml", "--scheduler", address
        client = start_process(*command)
        kill_dask_worker_of(project.wait_for_call("c", client))
        (project.directory / "unblock").touch()
        assert client.wait(240) == 0
        assert [Path(row["path"]).stem for row in project.read_rows("transcribe")] == list("abcdef")
        assert project.read_digits() == ["4715"] * 6

        (project.directory / "unblock").unlink()
        project.pop_processed_clips()
        project.add_clips("c", digits="23")
        project.write_config(f"timeout = 3\n{BLOCKING_PIPELINE}")
        client = start_process(*command, stderr=subprocess.PIPE, text=True)
        kill_dask_worker_of(project.wait_for_call("c", client))
        assert "no workers left" in client.communicate(timeout=120)[1]
        assert client.returncode == 1
        assert project.read_digits() == ["4715"] * 6
