"""Every ordinary encoding of a recording gives the clean clip's digits, at a player's times."""

import functools
import os
import re
from dataclasses import replace
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from media_fixtures import Recording, assert_same_words, place_on_canvas, write_audio_tracks
from stub_encoder import MOUTH_WIDTH, synthesize_digits, synthesize_recording, write_digits_wav

import lipread
from lipread.media.reader import read_audio
from lipread.tasks.demo import DEMO_CLIP_PATH


@pytest.fixture(scope="module", params=["demo", "real"])
def baseline(request, pinned_model_path):
    """A clean recording, a function to transcribe its variants, and its transcripts by mode."""
    if request.param == "demo":
        path, options = DEMO_CLIP_PATH, {}
    else:
        path = request.getfixturevalue("data_directory") / "grid" / "s1" / "bbaf2n.mp4"
        options = {"grammar": "grid"}
    transcribe = functools.partial(lipread.transcribe, model=pinned_model_path, **options)
    expected = {mode: transcribe(path, mode=mode) for mode in ("lips", "auto", "audio")}
    return Recording.read(path), transcribe, expected


def drop_frames(recording):
    return recording.resample_frames(recording.times[np.arange(len(recording.times)) % 5 != 3])


def repeat_frames(recording):
    frames = [frame for frame in recording.convert_frame_rate(15).frames for _ in range(2)]
    return replace(recording, frames=frames, times=np.arange(len(frames)) / 30)


def vary_frame_rate(recording):
    times = np.cumsum(np.random.default_rng(0).uniform(0.015, 0.07, 200)) - 0.015
    return recording.resample_frames(np.append(0, times[times < recording.duration]))


def interlace_frames(recording):
    fields = recording.convert_frame_rate(50).frames
    frames = [top_field.copy() for top_field in fields[::2]]
    for frame, bottom_field in zip(frames, fields[1::2], strict=False):
        frame[1::2] = bottom_field[1::2]
    return replace(recording, frames=frames, times=np.arange(len(frames)) / 25)


def set_wide_pixels(stream):
    stream.cctx.sample_aspect_ratio = Fraction(2)


def set_hdr_colors(stream):
    stream.cctx.color_primaries, stream.cctx.color_trc, stream.cctx.colorspace = 9, 18, 9


def set_constant_luminance_matrix(stream):
    stream.cctx.colorspace = 10


