"""The HTTP and WebSocket API, on a real loopback server."""

import base64
import contextlib
import io
import json
import logging
import os
import re
import signal
import subprocess
import tempfile
import time
import wave
import zipfile
from dataclasses import replace

import cv2
import httpx
import numpy as np
import pytest
from fastapi import FastAPI
from media_fixtures import LIPREAD_COMMAND, SAMPLE_RATE, Recording, place_on_canvas
from prometheus_client.parser import text_string_to_metric_families
from server_fixtures import (
    TIMEOUT_SECONDS,
    encode_timed_messages,
    run_asgi_app,
    run_server,
    start_upload,
    wait_until,
)
from starlette.datastructures import Headers
from stub_encoder import synthesize_digits, write_digits_wav
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import lipread
from lipread.core.errors import MediaError, UsageError
from lipread.inference.options import InputOptions
from lipread.inference.profile import Profile
from lipread.server import create_app, jobs, schemas
from lipread.server.auth import AccessPolicy
from lipread.server.config import ServerConfig
from lipread.server.limits import LimitExceededError, Limits
from lipread.server.protocol import encode_audio_message, encode_video_message
from lipread.server.session import StreamSession
from lipread.server.uploads import Upload
from lipread.tasks.demo import DEMO_CLIP_PATH, DEMO_DIGITS

TOKEN = "a-token-for-these-tests"
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
DEMO_BYTES = DEMO_CLIP_PATH.read_bytes()
HTTP = httpx.Client(timeout=TIMEOUT_SECONDS, trust_env=False)


@pytest.fixture(scope="module")
def url():
    with run_server() as server:
        yield server.url


@pytest.fixture(scope="module")
def stub_url(stub_model_path):
    with run_server(model_path=stub_model_path) as server:
        yield server.url


@pytest.fixture(scope="module")
def tone_bytes(tmp_path_factory):
    """A WAV file that the stub model transcribes as 4715."""
    path = tmp_path_factory.mktemp("tones") / "tones.wav"
    write_digits_wav(path, "4715")
    return path.read_bytes()


@pytest.fixture(scope="module")
def profile_bytes(url):
    response = post_clip(url, "enroll", text=DEMO_DIGITS)
    assert "no example of zero" in json.loads(response.headers["lipread-warnings"])[0]
    return response.content


def post_clip(
    url, route="transcribe", content=DEMO_BYTES, *, name="demo.mp4", headers=None, **fields
):
    """Post a form. A field whose value is bytes is sent as a file."""
    files = {key: value for key, value in fields.items() if isinstance(value, bytes)}
    data = {key: value for key, value in fields.items() if key not in files}
    files["file"] = (name, content)
    return HTTP.post(f"{url}api/{route}", files=files, data=data, headers=headers)


def format_error(response):
    schemas.ErrorResponse.model_validate(response.json())
    return f"{response.status_code} {response.json()['error']}"


def open_stream(url, query="", **options):
    return connect(f"ws{url[4:]}api/stream?{query}", proxy=None, max_queue=None, **options)


def collect_events(url, messages, query=""):
    events = []
    with open_stream(url, query) as stream:
        with contextlib.suppress(ConnectionClosed):
            for message in messages:
                stream.send(message)
        with contextlib.suppress(ConnectionClosed):
            while True:
                events.append(json.loads(stream.recv(TIMEOUT_SECONDS)))
    return events


def filter_events(events, kind):
    return [event for event in events if event["event"] == kind]


def encode_stream(recording, start_time=0.0):
    return [*(message for _, message in encode_timed_messages(recording, start_time)), "end"]


def encode_audio_stream(samples):
    pcm = (samples * 32767).astype("<i2")
    return [
        encode_audio_message(offset / SAMPLE_RATE, SAMPLE_RATE, pcm[offset:][:1280].tobytes())
        for offset in range(0, len(pcm), 1280)
    ]


