"""Output formats of visemes: the four of Rhubarb Lip Sync, and a table of blend weights."""

import functools
import json
import os
from typing import Any
from xml.sax.saxutils import escape

from lipread.core.results import Visemes
from lipread.core.types import Seconds
from lipread.text.visemes import get_viseme_set
from lipread.writers.escaping import escape_control_characters
from lipread.writers.formats import OutputFormat, format_json_line, format_table_rows

DEFAULT_DAT_RATE = 24  # frames per second, Rhubarb's default


def get_viseme_formats(
    dat_rate: float = DEFAULT_DAT_RATE, *, resolve_paths: bool = True
) -> dict[str, OutputFormat[Visemes]]:
    """Return the formats by name. With `resolve_paths`, soundFile is absolute, as in Rhubarb."""
    create_format = functools.partial(OutputFormat[Visemes], supports_multiple_inputs=False)
    format_json = functools.partial(_format_json, resolve_paths)
    return {
        "text": create_format(".txt", _format_tsv),
        "tsv": create_format(".tsv", _format_tsv),
        "json": OutputFormat(".json", format_json, format_json_line),
        "xml": create_format(".xml", functools.partial(_format_xml, resolve_paths)),
        "dat": create_format(".dat", functools.partial(_format_dat, dat_rate)),
        "csv": create_format(".csv", _format_weights),
    }


def serialize_visemes(path: str, result: Visemes, *, resolve_path: bool = False) -> dict[str, Any]:
    fields = result.to_dict()
    fields["metadata"]["soundFile"] = os.path.abspath(path) if resolve_path else path
    return {"path": path, **fields}


def _get_final_cue(result: Visemes) -> tuple[Seconds, str]:
    """Return the end time and the rest viseme, with which Rhubarb's formats end."""
    return result.cues[-1].end if result.cues else 0.0, get_viseme_set(result.set).visemes[0]


def _format_json(resolve_path: bool, path: str, result: Visemes) -> str:
    return json.dumps(serialize_visemes(path, result, resolve_path=resolve_path)) + "\n"


def _format_tsv(path: str, result: Visemes) -> str:
    if get_viseme_set(result.set).is_rig:
        return _format_weights(path, result, "\t")
    rows = [*((cue.start, cue.value) for cue in result.cues), _get_final_cue(result)]
    return "".join(f"{time:.2f}\t{viseme}\n" for time, viseme in rows)


def _format_xml(resolve_path: bool, path: str, result: Visemes) -> str:
    sound_file = escape_control_characters(os.path.abspath(path) if resolve_path else path)
    end_time, _ = _get_final_cue(result)
    cues = "".join(
        f'    <mouthCue start="{cue.start:.2f}" end="{cue.end:.2f}">{cue.value}</mouthCue>\n'
        for cue in result.cues
    )
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<rhubarbResult>\n  <metadata>\n'
        f"    <soundFile>{escape(sound_file)}</soundFile>\n"
        f"    <duration>{end_time:.2f}</duration>\n  </metadata>\n"
        f"  <mouthCues>\n{cues}  </mouthCues>\n</rhubarbResult>\n"
    )


def _format_dat(frame_rate: float, _path: str, result: Visemes) -> str:
    """Format Moho switch data: frames are numbered from 1, and each has at most one shape."""

    def get_frame_number(time: Seconds) -> int:
        return 1 + int(frame_rate * time + 1e-6)

    switches: dict[int, str] = {}
    for cue in result.cues:
        switches.setdefault(get_frame_number(cue.start), cue.value)
    end_time, rest_viseme = _get_final_cue(result)
    switches[max(get_frame_number(end_time), 1 + max(switches, default=0))] = rest_viseme
    return "MohoSwitch1\n" + "".join(f"{frame} {viseme}\n" for frame, viseme in switches.items())


def _format_weights(_path: str, result: Visemes, delimiter: str = ",") -> str:
    rows = [
        (frame.time, frame.value, int(frame.speaking), *frame.weights) for frame in result.frames
    ]
    return format_table_rows([("time", "shape", "speaking", *result.shapes), *rows], delimiter)
