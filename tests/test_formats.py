"""Transcript formats, read back by independent parsers, and result destinations."""

import csv
import dataclasses
import io
import json
import shutil
import subprocess

import pysubs2
import pytest
from praatio import textgrid

from lipread.core.errors import UsageError
from lipread.core.results import Event, Failure, Segment, Transcript, Word
from lipread.core.warnings import ResultWarning
from lipread.writers.destination import ResultDestination
from lipread.writers.escaping import escape_control_characters
from lipread.writers.events import write_live_line
from lipread.writers.formats import get_output_format
from lipread.writers.row_labels import relabel_rows
from lipread.writers.transcripts import TRANSCRIPT_FORMATS
from lipread.writers.verification import VERDICT_FORMATS

WORDS = (
    Word("oh", 0.5, 0.9, 0.8),
    Word("seven", 0.9, 1.3, 0.97),
    Word("two", 3661.02, 3661.4, 1.0),
)
SEGMENTS = (Segment("07", 0.5, 1.3, 0.78, "oh seven"), Segment("2", 3661.02, 3661.4, 1.0, "two"))
TRANSCRIPT = Transcript(3662.0, "oh seven two", "072", ("audio",), WORDS, SEGMENTS, ())
TRUNCATED = Transcript(1.4, "oh seven", "07", ("audio",), WORDS[:2], SEGMENTS[:1], (), False)
EMPTY = Transcript(2.0, "", "", ("audio",), (), (), ())
FAILURE = Failure("no such file")
SPECIAL_PATHS = [
    "=1+1.mp4",
    "+a.mp4",
    "-a.mp4",
    "@a.mp4",
    " =a.mp4",
    "\t=a.mp4",
    '<b>"a",\n;;.mp4',
    "\udcff",
]
MULTI_INPUT_FORMATS = ["text", "json", "ctm", "csv", "tsv"]


@pytest.fixture
def write_results(tmp_path):
    """Write (path, outcome) pairs to one file, and return its path."""

    def write_file(format_name, *pairs, file_name="output", overwrite=False):
        paths, outcomes = zip(*pairs, strict=True)
        output_path = tmp_path / (file_name if "." in file_name else f"{file_name}.out")
        ResultDestination(
            TRANSCRIPT_FORMATS,
            format_name,
            str(output_path),
            paths,
            multiple_inputs=len(paths) > 1,
            overwrite=overwrite,
        ).write(outcomes)
        return output_path

    return write_file


def test_text_has_one_number_per_line(write_results):
    assert write_results("text", ("a.mp4", TRANSCRIPT)).read_text() == "07\n2\n"
    output_path = write_results("text", ("a", TRANSCRIPT), ("b\n", EMPTY))
    assert output_path.read_text() == "a\t07\na\t2\nb\\n\t\n"


def test_json_preserves_every_path(write_results):
    output_path = write_results("json", *((path, TRANSCRIPT) for path in SPECIAL_PATHS))
    assert [json.loads(line)["path"] for line in output_path.open()] == SPECIAL_PATHS


@pytest.mark.parametrize("format_name", ["text", "csv", "tsv"])
def test_unicode_spaces_and_joiners_are_not_escaped(write_results, format_name):
    paths = ["9.41\u202fAM.mov", "録画\u3000一.mp4", "a\xa0b.mp4", "👩\u200d💻.mp4"]
    output_path = write_results(format_name, *((path, TRANSCRIPT) for path in paths))
    assert all(path in output_path.read_text("utf-8") for path in paths)


def test_control_characters_are_escaped():
    escaped = escape_control_characters("\x1b[2J\r\n\x85\u2028\u202e\udcff")
    assert escaped == r"\x1b[2J\r\n\x85\u2028\u202e\udcff"


@pytest.mark.parametrize("format_name", ["srt", "vtt"])
def test_subtitles(write_results, format_name):
    cues = pysubs2.load(write_results(format_name, ("<b>a.mp4", TRANSCRIPT)), format_=format_name)
    assert [(cue.start, cue.end, cue.text) for cue in cues] == [
        (500, 1300, "07"),
        (3_661_020, 3_661_400, "2"),
    ]
    assert not pysubs2.load(write_results(format_name, ("a.mp4", EMPTY)), format_=format_name)


