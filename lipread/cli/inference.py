"""The commands that run the model on files."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import lipread
from lipread.cli.options import (
    VISEME_SET_NAMES,
    AudioChannel,
    AudioTrack,
    EndpointTimeout,
    Face,
    FrameRate,
    Grammar,
    Inputs,
    JobCount,
    Length,
    MaxLength,
    MinConfidence,
    MinLength,
    Mode,
    ModelPath,
    MouthWidth,
    Output,
    Overwrite,
    ProfilePath,
    Pronunciations,
    SingleInput,
    create_format_option,
    create_option,
    parse_pronunciations,
)
from lipread.core.errors import UsageError

if TYPE_CHECKING:
    from lipread.decoding.forced_alignment import ForcedAligner


def demo(model: ModelPath = None) -> None:
    """Transcribe the bundled synthetic clip from lips, from noisy audio, and from both."""
    from lipread.tasks.demo import DEMO_CLIP_PATH, DEMO_DIGITS, run_demo
    from lipread.writers.destination import write_stdout

    transcripts = run_demo(lipread.load_model(model))
    write_stdout(
        "This clip is synthetic: an average of many faces, with a synthetic voice, "
        f"says {DEMO_DIGITS}.\n"
        f"It shows that lipread works, not how well. The clip is {DEMO_CLIP_PATH}\n\n"
    )
    for name, transcript in transcripts.items():
        words = ", ".join(f"{word.word} {word.confidence:.2f}" for word in transcript.words)
        write_stdout(f"{name:<24}{transcript.digits or '-':<8}{words}\n")


def transcribe(
    inputs: Inputs,
    mode: Mode = "auto",
    grammar: Grammar = "digits",
    length: Length = None,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    endpoint_timeout: EndpointTimeout = None,
    min_confidence: MinConfidence = None,
    format: Annotated[
        str | None, create_format_option("text|json|srt|vtt|ctm|textgrid|csv|tsv")
    ] = None,
    out: Output = None,
    overwrite: Overwrite = False,
    alternatives: Annotated[int | None, create_option("List the N best hypotheses.", "N")] = None,
    plot: Annotated[Path | None, create_option("Plot the clip's timeline.", "FILE.png")] = None,
    overlay: Annotated[
        Path | None,
        create_option("Write the video with the mouth ROI, its flow and captions.", "FILE.mp4"),
    ] = None,
    face: Face = None,
    mouth_width: MouthWidth = None,
    frame_rate: FrameRate = None,
    audio_track: AudioTrack = None,
    audio_channel: AudioChannel = None,
    profile: ProfilePath = None,
    gallery: Annotated[
        Path | None,
        create_option("Identify the speaker; --profile can then be a directory.", "FILE"),
    ] = None,
    model: ModelPath = None,
    jobs: JobCount = None,
) -> None:
    """Transcribe the digits in files or directories."""
    from lipread.cli.batch import ClipTask, CommandBatch
    from lipread.inference.options import DecodingOptions, InputOptions
    from lipread.tasks.transcribe import transcribe_clip
    from lipread.writers import transcripts

    input_options = InputOptions(
        mode=mode,
        face=face,
        mouth_width=mouth_width,
        frame_rate=frame_rate,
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
        alternatives=alternatives,
    )
    protected_paths = [decoding_options.grammar_path, plot, overlay]
    task: ClipTask = functools.partial(transcribe_clip, decoding_options=decoding_options)
    if plot or overlay:
        from lipread.visualization.transcription import VisualizingTranscriber

        task = VisualizingTranscriber(
            plot,
            overlay,
            inputs,
            input_options,
            decoding_options,
            [model, out, gallery],
            overwrite=overwrite,
        )
    if gallery:
        from lipread.face_analysis.speaker_identification import IdentifyingTranscriber

        task = transcriber = IdentifyingTranscriber(gallery, input_options, task)
        input_options = transcriber.options
        protected_paths += transcriber.input_paths
    batch = CommandBatch(
        inputs,
        input_options,
        model,
        formats=transcripts.SPEAKER_TRANSCRIPT_FORMATS
        if gallery
        else transcripts.TRANSCRIPT_FORMATS,
        format_name=format,
        output=out,
        overwrite=overwrite,
        protected_paths=protected_paths,
    )
    transcripts.check_alternatives_format(batch.destination.format_name, alternatives)
    # A bad grammar is one error, not a failure of every input.
    lipread.load_model(model).create_word_decoder(input_options, decoding_options)
    batch.run(task, jobs)


def visemes(
    inputs: Inputs,
    set: Annotated[str, create_option("The viseme set or rig.", VISEME_SET_NAMES)] = "oculus",
    output_fps: Annotated[float, create_option("The frame rate of the blend weights.", "N")] = 25,
    text: Annotated[str | None, create_option("A known script that guides the shapes.")] = None,
    say: Pronunciations = None,
    mode: Mode = "auto",
    format: Annotated[str | None, create_format_option("text|tsv|json|xml|dat|csv")] = None,
    dat_rate: Annotated[
        float, create_option("The frame rate of the dat format.", "FPS", minimum=10, maximum=100)
    ] = 24,
    out: Output = None,
    overwrite: Overwrite = False,
    face: Face = None,
    mouth_width: MouthWidth = None,
    frame_rate: FrameRate = None,
    audio_track: AudioTrack = None,
    audio_channel: AudioChannel = None,
    profile: ProfilePath = None,
    model: ModelPath = None,
    jobs: JobCount = None,
) -> None:
    """Decode timed mouth shapes for animation."""
    from lipread.cli.batch import CommandBatch
    from lipread.inference.options import InputOptions
    from lipread.inference.viseme_decoder import validate_output_fps
    from lipread.tasks.visemes import decode_visemes
    from lipread.text.visemes import get_viseme_set
    from lipread.writers.visemes import get_viseme_formats

    options = InputOptions(
        mode=mode,
        face=face,
        mouth_width=mouth_width,
        frame_rate=frame_rate,
        audio_track=audio_track,
        audio_channel=audio_channel,
        profile=profile,
    )
    if say and text is None:
        raise UsageError("--say needs --text")
    task = functools.partial(
        decode_visemes,
        set_name=get_viseme_set(set).name,
        output_fps=validate_output_fps(output_fps),
        aligner=None if text is None else _create_aligner(text, say),
    )
    CommandBatch(
        inputs,
        options,
        model,
        formats=get_viseme_formats(dat_rate),
        format_name=format,
        output=out,
        overwrite=overwrite,
    ).run(task, jobs)


def align(
    clip: SingleInput,
    text: Annotated[str, typer.Argument(help="The English transcript of the clip.")],
    say: Pronunciations = None,
    set: Annotated[str, create_option("The viseme set.", VISEME_SET_NAMES)] = "oculus",
    mode: Mode = "auto",
    format: Annotated[str | None, create_format_option("text|json|textgrid|csv|tsv")] = None,
    out: Output = None,
    overwrite: Overwrite = False,
    face: Face = None,
    mouth_width: MouthWidth = None,
    frame_rate: FrameRate = None,
    audio_track: AudioTrack = None,
    audio_channel: AudioChannel = None,
    profile: ProfilePath = None,
    model: ModelPath = None,
) -> None:
    """Align the words, phones and visemes of a known text."""
    from lipread.cli.batch import CommandBatch
    from lipread.inference.options import InputOptions
    from lipread.tasks.align import align_clip
    from lipread.text.visemes import get_viseme_set
    from lipread.writers.alignment import ALIGNMENT_FORMATS

    options = InputOptions(
        mode=mode,
        face=face,
        mouth_width=mouth_width,
        frame_rate=frame_rate,
        audio_track=audio_track,
        audio_channel=audio_channel,
        profile=profile,
    )
    aligner = _create_aligner(text, say)
    task = functools.partial(align_clip, aligner=aligner, set_name=get_viseme_set(set).name)
    CommandBatch(
        clip,
        options,
        model,
        formats=ALIGNMENT_FORMATS,
        format_name=format,
        output=out,
        overwrite=overwrite,
    ).run(task)


def _create_aligner(text: str, assignments: list[str] | None) -> "ForcedAligner":
    from lipread.decoding.forced_alignment import ForcedAligner
    from lipread.text.dictionary import format_pronunciation_hint

    hint = format_pronunciation_hint('--say "{}=PHONES"')
    return ForcedAligner(text, parse_pronunciations(assignments), hint)


def verify(
    clip: SingleInput,
    digits: Annotated[str, typer.Argument(help="The challenge, such as 471903.")],
    threshold: Annotated[
        float, create_option("The score that each modality must reach.", "0..1")
    ] = 0.5,
    mode: Annotated[
        str, create_option("Auto, or fused, requires both voice and lips.", "auto|fused|lips|audio")
    ] = "auto",
    format: Annotated[str | None, create_format_option("text|json")] = None,
    out: Output = None,
    overwrite: Overwrite = False,
    face: Annotated[
        int | None, create_option("Use the Nth face from the left; required with several.", "N")
    ] = None,
    mouth_width: MouthWidth = None,
    frame_rate: FrameRate = None,
    audio_track: AudioTrack = None,
    audio_channel: AudioChannel = None,
    profile: ProfilePath = None,
    model: ModelPath = None,
) -> None:
    """Check that the face says these digits. The exit status is 3 if it does not."""
    from lipread.cli.batch import CommandBatch
    from lipread.inference.options import InputOptions
    from lipread.tasks.verify import Challenge, verify_clip
    from lipread.writers.verification import VERDICT_FORMATS

    options = InputOptions(
        mode=mode,
        face=face,
        mouth_width=mouth_width,
        frame_rate=frame_rate,
        audio_track=audio_track,
        audio_channel=audio_channel,
        profile=profile,
    )
    task = functools.partial(verify_clip, challenge=Challenge(digits, threshold))
    CommandBatch(
        clip,
        options,
        model,
        formats=VERDICT_FORMATS,
        format_name=format,
        output=out,
        overwrite=overwrite,
    ).run(task)


def enhance(
    clip: SingleInput,
    out: Annotated[Path, create_option("mp4, mov, mkv, webm, flv; or wav, flac, m4a.", "FILE")],
    overwrite: Overwrite = False,
    mode: Annotated[str, create_option("Audio ignores the lips.", "auto|fused|audio")] = "auto",
    reduction: Annotated[float, create_option("The maximum noise attenuation.", "DB")] = 30,
    face: Face = None,
    mouth_width: MouthWidth = None,
    audio_track: AudioTrack = None,
    audio_channel: AudioChannel = None,
    enhancer: Annotated[
        Path | None, create_option("An enhancer file, not the default one.", "FILE")
    ] = None,
    model: ModelPath = None,
) -> None:
    """Suppress everything but the visible speaker's voice, guided by their lips."""
    from lipread.cli.batch import log_warnings

    enhancement = lipread.enhance(
        clip,
        out,
        mode=mode,
        reduction=reduction,
        face=face,
        mouth_width=mouth_width,
        audio_track=audio_track,
        audio_channel=audio_channel,
        enhancer=enhancer,
        model=model,
        overwrite=overwrite,
    )
    log_warnings(enhancement.warnings)
    raise typer.Exit(int(not enhancement.complete))
