"""An input file cannot open other files or URLs, exceed a limit, or crash a parser."""

import dataclasses
import io
import json
import pickle
import resource
import socket
import zipfile

import numpy as np
import onnx
import pytest
from media_fixtures import run_command

import lipread
from lipread.datasets.loading import load_dataset
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.pipeline.config import read_pipeline_config
from lipread.tasks.demo import DEMO_CLIP_PATH

PLAYLIST = "#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:4,\n{}\n#EXT-X-ENDLIST\n"
MEMORY_LIMIT_BYTES = 600_000_000
MUTATIONS = [b"", *b'" , [ { - null 1e999 \0 \xff'.split(), b"\n", b"9" * 5000]


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8", "list.ffconcat"])
@pytest.mark.parametrize("template", [PLAYLIST, "ffconcat version 1.0\nfile {}\n"])
def test_playlist_opens_no_other_file(demo_recording, name, template, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo_recording.write(tmp_path / "private.ts", video=None)
    (tmp_path / name).write_text(template.format("private.ts"))
    for source in (name, (tmp_path / name).read_bytes()):
        with pytest.raises(lipread.MediaError):
            lipread.transcribe(source)


def test_neither_a_playlist_nor_a_path_opens_a_url(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        (tmp_path / "list.m3u8").write_text(PLAYLIST.format(url))
        assert run_command("transcribe", tmp_path / "list.m3u8", url, timeout=60).returncode == 1
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def write_huge_frame(recording, path):
    path.write_bytes(b"YUV4MPEG2 W16000 H16000 F25:1 Cmono\nFRAME\n" + bytes(999))


def write_huge_frame_rate(recording, path):
    path.write_bytes(b"YUV4MPEG2 W2 H2 F100000:1 Cmono\n" + b"FRAME\n0000" * 5000)


def create_sparse_writer(gap_seconds):
    def write_sparse_frames(recording, path):
        frames, times = recording.frames[:20], gap_seconds * np.arange(20)
        dataclasses.replace(recording, frames=frames, times=times).write(path, audio=None)

    return write_sparse_frames


@pytest.mark.parametrize(
    ("write_input", "cause"),
    [
        (write_huge_frame, "limit of 8K"),
        (write_huge_frame_rate, "limit of 1000 frames"),
        (create_sparse_writer(20_000), "limit of 600 s"),
        (create_sparse_writer(400), "limit of 600 s"),
    ],
)
def test_input_past_a_limit_is_refused_in_bounded_memory(
    demo_recording, write_input, cause, tmp_path
):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))

    write_input(demo_recording, path := tmp_path / "a.mkv")
    process = run_command("transcribe", path, text=True, preexec_fn=limit_memory, timeout=120)
    assert process.returncode == 1
    assert cause in process.stderr


@pytest.fixture
def load_modified_model(stub_model_path, tmp_path):
    """Load a copy of the stub model in which one member has been transformed."""

    def modify_and_load(member_name, transform):
        path = tmp_path / "modified.lipread"
        with zipfile.ZipFile(stub_model_path) as source, zipfile.ZipFile(path, "w") as target:
            assert member_name in source.namelist()
            for name in source.namelist():
                content = transform(source.read(name)) if name == member_name else source.read(name)
                target.writestr(name, content, zipfile.ZIP_DEFLATED, 1)
        return lipread.load_model(path)

    return modify_and_load


