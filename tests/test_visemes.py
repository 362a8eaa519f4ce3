import csv
import io
import itertools
import json
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from media_fixtures import run_command

import lipread
from lipread.core.constants import SAMPLE_RATE
from lipread.datasets.loading import load_dataset
from lipread.tasks.demo import DEMO_CLIP_PATH
from lipread.text.lexicon import PHONES
from lipread.text.visemes import VISEME_SET_NAMES, get_viseme_set

OCULUS_VISEMES = "sil PP FF TH DD kk CH SS nn RR aa E ih oh ou".split()
ARKIT_PAIRED_SHAPES = "Smile Frown Dimple Stretch Press LowerDown UpperUp".split()
PUBLISHED_SHAPES = {
    "oculus": OCULUS_VISEMES,
    "rhubarb": list("XABCDEFGH"),
    "preston-blair": "rest MBP etc E AI O U FV L".split(),
    "vrm": "aa ih ou ee oh".split(),
    "arkit": [
        *"jawForward jawLeft jawRight jawOpen mouthClose mouthFunnel mouthPucker".split(),
        *"mouthRollLower mouthRollUpper mouthShrugLower mouthShrugUpper tongueOut".split(),
        *(
            f"mouth{name}{side}"
            for name in ("", *ARKIT_PAIRED_SHAPES)
            for side in ("Left", "Right")
        ),
    ],
}
DEMO_WORD_STARTS = 0.36, 1.22, 2.15, 2.99
DEMO_REST_TIMES = 0.1, 3.8


def get_cue_at(result, time):
    return next(cue.value for cue in result.cues if cue.start <= time < cue.end)


def get_weights_at(result, time):
    frame = result.frames[round(time * result.frame_rate)]
    return dict(zip(result.shapes, frame.weights, strict=True))


@pytest.mark.parametrize("name", VISEME_SET_NAMES)
def test_a_set_has_the_published_shapes_and_covers_every_phone(name):
    viseme_set = get_viseme_set(name)
    assert sorted(viseme_set.shapes) == sorted(PUBLISHED_SHAPES[name])
    assert set(viseme_set.viseme_by_phone) == {"sil", *PHONES}
    assert viseme_set.viseme_by_phone["sil"] == viseme_set.visemes[0]


@pytest.mark.parametrize("mode", ["auto", "lips", "audio"])
def test_cues_are_contiguous_and_show_the_labiodentals(mode):
    result = lipread.visemes(DEMO_CLIP_PATH, mode=mode)
    cues = result.cues
    assert (cues[0].start, cues[-1].end) == (0, int(result.duration * 100) / 100)
    for first, second in itertools.pairwise(cues):
        assert first.end == second.start and first.value != second.value
    assert min(cue.end - cue.start for cue in cues) > 0.059
    assert [get_cue_at(result, time) for time in (0.4, 3.03)] == ["FF", "FF"]
    assert [get_weights_at(result, time)["sil"] for time in DEMO_REST_TIMES] == [1, 1]
    assert np.sum([frame.weights for frame in result.frames], 1) == pytest.approx(1, abs=0.01)
    assert [frame.time for frame in result.frames[:97]] == pytest.approx(np.arange(97) / 25)


@pytest.mark.parametrize(
    ("name", "open_shape", "round_shape"),
    [("arkit", "jawOpen", "mouthFunnel"), ("vrm", "aa", "oh")],
)
def test_a_rig_follows_the_vowels_and_is_neutral_at_rest(name, open_shape, round_shape):
    result = lipread.visemes(DEMO_CLIP_PATH, set=name, output_fps=60)
    weights = np.array([frame.weights for frame in result.frames])
    assert weights.min() == 0 and weights.max() <= 1
    assert not any(any(frame.weights) for frame in result.frames if frame.value == "sil")
    assert not any(any(get_weights_at(result, time).values()) for time in DEMO_REST_TIMES)
    in_four, in_five = get_weights_at(result, 0.52), get_weights_at(result, 3.18)
    assert in_four[round_shape] > max(0.3, in_five[round_shape])
    assert in_five[open_shape] > max(0.3, in_four[open_shape])


