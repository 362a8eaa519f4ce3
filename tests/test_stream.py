"""The Python stream: chunking, clocks, latency and audio-video synchronization."""

import dataclasses
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from media_fixtures import assert_same_words
from stub_encoder import MOUTH_WIDTH, V2_MODEL_PATH, get_digit_start, synthesize_recording

import lipread
from lipread.core.constants import SAMPLE_RATE, STEP_RATE
from lipread.face.tracked_clip import TrackedClip
from lipread.inference.av_sync import OffsetEstimator
from lipread.inference.offline import collect_scores
from lipread.inference.options import InputOptions
from lipread.media.reader import MediaReader
from lipread.models.encoder_output import AudioOutput, VisualOutput, concatenate_steps
from lipread.models.sync_config import SyncConfig
from lipread.tasks.demo import DEMO_CLIP_PATH

DIGITS = "4715"
LONG_DIGITS = "4715902863"


def push_recording(
    stream, recording, *, chunk_sizes=(640,), audio_lead=0.0, start=0.0, has_audio=True
):
    """Push a recording, and return each event with the media time at which it was returned.

    The audio arrives `audio_lead` seconds before the video of the same time.
    """
    samples = recording.samples[:, 0]
    offsets = np.cumsum(np.resize(chunk_sizes, len(samples)))
    offsets = [0, *offsets[offsets < len(samples)].tolist()]
    inputs = [
        (offset / SAMPLE_RATE - audio_lead, offset / SAMPLE_RATE, chunk)
        for offset, chunk in zip(offsets, np.split(samples, offsets[1:]), strict=True)
        if has_audio
    ]
    inputs += zip(recording.times, recording.times, recording.frames, strict=True)
    timed_events = []
    for _, time, array in sorted(inputs, key=lambda timed_input: timed_input[0]):
        if array.ndim == 1:
            events = stream.push_audio(array, SAMPLE_RATE, start + time)
        else:
            events = stream.push_video(array, start + time)
        timed_events += [(time, event) for event in events]
    return timed_events


def transcribe_live(model, recording, *, mouth_width=None, **push_options):
    stream = model.stream(mouth_width=mouth_width)
    push_recording(stream, recording, **push_options)
    return stream.finish()


def transcribe_stub(stub_model, recording, **push_options):
    return transcribe_live(stub_model, recording, mouth_width=MOUTH_WIDTH, **push_options)


def delay_audio(recording, seconds):
    """Shift the audio cyclically, which moves only silence across the ends."""
    return recording.map_audio(lambda samples: np.roll(samples, round(seconds * SAMPLE_RATE), 0))


def get_mismatch_fraction(frames):
    """Return the fraction of steps at which the modalities' best units differ."""
    best_units = [output.log_posteriors.argmax(1) for output in (frames.visual, frames.audio)]
    return np.mean(best_units[0] != best_units[1])


@pytest.mark.parametrize("seed", range(4))
def test_chunking_and_skew_do_not_change_the_transcript(model, demo_recording, seed):
    rng = np.random.default_rng(seed)
    chunk_sizes = rng.integers(1, rng.choice([200, 6000]), 50)
    transcript = transcribe_live(
        model, demo_recording, chunk_sizes=chunk_sizes, audio_lead=rng.uniform(-1.5, 1.5)
    )
    assert transcript == transcribe_live(model, demo_recording)
    assert transcript.digits == DIGITS


def test_a_stream_agrees_with_the_file(model, demo_recording):
    expected = lipread.transcribe(DEMO_CLIP_PATH)
    assert_same_words(transcribe_live(model, demo_recording), expected, tolerance=0.021)


@pytest.mark.parametrize("name", ["s2/bwaa2a.mp4", "s4/bwat1p.mp4", "original/s1/bbaf2n.mpg"])
def test_a_stream_agrees_with_the_file_on_real_recordings(model, data_directory, name):
    path, stream = data_directory / "grid" / name, model.stream(grammar="grid")
    with MediaReader(path) as reader:
        items = [*reader.read_frames(), *reader.read_audio_chunks()]
    for item in sorted(items, key=lambda item: item.time):
        stream.push(item)
    actual, expected = stream.finish(), lipread.transcribe(path, grammar="grid")
    assert actual.text == expected.text
    assert_same_words(actual, expected, tolerance=0.021)


@pytest.mark.parametrize("mode", ["auto", "lips", "audio"])
def test_final_words_have_low_latency_and_never_change(model, demo_recording, mode):
    stream = model.stream(mode=mode)
    events = push_recording(stream, demo_recording.concatenate(demo_recording.freeze()))
    finals = [(time, word) for time, e in events if e.event == "final" for word in e.words]
    assert tuple(word for _, word in finals) == stream.finish().words
    assert len(finals) == len(DIGITS)
    # A doubtful first word is held until a confident one follows it.
    threshold = model.sessions.manifest.decoder.lips.min_isolated_confidence
    first = next(index for index, (_, word) in enumerate(finals) if word.confidence >= threshold)
    assert first <= (mode == "lips")
    assert max(time - word.end for time, word in finals[first:]) <= 0.6
    assert any(event.event == "partial" and event.digits for _, event in events)