def test_model_file_round_trips_and_fits_the_size_budget(tmp_path):
    ModelFile.load(DEFAULT_MODEL_PATH).save(tmp_path / "first")
    ModelFile.load(tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()
    assets = DEFAULT_MODEL_PATH.parent.glob("*.lipread")
    assert sum(path.stat().st_size for path in assets) <= 20_000_000


def test_model_runs_no_pickle(load_modified_model, tmp_path):
    class MarkerCreator:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    np.save(array_file := io.BytesIO(), np.array([MarkerCreator()]))
    for payload in (array_file.getvalue(), pickle.dumps(MarkerCreator())):
        with pytest.raises(lipread.ModelError):
            load_modified_model("mel_filters.npy", lambda _, payload=payload: payload)
    assert not (tmp_path / "marker").exists()


def test_model_reads_no_external_weights(load_modified_model, tmp_path, monkeypatch):
    def externalize_weights(content):
        graph = onnx.load_from_string(content)
        onnx.save(graph, "graph.onnx", save_as_external_data=True, location="weights")
        return (tmp_path / "graph.onnx").read_bytes()

    monkeypatch.chdir(tmp_path)
    with pytest.raises(lipread.ModelError):
        load_modified_model("audio.onnx", externalize_weights)


def create_json_updater(**changes):
    return lambda content: json.dumps(json.loads(content) | changes)


@pytest.mark.parametrize(
    ("member_name", "transform", "cause"),
    [
        ("manifest.json", create_json_updater(version=99), "upgrade lipread"),
        ("manifest.json", create_json_updater(visual=1), "damaged"),
        ("lips.onnx", lambda _: b"junk", "damaged"),
        ("lips.onnx", lambda _: bytes(201_000_000), "limit of 200 MB"),
    ],
)
def test_invalid_model_names_the_cause(member_name, transform, cause, load_modified_model):
    with pytest.raises(lipread.ModelError, match=cause):
        load_modified_model(member_name, transform)


def generate_mutants(sample, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        mutant = bytearray(sample)
        for offset in rng.integers(len(sample), size=rng.integers(1, 4)):
            mutant[offset : offset + rng.integers(4)] = MUTATIONS[rng.integers(len(MUTATIONS))]
        yield bytes(mutant)


def load_grid_directory(alignment_path):
    (alignment_path.parent / "bbaf2n.mpg").touch()
    return load_dataset(alignment_path.parent)


WORDS = '[{"word": "one", "start": 0.1, "end": 0.5}]'
TEXT_SAMPLES = {
    "a.jsonl": (
        load_dataset,
        f'{{"path": "a", "text": "1", "start": 0, "words": {WORDS}, "phones": [["w", 0, 1]]}}\n'
        * 2,
    ),
    "a.csv": (load_dataset, 'path,text,words\na,1,"{}"\nb,2,\n'.format(WORDS.replace('"', '""'))),
    "bbaf2n.align": (load_grid_directory, "0 23750 sil\n23750 29500 bin\n"),
    "a.toml": (
        read_pipeline_config,
        '[[steps]]\ndo = "evaluate"\nlabelled = "a"\nnoises = ["n"]\nsnrs = [0]\n',
    ),
}


@pytest.mark.parametrize("name", TEXT_SAMPLES)
def test_fuzzed_text_is_parsed_or_refused(name, tmp_path):
    parse, sample = TEXT_SAMPLES[name]
    refusal_count = 0
    for mutant in generate_mutants(sample.encode(), 400):
        (tmp_path / name).write_bytes(mutant)
        try:
            parse(tmp_path / name)
        except lipread.LipreadError:
            refusal_count += 1
    assert 0 < refusal_count < 400


def test_fuzzed_model_manifest_is_parsed_or_refused(stub_model_path, tmp_path):
    with zipfile.ZipFile(stub_model_path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    refusal_count = 0
    for mutant in generate_mutants(members.pop("manifest.json"), 150):
        with zipfile.ZipFile(tmp_path / "model", "w") as target:
            for name, content in {**members, "manifest.json": mutant}.items():
                target.writestr(name, b"" if name.endswith(".onnx") else content)
        try:
            ModelFile.load(tmp_path / "model")
        except lipread.ModelError:
            refusal_count += 1
    assert 0 < refusal_count < 150


def test_fuzzed_media_is_decoded_or_refused(stub_model):
    rng, success_count = np.random.default_rng(0), 0
    for _ in range(30):
        mutant = np.frombuffer(DEMO_CLIP_PATH.read_bytes(), np.uint8).copy()
        mutant[rng.integers(rng.choice([3000, len(mutant)]), size=6)] = rng.integers(256)
        try:
            success_count += lipread.transcribe(mutant.tobytes(), model=stub_model).duration > 0
        except lipread.MediaError:
            continue
    assert success_count
