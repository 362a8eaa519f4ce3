"""Fitting the decoder settings, on synthetic scores."""

from types import SimpleNamespace

import numpy as np
import pytest
from decoder_fixtures import CONFIG, UNITS, make_frames, stream_frames
from sklearn.linear_model import LogisticRegression

from lipread.text.lexicon import DIGIT_WORDS
from lipread.training.calibration.decoder import CalibrationExample, calibrate_decoder
from lipread.training.calibration.logistic import Observation, fit_logistic_weights


def make_examples(count, seed):
    """Return weak and noisy lip scores, for which a low acoustic scale deletes digits."""
    rng, examples = np.random.default_rng(seed), []
    for index in range(count):
        words = [["hello"], "bin blue at f two now".split()][index // 8 % 2]
        if index % 8:
            words = rng.choice(DIGIT_WORDS, rng.integers(1, 4)).tolist()
        frames = make_frames(6, *words, 12, modality="lips", seed=index)
        frames.scores[:] = 0.3 * frames.scores + rng.normal(0, 0.3, frames.scores.shape)
        examples.append(CalibrationExample(frames, tuple(words)))
    return examples


def make_model_file(config):
    manifest = SimpleNamespace(decoder=config)
    return SimpleNamespace(manifest=manifest, units=UNITS, log_prior=np.zeros(len(UNITS)))


def test_calibration_reduces_errors_on_other_examples():
    initial = CONFIG.model_copy(
        update={"lips": CONFIG.lips.model_copy(update={"acoustic_scale": 0.5})}
    )
    fitted = calibrate_decoder(make_model_file(initial), make_examples(32, seed=0))
    examples = make_examples(40, seed=1)

    def count_wrong_numbers(config):
        transcripts = [stream_frames(example.frames, 200, config)[0] for example in examples]
        return sum(t.digits != e.digits for t, e in zip(transcripts, examples, strict=True))

    assert count_wrong_numbers(fitted) < count_wrong_numbers(initial) / 2
    assert fitted.lips.length != initial.lips.length
    assert fitted.audio == initial.audio


def test_calibration_without_examples_keeps_the_settings():
    assert calibrate_decoder(make_model_file(CONFIG), []) == CONFIG


def test_logistic_fit_agrees_with_scikit_learn_on_ample_data():
    rng = np.random.default_rng(0)
    features = np.column_stack([np.ones(5000), rng.normal(size=(5000, 2))])
    labels = rng.logistic(size=5000) < features @ [1.0, -2.0, 0.5]
    weights = fit_logistic_weights(list(map(Observation, features, labels)), [0.0, 0.0, 0.0])
    expected = LogisticRegression(C=1e6, fit_intercept=False).fit(features, labels).coef_[0]
    assert weights == pytest.approx(expected, abs=0.03)


def test_digit_that_matches_a_homophone_is_not_labelled():
    example = CalibrationExample(make_frames(2), ("go", "to", "six"))
    words = [SimpleNamespace(hypothesis=SimpleNamespace(word=w)) for w in ("two", "six", "one")]
    labels = [(word.hypothesis.word, label) for word, label in example.label_words(words)]
    assert labels == [("six", True), ("one", False)]
