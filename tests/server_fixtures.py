"""A server on a loopback port, and a browser whose camera and microphone play a recording."""

import os
import shutil
import socket
import threading
import time
from contextlib import contextmanager

import cv2
import httpx
import uvicorn
from media_fixtures import SAMPLE_RATE, place_on_canvas

from lipread.server.auth import AccessPolicy
from lipread.server.limits import Limits
from lipread.server.protocol import encode_audio_message, encode_video_message
from lipread.server.runner import Server

WEBCAM_SIZE = (640, 480)
TIMEOUT_SECONDS = 90
_CHUNK_LENGTH = SAMPLE_RATE * 2 // 25  # 80 ms, as the page sends
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--use-fake-device-for-media-stream",
]


@contextmanager
def run_server(*, model_path=None, profile_path=None, access_policy=None, **limits):
    """Serve on a free loopback port, in a thread."""
    server = Server(
        model_path=model_path,
        profile_path=profile_path,
        access_policy=access_policy or AccessPolicy(),
        limits=Limits(**limits),
        port=0,
    )
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        # The response comes only after the startup event.
        httpx.get(f"{server.url}healthz", timeout=TIMEOUT_SECONDS, trust_env=False)
        yield server
    finally:
        server.stop()
        thread.join()


@contextmanager
def run_asgi_app(app):
    """Serve `app` with uvicorn's default settings on a free loopback port, and yield its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start_upload(url, content, fraction):
    """Send `fraction` of an upload's body, and return the open connection."""
    request = httpx.Request("POST", f"{url}api/transcribe", files={"file": content})
    body = request.read()
    headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    connection = socket.create_connection((request.url.host, request.url.port), TIMEOUT_SECONDS)
    head = f"POST {request.url.path} HTTP/1.1\r\n{headers}\r\n".encode()
    connection.sendall(head + body[: round(fraction * len(body))])
    return connection


def resize_to_webcam(recording):
    return recording.map_frames(lambda frame: place_on_canvas(frame, WEBCAM_SIZE, scale=1.5))


def encode_timed_messages(recording, start_time=0.0):
    """Return (send time, message) pairs in the order in which the page would send them."""
    messages = []
    for frame_time, frame in zip(recording.times, recording.frames, strict=True):
        jpeg = cv2.imencode(".jpg", frame[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
        messages.append((frame_time, encode_video_message(start_time + frame_time, jpeg.tobytes())))
    pcm = (recording.samples[:, 0].clip(-1, 1) * 32767).astype("<i2")
    for offset in range(0, len(pcm), _CHUNK_LENGTH):
        chunk = pcm[offset : offset + _CHUNK_LENGTH].tobytes()
        message = encode_audio_message(start_time + offset / SAMPLE_RATE, SAMPLE_RATE, chunk)
        messages.append(((offset + _CHUNK_LENGTH) / SAMPLE_RATE, message))
    return sorted(messages, key=lambda pair: pair[0])


def find_chromium():
    names = (os.environ.get("LIPREAD_CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, filter(None, names))), None)


@contextmanager
def launch_browser(recording, directory):
    """Launch Chromium with a fake camera and microphone that loop `recording`."""
    from playwright.sync_api import sync_playwright

    video_path, audio_path = directory / "camera.y4m", directory / "microphone.wav"
    height, width = recording.frames[0].shape[:2]
    with video_path.open("wb") as file:
        file.write(f"YUV4MPEG2 W{width} H{height} F25:1 Ip A1:1 C420jpeg\n".encode())
        for frame in recording.frames:
            file.write(b"FRAME\n" + cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420).tobytes())
    recording.write(audio_path, video=None, audio="pcm_s16le", fflags="bitexact")
    flags = [
        *_CHROMIUM_FLAGS,
        f"--use-file-for-fake-video-capture={video_path}",
        f"--use-file-for-fake-audio-capture={audio_path}",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=flags)
        yield browser
        browser.close()
