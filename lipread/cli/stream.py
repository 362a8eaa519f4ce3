"""The `stream` command."""

import signal
import sys
from typing import Annotated

import typer

import lipread
from lipread.cli.options import (
    VISEME_SET_NAMES,
    EndpointTimeout,
    Face,
    Grammar,
    Length,
    MaxLength,
    MinConfidence,
    MinLength,
    Mode,
    ModelPath,
    MouthWidth,
    ProfilePath,
    create_flag,
    create_option,
)
from lipread.core.errors import UsageError


def stream(
    source: Annotated[
        str, typer.Argument(help="camera, a stream URL, or - for standard input.")
    ] = "camera",
    mode: Mode = "auto",
    grammar: Grammar = "digits",
    length: Length = None,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    endpoint_timeout: EndpointTimeout = None,
    min_confidence: MinConfidence = None,
    visemes: Annotated[
        str | None,
        create_option("Print this set's visemes, not words.", VISEME_SET_NAMES),
    ] = None,
    output_fps: Annotated[float, create_option("The frame rate of the visemes.", "N")] = 25,
    camera: Annotated[str | None, create_option("A camera from --list.", "NAME")] = None,
    microphone: Annotated[str | None, create_option("A microphone from --list.", "NAME")] = None,
    list_devices: Annotated[
        bool, create_flag("--list", "List cameras and microphones, and exit.")
    ] = False,
    format: Annotated[
        str | None, create_option("By default text on a terminal, else json.", "text|json")
    ] = None,
    face: Face = None,
    mouth_width: MouthWidth = None,
    audio_track: Annotated[int | None, create_option("Use the Nth audio track.", "N")] = None,
    audio_channel: Annotated[int | None, create_option("Use the Nth audio channel.", "N")] = None,
    profile: ProfilePath = None,
    model: ModelPath = None,
) -> None:
    """Transcribe a live source, printing events as words are recognized. Ctrl-C ends it."""
    from lipread.inference.online import run_online
    from lipread.inference.options import DecodingOptions, InputOptions
    from lipread.media.capture import LiveCapture, create_device_source, create_url_source
    from lipread.text.visemes import get_viseme_set
    from lipread.writers.events import write_event_lines, write_live_line, write_viseme_lines

    if list_devices:
        _print_devices()
        return
    options = InputOptions(
        mode=mode,
        face=face,
        mouth_width=mouth_width,
        audio_track=audio_track,
        audio_channel=audio_channel,
        profile=profile,
    )
    decoding_options = DecodingOptions(
        grammar=grammar,
        length=length,
        min_length=min_length,
        max_length=max_length,
        endpoint_timeout=endpoint_timeout,
        min_confidence=min_confidence,
    )
    if format not in (None, "text", "json"):
        raise UsageError(f"format must be text or json, got {format!r}")
    if visemes and (decoding_options != DecodingOptions() or format == "text"):
        raise UsageError("--visemes prints json, and takes no grammar, length or other word option")
    if source == "camera":
        sources = [create_device_source("camera", camera)] if options.reads_lips else []
        sources += [create_device_source("microphone", microphone)] if options.reads_audio else []
    else:
        sources = [create_url_source(source)]

    def start_capture() -> LiveCapture:
        capture = LiveCapture(
            sources,
            video=options.reads_lips,
            audio=options.reads_audio,
            audio_track=audio_track,
            audio_channel=audio_channel,
        )
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: capture.stop())
        return capture

    if visemes:
        viseme_stream = lipread.load_model(model).create_viseme_stream(options, visemes, output_fps)
        frames = run_online(start_capture(), viseme_stream)
        write_viseme_lines(frames, get_viseme_set(visemes).shapes, sys.stdout)
        return
    word_stream = lipread.load_model(model).create_word_stream(options, decoding_options)
    is_interactive = format == "text" or (not format and sys.stdout.isatty())
    write_events = write_live_line if is_interactive else write_event_lines
    write_events(run_online(start_capture(), word_stream), sys.stdout)


def _print_devices() -> None:
    from lipread.media.capture import list_devices

    for kind in ("camera", "microphone"):
        devices = list_devices(kind)
        for name, description in devices.items():
            print(f"{kind}\t{name}\t{description}", flush=True)
        if not devices:
            print(f"no {kind} was found", file=sys.stderr)
