"""The names in `lipread`, the options, input types, audio selection and `extract_features`."""

import dataclasses
import io
import json
import typing
import wave

import numpy as np
import pytest
from stub_encoder import (
    MOUTH_WIDTH,
    get_digit_start,
    synthesize_digits,
    synthesize_recording,
    write_digits_wav,
)

import lipread
from lipread.core.constants import FRAME_RATE, SAMPLE_RATE
from lipread.face.alignment import SimilarityTransform, get_landmark_indices
from lipread.face.landmarks import LandmarkDetection
from lipread.features.mouth_measures import (
    append_derivatives,
    detect_word_boundaries,
    measure_oral_cavity,
)
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.tasks.demo import DEMO_CLIP_PATH


def iter_classes(annotation):
    if isinstance(annotation, type):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from iter_classes(argument)


def encode_stereo_wav(left, right):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((2, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((np.column_stack([left, right]) * 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def test_dir_lists_the_functions():
    assert {"transcribe", "verify", "extract_features", "evaluate_model"} <= set(dir(lipread))
    assert all(hasattr(lipread, name) for name in dir(lipread))


def test_every_returned_type_is_exported():
    exports = [getattr(lipread, name) for name in lipread.__all__]
    exports.remove(lipread.PipelineClip)  # an argument of pipeline steps, which no call returns
    annotations = [
        annotation
        for export in exports
        for name, annotation in getattr(export, "__annotations__", {}).items()
        if name == "return" or dataclasses.is_dataclass(export)
    ]
    classes = {cls for annotation in annotations for cls in iter_classes(annotation)}
    own_classes = {cls for cls in classes if cls.__module__.startswith("lipread.")}
    assert lipread.Word in own_classes
    assert own_classes - set(exports) == set()


def test_a_path_bytes_and_a_file_object_give_the_same_transcript(stub_model, tmp_path):
    path = write_digits_wav(tmp_path / "digits.wav", "4715")
    expected = lipread.transcribe(path, model=stub_model)
    assert expected.digits == "4715"
    with path.open("rb") as file:
        for source in (str(path), path.read_bytes(), file):
            assert lipread.transcribe(source, model=stub_model, mode="fused") == expected


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": 3},
        {"path": io.StringIO("text")},
        {"model": 3},
        {"profile": 3},
        {"gallery": 3},
        {"grammar": None},
        {"mode": ["lips"]},
        {"mode": "both"},
        {"face": "1"},
        {"face": 0},
        {"length": True},
        {"length": 4.0},
        {"length": 4, "min_length": 2},
        {"length": 4, "grammar": "grid"},
        {"min_length": 5, "max_length": 4},
        {"mouth_width": "0.5"},
        {"mouth_width": 0.5, "face": 1},
        {"frame_rate": 25, "mode": "audio"},
        {"endpoint_timeout": float("nan")},
        {"min_confidence": 2},
        {"alternatives": 0},
        {"audio_track": 0},
    ],
)
def test_an_invalid_argument_is_a_usage_error(stub_model, arguments):
    with pytest.raises(lipread.UsageError):
        lipread.transcribe(**{"path": DEMO_CLIP_PATH, "model": stub_model, **arguments})


def test_options_open_no_files(tmp_path):
    path = tmp_path / "missing"
    assert DecodingOptions(grammar=path).grammar_path == path
    assert InputOptions(profile=path, mode="fused") == InputOptions(profile=path)


@pytest.mark.parametrize("digit_channel", [1, 2])
def test_the_channel_with_the_digits_is_selected(stub_model, digit_channel):
    digits = 0.1 * synthesize_digits("4715")
    noise = np.random.default_rng(1).normal(0, 0.2, len(digits))
    data = encode_stereo_wav(*[digits, noise][:: 1 if digit_channel == 1 else -1])
    assert lipread.transcribe(data, model=stub_model).digits == "4715"
    assert lipread.transcribe(data, model=stub_model, audio_channel=3 - digit_channel).digits == ""


def test_features_share_one_clock(stub_model, tmp_path):
    recording = synthesize_recording("47")
    path = recording.write(tmp_path / "digits.mkv", audio="flac", sample_rate=SAMPLE_RATE)
    features = lipread.extract_features(
        path.read_bytes(), mouth_width=MOUTH_WIDTH, model=stub_model
    )
    assert features.times == pytest.approx(recording.times)
    assert features.flow.shape == (len(recording.times), 10, 12, 2)
    assert features.log_mel.shape == (4 * len(recording.times), 40)
    is_seven = [name.startswith("seven/") for name in features.units]
    for posteriors in (features.lip_posteriors, features.audio_posteriors, features.posteriors):
        assert posteriors.sum(1) == pytest.approx(1, abs=1e-3)
        onset = features.step_times[np.argmax(posteriors[:, is_seven].sum(1) > 0.5)]
        assert onset == pytest.approx(get_digit_start(1), abs=0.021)
    onset = features.log_mel_times[np.argmax(features.log_mel.max(1) > 5)]
    assert onset == pytest.approx(get_digit_start(0), abs=0.011)
    for roi, frame in zip(features.mouth_rois, recording.frames, strict=True):
        assert np.corrcoef(roi.ravel(), frame[..., 0].ravel())[0, 1] > 0.95
    assert np.isnan(features.mouth_measures).all()  # cropped video has no landmarks
    assert json.loads(json.dumps(features.to_dict()))["used"] == ["lips", "audio"]


def test_features_of_an_audio_file_mark_the_lips_as_missing(stub_model, tmp_path):
    features = lipread.extract_features(write_digits_wav(tmp_path / "a.wav", "4"), model=stub_model)
    assert features.used == ("audio",)
    assert not features.visible.any() and not features.mouth_rois.any()
    assert not len(features.word_boundaries)


def test_mouth_measures_follow_a_real_speakers_words(stub_model, data_directory):
    path = data_directory / "grid/original/s1/bbaf2n.mpg"  # "bin blue at f two now", from 0.95 s
    features = lipread.extract_features(path, model=stub_model)
    height = features.mouth_measures[:, features.mouth_measure_names.index("height")]
    assert 0.95 < features.times[height.argmax()] < 2.2
    assert height.max() > 0.06 + height.min()
    assert np.sum((features.word_boundaries > 0.8) & (features.word_boundaries < 2.3)) >= 4


@pytest.mark.parametrize("axis", [50, 120j, 70 - 30j])
def test_the_oral_cavity_does_not_depend_on_scale_or_roll(axis):
    landmarks = np.zeros(27, complex)
    names = "left mouth corner", "right mouth corner", "upper lip bottom", "lower lip top"
    landmarks[get_landmark_indices(*names)] = 9 + axis * np.array([-0.3, 0.3, -0.15j, 0.15j])
    measures = measure_oral_cavity(LandmarkDetection(landmarks, SimilarityTransform(9, axis), 0, 0))
    arc_length = 0.3 * (np.sqrt(2) + np.arcsinh(1))
    assert measures == pytest.approx([0.6, 0.3, 0.12, 2 * arc_length], rel=1e-3)


def test_word_boundaries_are_at_the_closures_between_openings():
    times = np.arange(40) / FRAME_RATE
    measures = np.zeros((40, 4))
    measures[:, 1] = 0.1 * np.abs(np.sin(np.pi * (times.clip(0.2, 1.16) - 0.2) / 0.32))
    boundaries = detect_word_boundaries(append_derivatives(measures))
    assert boundaries == pytest.approx([0.2, 0.52, 0.84, 1.16])
    assert not len(detect_word_boundaries(append_derivatives(np.full((40, 4), 0.1))))
