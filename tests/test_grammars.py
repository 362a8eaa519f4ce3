"""Grammar files."""

import pytest
from decoder_fixtures import (
    BUILDER,
    make_frames,
    make_scores,
    search_words,
    stream_frames,
    transcribe_words,
)
from stub_encoder import write_digits_wav

import lipread
from lipread.decoding.grammar_parser import read_grammar_file
from lipread.text.dictionary import get_pronunciations

COMMANDS = (
    'sentences = ["<command> <digit>{3}", "cancel please?"]\nslots.command = ["dial", "page"]'
)


@pytest.fixture
def write_grammar(tmp_path):
    def write_file(text, **encoding_options):
        (path := tmp_path / "grammar.toml").write_text(text, **encoding_options)
        return path

    return write_file


@pytest.mark.parametrize(
    ("sentence", "text", "is_accepted"),
    [
        ("<do> <digit>{3}", "set one two six", True),
        ("<do> <digit>{3}", "place red one two six", True),
        ("<do> <digit>{3}", "set one two", False),
        ("<digit>{1, 3} please?", "one two please", True),
        ("<digit>{1,3} please?", "six", True),
        ("<digit>{1,3} please?", "one two six nine", False),
        ("<do>+ now", "set place red set now", True),
        ("<do>+ now", "now", False),
        ("blue* green* now", "blue blue green now", True),
        ("blue* green* now", "green blue now", False),
        ("blue? green? now", "green now", True),
        ("set <number> now", "set two forty one now", True),
        ("set <number> now", "set now", False),
    ],
)
def test_graph_accepts_exactly_the_sentences(write_grammar, sentence, text, is_accepted):
    path = write_grammar(f'sentences = ["{sentence}"]\nslots.do = ["Set", "place red"]')
    graph = read_grammar_file(path, BUILDER).graph
    hypotheses = search_words(graph, make_scores(9, *text.split(), 9))
    assert ([hypothesis.word for hypothesis in hypotheses] == text.split()) == is_accepted


def test_number_slot_gives_written_digits(write_grammar):
    path = write_grammar('sentences = ["bay <number> shelf <number>"]')
    transcript = transcribe_words("bay four hundred and twelve shelf twenty one", grammar=path)
    assert (transcript.digits, transcript.warnings) == ("41221", ())
    assert transcript.text == "bay four hundred and twelve shelf twenty one"


def test_own_slot_replaces_the_built_in_one(write_grammar):
    path = write_grammar('sentences = ["<number>"]\nslots.number = ["first", "second"]')
    assert transcribe_words("second", grammar=path).text == "second"


def test_homophone_of_a_digit_matches_the_digit_units(write_grammar):
    path = write_grammar('sentences = ["go to <digit>"]')
    transcript = transcribe_words("go two six", grammar=path)
    assert (transcript.text, transcript.digits, transcript.warnings) == ("go to six", "6", ())


@pytest.mark.parametrize("text", ["seven one five", "dial seven one", "page one two three four"])
def test_grammar_does_not_invent_or_drop_words(write_grammar, text):
    transcript = transcribe_words(text, grammar=write_grammar(COMMANDS))
    assert (transcript.text, transcript.warning_codes) == ("", ("grammar_mismatch",))


def test_stream_gives_one_segment_per_sentence(write_grammar):
    sentences = ["dial seven one five", "cancel please", "page one two three", "cancel"]
    items = [item for sentence in sentences for item in (*sentence.split(), 40)]
    transcript, timed_events = stream_frames(
        make_frames(10, *items, 60), grammar=write_grammar(COMMANDS)
    )
    assert [segment.text for segment in transcript.segments] == sentences
    delays = [time - segment.end for time, event in timed_events for segment in event.segments]
    assert max(delays[:3]) < 0.6
    assert 1.5 <= delays[3] < 1.7  # "please" could still have followed


def test_command_reads_a_grammar_file(run_cli, write_grammar, stub_model_path, tmp_path):
    text = 'sentences = ["<do> <digit>{3}"]\n[slots]\ndo = ["dial", "fohr", "message"]\n'
    path = write_grammar(
        f'{text}[pronunciations]\nfohr = "F AO R"', encoding="utf-8-sig", newline="\r\n"
    )
    clip = write_digits_wav(tmp_path / "clip.wav", "4715  4222")
    arguments = "transcribe", clip, "--grammar", path, "--model", stub_model_path
    assert run_cli(*arguments)[:2] == (0, "fohr seven one five\nfohr two two two\n")
    assert run_cli(*arguments, "--out", path)[0] == 2
    silence = write_digits_wav(tmp_path / "silence.wav", "   ")
    assert lipread.transcribe(silence, grammar=path, model=stub_model_path).words == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('sentence = ["one"]', "sentence: unknown key"),
        ('sentences = ["<nope>"]', "no slot named 'nope'"),
        ('sentences = ["<digit>{3"]', "is not a word"),
        ('sentences = ["<digit>{3,2}"]', "maximum count"),
        ('sentences = ["<digit>{9999}"]', "exceeds the limit"),
        ('sentences = ["<number>{100}"]', "exceeds the limit"),
        ('sentences = ["<a>"]\nslots.a = []', "slots.a"),
        ('sentences = [" "]', "empty"),
        ('sentences = ["zzyzzq"]', "[pronunciations] zzyzzq ="),
    ],
)
def test_grammar_error_names_its_cause(write_grammar, text, cause):
    with pytest.raises(lipread.UsageError) as error_info:
        read_grammar_file(write_grammar(text), BUILDER)
    assert cause in str(error_info.value)


def test_packaged_dictionary_gives_all_variants():
    lexicon = get_pronunciations(["tomato", "café"], {}, "")
    assert lexicon["tomato"] == [tuple(f"T AH M {vowel} T OW".split()) for vowel in ("EY", "AA")]
    assert lexicon["café"][0][0] == "K"
