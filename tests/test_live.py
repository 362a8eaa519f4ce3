"""Live capture and `lipread stream`, on pipes and on servers that the tests start on loopback."""

import http.server
import io
import json
import math
import os
import shutil
import signal
import socketserver
import ssl
import subprocess
import sys
import threading
import time

import av
import cv2
import numpy as np
import pytest
from live_fixtures import create_http_handler, create_rtsp_handler, run_server, start_rtmp_server
from media_fixtures import LIPREAD_COMMAND, run_command
from stub_encoder import MOUTH_WIDTH, synthesize_digits, synthesize_recording

import lipread
from lipread.core.results import Event
from lipread.media import capture
from lipread.media.capture import LiveCapture, create_device_source, create_url_source
from lipread.media.stream_decoder import AudioChunk, VideoFrame
from lipread.tasks.demo import DEMO_CLIP_PATH
from lipread.writers.events import write_live_line

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
EXPECTED_TEXT = "four seven one five"


def get_final_words(lines):
    events = map(json.loads, lines)
    return [word for event in events if event["event"] == "final" for word in event["words"]]


def get_final_text(lines):
    return " ".join(word["word"] for word in get_final_words(lines))


def read_until_final_words(process, word_count):
    lines = []
    while len(get_final_words(lines)) < word_count:
        lines.append(process.stdout.readline())
    return lines


def capture_all(url):
    live_capture = LiveCapture([create_url_source(url)], video=True, audio=True)
    return list(live_capture), live_capture.decode_error


@pytest.fixture(scope="module")
def recording():
    """Four digits for the stub model, then enough silence to end the number."""
    return synthesize_recording("4715      ")


@pytest.fixture(scope="module")
def transport_stream(recording, tmp_path_factory):
    return recording.write(tmp_path_factory.mktemp("live") / "a.ts")


@pytest.fixture
def stub_arguments(stub_model_path):
    return ["--model", str(stub_model_path), "--mouth-width", str(MOUTH_WIDTH)]


@pytest.fixture
def stream_url(run_cli, stub_arguments, monkeypatch):
    """Run `lipread stream` on a URL, and return its exit code, final text and stderr."""
    monkeypatch.setattr(capture, "MAX_LAG_SECONDS", math.inf)  # a busy machine drops no frames

    def run_stream(url, *arguments):
        exit_code, stdout, stderr = run_cli("stream", url, *stub_arguments, *arguments)
        return exit_code, get_final_text(stdout.splitlines()), stderr

    return run_stream