def test_the_encoders_look_at_most_0_4_seconds_ahead(model):
    assert model.sessions.visual_encoder.lookahead_seconds <= 0.4
    assert model.sessions.audio_encoder.lookahead_seconds <= 0.4


def test_absent_audio_is_not_waited_for(stub_model):
    stream = stub_model.stream(mouth_width=MOUTH_WIDTH)
    events = push_recording(stream, synthesize_recording(DIGITS + "  "), has_audio=False)
    time, event = [(time, e) for time, e in events if e.event == "final" and e.words][-1]
    assert time - event.words[-1].end <= 0.6
    assert (stream.finish().digits, stream.finish().used) == (DIGITS, ("lips",))


def test_audio_later_than_the_maximum_skew_is_missing_with_a_warning(stub_model):
    transcript = transcribe_stub(stub_model, synthesize_recording(DIGITS), audio_lead=-5)
    assert transcript.digits == DIGITS
    assert "late_input" in transcript.warning_codes


@pytest.mark.parametrize("start", [-1000.0, -1.24, 582.0, 1_800_000_000.0])
@pytest.mark.parametrize("audio_lead", [-1.0, 1.0])
def test_the_clock_may_start_anywhere(stub_model, start, audio_lead):
    recording = synthesize_recording(DIGITS)
    transcript = transcribe_stub(stub_model, recording, start=start, audio_lead=audio_lead)
    assert_same_words(
        transcript, transcribe_stub(stub_model, recording), delay=start, tolerance=1e-3
    )
    assert (transcript.used, transcript.warnings) == (("lips", "audio"), ())


def test_audio_from_before_the_first_video_frame_is_read(stub_model):
    recording, stream = synthesize_recording("83"), stub_model.stream(mouth_width=MOUTH_WIDTH)
    stream.push_video(recording.frames[0], 0.0)
    stream.push_audio(recording.samples, SAMPLE_RATE, -1.5)
    transcript = stream.finish()
    assert transcript.digits == "83"
    assert transcript.words[0].start == pytest.approx(get_digit_start(0) - 1.5, abs=0.03)


def test_visemes_start_with_the_input_on_a_negative_clock(stub_model):
    stream = stub_model.viseme_stream(mouth_width=MOUTH_WIDTH)
    events = push_recording(stream, synthesize_recording("4"), start=-0.4)
    assert [frame.time for _, frame in events[:3]] == [-0.4, -0.36, -0.32]


@pytest.mark.parametrize("offset", [-0.4, 0.26, 0.4])
def test_a_files_offset_is_corrected_without_decoding_it_again(stub_model, tmp_path, offset):
    path = delay_audio(synthesize_recording(DIGITS), offset).write(
        tmp_path / "offset.mkv", audio="flac", sample_rate=SAMPLE_RATE
    )
    options = InputOptions(mouth_width=MOUTH_WIDTH)
    clip = TrackedClip.from_file(path, stub_model.sessions.faces, options)
    frames = iter(clip.read_frames())  # a second pass would find no video
    single_pass_clip = dataclasses.replace(clip, read_frames=lambda: frames)
    scores = collect_scores(single_pass_clip, stub_model, options, task_name="", max_duration=9)
    assert scores.summary.av_offset == pytest.approx(offset, abs=0.021)
    assert [warning.code for warning in scores.summary.warnings] == ["out_of_sync"]
    assert scores.frames.visual.start_time == scores.frames.audio.start_time == 0
    assert get_mismatch_fraction(scores.frames) < 0.1


class FrameRecorder:
    def __init__(self):
        self.blocks = []

    def push(self, frames):
        self.blocks.append(frames)

    def get_events(self, *, is_final):
        return []

    def get_result(self, summary):
        assert all(a.end_time == b.start_time for a, b in itertools.pairwise(self.blocks))
        return concatenate_steps(self.blocks), summary


def fuse_live(stub_model, recording, **push_options):
    options = InputOptions(mouth_width=MOUTH_WIDTH)
    stream = lipread.Stream(stub_model.sessions, options, FrameRecorder(), is_live=True)
    push_recording(stream, recording, **push_options)
    return stream.finish()


@pytest.mark.parametrize("offset", [-0.4, 0.26, 0.4])
def test_a_live_offset_is_corrected_independently_of_chunking(stub_model, offset):
    recording = delay_audio(synthesize_recording(LONG_DIGITS), offset)
    frames, summary = fuse_live(stub_model, recording)
    assert summary.av_offset == pytest.approx(offset, abs=0.021)
    assert [warning.code for warning in summary.warnings] == ["out_of_sync"]
    assert get_mismatch_fraction(frames[round(get_digit_start(3) * STEP_RATE) :]) < 0.1
    rechunked_frames, _ = fuse_live(stub_model, recording, chunk_sizes=(9000, 77), audio_lead=-1)
    np.testing.assert_allclose(
        rechunked_frames.visual.log_posteriors, frames.visual.log_posteriors, atol=1e-3
    )


