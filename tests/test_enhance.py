"""Speech enhancement, on synthetic mixtures of the demo clip."""

import io
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from media_fixtures import SAMPLE_RATE

import lipread
from lipread.datasets.noise import mix_at_snr
from lipread.features.stft import BAND_COUNT
from lipread.media.reader import MediaReader, read_audio
from lipread.models.mask_estimator import INPUT_DIM, WINDOW_STEPS, Enhancer, WindowedMaskEstimator
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.tasks.enhance import apply_mask

RELEASED_DIRECTORY = Path(__file__).parent / "fixtures" / "a247db4"


def compute_sdr(reference, estimate):
    """Return the signal-to-distortion ratio in dB. Any delay or gain counts as distortion."""
    error = estimate[: len(reference)] - reference
    return 10 * np.log10(np.square(reference).sum() / (np.square(error).sum() + 1e-20))


def read_video_packets(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def add_white_noise(recording, snr_db):
    noise = np.random.default_rng(0).normal(size=recording.samples.shape)
    return recording.map_audio(lambda samples: mix_at_snr(samples, noise, snr_db))


def add_interfering_voice(recording):
    """Mix in the recording's own voice, reversed and at a lower pitch, at 0 dB."""
    voice, positions = recording.samples[:, 0], np.arange(len(recording.samples))
    interferer = np.interp(positions * 0.65, positions, voice[::-1])
    return recording.map_audio(lambda samples: mix_at_snr(samples, interferer[:, None], 0))


@pytest.fixture(scope="module")
def recording(demo_recording):
    """The demo clip with headroom for added noise."""
    return demo_recording.map_audio(lambda samples: samples / 4)


@pytest.mark.parametrize("sample_rate", [11_025, 16_000, 44_100])
def test_constant_mask_scales_the_audio_for_any_chunking(sample_rate):
    samples = np.random.default_rng(0).normal(size=(sample_rate // 2 + 7, 2)).astype(np.float32)
    blocks, mask = np.split(samples, [1, 30, 2000]), np.ones((30, BAND_COUNT))
    unchanged = np.concatenate(list(apply_mask(blocks, sample_rate, mask)))
    np.testing.assert_allclose(unchanged, samples, atol=1e-4)
    attenuated = np.concatenate(list(apply_mask(blocks, sample_rate, 0 * mask, 20)))
    np.testing.assert_allclose(attenuated, samples / 10, atol=1e-4)


@pytest.mark.parametrize("step_count", [1, 63, 64, 65, 127, 128, 129, 191, 192, 193, 256, 500])
def test_windowing_keeps_each_mask_row_at_its_step(step_count):
    inputs, window_lengths = (
        np.random.default_rng(step_count).random((step_count, INPUT_DIM)),
        set(),
    )

    def copy_power(window):
        window_lengths.add(window.shape[1])
        return window[..., :BAND_COUNT]

    estimator = WindowedMaskEstimator(SimpleNamespace(run=copy_power))
    for chunk in np.split(inputs, [1, 30, 300]):
        estimator.push(chunk[:, :BAND_COUNT], chunk[:, BAND_COUNT:])
    np.testing.assert_allclose(estimator.finish(), inputs[:, :BAND_COUNT], atol=1e-3)
    assert window_lengths == {min(step_count, WINDOW_STEPS)}


@pytest.mark.parametrize(
    "model_path", [RELEASED_DIRECTORY / "digits.lipread", DEFAULT_MODEL_PATH], ids=["v2", "default"]
)
def test_version_2_enhancer_gives_the_released_output_with_any_model(model_path, tmp_path):
    """Commit a247db4 wrote enhancer-output.flac."""
    result = lipread.enhance(
        RELEASED_DIRECTORY / "enhancer-input.mp4",
        tmp_path / "output.flac",
        enhancer=RELEASED_DIRECTORY / "enhancer.lipread",
        model=model_path,
    )
    assert (result.used, result.warnings) == (("lips", "audio"), ())
    expected = read_audio(RELEASED_DIRECTORY / "enhancer-output.flac")
    assert compute_sdr(expected, read_audio(tmp_path / "output.flac")) > 50


def test_noise_is_reduced_and_the_video_is_copied(recording, tmp_path, run_cli):
    input_path = add_white_noise(recording, 0).write(tmp_path / "a.mkv", audio="flac", start=3.0)
    for output_path in (tmp_path / "b.mp4", tmp_path / "b.mkv"):
        assert run_cli("enhance", input_path, "--out", output_path)[0] == 0
        assert compute_sdr(recording.samples[:, 0], read_audio(output_path)) > 6
        assert read_video_packets(output_path) == read_video_packets(input_path)
        with MediaReader(output_path) as reader:
            assert next(reader.read_frames()).time == pytest.approx(0, abs=0.03)


def test_clean_stereo_is_preserved_at_its_sample_rate(recording, tmp_path):
    stereo = recording.map_audio(lambda samples: np.hstack([samples, -samples / 2]))
    input_path = stereo.write(tmp_path / "a.mkv", audio="flac", sample_rate=44_100)
    assert lipread.enhance(input_path, tmp_path / "b.wav").used == ("lips", "audio")
    with MediaReader(tmp_path / "b.wav") as reader:
        chunk = next(reader.read_audio_chunks())
        assert (chunk.sample_rate, chunk.samples.shape[1], reader.has_video) == (44_100, 2, False)
    assert compute_sdr(read_audio(input_path), read_audio(tmp_path / "b.wav")) > 18


@pytest.mark.parametrize("mode", ["auto", "audio"])
def test_clean_speech_without_pauses_is_preserved(recording, mode, tmp_path):
    """It resembles an interferer, which also speaks while the lips are at rest."""
    steps = recording.samples.reshape(-1, 320)
    levels = np.abs(steps).mean(1)
    speech = steps[levels > 0.1 * levels.mean()].ravel()
    continuous = recording.map_audio(lambda samples: np.resize(speech, len(samples))[:, None])
    input_path = continuous.write(tmp_path / "a.mkv", audio="flac")
    lipread.enhance(input_path, tmp_path / "b.wav", mode=mode)
    assert compute_sdr(read_audio(input_path), read_audio(tmp_path / "b.wav")) > 18


def test_lips_select_the_target_voice(recording, tmp_path):
    input_path = add_interfering_voice(recording).write(tmp_path / "a.mkv", audio="flac")
    sdr_by_mode = {}
    for mode in ("auto", "audio"):
        lipread.enhance(input_path, tmp_path / f"{mode}.wav", mode=mode)
        estimate = read_audio(tmp_path / f"{mode}.wav")
        sdr_by_mode[mode] = compute_sdr(recording.samples[:, 0], estimate)
    assert sdr_by_mode["auto"] > max(5, sdr_by_mode["audio"] + 1)


@pytest.mark.parametrize("delay", [-0.3, 0.3])
def test_mask_stays_aligned_with_the_audio_despite_an_av_offset(recording, delay, tmp_path):
    shifted = recording.map_audio(lambda samples: np.roll(samples, int(delay * SAMPLE_RATE)))
    input_path = add_white_noise(shifted, 10).write(tmp_path / "a.mkv", audio="flac")
    assert "out_of_sync" in lipread.enhance(input_path, tmp_path / "b.wav").warning_codes
    assert compute_sdr(shifted.samples[:, 0], read_audio(tmp_path / "b.wav")) > 14


@pytest.mark.parametrize("gain", [0, 1e-2])
def test_output_scales_with_the_input_level(recording, gain, tmp_path):
    noisy = add_white_noise(recording, 5)
    outputs = []
    for scaled in (noisy, noisy.map_audio(lambda samples: gain * samples)):
        input_path = scaled.write(tmp_path / "a.mkv", audio="flac")
        lipread.enhance(input_path, tmp_path / "b.wav", overwrite=True)
        outputs.append(read_audio(tmp_path / "b.wav"))
    np.testing.assert_allclose(outputs[1], gain * outputs[0], rtol=0, atol=2e-2 * gain)


def test_incompatible_network_is_rejected(recording, tmp_path):
    input_path = recording.write(tmp_path / "a.mp4")
    for graph in (b"", ModelFile.load(DEFAULT_MODEL_PATH).face_front_end.landmarks):
        Enhancer(graph).save(tmp_path / "enhancer")
        with pytest.raises(lipread.ModelError, match="network"):
            lipread.enhance(input_path, tmp_path / "b.wav", enhancer=tmp_path / "enhancer")
    assert not (tmp_path / "b.wav").exists()


def test_audio_with_a_gap_and_no_face_keeps_its_timing(recording, tmp_path):
    blank = recording.map_frames(np.zeros_like)
    input_path = blank.write(tmp_path / "a.mkv", audio="flac", audio_spans=((0, 1), (1.5, None)))
    assert lipread.enhance(input_path, tmp_path / "b.flac").warning_codes[-1] == "lips_unused"
    assert compute_sdr(read_audio(input_path), read_audio(tmp_path / "b.flac")) > 15


def test_bytes_and_file_objects_give_the_same_output_as_a_path(recording, tmp_path):
    input_path = recording.write(tmp_path / "a.mkv", audio="flac")
    content = input_path.read_bytes()
    expected = lipread.enhance(input_path, tmp_path / "path.mkv")
    assert expected.to_dict()["used"] == ["lips", "audio"]
    for name, source in (("bytes.mkv", content), ("file.mkv", io.BytesIO(content))):
        assert lipread.enhance(source, tmp_path / name) == expected
        assert np.array_equal(read_audio(tmp_path / name), read_audio(tmp_path / "path.mkv"))
        assert read_video_packets(tmp_path / name) == read_video_packets(input_path)


def test_existing_recording_is_replaced_only_with_overwrite(recording, tmp_path, run_cli):
    input_path = recording.write(tmp_path / "a.mp4")
    output_path = recording.freeze().write(tmp_path / "wedding.mp4")
    content = output_path.read_bytes()
    exit_code, _, stderr = run_cli("enhance", input_path, "--out", output_path)
    assert (exit_code, output_path.read_bytes()) == (2, content) and "--overwrite" in stderr
    assert run_cli("enhance", input_path, "--out", output_path, "--overwrite")[0] == 0
    assert read_video_packets(output_path) == read_video_packets(input_path)


def test_failure_writes_nothing(recording, tmp_path, run_cli):
    clip_path = recording.write(tmp_path / "a.mp4")
    video_only_path = recording.write(tmp_path / "video.mp4", audio=None)
    content = clip_path.read_bytes()
    for input_path, output_name, options, expected_exit_code, expected_text in (
        (clip_path, "a.mp4", (), 2, "is an input"),
        (clip_path, "a.mp4", ("--overwrite",), 2, "is an input"),
        (clip_path, "b.txt", (), 2, "must end in"),
        (clip_path, "b.wav", ("--reduction", "nan"), 2, "reduction"),
        (clip_path, "b.wav", ("--enhancer", clip_path), 1, "not a lipread enhancer"),
        (clip_path, "b.webm", (), 1, ".mkv"),
        (video_only_path, "b.wav", (), 1, "no sound"),
    ):
        output_path = tmp_path / output_name
        exit_code, _, stderr = run_cli("enhance", input_path, "--out", output_path, *options)
        assert exit_code == expected_exit_code
        assert expected_text in stderr and stderr.count("\n") == 1
    assert sorted(tmp_path.iterdir()) == [clip_path, video_only_path]
    assert clip_path.read_bytes() == content