@pytest.mark.parametrize("mode", ["auto", "lips", "audio"])
def test_piped_clip_gives_the_same_words_as_transcribe(mode):
    program = (
        "from lipread.media import capture; capture.MAX_LAG_SECONDS = float('inf'); "
        "from lipread.cli.app import main; main()"
    )
    command = [sys.executable, "-c", program, "stream", "-", "--mode", mode]
    command += ["--min-confidence", "0"]
    process = subprocess.run(command, input=DEMO_CLIP_PATH.read_bytes(), capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
    words = tuple(lipread.Word(**word) for word in get_final_words(process.stdout.splitlines()))
    assert words
    assert words == lipread.transcribe(DEMO_CLIP_PATH, mode=mode).words


def test_words_arrive_while_the_pipe_is_open_and_sigint_ends_it(transport_stream, stub_arguments):
    with subprocess.Popen([*LIPREAD_COMMAND, "stream", "-", *stub_arguments], **PIPES) as process:
        process.stdin.write(transport_stream.read_bytes())
        process.stdin.flush()
        lines = read_until_final_words(process, 4)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert get_final_text(lines) == EXPECTED_TEXT


def test_real_time_pipe_gives_partial_and_final_words_before_it_closes(
    recording, transport_stream, stub_arguments
):
    content, block_count = transport_stream.read_bytes(), 100
    command = [*LIPREAD_COMMAND, "stream", "-", "--mode", "audio", *stub_arguments]
    with subprocess.Popen(command, **PIPES) as process:
        block_size = len(content) // block_count
        for offset in range(0, len(content), block_size):
            process.stdin.write(content[offset : offset + block_size])
            process.stdin.flush()
            time.sleep(recording.duration / block_count)
        lines = read_until_final_words(process, 4)
        process.stdin.close()
        lines += process.stdout.readlines()
    assert (process.returncode, get_final_text(lines)) == (0, EXPECTED_TEXT)
    assert any(json.loads(line)["event"] == "partial" for line in lines)


def test_tcp_stream(transport_stream, stream_url):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(transport_stream.read_bytes())

    with run_server(Handler) as port:
        assert stream_url(f"tcp://127.0.0.1:{port}") == (0, EXPECTED_TEXT, "")


def test_rtsp_stream_where_udp_is_dropped(stream_url):
    with run_server(create_rtsp_handler(synthesize_digits("4715"))) as port:
        assert stream_url(f"rtsp://127.0.0.1:{port}/a", "--mode", "audio") == (0, EXPECTED_TEXT, "")


def test_end_of_an_rtmp_stream_is_a_success(recording, stream_url, tmp_path):
    url = start_rtmp_server(recording.write(tmp_path / "a.flv", sample_rate=44_100))
    deadline = time.monotonic() + 30
    while "refused" in (result := stream_url(url))[2] and time.monotonic() < deadline:
        time.sleep(0.05)  # the server is not listening yet
    assert result == (0, EXPECTED_TEXT, "")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to create a certificate")
def test_https_accepts_only_a_trusted_certificate(
    transport_stream, stream_url, tmp_path, monkeypatch
):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
        "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    content = transport_stream.read_bytes()
    with run_server(
        create_http_handler([content], {"Content-Length": len(content)}), context
    ) as port:
        assert stream_url(f"https://127.0.0.1:{port}/a.ts")[:2] == (1, "")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        assert stream_url(f"https://127.0.0.1:{port}/a.ts") == (0, EXPECTED_TEXT, "")


def test_mjpeg_frames_are_timed_by_arrival():
    image = np.random.default_rng(0).integers(0, 256, (96, 96), np.uint8)
    jpeg = cv2.imencode(".jpg", image)[1].tobytes()
    header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
    headers = {"Content-Type": "multipart/x-mixed-replace; boundary=frame"}
    handler = create_http_handler([header.encode() + jpeg + b"\r\n"] * 20, headers, interval=0.1)
    with run_server(handler) as port:
        frames, decode_error = capture_all(f"http://127.0.0.1:{port}/video")
    assert (len(frames), frames[0].time, decode_error) == (20, 0, None)
    assert np.median(np.diff([frame.time for frame in frames])) == pytest.approx(0.1, abs=0.025)


def test_http_body_shorter_than_its_length_is_interrupted(transport_stream):
    content = transport_stream.read_bytes()
    with run_server(create_http_handler([content], {"Content-Length": 2 * len(content)})) as port:
        items, decode_error = capture_all(f"http://127.0.0.1:{port}/a.ts")
    assert items
    assert "interrupted" in decode_error


def test_stalled_stream_names_the_timeout(transport_stream, monkeypatch):
    monkeypatch.setattr(capture, "TIMEOUT_SECONDS", 1.0)
    handler = create_http_handler([transport_stream.read_bytes(), b""], {}, interval=10)
    with run_server(handler) as port:
        items, decode_error = capture_all(f"http://127.0.0.1:{port}/a.ts")
    assert items
    assert decode_error == "the source was interrupted: no data for 1 s"


@pytest.mark.parametrize("path", ["/redirect", "/list.m3u8"])
def test_only_the_given_url_is_opened(path, stream_url):
    requested_paths = set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.add(self.path)
            self.send_response(302 if self.path == "/redirect" else 200)
            self.send_header("Location", "/other.ts")
            self.end_headers()
            self.wfile.write(b"#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:4,\nother.ts\n")

    with run_server(Handler) as port:
        exit_code, _, stderr = stream_url(f"http://ada:secret@127.0.0.1:{port}{path}")
    assert (exit_code, requested_paths) == (1, {path})
    assert "secret" not in stderr


@pytest.mark.parametrize(
    ("source", "exit_code"), [("-", 1), ("file:///a.mp4", 2), ("concat:a|b", 2), ("tcp", 2)]
)
def test_invalid_source_is_a_one_line_error(source, exit_code):
    process = run_command("stream", source, input=b"not a stream")
    assert (process.returncode, process.stdout) == (exit_code, b"")
    assert len(process.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("platform", "supported_rate"), [("win32", None), ("darwin", "30"), ("darwin", "15")]
)
def test_camera_opens_at_a_frame_rate_that_it_supports(
    platform, supported_rate, transport_stream, monkeypatch
):
    open_container = av.open

    def open_mock_camera(address, mode, *, container_options, **_):
        if container_options.get("framerate") != supported_rate:
            raise av.FFmpegError(5, "Input/output error")
        return open_container(transport_stream)

    with monkeypatch.context() as context:
        context.setattr("sys.platform", platform)
        source = create_device_source("camera", "Webcam")
    monkeypatch.setattr(av, "open", open_mock_camera)
    assert list(LiveCapture([source], video=True, audio=False))
    assert ("rtbufsize" in source.options) == (platform == "win32")


def test_alsa_loads_plugins_from_the_system():
    assert os.environ["ALSA_PLUGIN_DIR"].startswith("/usr/")


def test_slow_consumer_loses_frames_but_no_audio(transport_stream, monkeypatch):
    sources = [capture.CaptureSource(str(transport_stream), "mpegts", {})]
    consumer_thread, consumer_time = threading.current_thread(), 0.0

    def get_mock_time():
        """Everything arrives at time zero, however the threads are scheduled."""
        return consumer_time if threading.current_thread() is consumer_thread else 0.0

    def count_chunks(items):
        return sum(isinstance(item, AudioChunk) for item in items)

    monkeypatch.setattr(capture, "monotonic", get_mock_time)
    all_items = list(LiveCapture(sources, video=True, audio=True))
    live_capture, received = LiveCapture(sources, video=True, audio=True), []
    for item in live_capture:
        received.append(item)
        if isinstance(item, VideoFrame):
            consumer_time += 0.08  # half the speed of the source
    assert live_capture.dropped_frame_count == len(all_items) - len(received) > 0
    assert count_chunks(received) == count_chunks(all_items)


def test_live_line_ends_with_the_final_digits():
    events = [
        Event(kind, "", "", (lipread.Word(word, 0, 1, 1),))
        for kind, word in (("partial", "five"), ("final", "four"))
    ]
    write_live_line(events, terminal := io.StringIO())
    assert terminal.getvalue().endswith("\x1b[K4\n")