@pytest.mark.parametrize(("step_count", "expected_steps"), [(40, 0), (400, 18)])
def test_a_weak_peak_needs_long_speech_to_be_corrected(step_count, expected_steps):
    # Most of the probability is on a unit that agrees at every offset.
    unit_ids = np.random.default_rng(0).integers(2, 40, step_count + 18)
    posteriors = np.full((len(unit_ids), 40), 1e-9, np.float32)
    posteriors[:, 1] = 0.7
    posteriors[np.arange(len(unit_ids)), unit_ids] = 0.3
    visual, audio = (
        dataclasses.replace(
            output_type.create_missing(0.0, step_count, 40),
            present=np.ones(step_count, bool),
            log_posteriors=np.log(posteriors[start : start + step_count]),
        )
        for output_type, start in ((VisualOutput, 18), (AudioOutput, 0))
    )
    estimator = OffsetEstimator(SyncConfig(), 40)
    estimator.push(visual, audio)
    assert estimator.get_correction_steps() == expected_steps


def test_a_synchronized_live_source_is_not_shifted(stub_model):
    frames, summary = fuse_live(stub_model, synthesize_recording("4444477444"))
    assert (summary.av_offset, summary.is_resynchronized) == (0, False)
    assert frames.visual.present.all()


def test_gaps_in_the_video_are_not_reported_as_occlusion(stub_model):
    recording = synthesize_recording(DIGITS)
    with_gap = recording.resample_frames(recording.times[abs(recording.times - 1.5) > 0.5])
    assert transcribe_stub(stub_model, with_gap).warning_codes == ("dropped_frames",)


def test_one_model_serves_many_threads(stub_model):
    recording = synthesize_recording(DIGITS)
    with ThreadPoolExecutor(4) as executor:
        transcripts = set(executor.map(lambda _: transcribe_stub(stub_model, recording), range(4)))
    assert transcripts == {transcribe_stub(stub_model, recording)}


def test_integer_samples_without_times_are_contiguous(stub_model):
    samples = (synthesize_recording(DIGITS).samples[:, 0] * 32767).astype(np.int16)
    stream = stub_model.stream(mode="audio")
    for chunk in np.array_split(samples, 7):
        stream.push_audio(chunk, SAMPLE_RATE)
    transcript = stream.finish()
    assert transcript.digits == DIGITS
    starts = [word.start for word in transcript.words]
    assert starts == pytest.approx(list(map(get_digit_start, range(4))), abs=0.03)


def test_a_clip_of_one_word_is_read(model, demo_recording):
    word = demo_recording.resample_frames(demo_recording.times[:24])
    assert transcribe_live(model, word.map_audio(lambda audio: audio[: 24 * 640])).digits == "4"


def test_a_long_pause_ends_a_number(stub_model):
    transcript = transcribe_stub(stub_model, synthesize_recording("47 15    902"))
    assert [segment.digits for segment in transcript.segments] == ["4715", "902"]


def test_other_speech_inside_a_number_gets_a_warning(demo_recording):
    def reverse_second_digit(samples):
        return np.concatenate([samples[:17_000], samples[17_000:30_000][::-1], samples[30_000:]])

    stream = lipread.load_model(V2_MODEL_PATH).stream(mode="audio")
    push_recording(stream, demo_recording.map_audio(reverse_second_digit))
    assert stream.finish().digits == "415"
    assert "skipped_speech" in stream.finish().warning_codes


def test_an_empty_stream_has_an_empty_frozen_transcript(stub_model):
    transcript = stub_model.stream().finish()
    assert (transcript.duration, transcript.words, transcript.used) == (0, (), ())
    with pytest.raises(dataclasses.FrozenInstanceError):
        transcript.digits = "1"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda stream: stream.push_video(np.zeros((9, 9)), 0),
        lambda stream: stream.push_video(np.zeros((9, 9, 2), np.uint8), 0),
        lambda stream: stream.push_video(None, 0),
        lambda stream: stream.push_video(np.zeros((9, 9), np.uint8), float("nan")),
        lambda stream: stream.push_video(np.zeros((9, 9), np.uint8), None),
        lambda stream: [stream.push_video(np.zeros((9, 9), np.uint8), t) for t in (0, 1e9)],
        lambda stream: stream.push_audio(np.zeros(9), 0),
        lambda stream: stream.push_audio(np.zeros((2, 900)), SAMPLE_RATE),
        lambda stream: stream.push_audio(b"bytes", SAMPLE_RATE),
        lambda stream: (stream.finish(), stream.push_audio(np.zeros(9), SAMPLE_RATE)),
    ],
)
def test_misuse_raises_a_lipread_error(stub_model, misuse):
    with pytest.raises(lipread.LipreadError):
        misuse(stub_model.stream())


def test_transcribing_imports_no_training_library():
    program = "import sys, lipread; lipread.transcribe(sys.argv[1]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", program, DEMO_CLIP_PATH], text=True)
    assert not {"torch", "librosa", "scipy", "sklearn", "onnx"} & set(output.split())
