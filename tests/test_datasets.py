"""Manifests, corpus readers, noise mixing and scoring."""

import json
import math

import numpy as np
import pytest
from media_fixtures import SAMPLE_RATE, write_audio_tracks

from lipread import LipreadError
from lipread.datasets.loading import load_audio, load_dataset
from lipread.datasets.noise import mix_at_snr
from lipread.datasets.scoring import (
    align_digit_words,
    compute_calibration_error,
    count_errors,
    count_word_errors,
    estimate_error_rate,
    estimate_proportion,
)
from lipread.datasets.utterance import TimedPhone, TimedWord, Utterance
from lipread.text.lexicon import DIGIT_WORDS
from lipread.text.normalization import extract_digits, tokenize_text

CSV = "path,text,speaker\nclips/é.mp4,0471,José\n"
ROW = {"path": "clips/é.mp4", "text": "0471", "speaker": "José"}
MANIFEST_VARIANTS = {
    "clean": CSV,
    "byte order mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "Windows-1252": CSV.encode("cp1252"),
    "UTF-16": CSV.replace(",", "\t").encode("utf-16"),
    "semicolons": CSV.replace(",", ";"),
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "title rows": 'Clips, 5" screen, by text;;\n;;\n' + CSV.replace(",", ";"),
    "repeated header": CSV + "path,text,speaker\n",
    "header case and spaces": "Path, TEXT ,Speaker\nclips/é.mp4, 0471 , José\n",
    "empty rows and columns": "\n,,,\npath,text,speaker,\n,,,\nclips/é.mp4,0471,José,\n\n,,,\n",
    "pandas index": ",path,text,speaker,start\n0,clips/é.mp4,0471,José,\n",
    "backslashes": CSV.replace("/", "\\"),
    "spaced digits": CSV.replace("0471", "0 4 7 1"),
    "words": CSV.replace("0471", '"Zero, four Seven one."'),
    "multi-line cell": CSV.replace("0471", '"zero four\nseven, one"'),
    "JSON": json.dumps(ROW),
    "JSON from Windows": "\ufeff" + json.dumps(ROW) + "\r\n\r\n",
}


@pytest.fixture
def load_manifest(tmp_path):
    def write_and_load(content, **options):
        path = tmp_path / "manifest"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(path, **options)

    return write_and_load


def create_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode())
    return directory


def get_digits(utterances):
    return [extract_digits(tokenize_text(utterance.text)) for utterance in utterances]


@pytest.mark.parametrize("variant", MANIFEST_VARIANTS)
def test_manifest_variants_give_the_same_utterance(variant, load_manifest, tmp_path):
    (utterance,) = load_manifest(MANIFEST_VARIANTS[variant])
    assert (utterance.path, utterance.speaker) == (tmp_path / "clips" / "é.mp4", "José")
    assert tokenize_text(utterance.text) == ["zero", "four", "seven", "one"]


@pytest.mark.parametrize("name", ["€", "Иван", "数字", "a\u202fb"])
def test_valid_utf8_is_never_decoded_as_windows_1252(name, load_manifest):
    assert load_manifest(f"path,text\n{name}.mp4,1\n")[0].path.stem == name


@pytest.mark.parametrize(
    "content", ["path,text,speaker\na.mp4,4715.0,3.0\n", '{"path":"a","text":4715.0,"speaker":3.0}']
)
def test_integer_written_as_a_float_gains_no_digit(content, load_manifest):
    (utterance,) = load_manifest(content)
    assert (utterance.text, utterance.speaker) == ("4715", "3")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no labeled clips"),
        ("file,label\na.mp4,1\n", "one path and one text column"),
        ("path,text\na.mp4,1,2\n", "line 2: more cells"),
        ("path,text\na.mp4\n", "a.mp4 has no text"),
        ("path,text\na.mp4,#N/A\n", "a.mp4 has no text"),
        ("path,text\na.mp4,4.71E+11\n", "line 2: .*spreadsheet"),
        ("path,text\na.mp4,4715.00\n", "line 2: text 4715.00 is ambiguous"),
        ('Title\npath,text\na.mp4,1\nb.mp4,"two\nc.mp4,3\n', "line 4: a quote is unclosed"),
        ('path,text\na.mp4,"one\nb.mp4,2\nc.mp4,three"\n', "line 2: a quote is unclosed"),
        ("path,text,start,end\na.mp4,1,2,1\n", "line 2: end must be greater than start"),
        ('{"path": "a.mp4", "text": 4.5}', "line 1: text"),
        ('{"path": "a.mp4", "text": "1", "phones": [["w", 2, 1]]}', "line 1: a phone's start"),
        ('{"path": "a.mp4", "text": "1"}\n{"path": ', "line 2: expected one JSON object"),
        (b"PK\x03\x04\x14\0", "save it as CSV"),
        (b"path,text\n\x81\x8d,1\n", "save it as UTF-8"),
    ],
)
def test_invalid_manifest_names_the_cause(content, cause, load_manifest):
    with pytest.raises(LipreadError, match=cause):
        load_manifest(content)


