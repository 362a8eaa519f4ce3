"""Writers for stream events."""

import json
import shutil
from collections.abc import Iterable, Sequence
from typing import TextIO

from lipread.core.results import Event, VisemeFrame
from lipread.text.lexicon import DIGITS, REPEAT_COUNTS
from lipread.text.numbers import CONJUNCTION, NUMERIC_WORDS
from lipread.writers.escaping import escape_control_characters

_NUMBER_VOCABULARY = NUMERIC_WORDS | {CONJUNCTION, *REPEAT_COUNTS}
_CLEAR_LINE = "\r\x1b[K"
_DIM = "\x1b[2m"
_RESET_STYLE = "\x1b[0m"


def write_event_lines(events: Iterable[Event], output: TextIO) -> None:
    """Write each event as a line of JSON, and flush it."""
    for event in events:
        print(json.dumps(event.to_dict()), file=output, flush=True)


def write_viseme_lines(
    frames: Iterable[VisemeFrame], shapes: Sequence[str], output: TextIO
) -> None:
    """Write each frame's shape and blend weights as a line of JSON, and flush it."""
    for frame in frames:
        weights = dict(zip(shapes, frame.weights, strict=True))
        fields = {"event": "viseme", **frame.to_dict(), "weights": weights}
        print(json.dumps(fields), file=output, flush=True)


def write_live_line(events: Iterable[Event], terminal: TextIO) -> None:
    """Redraw one terminal line: the final words, followed by the dimmed partial hypothesis."""
    final_text = ""
    try:
        for event in events:
            text = _format_live_text(event)
            partial_text = text if event.event == "partial" else ""
            if event.event != "partial":
                final_text += text
            terminal.write(f"{_CLEAR_LINE}{final_text}{_DIM}{partial_text}{_RESET_STYLE}")
            if len(final_text) > shutil.get_terminal_size().columns // 2 and not partial_text:
                terminal.write("\n")
                final_text = ""
            terminal.flush()
    finally:
        terminal.write(f"{_CLEAR_LINE}{final_text.rstrip()}\n")


def _format_live_text(event: Event) -> str:
    """Show numbers as numerals, a space after each one, and "?" after one with a warning."""
    words = [word.word for word in event.words]
    if event.digits and _NUMBER_VOCABULARY.issuperset(words):
        text = event.digits
    else:
        text = "".join(DIGITS.get(word) or f" {escape_control_characters(word)} " for word in words)
    if event.warnings:
        return f"{text}? "
    return f"{text} " if event.segments else text