def test_arkit_poses_are_symmetric_and_never_close_the_lips_past_contact():
    viseme_set = get_viseme_set("arkit")
    columns = dict(zip(viseme_set.shapes, viseme_set.poses.T, strict=True))
    assert (columns["mouthClose"] <= columns["jawOpen"]).all()
    for name in ARKIT_PAIRED_SHAPES:
        assert np.array_equal(columns[f"mouth{name}Left"], columns[f"mouth{name}Right"])
    assert len(np.unique(viseme_set.poses, axis=0)) == len(OCULUS_VISEMES)


def test_output_fps_resamples_the_weights():
    results = {
        rate: lipread.visemes(DEMO_CLIP_PATH, mode="audio", output_fps=rate)
        for rate in (25, 29.97, 100)
    }
    for rate, result in results.items():
        times = [frame.time for frame in result.frames]
        assert times == pytest.approx(np.arange(len(times)) / rate, abs=1e-4)
        assert times[-1] == pytest.approx(result.duration, abs=0.05)
        assert (result.to_dict()["weights"]["rate"], result.cues) == (rate, results[25].cues)
    assert results[100].frames[::4] == results[25].frames
    weights = np.array([frame.weights for frame in results[100].frames])
    assert weights[51] == pytest.approx((weights[50] + weights[52]) / 2, abs=0.002)
    for rate in (0, 1000, float("nan"), "30"):
        with pytest.raises(lipread.UsageError, match="output_fps"):
            lipread.visemes(DEMO_CLIP_PATH, output_fps=rate)


@pytest.mark.parametrize("mode", ["auto", "lips"])
def test_a_script_determines_the_visemes(mode):
    result = lipread.visemes(DEMO_CLIP_PATH, mode=mode, text="four seven one five")
    expected = iter("sil FF oh RR sil SS E FF aa nn sil ou aa nn sil FF aa FF sil".split())
    # A phone that is shorter than the minimum cue may be absorbed, so test for a subsequence.
    assert all(cue.value in expected for cue in result.cues)
    assert len(result.cues) >= 16 and result.warnings == ()
    assert np.sum([frame.weights for frame in result.frames], 1) == pytest.approx(1, abs=0.01)


def test_a_wrong_script_gets_a_warning():
    result = lipread.visemes(DEMO_CLIP_PATH, text="she may miss my lunch", set="vrm")
    assert result.warning_codes == ("poor_text_fit",)
    assert "CH" in {cue.value for cue in result.cues}


def test_speaking_depends_on_the_lips_alone(demo_recording, tmp_path):
    spans = lipread.visemes(DEMO_CLIP_PATH).speaking
    for start in DEMO_WORD_STARTS:
        assert any(span.start < start + 0.2 < span.end for span in spans)
    dubbed = demo_recording.freeze().map_audio(lambda _: demo_recording.samples)
    assert lipread.visemes(dubbed.write(tmp_path / "dubbed.mp4")).speaking == ()


def test_a_stream_emits_the_frames_of_the_file(demo_recording, model):
    stream, frames = model.viseme_stream("audio", "rhubarb"), []
    for chunk in np.array_split(demo_recording.samples, 50):
        frames += stream.push_audio(chunk, SAMPLE_RATE)
    assert len(frames) > 80
    frames += stream.flush()
    expected = lipread.visemes(DEMO_CLIP_PATH, mode="audio", set="rhubarb").frames[: len(frames)]
    assert [frame.value for frame in frames] == [frame.value for frame in expected]


def test_the_stream_command_prints_the_frames_of_the_file():
    process = run_command("stream", "-", "--visemes", "oculus", input=DEMO_CLIP_PATH.read_bytes())
    events = [json.loads(line) for line in process.stdout.splitlines()]
    expected = [(frame.time, frame.value) for frame in lipread.visemes(DEMO_CLIP_PATH).frames]
    assert [(event["time"], event["value"]) for event in events] == expected
    assert list(events[0]["weights"]) == OCULUS_VISEMES