def read_metric(url, name, **labels):
    families = text_string_to_metric_families(HTTP.get(f"{url}metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def crash_worker(_form, _upload):
    os.kill(os.getpid(), signal.SIGKILL)


def wait_for_disconnect(_form, upload):
    (upload.directory / "started").touch()
    while upload.marker_path.exists():
        time.sleep(0.01)
    raise MediaError("the client disconnected")


# Uploads


@pytest.mark.parametrize(
    ("route", "fields", "schema"),
    [
        ("transcribe", {"mode": "fused"}, schemas.TranscriptResponse),
        (
            "transcribe",
            {"mode": "lips", "length": 4, "alternatives": 3},
            schemas.TranscriptResponse,
        ),
        ("transcribe", {"min_length": 5, "max_length": 6}, schemas.TranscriptResponse),
        ("transcribe", {"endpoint_timeout": 0.2, "min_confidence": 1}, schemas.TranscriptResponse),
        ("visemes", {"set": "rhubarb"}, schemas.VisemesResponse),
        ("visemes", {"set": "arkit", "output_fps": 60, "text": "4715"}, schemas.VisemesResponse),
        ("visemes", {"set": "vrm", "format": "csv"}, None),
        ("visemes", {"set": "preston-blair", "format": "dat"}, None),
        ("verify", {"digits": "4719"}, schemas.VerdictResponse),
        ("transcribe", {"format": "vtt"}, None),
    ],
)
def test_response_equals_command_output(url, run_cli, monkeypatch, route, fields, schema):
    monkeypatch.chdir(DEMO_CLIP_PATH.parent)
    response = post_clip(url, route, **fields)
    arguments = [
        value if name == "digits" else f"--{name.replace('_', '-')}={value}"
        for name, value in {"format": "json", **fields}.items()
    ]
    assert response.status_code == 200
    stdout = run_cli(route, "demo.mp4", *arguments)[1]
    # Only the command makes Rhubarb's soundFile absolute.
    assert response.text == stdout.replace(str(DEMO_CLIP_PATH), "demo.mp4")
    if schema:
        schema.model_validate(response.json())


def test_channel_with_digits_is_selected(stub_url, tmp_path):
    speech = synthesize_digits("4715")
    noise = np.random.default_rng(0).normal(0, 0.3, len(speech)).astype(np.float32)
    recording = Recording([], np.zeros(0), np.column_stack([noise, speech]))
    content = recording.write(tmp_path / "call.wav", video=None, audio="pcm_s16le").read_bytes()
    transcript = post_clip(stub_url, content=content).json()
    assert transcript["digits"] == "4715"
    assert transcript == post_clip(stub_url, content=content, audio_channel=2).json()
    assert transcript != post_clip(stub_url, content=content, audio_channel=1).json()


def test_verify_requires_voice_and_lips_by_default(url, demo_recording, tmp_path):
    silent_bytes = demo_recording.write(tmp_path / "silent.mp4", audio=None).read_bytes()
    verdict = post_clip(url, "verify", silent_bytes, digits=DEMO_DIGITS).json()
    assert not verdict["match"]
    assert "no_voice" in verdict["rejection_reasons"]
    verdict = post_clip(url, "verify", silent_bytes, digits=DEMO_DIGITS, mode="lips").json()
    assert "no_voice" not in verdict["rejection_reasons"]


def test_challenge_is_random_digits(url):
    challenges = [HTTP.get(f"{url}api/challenge").json()["digits"] for _ in range(5)]
    assert all(re.fullmatch(r"\d{6}", digits) for digits in challenges)
    assert len(set(challenges)) > 1
    assert len(HTTP.get(f"{url}api/challenge?length=9").json()["digits"]) == 9
    for length in ("0", "six"):
        assert format_error(HTTP.get(f"{url}api/challenge?length={length}")).startswith("400")


def test_compare_adds_noise_to_audio_only(url, demo_recording):
    clean, noisy = (post_clip(url, "compare", **fields).json() for fields in ({}, {"snr": -30}))
    schemas.ComparisonResponse.model_validate(noisy)
    assert clean["audio"]["digits"] == clean["fused"]["digits"] == DEMO_DIGITS
    assert (clean["sound"], noisy["lips"]) == (None, clean["lips"])
    assert noisy["audio"]["digits"] != DEMO_DIGITS
    assert noisy["fused"] == post_clip(url, snr=-30).json()
    with wave.open(io.BytesIO(base64.b64decode(noisy["sound"]))) as wav:
        duration = wav.getnframes() / wav.getframerate()
    assert duration == pytest.approx(demo_recording.duration, abs=0.1)


def test_compare_reports_missing_modality(stub_url, demo_recording, tone_bytes, tmp_path):
    silent_bytes = demo_recording.write(tmp_path / "silent.mp4", audio=None).read_bytes()
    comparison = post_clip(stub_url, "compare", silent_bytes, snr=0).json()
    assert "which audio mode needs" in comparison["audio"]["error"]
    assert (comparison["fused"]["used"], comparison["sound"]) == (["lips"], None)
    comparison = post_clip(stub_url, "compare", tone_bytes).json()
    assert "no video" in comparison["lips"]["error"]
    assert (comparison["fused"]["digits"], comparison["has_video"]) == ("4715", False)


@pytest.mark.parametrize(
    ("route", "content", "fields", "expected"),
    [
        ("transcribe", b"", {}, "422 the file is empty"),
        ("transcribe", b"not a clip" * 99, {}, "422 the file is damaged"),
        ("transcribe", DEMO_BYTES, {"mode": "eyes"}, "400 mode: "),
        ("transcribe", DEMO_BYTES, {"lenght": 4}, "400 lenght: unknown key"),
        ("transcribe", DEMO_BYTES, {"length": 10**9}, "400 "),
        ("transcribe", DEMO_BYTES, {"min_length": 5, "max_length": 4}, "400 "),
        ("transcribe", DEMO_BYTES, {"min_confidence": "nan"}, "400 "),
        ("transcribe", DEMO_BYTES, {"snr": "nan"}, "400 snr: "),
        ("transcribe", DEMO_BYTES, {"audio_track": 2}, "422 "),
        ("transcribe", DEMO_BYTES, {"format": "srt", "alternatives": 2}, "400 "),
        ("transcribe", DEMO_BYTES, {"grammar": __file__}, "400 grammar: "),
        ("transcribe", DEMO_BYTES, {"profile": __file__}, "400 profile: "),
        ("transcribe", DEMO_BYTES, {"profile": b"not a profile"}, "422 profile: the file is"),
        ("transcribe?mode=lips", DEMO_BYTES, {}, "400 options go in the form"),
        ("verify", DEMO_BYTES, {}, "400 digits: field required"),
        ("verify", DEMO_BYTES, {"digits": "hello"}, "400 "),
        ("enroll", DEMO_BYTES, {"text": "9" * 60}, "422 "),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_invalid_request_gets_one_line_error(url, route, content, fields, expected):
    message = format_error(post_clip(url, route, content, **fields))
    assert message.startswith(expected)
    assert "\n" not in message
    assert tempfile.gettempdir() not in message


def test_client_cannot_name_server_file(url):
    route, path = f"{url}api/transcribe", str(DEMO_CLIP_PATH)
    assert format_error(HTTP.post(route, files={"file": (None, path)})).startswith("400 file: ")
    assert format_error(HTTP.post(route, json={"file": path})).startswith("415")
    playlist = f"ffconcat version 1.0\nfile '{path}'\n".encode()
    assert format_error(post_clip(url, content=playlist, name="list.ffconcat")).startswith("422")
    assert post_clip(url, name="../<b>é.mp4", mode="audio").json()["path"] == "../<b>é.mp4"


# Profiles


def test_profile_applies_from_server_request_or_stream(
    url, profile_bytes, demo_recording, tmp_path
):
    profile_path = tmp_path / "me.profile"
    profile_path.write_bytes(profile_bytes)
    expected = lipread.transcribe(DEMO_CLIP_PATH, mode="lips", profile=profile_path).to_dict()
    expected["path"] = "demo.mp4"
    assert post_clip(url, mode="lips", profile=profile_bytes).json() == expected
    assert post_clip(url, mode="lips").json() != expected

    messages, query = encode_stream(demo_recording), "mode=lips&visemes=oculus"
    with run_server(profile_path=profile_path) as server:
        assert post_clip(server.url, mode="lips").json() == expected
        expected_events = collect_events(server.url, messages, query)
    profile_messages = [b"P" + profile_bytes[:1000], b"P" + profile_bytes[1000:]]

    def get_weights(events):
        return np.array([[*event["weights"].values()] for event in filter_events(events, "viseme")])

    adapted = get_weights(collect_events(url, [*profile_messages, *messages], query))
    assert adapted == pytest.approx(get_weights(expected_events), abs=0.002)
    assert adapted != pytest.approx(get_weights(collect_events(url, messages, query)), abs=0.002)


def test_enroll_extends_profile_and_rejects_wrong_digit(
    url, profile_bytes, demo_recording, tmp_path
):
    content = demo_recording.write(tmp_path / "again.mp4").read_bytes()
    response = post_clip(url, "enroll", content, text=DEMO_DIGITS, profile=profile_bytes)
    assert len(Profile.load(response.content).samples) == 2
    message = format_error(post_clip(url, "enroll", content, text="4 7 9 5", profile=profile_bytes))
    assert message.startswith("422")
    assert DEMO_DIGITS in message.replace(" ", "")


def test_profile_size_is_limited(stub_url, tone_bytes):
    oversized = bytes(Limits.profile_bytes + 1)
    response = post_clip(stub_url, content=tone_bytes, profile=oversized)
    assert format_error(response) == "413 the profile exceeds the limit of 5 MB"
    events = collect_events(stub_url, [b"P" + bytes(900_000)] * 6)
    assert events[-1]["error"] == "the profile exceeds the limit of 5 MB"
    compressed = io.BytesIO()
    with zipfile.ZipFile(compressed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", oversized)
    response = post_clip(stub_url, content=tone_bytes, profile=compressed.getvalue())
    assert "limit of 5 MB" in format_error(response)


# Operations


def test_openapi_declares_actual_media_types(url, profile_bytes):
    paths = HTTP.get(f"{url}openapi.json").json()["paths"]
    responses = [
        *(post_clip(url, mode="audio", format=name) for name in ("json", "srt")),
        *(post_clip(url, "visemes", mode="audio", format=name) for name in ("json", "xml")),
        post_clip(url, "verify", mode="audio", digits="4"),
        post_clip(url, "compare"),
        post_clip(url, "enroll", text=DEMO_DIGITS),
        *(HTTP.get(url + path) for path in ("api/challenge", "api/limits", "metrics", "healthz")),
    ]
    actual = {
        (response.url.path, response.headers["content-type"].partition(";")[0])
        for response in responses
        if response.status_code == 200
    }
    operations = [(path, *methods.values()) for path, methods in paths.items()]
    assert actual == {
        (path, media_type)
        for path, operation in operations
        for media_type in operation["responses"]["200"]["content"]
    }
    for _, operation in operations:
        if "requestBody" in operation:
            assert list(operation["requestBody"]["content"]) == ["multipart/form-data"]
        for status in operation["responses"].keys() - {"200"}:
            assert operation["responses"][status]["content"] == {
                "application/json": {"schema": {"$ref": "#/components/schemas/ErrorResponse"}}
            }


def test_metrics_and_log_record_requests_without_content(stub_model_path, tone_bytes, caplog):
    logger = logging.getLogger("lipread.server")
    logger.addHandler(caplog.handler)
    with run_server(model_path=stub_model_path) as server:
        url = server.url
        assert post_clip(url, content=tone_bytes, name="private.wav").json()["digits"] == "4715"
        assert HTTP.request("PRIVATE", f"{url}private?private=1").status_code == 404
        collect_events(url, ["end"])
        collect_events(url, [], "private=1")
        with open_stream(url) as stream:
            stream.recv(TIMEOUT_SECONDS)
            wait_until(
                lambda: read_metric(url, "lipread_active_requests", route="/api/stream") == 1
            )
        wait_until(lambda: read_metric(url, "lipread_requests_total", route="/api/stream") == 3)
        for route, status in (
            ("/api/transcribe", "200"),
            ("other", "404"),
            ("/api/stream", "1000"),
        ):
            assert read_metric(url, "lipread_requests_total", route=route, status=status) == 1
        assert read_metric(url, "lipread_request_duration_seconds_sum", route="/api/transcribe") > 0
        assert "private" not in HTTP.get(f"{url}metrics").text.lower()
    logger.removeHandler(caplog.handler)
    lines = [record.getMessage() for record in caplog.records if record.name == logger.name]
    assert sorted(re.sub(r" seconds=[\d.]+$", "", line) for line in lines) == [
        "method=POST route=/api/transcribe status=200",
        "method=WEBSOCKET route=/api/stream status=1000",
        "method=WEBSOCKET route=/api/stream status=1006",
        "method=WEBSOCKET route=/api/stream status=1008",
        "method=other route=other status=404",
    ]


def test_worker_crash_fails_one_request(stub_url, tone_bytes, monkeypatch):
    monkeypatch.setattr(jobs, "compare_modes", crash_worker)
    with open_stream(stub_url, "mode=audio") as stream:
        message = format_error(post_clip(stub_url, "compare", tone_bytes))
        assert message.startswith("500 the worker process crashed")
        assert post_clip(stub_url, content=tone_bytes).json()["digits"] == "4715"
        stream.send("end")
        assert [json.loads(event)["event"] for event in stream] == ["ready", "end"]
    assert read_metric(stub_url, "lipread_worker_failures_total") == 1


def test_asgi_factory_reads_environment(monkeypatch, stub_model_path, tone_bytes):
    monkeypatch.delenv("LIPREAD_TOKEN", raising=False)
    with pytest.raises(UsageError, match="LIPREAD_TOKEN"):
        create_app()
    monkeypatch.setenv("LIPREAD_TOKEN", TOKEN)
    monkeypatch.setenv("LIPREAD_MAX_STREAMS", "many")
    with pytest.raises(UsageError, match="LIPREAD_MAX_STREAMS"):
        create_app()
    monkeypatch.setenv("LIPREAD_MAX_STREAMS", "3")
    monkeypatch.setenv("LIPREAD_ALLOW_HOST", "a.example, b.example")
    monkeypatch.setenv("LIPREAD_MODEL", str(stub_model_path))
    app = create_app()
    parent = FastAPI(lifespan=app.router.lifespan_context)
    parent.mount("/lips", app)
    with run_asgi_app(parent) as parent_url:
        url = f"{parent_url}lips/"
        assert HTTP.get(url, headers={"Host": "b.example"}).status_code == 200
        assert HTTP.get(f"{url}healthz").status_code == 200
        assert HTTP.get(f"{url}api/limits").status_code == 401
        assert HTTP.get(f"{url}api/limits", headers=AUTHORIZATION).json()["streams"] == 3
        assert post_clip(url, content=tone_bytes, headers=AUTHORIZATION).json()["digits"] == "4715"
        with open_stream(url, additional_headers=AUTHORIZATION) as stream:
            assert json.loads(stream.recv(TIMEOUT_SECONDS)) == {"event": "ready"}
            stream.send(encode_audio_message(0, SAMPLE_RATE, bytes(Limits.message_bytes)))
            assert "message exceeds the limit of 1 MB" in stream.recv(TIMEOUT_SECONDS)


def test_serve_command_runs_until_interrupted_and_leaves_no_file(run_cli, tmp_path):
    environment = {
        "PATH": "",
        "HOME": tmp_path,
        "TMPDIR": tmp_path,
        "PYTHONPATH": DEMO_CLIP_PATH.parents[2],
    }
    command = [*LIPREAD_COMMAND, "serve", "--port=0", "--max-streams=3"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            url, port = re.search(r"(http://127.0.0.1:(\d+)/)", server.stderr.readline()).groups()
            assert HTTP.get(f"{url}api/limits").json()["streams"] == 3
            assert "method=GET route=/api/limits status=200" in server.stderr.readline()
            assert post_clip(url, mode="audio").json()["digits"] == DEMO_DIGITS
            assert "route=/api/transcribe" in server.stderr.readline()
            exit_code, _, stderr = run_cli("serve", "--port", port)
            assert (exit_code, stderr.count("\n")) == (1, 1)
            assert "choose another --port" in stderr
        finally:
            server.send_signal(signal.SIGINT)
        # The pipe closes only when the worker, which inherits it, has exited too.
        assert (server.wait(TIMEOUT_SECONDS), server.stderr.read()) == (0, "")
    assert not list(tmp_path.iterdir())  # onnxruntime's telemetry would leave files


# Access control


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.example"},
        {"Host": "localhost.elsewhere.example"},
        {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_foreign_host_or_origin_is_rejected(url, headers):
    assert format_error(HTTP.get(url, headers=headers)).startswith("403")
    assert format_error(post_clip(url, content=b"x", headers=headers)).startswith("403")
    if "Origin" in headers:
        with pytest.raises(InvalidStatus, match="403"):
            open_stream(url, origin=headers["Origin"])


def test_token_protects_api_and_metrics_but_not_page_or_health():
    policy = AccessPolicy(token=TOKEN, allowed_hosts=("lips.example",))
    with run_server(access_policy=policy) as server:
        url = server.url
        for path in ("", "static/main.js", "openapi.json"):
            assert HTTP.get(url + path, headers={"Host": "lips.example"}).status_code == 200
        assert HTTP.get(f"{url}healthz", headers={"Host": "probe"}).json() == {"status": "ok"}
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}):
            assert format_error(post_clip(url, content=b"x", headers=headers)).startswith("401")
        for path in ("metrics", "api/limits", "api/challenge"):
            assert HTTP.get(url + path).status_code == 401
            assert HTTP.get(url + path, headers=AUTHORIZATION).status_code == 200
        with pytest.raises(InvalidStatus):
            open_stream(url)
        for options in (
            {"additional_headers": AUTHORIZATION},
            {"subprotocols": ["lipread", f"bearer.{TOKEN}"]},
        ):
            with open_stream(url, **options) as stream:
                assert json.loads(stream.recv(TIMEOUT_SECONDS)) == {"event": "ready"}


def test_non_loopback_access_requires_token():
    for arguments in (
        {"host": "0.0.0.0"},
        {"host": ""},
        {"allowed_hosts": ("a.example",)},
        {"token": "1"},
    ):
        with pytest.raises(UsageError, match="token"):
            AccessPolicy(**arguments)

    def is_allowed(policy, host):
        return not policy.get_error_response(Headers({"host": host}), requires_token=False)

    assert is_allowed(AccessPolicy("0.0.0.0", TOKEN), "192.0.2.7:8000")
    assert not is_allowed(AccessPolicy("0.0.0.0", TOKEN), "elsewhere.example")
    assert not is_allowed(AccessPolicy(), "192.0.2.7:8000")


# Limits


def test_upload_size_is_limited():
    with run_server(upload_bytes=10_000) as server:
        with start_upload(server.url, bytes(40_000), 0) as connection:
            assert connection.recv(99).startswith(b"HTTP/1.1 413")
        request = httpx.Request("POST", server.url, files={"file": bytes(40_000)})
        headers = {"Content-Type": request.headers["content-type"]}
        chunked_body = iter([request.read()])
        response = HTTP.post(f"{server.url}api/verify", content=chunked_body, headers=headers)
        assert format_error(response) == "413 the upload exceeds the limit of 0.01 MB"


def test_clip_duration_is_limited_without_duration_header(demo_recording, tmp_path):
    headerless_bytes = demo_recording.write(tmp_path / "live.mkv", live="1").read_bytes()
    with run_server(clip_seconds=2) as server:
        assert HTTP.get(f"{server.url}api/limits").json()["clip_seconds"] == 2
        for content in (DEMO_BYTES, headerless_bytes):
            message = format_error(post_clip(server.url, content=content))
            assert message == "413 the clip exceeds the limit of 2 s"


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        (Limits(clip_pixels=10_000), "10,000 pixels"),
        (Limits(clip_samples=4000), "4,000 samples"),
        (Limits(work_seconds=0), "0 s of CPU time"),
    ],
)
def test_decoding_is_limited(tmp_path, limits, expected):
    upload = Upload("demo.mp4", tmp_path, None, ServerConfig(limits=limits))
    upload.clip_path.write_bytes(DEMO_BYTES)
    upload.marker_path.touch()
    with pytest.raises(LimitExceededError, match=expected):
        upload.track_clip(InputOptions())


def test_concurrency_slot_is_released_on_disconnect():
    with run_server(uploads=1, streams=1) as server:
        url = server.url
        with start_upload(url, DEMO_BYTES, 0.5):
            wait_until(lambda: post_clip(url, mode="eyes").status_code == 503)
        wait_until(lambda: post_clip(url, mode="eyes").status_code == 400)
        with open_stream(url) as first_stream:
            first_stream.recv(TIMEOUT_SECONDS)
            assert "limit of 1 streams" in collect_events(url, ["end"])[0]["error"]
        wait_until(lambda: collect_events(url, ["end"])[-1]["event"] == "end")


def test_idle_clients_time_out():
    with (
        run_server(idle_seconds=0.2) as server,
        start_upload(server.url, DEMO_BYTES, 0.5) as upload,
    ):
        assert upload.recv(99).startswith(b"HTTP/1.1 408")
        assert collect_events(server.url, [])[-1]["error"] == "no message for 0.2 s"


def test_no_clip_is_kept_after_response_or_disconnect(url, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    statuses = [
        post_clip(url, content=data, mode="audio").status_code for data in (DEMO_BYTES, b"x")
    ]
    assert statuses == [200, 422]
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(jobs, "transcribe_upload", wait_for_disconnect)
    with start_upload(url, DEMO_BYTES, 1):
        wait_until(lambda: list(tmp_path.glob("*/started")))
    wait_until(lambda: not list(tmp_path.iterdir()))


def test_decoding_stops_after_disconnect(tmp_path):
    upload = Upload("demo.mp4", tmp_path, None, ServerConfig())
    upload.clip_path.write_bytes(DEMO_BYTES)
    upload.marker_path.touch()
    clip = upload.track_clip(InputOptions(mode="audio"))
    upload.marker_path.unlink()
    with pytest.raises(MediaError, match="disconnected"):
        clip.read_mono_samples()
    with pytest.raises(MediaError, match="disconnected"):
        upload.track_clip(InputOptions())


# Streams


def test_stream_sends_words_and_view(url, demo_recording):
    recording = demo_recording.map_frames(
        lambda frame: place_on_canvas(frame, (640, 480), center=(0.3, 0.5))
    )
    events = collect_events(url, encode_stream(recording, start_time=1000), "view=true")
    finals, views = filter_events(events, "final"), filter_events(events, "view")
    assert "".join(event["digits"] for event in finals) == events[-1]["digits"] == DEMO_DIGITS
    assert list(finals[0])[:4] == ["event", "text", "digits", "words"]
    assert 1000 < finals[0]["words"][0]["start"] < 1001
    assert events[-1]["warnings"] == events[-1]["warning_codes"] == views[-1]["advice"] == []
    assert np.mean(views[-1]["mouths"], (0, 1)) == pytest.approx((0.3, 0.62), abs=0.05)
    assert sum(views[-1]["trust"].values()) == pytest.approx(1, abs=0.01)
    assert views[-1]["time"] == 1000 + demo_recording.times[-1]


def test_stream_sends_one_segment_per_number(stub_url):
    pause = np.zeros(2 * SAMPLE_RATE)
    samples = np.concatenate([synthesize_digits("4715"), pause, synthesize_digits("902"), pause])
    query = "mode=audio&min_length=3&max_length=4&endpoint_timeout=1&min_confidence=0"
    events = collect_events(stub_url, [*encode_audio_stream(samples), "end"], query)
    segments = [item for event in filter_events(events, "final") for item in event["segments"]]
    assert [segment["digits"] for segment in segments] == ["4715", "902"]
    assert all(0 < segment["confidence"] <= 1 for segment in segments)
    assert segments == events[-1]["segments"]


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda frame: place_on_canvas(frame, (160, 120), scale=0.3), "too small"),
        (lambda frame: frame // 5, "too dark"),
        (lambda frame: frame * 0, "no face"),
    ],
)
def test_stream_sends_quality_hints(stub_url, demo_recording, transform, expected):
    messages = [*encode_stream(demo_recording.map_frames(transform))[:90], "end"]
    views = filter_events(collect_events(stub_url, messages, "view=true"), "view")
    assert expected in views[-1]["advice"][0]


def test_dropped_frames_are_not_reported_as_covered_mouth(stub_url, demo_recording):
    indices = np.flatnonzero(demo_recording.times % 1 < 0.5)
    frames = [demo_recording.frames[index] for index in indices]
    recording = replace(demo_recording, frames=frames, times=demo_recording.times[indices])
    events = collect_events(stub_url, encode_stream(recording), "mode=lips&view=true")
    assert events[-1]["warning_codes"] == ["dropped_frames"]
    assert not any(view["advice"] for view in filter_events(events, "view"))


@pytest.mark.parametrize("set_name", ["rhubarb", "arkit"])
def test_stream_sends_visemes(url, demo_recording, set_name):
    _, *frames, end = collect_events(url, encode_stream(demo_recording), f"visemes={set_name}")
    assert len(frames) == len(demo_recording.frames)
    assert len({frame["value"] for frame in frames}) > 2
    assert tuple(frames[0]["weights"]) == lipread.visemes(DEMO_CLIP_PATH, set=set_name).shapes
    assert end["used"] == ["lips", "audio"]


_OVERSIZED_JPEG = cv2.imencode(".jpg", np.zeros((1200, 2000), np.uint8))[1].tobytes()
_ONE_SAMPLE_MESSAGE = encode_audio_message(0, SAMPLE_RATE, b"ab")


@pytest.mark.parametrize(
    ("query", "messages", "expected"),
    [
        ("grammar=some.toml", [], "grammar: "),
        ("model=x", [], "model: unknown key"),
        ("visemes=oculus&max_length=4", [], "visemes take no"),
        ("", ["hello"], "the only valid text message"),
        ("", [b"V"], "a binary message must be"),
        ("", [encode_video_message(0, b"not an image")], "not a JPEG"),
        ("", [encode_video_message(0, _OVERSIZED_JPEG)], "at most 2,073,600 pixels"),
        ("", [encode_audio_message(float("nan"), SAMPLE_RATE, b"ab")], "finite"),
        ("", [encode_audio_message(0, 0, b"ab")], "16-bit samples"),
        ("", [encode_audio_message(0, SAMPLE_RATE, b"abc")], "16-bit samples"),
        ("", [_ONE_SAMPLE_MESSAGE, encode_audio_message(4000, SAMPLE_RATE, b"ab")], "of 3600 s"),
        ("", [_ONE_SAMPLE_MESSAGE, b"Pzip"], "a profile must be sent before"),
        ("", [b"Pzip", _ONE_SAMPLE_MESSAGE], "not a lipread profile"),
    ],
)
def test_invalid_stream_ends_with_error(stub_url, query, messages, expected):
    assert expected in collect_events(stub_url, messages, query)[-1]["error"]


def test_oversized_message_closes_stream():
    with run_server(message_bytes=1000) as server, open_stream(server.url) as stream:
        stream.recv(TIMEOUT_SECONDS)
        stream.send(encode_audio_message(0, SAMPLE_RATE, bytes(2000)))
        with pytest.raises(ConnectionClosed, match="1009"):
            stream.recv(TIMEOUT_SECONDS)


def test_result_does_not_depend_on_batch_size(model, demo_recording):
    messages, results = encode_stream(demo_recording), []
    for batch_size in (1, 17):
        session = StreamSession(model, ServerConfig(), schemas.StreamQuery())
        for offset in range(0, len(messages), batch_size):
            events = session.process_messages(messages[offset : offset + batch_size])
        results.append(json.loads(events[-1]))
    assert results[0]["digits"] == DEMO_DIGITS
    assert results[1]["words"] == [pytest.approx(word, abs=0.002) for word in results[0]["words"]]


def test_words_before_error_are_delivered(stub_url):
    messages = [*encode_audio_stream(synthesize_digits("4715")), b"?"]
    events = collect_events(stub_url, messages, "mode=audio")
    assert "".join(event["digits"] for event in filter_events(events, "final")) == "4715"
    assert events[-1]["event"] == "error"