def test_workbook_in_a_directory_is_not_ignored(tmp_path):
    with pytest.raises(LipreadError, match="save it as CSV"):
        load_dataset(create_files(tmp_path, {"manifest.xlsx": "PK\3\4", "clips/a.mp4": ""}))


def test_missing_transcript_differs_from_an_empty_one(load_manifest):
    rows = [{"path": "a", "text": ""}, {"path": "b"}, {"path": "c", "text": None}]
    utterances = load_manifest("\n".join(map(json.dumps, rows)), allow_unlabeled=True)
    assert [utterance.has_transcript for utterance in utterances] == [True, False, False]


def test_manifest_gives_spans_and_phones(load_manifest):
    phones = '"[[""w"", 0.1, 0.2], {""phone"": ""ah"", ""start"": 0.2, ""end"": 0.3}]"'
    content = f"path;text;start;end;phones\na;1;0,5;2;{phones}\nb;1;3;;\nc;1;;;\n"
    utterances = load_manifest(content, allow_spans=True)
    assert [utterance.span for utterance in utterances] == [(0.5, 2), (3, math.inf), None]
    assert utterances[0].phones == (TimedPhone("w", 0.1, 0.2), TimedPhone("ah", 0.2, 0.3))


def test_audio_is_cut_to_the_span_and_taken_from_the_separate_file(tmp_path):
    ramp = np.linspace(0, 1, 2 * SAMPLE_RATE, dtype=np.float32)[:, None]
    silent_path = write_audio_tracks(tmp_path / "silent.flac", [ramp * 0])
    audio_path = write_audio_tracks(tmp_path / "audio.flac", [ramp])
    samples = load_audio(Utterance(silent_path, "", span=(1.5, math.inf), audio_path=audio_path))
    np.testing.assert_allclose(samples, ramp[-SAMPLE_RATE // 2 :, 0], atol=1e-4)


def test_directory_per_label_keeps_leading_zeros(tmp_path):
    names = "007/a.mp4", "007/notes.txt", "four two/b.wav", ".cache/c.mp4"
    assert get_digits(load_dataset(create_files(tmp_path, dict.fromkeys(names, "")))) == [
        "007",
        "42",
    ]


def test_grid_alignments_are_matched_by_name_not_by_directory(tmp_path):
    files = {"s7/lgiozs.mpg": "", "alignments/s9/lgiozs.align": "0 12500 sil\n12500 25000 lay\n"}
    (utterance,) = load_dataset(create_files(tmp_path, files))
    assert (utterance.speaker, utterance.text) == ("s7", "lay green in o zero soon")
    assert utterance.words == (TimedWord("lay", 0.5, 1.0),)


def test_published_grid_agrees_with_the_manifest(data_directory):
    by_name = {
        utterance.path.stem: utterance for utterance in load_dataset(data_directory / "grid")
    }
    published = load_dataset(data_directory / "grid" / "original")
    assert len(published) == 3
    for utterance in published:
        expected = by_name[utterance.path.stem]
        assert (utterance.text, utterance.speaker) == (expected.text, expected.speaker)
    assert published[0].words == by_name[published[0].path.stem].words


def test_grid_in_two_qualities_with_macos_metadata_is_read_once(tmp_path):
    names = "s1/bbaf2n.mpg", "s1/video/mpg_6000/bbaf2n.mpg", "__MACOSX/s1/._bbaf3s.mpg"
    assert len(load_dataset(create_files(tmp_path, dict.fromkeys(names, "")))) == 1


def test_lombard_grid_gives_the_frontal_view_with_its_audio_and_corrected_times(tmp_path):
    phones = "SIL b_B ih_I n_E b_B l_I uw_E ih_B n_E ey_S SIL_S t_B uw_E n_B aw_E SIL".split()
    entries = [
        {"offset": index / 10, "duration": 0.1, "phone": phone}
        for index, phone in enumerate(phones)
    ]
    names = (
        "front/s2_l_bbia2n.mov side/s2_l_bbia2n.mov audio/s2_l_bbia2n.wav "
        "front/s3_p_lgwz9p.mov front/s3_p_lgwz9s_WRONG_lgwz5s.mov"
    )
    files = dict.fromkeys(names.split(), "")
    files["alignment/s2_l_bbia2n.json"] = json.dumps({"s2_l_bbia2n": entries})
    aligned, unaligned = load_dataset(create_files(tmp_path, files))
    assert (aligned.speaker, aligned.text) == ("lombard-s2", "bin blue in a two now")
    assert (aligned.path.parent.name, aligned.audio_path.parent.name) == ("front", "audio")
    starts = [word.start for word in aligned.words]
    assert starts == pytest.approx([0.225, 0.525, 0.825, 1.025, 1.225, 1.425])
    assert aligned.words[3].end == pytest.approx(1.125)
    assert (aligned.phones[1].phone, aligned.phones[1].start) == ("ih", pytest.approx(0.325))
    assert (unaligned.text, unaligned.words) == ("lay green with z nine please", ())
    (tmp_path / "alignment/s2_l_bbia2n.json").write_text("[]")
    with pytest.raises(LipreadError, match=r"bbia2n\.json: expected"):
        load_dataset(tmp_path)


def test_cuave_is_split_into_clips_of_ten_digits(tmp_path):
    def format_labels(start, stop):
        return [
            f"{second}0000000 {second}5000000 {DIGIT_WORDS[second % 10]}"
            for second in range(start, stop)
        ]

    lines = ["#Normal in 100ns", *format_labels(10, 30), "#Moving", *format_labels(40, 43)]
    files = {"individuals/s01m.mpg": "", "labels/S01M.LAB": "\r\n".join([*lines, "#Profile", "?"])}
    files |= {"groups/g01.mpg": "", "labels/g01.lab": "0 1 one\n"}
    utterances = load_dataset(create_files(tmp_path, files), allow_spans=True)
    assert get_digits(utterances) == ["0123456789", "0123456789", "012"]
    assert {utterance.speaker for utterance in utterances} == {"cuave-s01m"}
    assert utterances[1].span == pytest.approx((19.6, 29.9))
    first_word = utterances[1].words[0]
    assert (first_word.start, first_word.end) == pytest.approx((0.4, 0.9))
    with pytest.raises(LipreadError, match="only train, evaluate and pipelines"):
        load_dataset(tmp_path)


def test_ouluvs2_gives_the_frontal_view_with_its_prompts(tmp_path):
    with pytest.raises(LipreadError, match="original videos"):
        load_dataset(create_files(tmp_path, {"cropped_mouth_mp4_digit/1/1/s1_v1_u1.mp4": ""}))
    names = "s1_v1_u3", "s1_v2_u3", "s1_v1_u4", "s1_v1_u60", "s1_v1_u62", "s2_v1_u61"
    files = {f"orig/{name}.mp4": "" for name in names}
    files |= {"audio/s1_u4.wav": "", "transcript_sentence/s1": "One sentence.\r\nAnother.\r\n"}
    utterances = load_dataset(create_files(tmp_path, files))
    texts = [utterance.text for utterance in utterances]
    assert texts == ["1735162667", "4029185904", "you are welcome", "Another."]
    assert [bool(utterance.audio_path) for utterance in utterances] == [False, True, False, False]
    assert {utterance.speaker for utterance in utterances} == {"oulu-s1"}


@pytest.mark.parametrize("snr_db", [-10, 0, 7])
def test_snr_is_measured_over_the_speech_slice(snr_db):
    rng, speech_slice = np.random.default_rng(0), slice(1000, 3000)
    speech = np.zeros(8000)
    speech[speech_slice] = rng.normal(0, 0.3, 2000)
    noise = mix_at_snr(speech, rng.normal(size=8000), snr_db, speech_slice) - speech
    power_ratio = np.mean(speech[speech_slice] ** 2) / np.mean(noise**2)
    assert 10 * np.log10(power_ratio) == pytest.approx(snr_db)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "error_count"),
    [
        ("one two three", "123", 0),
        ("oh zero", "00", 0),
        ("one two three", "1834", 2),
        ("one two", "", 2),
        ("hello", "5", 1),
        ("go to five", "25", 0),
        ("go to five", "5", 0),
        ("go to five", "85", 1),
    ],
)
def test_digit_error_count(reference, hypothesis, error_count):
    pairs = align_digit_words(reference.split(), hypothesis, homophones=True)
    assert count_errors(pairs) == error_count


@pytest.mark.parametrize(
    ("reference", "hypothesis", "error_count"),
    [("bin blue at f", "bin red f now", 3), ("", "one", 1), ("one two", "", 2), ("a", "a", 0)],
)
def test_word_error_count(reference, hypothesis, error_count):
    assert count_word_errors(reference.split(), hypothesis.split()) == error_count


def test_confidence_intervals():
    rate = estimate_proportion(81, 263)  # the worked example in Newcombe (1998)
    assert (rate.low, rate.high) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert estimate_error_rate([0] * 20, [5] * 20).high == pytest.approx(0.037, abs=1e-3)
    clustered = estimate_error_rate([5, 5] + [0] * 18, [5] * 20)
    uniform = estimate_error_rate([1, 0] * 10, [5] * 20)
    assert clustered.value == uniform.value == 0.1
    assert clustered.high > uniform.high
    assert estimate_error_rate([1], [0]).value is None


def test_calibration_error():
    assert compute_calibration_error([0.75] * 4, [True, True, True, False]) == 0
    error = compute_calibration_error([1.0, 1.0, 0.1, 0.1], [True, False, False, False])
    assert error == pytest.approx(0.3)