@pytest.fixture
def write_visemes(run_cli, tmp_path, monkeypatch):
    """Run the command on a relative path that needs escaping, and return its output."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a <&> b.mp4").write_bytes(DEMO_CLIP_PATH.read_bytes())

    def run(set_name, format_name, *options):
        options = "--mode", "audio", "--set", set_name, "--format", format_name, *options
        exit_code, stdout, _ = run_cli("visemes", "a <&> b.mp4", *options)
        assert exit_code == 0
        return stdout

    return run


@pytest.mark.parametrize("options", [(), ("--text", "4715")])
def test_the_rhubarb_formats_agree(write_visemes, tmp_path, options):
    def write(format_name, *format_options):
        return write_visemes("rhubarb", format_name, *options, *format_options)

    result, sound_file = json.loads(write("json")), str(tmp_path / "a <&> b.mp4")
    assert (result["path"], result["metadata"]["soundFile"]) == ("a <&> b.mp4", sound_file)
    cues = [(cue["start"], cue["end"], cue["value"]) for cue in result["mouthCues"]]
    switches = [(start, value) for start, _, value in cues]
    switches.append((result["metadata"]["duration"], "X"))
    assert write("tsv").splitlines() == [f"{time:.2f}\t{value}" for time, value in switches]

    root = ElementTree.fromstring(write("xml").encode())
    assert (root.tag, root.findtext("metadata/soundFile")) == ("rhubarbResult", sound_file)
    elements = root.findall("mouthCues/mouthCue")
    assert [(float(cue.get("start")), float(cue.get("end")), cue.text) for cue in elements] == cues

    dat_lines = [f"{1 + round(100 * time)} {value}" for time, value in switches]
    assert write("dat", "--dat-rate", 100).splitlines() == ["MohoSwitch1", *dat_lines]
    numbers = [int(line.split()[0]) for line in write("dat", "--dat-rate", 10).splitlines()[1:]]
    assert numbers == sorted(set(numbers))

    rows = csv.DictReader(io.StringIO(write("csv")))
    assert [float(row["G"]) for row in rows] == [frame[7] for frame in result["weights"]["frames"]]


def test_dat_can_use_the_preston_blair_names(write_visemes):
    names = {"A": "MBP", "B": "etc", "C": "E", "D": "AI", "E": "O", "F": "U", "G": "FV", "H": "L"}
    names["X"] = "rest"
    lines = write_visemes("rhubarb", "dat").splitlines()[1:]
    expected = [f"{frame} {names[shape]}" for frame, shape in map(str.split, lines)]
    assert write_visemes("preston-blair", "dat").splitlines()[1:] == expected


def test_the_text_format_of_a_rig_is_its_weights(write_visemes):
    header, *rows = map(str.split, write_visemes("vrm", "text", "--output-fps", 30).splitlines())
    assert header == ["time", "shape", "speaking", *PUBLISHED_SHAPES["vrm"]]
    assert rows[3] == ["0.1", "sil", "0", *["0.0"] * 5]


@pytest.mark.parametrize(("mode", "min_recall"), [("auto", 0.9), ("lips", 0.7)])
def test_real_sentences_show_their_lip_closures(data_directory, mode, min_recall):
    utterances = load_dataset(data_directory / "lombard-grid", splits=["dev"])
    detections = []
    for utterance in [utterance for utterance in utterances if utterance.phones][::60]:
        cues = [cue for cue in lipread.visemes(utterance.path, mode=mode).cues if cue.value == "PP"]
        detections += [
            any(cue.start < phone.end + 0.06 and phone.start - 0.06 < cue.end for cue in cues)
            for phone in utterance.phones
            if phone.phone in ("p", "b", "m")
        ]
    assert len(detections) >= 10 and np.mean(detections) >= min_recall