@pytest.mark.parametrize("speaker", ["R&D", "a < b", "<b>Ada</b>"])
def test_srt_shows_a_speaker_name_literally(write_results, speaker):
    transcript = dataclasses.replace(TRANSCRIPT, talker=speaker)
    cues = pysubs2.load(write_results("srt", ("a", transcript)), format_="srt")
    assert cues[0].plaintext.replace("\N{WORD JOINER}", "") == f"{speaker}: 07"


def test_vtt_escapes_markup(write_results):
    transcript = dataclasses.replace(TRANSCRIPT, talker="<b>R&D")
    assert "&lt;b&gt;R&amp;D: 07" in write_results("vtt", ("a", transcript)).read_text()


@pytest.mark.parametrize("transcript", [TRANSCRIPT, EMPTY])
def test_textgrid(write_results, transcript):
    grid = textgrid.openTextgrid(write_results("textgrid", ("a", transcript)), False, "error")
    words, numbers = (list(map(tuple, tier.entries)) for tier in grid.tiers)
    assert words == [(word.start, word.end, word.word) for word in transcript.words]
    assert numbers == [(number.start, number.end, number.digits) for number in transcript.segments]
    assert grid.maxTimestamp == transcript.duration


def test_ctm_has_six_fields_for_any_path(write_results):
    paths = [*SPECIAL_PATHS, "a\u3000b.wav"]
    output_path = write_results("ctm", *((path, TRANSCRIPT) for path in paths))
    lines = output_path.read_text().splitlines()
    assert len(lines) == 3 * len(paths)
    first_word_fields = {tuple(line.split()[1:]) for line in lines[::3]}
    assert first_word_fields == {("1", "0.50", "0.40", "oh", "0.800")}


def test_ctm_gives_each_recording_its_own_id(write_results):
    expected_ids = {
        "s1/take.wav": "s1_take",
        "s2/take.wav": "s2_take",
        "s2/take.mp4": "s2_take_2",
        "s1/a b.wav": "s1_a_b",
        "s1/a_b.wav": "s1_a_b_2",
        "s1/v1.2.wav": "v1.2",
    }
    output_path = write_results("ctm", *((path, TRANSCRIPT) for path in expected_ids))
    lines = output_path.read_text().splitlines()
    assert [line.split()[0] for line in lines[::3]] == list(expected_ids.values())


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs NIST's sclite: apt install sctk")
def test_sclite_scores_the_ctm(write_results, tmp_path):
    reference_path = tmp_path / "reference.stm"
    reference_path.write_text("my_clip 1 ada 0 3662 oh six two\n")
    hypothesis_path = write_results("ctm", ("x/my clip.mp4", TRANSCRIPT))
    command = ["sctk", "sclite", "-r", reference_path, "stm", "-h", hypothesis_path, "ctm"]
    report = subprocess.check_output([*command, "-o", "pralign", "stdout"], text=True)
    assert "(#C #S #D #I) 2 1 0 0" in report


@pytest.mark.parametrize(("format_name", "dialect"), [("csv", "excel"), ("tsv", "excel-tab")])
def test_tables(write_results, format_name, dialect):
    pairs = [("a", TRANSCRIPT), ("b", FAILURE), *((path, EMPTY) for path in SPECIAL_PATHS)]
    with write_results(format_name, *pairs).open(newline="") as file:
        rows = list(csv.DictReader(file, dialect=dialect))
    assert list(rows[0].values()) == ["a", "oh", "0", "0.5", "0.9", "0.8", ""]
    assert (rows[3]["path"], rows[3]["error"]) == ("b", "no such file")
    assert len(rows) == 4 + len(SPECIAL_PATHS)
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in rows for cell in row.values())


def test_the_digit_column_concatenates_to_the_written_number(write_results):
    words = [
        Word(word, time, time + 1, 1) for time, word in enumerate(["bay", "fifty", "six", "two"])
    ]
    segments = Segment("56", 0, 3, 1, "bay fifty six"), Segment("2", 3, 4, 1, "two")
    transcript = dataclasses.replace(
        TRANSCRIPT, words=words, segments=segments, vocabulary="sentence"
    )
    rows = csv.DictReader(write_results("csv", ("a", transcript)).read_text().splitlines())
    assert [row["digit"] for row in rows] == ["", "56", "", "2"]
    assert write_results("text", ("a", transcript)).read_text() == "bay fifty six\ntwo\n"