def write_with_size_change(recording, directory):
    middle = len(recording.frames) // 2
    first = replace(recording, frames=recording.frames[:middle], times=recording.times[:middle])
    second = replace(recording, frames=recording.frames[middle:], times=recording.times[middle:])
    second = second.map_frames(lambda image: cv2.resize(image, None, fx=2, fy=2))
    options = {"mpegts_copyts": "1", "start": 2, "mpegts_flags": "initial_discontinuity"}
    parts = (
        first.write(directory / "1.ts", audio_spans=[(0, middle / 25)], **options),
        second.write(directory / "2.ts", audio_spans=[(middle / 25, None)], **options),
    )
    (directory / "a.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    return directory / "a.ts"


def create_writer(transform=lambda recording: recording, name="a.mp4", **options):
    """Return a function that writes a transformed recording into a directory."""
    return lambda recording, directory: transform(recording).write(directory / name, **options)


def create_frame_writer(transform, **options):
    return create_writer(lambda recording: recording.map_frames(transform), **options)


def create_audio_writer(transform, **options):
    return create_writer(lambda recording: recording.map_audio(transform), **options)


def create_canvas_writer(size, **placement):
    return create_frame_writer(lambda image: place_on_canvas(image, size, **placement))


def create_rotation_writer(degrees, *, mirror=False):
    """The frames are stored transformed, with a display matrix that restores them."""
    return create_frame_writer(
        lambda image: np.rot90(image[:, ::-1] if mirror else image, -degrees // 90),
        configure_stream=lambda stream: stream.set_display_rotation(degrees, hflip=mirror),
    )


AVI_OPTIONS = {"name": "a.avi", "video": "mpeg4", "audio": "pcm_s16le"}
VIDEO_VARIANTS = {
    **{
        f"{frame_rate:.2f} fps": create_writer(
            functools.partial(Recording.convert_frame_rate, frame_rate=frame_rate),
            codec_options={"bf": "3"},
        )
        for frame_rate in (12, 15, 30000 / 1001, 60, 120)
    },
    "variable frame rate": create_writer(vary_frame_rate),
    "dropped frames": create_writer(drop_frames, "a.mkv"),
    "repeated frames": create_writer(repeat_frames),
    "browser WebM": create_writer(
        vary_frame_rate,
        "a.webm",
        video="libvpx",
        audio="libopus",
        codec_options={"cpu-used": "8", "threads": "1"},
        live="1",
    ),
    "late transport stream": create_writer(name="a.ts", start=582),
    "AVI": create_writer(**AVI_OPTIONS),
    "AVI with B-frames": create_writer(**AVI_OPTIONS, codec_options={"bf": "2"}),
    "FLV": create_writer(name="a.flv", sample_rate=44_100),
    "rotated left": create_rotation_writer(90),
    "rotated right": create_rotation_writer(-90),
    "upside down": create_rotation_writer(180),
    "rotated and mirrored": create_rotation_writer(90, mirror=True),
    "mirrored selfie": create_frame_writer(lambda image: image[:, ::-1]),
    "wide pixels": create_frame_writer(
        lambda image: cv2.resize(image, None, fx=0.5, fy=1), configure_stream=set_wide_pixels
    ),
    "portrait": create_canvas_writer((540, 960), scale=1.6),
    "small and off-center": create_canvas_writer((1280, 720), scale=0.7, center=(0.85, 0.3)),
    "tilted left": create_canvas_writer((480, 400), angle=20),
    "tilted right": create_canvas_writer((480, 400), angle=-20),
    "grayscale": create_writer(name="a.mkv", video="ffv1", pixel_format="gray"),
    "10-bit HDR HEVC": create_writer(
        video="libx265",
        pixel_format="yuv420p10le",
        codec_options={"x265-params": "log-level=0"},
        configure_stream=set_hdr_colors,
    ),
    "rare color matrix": create_writer(
        pixel_format="yuv420p10le", configure_stream=set_constant_luminance_matrix
    ),
    "interlaced": create_writer(interlace_frames, codec_options={"flags": "+ildct"}),
    "size change": write_with_size_change,
    "dim": create_frame_writer(lambda image: image // 4),
    "blank first frames": create_writer(
        lambda recording: recording.map_frames_between(0, 0.2, np.zeros_like)
    ),
}
AUDIO_VARIANTS = {
    "8 kHz": create_writer(name="a.mkv", audio="pcm_s16le", sample_rate=8_000),
    "96 kHz": create_writer(name="a.mkv", audio="pcm_s32le", sample_rate=96_000),
    "8-bit": create_writer(name="a.mkv", audio="pcm_u8", sample_rate=22_050),
    "silent channel": create_audio_writer(lambda samples: samples * [0, 1]),
    "inverted channel": create_audio_writer(lambda samples: samples * [1, -1]),
    "5.1": create_audio_writer(
        lambda samples: samples * [0, 0, 1, 0, 0, 0], name="a.mkv", audio="ac3"
    ),
    "very quiet": create_audio_writer(
        lambda samples: samples / 300, name="a.mkv", audio="pcm_s16le"
    ),
    "clipped": create_audio_writer(lambda samples: (8 * samples).clip(-1, 1)),
}


@pytest.mark.parametrize("variant", VIDEO_VARIANTS)
def test_video_variant(baseline, variant, tmp_path):
    recording, transcribe, expected = baseline
    path = VIDEO_VARIANTS[variant](recording, tmp_path)
    for mode in ("lips", "auto"):
        transcript = transcribe(path, mode=mode)
        assert_same_words(transcript, expected[mode])
        assert transcript.used == expected[mode].used
        assert transcript.complete


@pytest.mark.parametrize("variant", AUDIO_VARIANTS)
def test_audio_variant(baseline, variant, tmp_path):
    recording, transcribe, expected = baseline
    path = AUDIO_VARIANTS[variant](recording, tmp_path)
    for mode in ("audio", "auto"):
        assert_same_words(transcribe(path, mode=mode), expected[mode])


def test_4k(demo_recording, tmp_path, pinned_model_path):
    first_word = demo_recording.resample_frames(demo_recording.times[:28])
    first_word = first_word.map_audio(lambda samples: samples[:18_000])
    large = first_word.map_frames(lambda image: place_on_canvas(image, (3840, 2160), scale=6))
    path = large.write(tmp_path / "a.mp4")
    assert lipread.transcribe(path, mode="lips", model=pinned_model_path).digits == "4"


def test_missing_or_silent_audio_falls_back_to_the_lips(baseline, tmp_path):
    recording, transcribe, expected = baseline
    silent_path = recording.map_audio(np.zeros_like).write(tmp_path / "silent.mp4")
    for path in (recording.write(tmp_path / "none.mp4", audio=None), silent_path):
        transcript = transcribe(path)
        assert_same_words(transcript, expected["lips"])
        assert transcript.used == ("lips",)
    transcript = transcribe(silent_path, mode="audio")
    assert transcript.digits == ""
    assert "silent_audio" in transcript.warning_codes


def test_a_recording_that_starts_inside_the_first_word(demo_recording, tmp_path):
    path = write_audio_tracks(tmp_path / "a.mka", [demo_recording.samples[7200:52800]])
    assert lipread.transcribe(path).digits == "4715"


def test_speech_on_the_second_track_is_found(demo_recording, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.02, demo_recording.samples.shape)
    path = write_audio_tracks(tmp_path / "a.mka", [noise.astype("f4"), demo_recording.samples])
    assert lipread.transcribe(path).digits == "4715"
    assert lipread.transcribe(path, audio_track=1).digits == ""


def test_digits_on_one_channel_of_a_call_are_found(demo_recording, data_directory, tmp_path):
    digits = demo_recording.samples[:, 0]
    other_party = read_audio(data_directory / "librispeech/1088/1088-134315-0000.opus")
    other_party = other_party[: len(digits)] * 4 * digits.std() / other_party.std()
    path = write_audio_tracks(tmp_path / "call.flac", [np.stack([other_party, digits], 1) / 4])
    assert lipread.transcribe(path).digits == "4715"


def test_audio_channel_overrides_the_automatic_choice(stub_model, tmp_path):
    channels = [synthesize_digits("4715"), synthesize_digits("9   ")]
    path = write_audio_tracks(tmp_path / "a.flac", [np.stack(channels[::-1], 1)])
    assert lipread.transcribe(path, model=stub_model).digits == "4715"
    assert lipread.transcribe(path, model=stub_model, audio_channel=1).digits == "9"


def test_audio_that_starts_seconds_late(baseline, tmp_path):
    recording, transcribe, expected = baseline
    delayed = recording.freeze().concatenate(recording)
    path = delayed.write(tmp_path / "a.mkv", audio_spans=[(recording.duration, None)])
    for mode in ("lips", "auto", "audio"):
        assert_same_words(transcribe(path, mode=mode), expected[mode], delay=recording.duration)


def test_audio_gap_shifts_no_later_word(demo_recording, tmp_path):
    path = demo_recording.write(tmp_path / "a.mkv", audio_spans=[(0, 1.0), (1.95, None)])
    words = lipread.transcribe(path, mode="audio").words
    assert [word.word for word in words] == ["four", "one", "five"]
    expected_start = lipread.transcribe(DEMO_CLIP_PATH).words[2].start
    assert words[1].start == pytest.approx(expected_start, abs=0.1)
    assert lipread.transcribe(path).digits == "4715"


def test_edit_list_hides_the_start(demo_recording, tmp_path, pinned_model_path):
    path = demo_recording.write(tmp_path / "a.mp4", start=-1.0, avoid_negative_ts="disabled")
    for mode in ("lips", "auto"):
        words = lipread.transcribe(path, mode=mode, model=pinned_model_path).words
        assert [word.word for word in words] == ["seven", "one", "five"]
        assert words[1].start == pytest.approx(2.15 - 1.0, abs=0.13)


def test_concatenated_recordings_continue_the_timeline(stub_model, tmp_path):
    recording = synthesize_recording("4715")
    content = 2 * recording.write(tmp_path / "a.ts").read_bytes()
    for mode in ("lips", "auto"):
        transcript = lipread.transcribe(
            content, mode=mode, model=stub_model, mouth_width=MOUTH_WIDTH
        )
        assert transcript.digits == "47154715"
        assert transcript.duration == pytest.approx(2 * recording.duration, abs=0.15)


def test_published_grid_clip_matches_its_reencoded_copy(data_directory):
    for mode in ("lips", "auto"):
        published, reencoded = (
            lipread.transcribe(data_directory / "grid" / path, mode=mode, grammar="grid")
            for path in ("original/s1/bbaf2n.mpg", "s1/bbaf2n.mp4")
        )
        assert_same_words(published, reencoded)


def test_cover_art_is_not_video(stub_model, tmp_path):
    def mark_as_cover(stream):
        stream.disposition = av.stream.Disposition.attached_pic

    cover = {"video": "png", "pixel_format": "rgb24", "configure_stream": mark_as_cover}
    recording = synthesize_recording("4715").resample_frames([0])
    path = recording.write(tmp_path / "a.mp3", audio="libmp3lame", **cover)
    transcript = lipread.transcribe(path, model=stub_model)
    assert (transcript.digits, transcript.used, transcript.warnings) == ("4715", ("audio",), ())
    with pytest.raises(lipread.MediaError, match="no video"):
        lipread.transcribe(path, mode="lips", model=stub_model)


@pytest.mark.parametrize(
    "name",
    ["a b.mp4", "数字 ٣.mp4", "100%d.mp4", "http:a.mp4", "A.MP4", "a.jpg", "a", "-a", b"\xff.mp4"],
)
def test_file_name_does_not_affect_decoding(name, stub_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_digits_wav(tmp_path / os.fsdecode(name), "4715")
    assert lipread.transcribe(os.fsdecode(name), model=stub_model).digits == "4715"


def test_tags_that_are_not_utf8():
    content = DEMO_CLIP_PATH.read_bytes()
    assert b"Synthetic" in content
    assert lipread.transcribe(content.replace(b"Synthetic", b"Synth\xe9tic")).digits == "4715"


def test_directory_of_frames(baseline, tmp_path):
    recording, transcribe, expected = baseline
    for index, frame in enumerate(recording.frames):
        cv2.imwrite(str(tmp_path / f"frame{index}.{('png', 'JPG')[index % 2]}"), frame[..., ::-1])
    (tmp_path / "notes.txt").write_text("not a frame")
    assert_same_words(transcribe(tmp_path, frame_rate=25), expected["lips"])


def test_clip_cropped_to_the_mouth(demo_recording, tmp_path, pinned_model_path):
    path = demo_recording.map_frames(lambda image: image[174:256, 88:198]).write(tmp_path / "a.mp4")
    transcribe = functools.partial(lipread.transcribe, mode="lips", model=pinned_model_path)
    assert_same_words(transcribe(path, mouth_width=0.5), transcribe(DEMO_CLIP_PATH))
    with pytest.raises(lipread.MediaError, match="no face"):
        lipread.transcribe(path, mode="lips")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv"])
def test_truncated_file_gives_the_words_before_the_cut(demo_recording, name, tmp_path, run_cli):
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = demo_recording.write(
        tmp_path / name, sample_rate=44_100, codec_options={"g": "5"}, **options
    )
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * 0.52)])
    exit_code, stdout, stderr = run_cli("transcribe", path)
    assert (exit_code, stdout) == (1, "47\n")
    assert re.search(r"damaged or cut off at (1\.[789]|2\.[012]) s", stderr)
