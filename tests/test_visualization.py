"""Timeline plots, overlay videos, eigenmotion plots and the HTML evaluation report."""

import json
import shutil
import sys

import av
import cv2
import numpy as np
import pytest
from media_fixtures import Recording

import lipread
from lipread.datasets.scoring import estimate_proportion
from lipread.face.mouth_roi import create_mouth_extractor
from lipread.features.visual import CELL_GRID, ROI_SIZE, crop_mouth_roi, map_roi_to_image
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.speaker_tracks import iter_speaker_crops
from lipread.tasks.demo import DEMO_CLIP_PATH, DEMO_DIGITS
from lipread.visualization.curves import CLEAN_SNR_DB, plot_snr_curves
from lipread.visualization.eigenmotions import plot_eigenmotions
from lipread.visualization.figures import render_figure
from lipread.visualization.timeline import plot_timeline
from lipread.visualization.trace import trace_clip


def test_snr_curves_show_their_points_and_literal_names():
    lips_curve = {5: estimate_proportion(9, 10), -5: 0.5, CLEAN_SNR_DB: 1.0}
    figure = plot_snr_curves({"lips": lips_curve, r"_a $\b$": {0: 0.1}})
    (axes,) = figure.axes
    assert axes.lines[0].get_xydata().tolist() == [[-5, 50], [5, 90]]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["-5", "0", "5", "quiet"]
    assert len(axes.get_legend().get_texts()) == 2
    assert render_figure(figure, ".png").startswith(b"\x89PNG")


def test_timeline_shows_words_at_their_times(model):
    trace = trace_clip(DEMO_CLIP_PATH, model, InputOptions(), DecodingOptions(), max_duration=60)
    assert trace.transcript == lipread.transcribe(DEMO_CLIP_PATH)
    crops, mel_filters = (
        iter_speaker_crops(trace.clip, model),
        model.sessions.audio_encoder.mel_filters,
    )
    mouths, eigenmotions, spectrogram, _, words = plot_timeline(trace, crops, mel_filters, "").axes
    assert (len(mouths.images), len(eigenmotions.lines), len(spectrogram.images)) == (1, 4, 1)
    expected_starts = [word.start for word in trace.transcript.words]
    assert [patch.get_x() for patch in words.patches] == expected_starts


def test_roi_points_map_to_the_same_pixels_in_the_image(model, demo_recording):
    gray = cv2.cvtColor(demo_recording.frames[20], cv2.COLOR_RGB2GRAY)
    image = cv2.warpAffine(gray, cv2.getRotationMatrix2D((144, 160), 15, 1), gray.shape[::-1])
    (mouth,) = create_mouth_extractor(model.sessions.faces).extract(image, 0).mouths.values()
    roi_points = (CELL_GRID + 0.5 + 0.5j).ravel()
    image_points = map_roi_to_image(mouth.transform, roi_points).round()
    roi = crop_mouth_roi(mouth.image)
    image_pixels = image[image_points.imag.astype(int), image_points.real.astype(int)]
    roi_pixels = roi[roi_points.imag.astype(int), roi_points.real.astype(int)]
    assert np.corrcoef(image_pixels, roi_pixels)[0, 1] > 0.97


@pytest.mark.parametrize("mode", ["auto", "lips", "audio"])
def test_plot_does_not_change_the_transcript(run_cli, tmp_path, mode):
    clip_path = shutil.copy(DEMO_CLIP_PATH, tmp_path / r"$\a$.mp4")
    plot_path = tmp_path / "new" / "plot.png"
    command = ["transcribe", clip_path, "--format=json", "--mode", mode]
    assert run_cli(*command, "--plot", plot_path) == run_cli(*command)
    assert cv2.imread(str(plot_path)).std() > 10


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_overlay_is_upright_in_color_and_has_audio(run_cli, demo_recording, tmp_path, suffix):
    rotated = demo_recording.convert_frame_rate(10).map_frames(lambda image: np.rot90(image, -1))
    clip_path = rotated.write(
        tmp_path / "phone.mp4", configure_stream=lambda stream: stream.set_display_rotation(90)
    )
    output_path = tmp_path / f"overlay{suffix}"
    result = run_cli("transcribe", clip_path, "--overlay", output_path, "--length=4")
    assert result[:2] == (0, f"{DEMO_DIGITS}\n")
    with av.open(output_path) as container:
        times = [frame.time for frame in container.decode(video=0)]
    assert times == pytest.approx(rotated.times, abs=0.03)
    assert lipread.transcribe(output_path, mode="audio").digits == DEMO_DIGITS
    frames = Recording.read(output_path).frames
    original = cv2.resize(demo_recording.frames[0], frames[0].shape[1::-1])
    changed_pixels = np.argwhere(cv2.absdiff(frames[0], original).max(2) > 70)
    assert changed_pixels.mean(0) / original.shape[:2] == pytest.approx((0.68, 0.5), abs=0.06)
    assert frames[15][-40:].mean() < frames[0][-40:].mean() / 1.5  # the caption's background


