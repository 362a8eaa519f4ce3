"""A model with hand-built encoders, for tests that must not depend on trained weights.

Its audio encoder maps one tone to each digit, and its visual encoder maps one texture to each
digit. Any real mouth is visible and silent. It is an ordinary format 3 model file with the packaged
face networks. Its audio graph is stateful and the others are stateless.
"""

import dataclasses
import wave
from pathlib import Path

import cv2
import numpy as np
import onnx.parser
from media_fixtures import Recording
from onnx import numpy_helper

from lipread.core.constants import FRAME_RATE, SAMPLE_RATE, SAMPLES_PER_FRAME
from lipread.face.alignment import MEAN_MOUTH_WIDTH
from lipread.face.mouth_roi import CROP_PIXELS_PER_UNIT, CROP_SIZE
from lipread.features.log_mel import AUDIO_FEATURE_DIM, FFT_SIZE, MEL_BANDS
from lipread.features.visual import FLOW_DIM, VisualFeatureExtractor, crop_mouth_roi
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.text.lexicon import DIGIT_WORDS
from lipread.text.units import SILENCE_UNIT, build_unit_inventory

V2_MODEL_PATH = Path(__file__).parent / "fixtures" / "a247db4" / "digits.lipread"
MOUTH_WIDTH = MEAN_MOUTH_WIDTH * CROP_PIXELS_PER_UNIT / CROP_SIZE[0]  # of `synthesize_recording`
DIGIT_FRAMES = 8
PAUSE_FRAMES = 5  # after each digit
LEAD_FRAMES = 10  # before the first digit, and after the last pause

_UNITS = build_unit_inventory()
_LOOKAHEAD_FRAMES = 3
_LOOKAHEAD_STEPS = 5
_BINS_PER_BAND = 6
_TONE_BANDS = range(4, 34, 3)
_OTHER_UNIT_LOGIT = -12.0


def get_digit_start(index):
    """Return the start time of the digit at `index` in a synthesized string."""
    return (LEAD_FRAMES + index * (DIGIT_FRAMES + PAUSE_FRAMES)) / FRAME_RATE


def synthesize_digits(digits):
    """Return 16 kHz samples that the stub reads as `digits`. A space is a silent digit."""
    labels = np.repeat(_label_frames(digits), SAMPLES_PER_FRAME)
    bins = (np.array(_TONE_BANDS)[labels] + 0.5) * _BINS_PER_BAND
    tones = 0.3 * np.sin(2 * np.pi * bins / FFT_SIZE * np.arange(len(labels))) * (labels >= 0)
    noise = np.random.default_rng(0).normal(0, 0.003, len(labels))
    return (tones + noise).astype(np.float32)


def write_digits_wav(path, digits):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((synthesize_digits(digits) * 32767).astype("<i2").tobytes())
    return path


def synthesize_recording(digits):
    """Return a recording of `digits` in both modalities. Read it with mouth_width=MOUTH_WIDTH."""
    labels = _label_frames(digits)
    frames = [cv2.cvtColor(_create_texture(label), cv2.COLOR_GRAY2RGB) for label in labels]
    return Recording(
        frames, np.arange(len(frames)) / FRAME_RATE, synthesize_digits(digits)[:, None]
    )


