"""Output formats of a verdict."""

from lipread.core.results import Verdict
from lipread.writers.escaping import escape_control_characters
from lipread.writers.formats import JSON_FORMAT, OutputFormat


def _format_verdict(_path: str, verdict: Verdict) -> str:
    values = {"lips": verdict.lips, "audio": verdict.audio, "offset": verdict.offset}
    fields = [f"{name} {value:.2f}" for name, value in values.items() if value is not None]
    if not verdict.match:
        fields.append(f"recognized {verdict.recognized_digits or 'none'}")
        fields.append(",".join(verdict.rejection_reasons))
    return "\t".join(["match" if verdict.match else "no match", *fields]) + "\n"


def _format_verdict_with_path(path: str, verdict: Verdict) -> str:
    return f"{escape_control_characters(path)}\t{_format_verdict(path, verdict)}"


VERDICT_FORMATS: dict[str, OutputFormat[Verdict]] = {
    "text": OutputFormat(
        ".txt", _format_verdict, multi_input_format=OutputFormat(".txt", _format_verdict_with_path)
    ),
    "json": JSON_FORMAT,
}
