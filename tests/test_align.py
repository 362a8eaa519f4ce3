import itertools

import numpy as np
import pytest
from decoder_fixtures import BUILDER, get_unit_sequence, make_scores
from praatio import textgrid

import lipread
from lipread.datasets.loading import load_dataset
from lipread.decoding.forced_alignment import ForcedAligner
from lipread.tasks.demo import DEMO_CLIP_PATH

DEMO_WORD_STARTS = 0.36, 1.22, 2.15, 2.99


def test_the_aligner_recovers_the_units_of_synthetic_scores():
    items = 10, "hello", 8, "seven", "fifteen", 6
    scores = make_scores(*items)
    alignment = ForcedAligner("Hello, 7 fifteen", {}, "").align(scores, BUILDER)
    assert alignment.words == (("hello", 10, 26), ("seven", 34, 54), ("fifteen", 54, 78))
    assert alignment.get_unit_ids(len(scores)).tolist() == get_unit_sequence(*items)
    assert alignment.is_good_fit


@pytest.mark.parametrize(("mode", "tolerance"), [("auto", 0.08), ("audio", 0.12), ("lips", 0.16)])
def test_words_phones_and_visemes_are_timed(mode, tolerance):
    alignment = lipread.align(DEMO_CLIP_PATH, "Four, 7 1 FIVE!", mode=mode)
    words, phones, visemes = alignment.words, alignment.phones, alignment.visemes
    assert [word.value for word in words] == ["four", "seven", "one", "five"]
    assert [word.start for word in words] == pytest.approx(DEMO_WORD_STARTS, abs=tolerance)
    assert " ".join(phone.value for phone in phones) == "F AO R S EH V AH N W AH N F AY V"
    assert [viseme.value for viseme in visemes[:5]] == ["sil", "FF", "oh", "RR", "sil"]
    assert all(first.end == second.start for first, second in itertools.pairwise(visemes))
    assert alignment.warnings == ()


def test_a_custom_pronunciation_extends_the_dictionary(run_cli, tmp_path):
    text, output_path = "for sevvun won five", tmp_path / "clip.TextGrid"
    command = "align", DEMO_CLIP_PATH, text
    exit_code, _, stderr = run_cli(*command)
    assert exit_code == 2 and "'sevvun'" in stderr and '--say "sevvun=' in stderr
    assert run_cli(*command, "--say", "sevvun=S E V")[0] == 2
    options = "--say", "Sevvun=s eh1 v ah0 n", "--format", "textgrid", "--out", output_path
    assert run_cli(*command, *options)[0] == 0
    words = textgrid.openTextgrid(output_path, includeEmptyIntervals=False).getTier("words").entries
    assert [word.label for word in words] == text.split()
    assert [word.start for word in words] == pytest.approx(DEMO_WORD_STARTS, abs=0.1)


def test_a_text_that_is_not_spoken_is_reported(demo_recording, tmp_path):
    other_text = "She\N{RIGHT SINGLE QUOTATION MARK}d miss my café lunch"
    assert lipread.align(DEMO_CLIP_PATH, other_text).warning_codes == ("poor_text_fit",)
    with pytest.raises(lipread.MediaError, match="does not fit"):
        lipread.align(DEMO_CLIP_PATH, "seven " * 40)
    with pytest.raises(lipread.MediaError, match=r"no speech|does not fit"):
        lipread.align(demo_recording.freeze().write(tmp_path / "still.mp4"), "four")


@pytest.mark.parametrize("text", ["", "...", "a " * 1001, 4715])
def test_an_invalid_text_is_a_usage_error(text):
    with pytest.raises(lipread.UsageError, match="text must"):
        lipread.align(DEMO_CLIP_PATH, text)


@pytest.mark.parametrize(("mode", "max_error"), [("auto", 0.04), ("lips", 0.06)])
def test_real_sentences_agree_with_the_corpus_word_times(data_directory, mode, max_error):
    utterances = load_dataset(data_directory / "grid", splits=["fold-a"])
    errors = []
    for utterance in [utterance for utterance in utterances if utterance.words][::12]:
        alignment = lipread.align(utterance.path, utterance.text, mode=mode)
        assert "poor_text_fit" not in alignment.warning_codes
        for actual, expected in zip(alignment.words, utterance.words, strict=True):
            errors += [actual.start - expected.start, actual.end - expected.end]
    assert np.median(np.abs(errors)) < max_error