def build_stub_model_file():
    # The version 2 model supplies decoder settings that no retraining changes.
    base = ModelFile.load(V2_MODEL_PATH)
    graphs = ModelFile.load(DEFAULT_MODEL_PATH).graphs | {
        "appearance": _build_appearance_graph(),
        "lips": _build_lips_graph(),
        "audio": _build_audio_graph(),
        "fusion": _build_fusion_graph(),
    }
    mel_filters = np.eye(MEL_BANDS, dtype=np.float32).repeat(_BINS_PER_BAND, 0)
    return dataclasses.replace(
        base,
        graphs=graphs,
        mel_filters=np.pad(mel_filters, ((0, FFT_SIZE // 2 + 1 - len(mel_filters)), (0, 0))),
        eigenmotions=np.eye(FLOW_DIM, 8, dtype=np.float32),
        log_prior=np.zeros(len(_UNITS), np.float32),
    ).with_manifest(
        units=_UNITS.names,
        visual={"context": (0, _LOOKAHEAD_FRAMES), "mirror_average": False},
        audio={"context": (0, _LOOKAHEAD_STEPS), "peak_decay_db_per_second": None},
        fusion={"context": (0, 0)},
        speakers=("stub",),
    )


def _label_frames(digits):
    """Return each frame's digit, or -1 for silence."""
    labels = [-1] * LEAD_FRAMES
    for digit in digits:
        labels += [-1 if digit == " " else int(digit)] * DIGIT_FRAMES + [-1] * PAUSE_FRAMES
    return labels + [-1] * LEAD_FRAMES


def _create_texture(label):
    blocks = np.random.default_rng(label + 1).integers(40, 220, (24, 24), np.uint8)
    return cv2.resize(blocks, CROP_SIZE, interpolation=cv2.INTER_NEAREST)


def _create_classifier(input_dim, columns, *, threshold, gain):
    """Return an affine map under which digit i beats silence if columns[i] exceeds `threshold`."""
    weight, bias = np.zeros((input_dim, len(_UNITS))), np.full(len(_UNITS), _OTHER_UNIT_LOGIT)
    bias[SILENCE_UNIT] = 0
    for word, column in zip(DIGIT_WORDS, columns, strict=True):
        unit_ids = _UNITS.get_unit_ids(word, ())
        weight[column, unit_ids], bias[unit_ids] = gain, -gain * threshold
    return {"weight": weight, "bias": bias}


def _compile_graph(text, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> stub {text}')
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model.SerializeToString()


def _build_appearance_graph():
    """The embedding is the ROI's correlation with each digit's texture."""
    rois = np.array([crop_mouth_roi(_create_texture(digit)) for digit in range(10)])
    appearance, _ = VisualFeatureExtractor().push(rois, np.ones(10, bool))
    appearance[:, 1:] = 0
    return _compile_graph(
        """(float[n, 3, 40, 48] input) => (float[n, 10] output) {
            flat = Flatten(input)
            output = MatMul(flat, templates)
        }""",
        templates=appearance.reshape(10, -1).T / rois[0].size,
    )


def _build_lips_graph():
    return _compile_graph(
        """(float[n, 19] input) => (float[m, k] output) {
            rows = Slice(input, zero, negative_lookahead, zero)
            present = Slice(rows, zero, one, one)
            logits = Gemm(rows, weight, bias)
            log_posteriors = LogSoftmax(logits)
            steps = Concat<axis = 1>(present, log_posteriors, present, log_posteriors)
            masked = Mul(steps, present)
            output = Reshape(masked, shape)
        }""",
        zero=[0],
        one=[1],
        negative_lookahead=[-_LOOKAHEAD_FRAMES],
        shape=[-1, 1 + len(_UNITS)],
        **_create_classifier(19, range(9, 19), threshold=0.6, gain=30),
    )


def _build_audio_graph():
    state = f"float[{_LOOKAHEAD_STEPS}, {AUDIO_FEATURE_DIM}]"
    return _compile_graph(
        f"""(float[n, {AUDIO_FEATURE_DIM}] input, {state} state)
        => (float[n, k] output, {state} next_state) {{
            buffer = Concat<axis = 0>(state, input)
            rows = Slice(buffer, zero, negative_lookahead, zero)
            next_state = Slice(buffer, negative_lookahead, end, zero)
            present = Slice(rows, zero, one, one)
            logits = Gemm(rows, weight, bias)
            log_posteriors = LogSoftmax(logits)
            steps = Concat<axis = 1>(present, log_posteriors, present)
            output = Mul(steps, present)
        }}""",
        zero=[0],
        one=[1],
        end=[2**62],
        negative_lookahead=[-_LOOKAHEAD_STEPS],
        **_create_classifier(AUDIO_FEATURE_DIM, np.add(_TONE_BANDS, 1), threshold=1.5, gain=40),
    )


def _build_fusion_graph():
    """The scores are the audio's log posteriors, or without audio those of the lips."""
    unit_count = len(_UNITS)
    return _compile_graph(
        f"""(float[n, {2 * unit_count + 3}] input) => (float[n, k] output) {{
            has_audio, audio, snr, has_lips, lips = Split<axis = 1>(input, sizes)
            lacks_audio = Sub(one, has_audio)
            lip_weight = Mul(has_lips, lacks_audio)
            weighted_lips = Mul(lips, lip_weight)
            scores = Add(audio, weighted_lips)
            output = Concat<axis = 1>(scores, has_audio, lip_weight)
        }}""",
        sizes=[1, unit_count, 1, 1, unit_count],
        one=1.0,
    )