def test_the_live_line_separates_numbers_and_marks_warnings():
    words = Word("fifty", 0, 1, 1), Word("six", 1, 2, 1)
    warning = ResultWarning("low_confidence", "the number may be wrong")
    events = [
        Event("final", "fifty six", "56", words, SEGMENTS[:1]),
        Event("final", "oh seven", "07", WORDS[:2]),
        Event("final", "", "", (), SEGMENTS[:1], (warning,)),
    ]
    write_live_line(events, terminal := io.StringIO())
    assert terminal.getvalue().endswith("\x1b[K56 07?\n")


@pytest.mark.parametrize("format_name", MULTI_INPUT_FORMATS)
def test_relabeled_rows_equal_newly_formatted_rows(format_name):
    output_format = get_output_format(TRANSCRIPT_FORMATS, format_name, multiple_inputs=True)
    for old_label, new_label in zip(SPECIAL_PATHS, reversed(SPECIAL_PATHS), strict=True):
        rows = output_format.format_result(old_label, TRANSCRIPT)
        expected_rows = output_format.format_result(new_label, TRANSCRIPT)
        assert relabel_rows(output_format.suffix, rows, old_label, new_label) == expected_rows


@pytest.mark.parametrize(
    ("suffix", "format_name"),
    [
        *((f".{name}", name) for name in ("json", "srt", "vtt", "ctm", "csv", "tsv")),
        (".JSONL", "json"),
        (".TextGrid", "textgrid"),
        (".log", "text"),
    ],
)
def test_the_suffix_selects_the_format(write_results, suffix, format_name):
    inferred_path = write_results(None, ("a", TRANSCRIPT), file_name=f"inferred{suffix}")
    assert inferred_path.read_text() == write_results(format_name, ("a", TRANSCRIPT)).read_text()


def test_an_explicit_format_overrides_the_suffix(write_results):
    assert write_results("text", ("a", TRANSCRIPT), file_name="a.json").read_text() == "07\n2\n"


def test_a_suffix_that_the_command_cannot_write_is_refused():
    with pytest.raises(UsageError, match=r"cannot write \.srt"):
        ResultDestination(VERDICT_FORMATS, None, "a.srt", ["a.mp4"], multiple_inputs=False)


@pytest.mark.parametrize("format_name", TRANSCRIPT_FORMATS)
@pytest.mark.parametrize("outcome", [FAILURE, TRUNCATED])
def test_a_bad_input_does_not_replace_its_complete_result(write_results, format_name, outcome):
    content = write_results(format_name, ("a.mp4", TRANSCRIPT)).read_text()
    assert write_results(format_name, ("a.mp4", outcome)).read_text() == content


@pytest.mark.parametrize("format_name", MULTI_INPUT_FORMATS)
@pytest.mark.parametrize("outcome", [FAILURE, TRUNCATED])
def test_a_batch_that_would_lose_a_result_goes_to_stdout(
    write_results, capsys, format_name, outcome
):
    content = write_results(format_name, ("a.mp4", TRANSCRIPT), ("b.mp4", TRANSCRIPT)).read_text()
    pairs = ("../x/a.mp4", outcome), ("../x/b.mp4", TRANSCRIPT)
    assert write_results(format_name, *pairs).read_text() == content
    stdout = capsys.readouterr().out
    assert write_results(format_name, *pairs, overwrite=True).read_text() == stdout != content


@pytest.mark.parametrize("format_name", MULTI_INPUT_FORMATS)
@pytest.mark.parametrize("outcome", [FAILURE, TRUNCATED])
def test_an_input_that_was_always_bad_does_not_block_an_update(write_results, format_name, outcome):
    write_results(format_name, ("a.mp4", outcome), ("b.mp4", TRANSCRIPT))
    output_path = write_results(format_name, ("a.mp4", outcome), ("added.mp4", TRANSCRIPT))
    assert "added" in output_path.read_text()