def test_plot_and_overlay_never_replace_a_recording(run_cli, tmp_path):
    first, second = (shutil.copy(DEMO_CLIP_PATH, tmp_path / name) for name in ("a.mp4", "b.mp4"))
    for arguments in (
        [first, "--overlay", first],
        ["--overlay", first, second],
        [first, "--plot", second],
        [first, "--overlay", tmp_path / "overlay.txt"],
        [first, second, "--plot", tmp_path / "plot.png"],
        [tmp_path, "--plot", tmp_path / "plot.png"],
        [first, "--plot", tmp_path / "plot.png", "--out", tmp_path / "plot.png"],
    ):
        exit_code, stdout, stderr = run_cli("transcribe", *arguments)
        assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [DEMO_CLIP_PATH.read_bytes()] * 2


def test_overlay_replaces_an_overlay_and_needs_video(run_cli, demo_recording, tmp_path):
    demo = demo_recording
    recording = Recording(demo.frames[:10], demo.times[:10], demo.samples[:6400])
    clip_path, output_path = recording.write(tmp_path / "short.mp4"), tmp_path / "overlay.mkv"
    for _ in range(2):
        assert run_cli("transcribe", clip_path, "--overlay", output_path)[0] == 0
    content = output_path.read_bytes()
    audio_path = recording.write(tmp_path / "audio.m4a", video=None)
    exit_code, _, stderr = run_cli("transcribe", audio_path, "--overlay", output_path)
    assert (exit_code, output_path.read_bytes()) == (1, content)
    assert "no video" in stderr


def test_missing_extra_is_reported_before_any_work(run_cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    exit_code, stdout, stderr = run_cli("transcribe", DEMO_CLIP_PATH, "--plot", tmp_path / "a.png")
    assert (exit_code, stdout) == (1, "")
    assert "[plot]" in stderr


def test_eigenmotion_arrows_follow_the_flow(run_cli, tmp_path):
    downward_flow = np.tile([0.0, 1.0], CELL_GRID.size)[:, None]
    (axes,) = plot_eigenmotions(downward_flow, np.ones(ROI_SIZE[::-1]), 1).axes
    (arrows,) = axes.collections
    assert not arrows.U.any() and arrows.V.min() > 0 and axes.yaxis_inverted()
    output_path = tmp_path / "eigenmotions.svg"
    assert run_cli("eigenmotions", "--out", output_path, "--count=2")[0] == 0
    assert "<svg" in output_path.read_text()
    assert run_cli("eigenmotions", "--out", output_path, "--count=999")[0] == 2


def test_html_report_escapes_and_ranks_the_worst_clips(run_cli, demo_recording, tmp_path):
    texts = {
        "correct.mp4": DEMO_DIGITS,
        "one error.mp4": "4719",
        "<img src=x>.mp4": "2222",
        "missing.mp4": "88",
    }
    for name in list(texts)[:3]:
        shutil.copy(DEMO_CLIP_PATH, tmp_path / name)
    manifest_path, report_path = tmp_path / "clips.jsonl", tmp_path / "report.html"
    rows = [{"path": name, "text": text, "speaker": "<i>"} for name, text in texts.items()]
    manifest_path.write_text("\n".join(map(json.dumps, rows)))
    rng = np.random.default_rng(0)
    noise = demo_recording.map_audio(lambda samples: rng.normal(0, 0.1, samples.shape))
    noise_path = noise.write(tmp_path / "noise.m4a", video=None)
    conditions = ["--mode=audio", "--mode=auto", "--noise", noise_path, "--snr=30", "--jobs=1"]
    _, stdout, _ = run_cli(
        "evaluate", manifest_path, *conditions, "--format=json", "--report", report_path
    )
    reports, html = [json.loads(line) for line in stdout.splitlines()], report_path.read_text()
    assert [report["mode"] for report in reports] == ["audio", "auto"]
    assert [clip["errors"] for clip in reports[0]["worst"]] == [4, 2, 1]
    assert html.index("&lt;img src=x&gt;") < html.index("no such file") < html.index("one error")
    assert not any(text in html for text in ("<img src=x>", "<i>", "correct.mp4", "://"))
    assert "25.0%  (1/4" in html
    assert run_cli("evaluate", manifest_path, "--report", manifest_path)[0] == 2
