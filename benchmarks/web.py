"""Load-test `lipread serve` with real-time streams, then with many uploads.

    python benchmarks/web.py [--streams 8] [--loops 6] [--uploads 1000]

Requires the `test` extra and Linux. The clients share the machine with the server, so the latencies
are valid only on an otherwise idle machine. The CPU time and the memory are valid on a busy one.
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
from websockets.asyncio.client import connect

from lipread.tasks.demo import DEMO_CLIP_PATH, DEMO_DIGITS

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from media_fixtures import LIPREAD_COMMAND, SAMPLE_RATE, Recording
from server_fixtures import encode_timed_messages, resize_to_webcam, start_upload

UPLOAD_CLIENT_COUNT = 4
UPLOAD_SECONDS = 1.0  # the duration of each uploaded clip


def read_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def read_memory_megabytes(pid: int) -> float:
    """Return the resident memory of a process and of its children, the upload workers."""
    total_kilobytes = 0
    for path in Path("/proc").glob("[0-9]*/status"):
        try:
            status = path.read_text()
        except OSError:  # the process has exited
            continue
        if re.search(rf"^P?Pid:\s+{pid}$", status, re.MULTILINE):
            total_kilobytes += int(re.search(r"VmRSS:\s*(\d+)", status)[1])
    return total_kilobytes / 1000


async def run_stream(url: str, messages: list, start_delay: float) -> tuple[str, list[float]]:
    """Return the digits, and the latency from each word's end to its final event."""
    await asyncio.sleep(start_delay)
    async with connect(f"ws{url[4:]}api/stream?view=true", compression=None, proxy=None) as stream:
        await stream.recv()
        start_time, latencies = time.monotonic(), []

        async def send_messages() -> None:
            for send_time, message in messages:
                await asyncio.sleep(start_time + send_time - time.monotonic())
                await stream.send(message)
            await stream.send("end")

        sender = asyncio.create_task(send_messages())
        async for line in stream:
            event = json.loads(line)
            if event["event"] == "final":
                elapsed = time.monotonic() - start_time
                latencies += [elapsed - word["end"] for word in event["words"]]
        await sender
    return event["digits"], latencies


def benchmark_streams(
    url: str, pid: int, recording: Recording, stream_count: int, loop_count: int
) -> None:
    messages = [
        (start_time + send_time, message)
        for start_time in recording.duration * np.arange(loop_count)
        for send_time, message in encode_timed_messages(recording, start_time)
    ]

    async def run_streams() -> list:
        return await asyncio.gather(
            *(run_stream(url, messages, index / stream_count) for index in range(stream_count))
        )

    initial_cpu_seconds, duration = read_cpu_seconds(pid), loop_count * recording.duration
    digit_strings, latencies = zip(*asyncio.run(run_streams()), strict=True)
    core_fraction = (read_cpu_seconds(pid) - initial_cpu_seconds) / duration / stream_count
    latencies = np.concatenate(latencies)
    median, percentile_95, maximum = np.percentile(latencies, [50, 95, 100])
    print(f"{stream_count} streams of {duration:.0f} s, 640x480 at 25 fps, with audio")
    print(f"  exactly right: {digit_strings.count(DEMO_DIGITS * loop_count)} of {stream_count}")
    print(f"  server CPU time: {core_fraction:.1%} of a core per stream")
    print(
        f"  latency from a word's end to its final event, over {len(latencies)} words: "
        f"median {median:.2f} s, 95th percentile {percentile_95:.2f} s, maximum {maximum:.2f} s"
    )
    print(f"  load average: {os.getloadavg()[0]:.1f}")


def benchmark_uploads(
    url: str, pid: int, content: bytes, upload_count: int, temporary_directory: Path
) -> None:
    random_bytes = np.random.default_rng(0).bytes(len(content))
    client = httpx.Client(base_url=url, timeout=60, trust_env=False)

    def post_clip(route: str, data: bytes, **fields: object) -> int:
        return client.post(f"api/{route}", files={"file": data}, data=fields).status_code

    def abort_upload(fraction: float) -> str:
        with start_upload(url, content, fraction) as connection:
            time.sleep(0.01)
            connection.shutdown(socket.SHUT_RDWR)
        return "aborted"

    requests = itertools.cycle(
        [
            lambda: post_clip("transcribe", content),
            lambda: post_clip("transcribe", random_bytes),
            lambda: post_clip("visemes", content),
            lambda: abort_upload(0.5),
            lambda: post_clip("verify", content, digits=4),
            lambda: post_clip("transcribe", content, mode="lips"),
            lambda: post_clip("transcribe", content[: len(content) * 2 // 3]),
            lambda: post_clip("compare", content, snr=0),
            lambda: abort_upload(1.0),
            lambda: post_clip("transcribe", content, mode="audio"),
        ]
    )
    status_counts, megabytes, file_counts = Counter(), [], []
    with client, ThreadPoolExecutor(UPLOAD_CLIENT_COUNT) as executor:
        for _ in range(10):
            batch = itertools.islice(requests, upload_count // 10)
            status_counts.update(executor.map(lambda send_request: send_request(), batch))
            time.sleep(0.3)
            megabytes.append(round(read_memory_megabytes(pid)))
            file_counts.append(len(os.listdir(f"/proc/{pid}/fd")))
    print(
        f"{status_counts.total()} uploads of {UPLOAD_SECONDS:g} s at 640x480, "
        f"{UPLOAD_CLIENT_COUNT} at a time"
    )
    print("  responses:", ", ".join(f"{key}: {count}" for key, count in status_counts.items()))
    print("  memory in MB, with the workers, after each tenth:", *megabytes)
    print("  open files after each tenth:", *file_counts)
    print("  temporary files left:", [path.name for path in temporary_directory.iterdir()])


def create_webcam_recording() -> Recording:
    """Return the demo clip with sensor noise, so that it costs as much as a camera's frames."""
    rng = np.random.default_rng(0)

    def add_noise(frame: np.ndarray) -> np.ndarray:
        return (frame + rng.normal(0, 3, (*frame.shape[:2], 1))).clip(0, 255).astype(np.uint8)

    return resize_to_webcam(Recording.read(DEMO_CLIP_PATH)).map_frames(add_noise)


def encode_upload(recording: Recording, path: Path) -> bytes:
    frame_count, sample_count = round(25 * UPLOAD_SECONDS), round(SAMPLE_RATE * UPLOAD_SECONDS)
    excerpt = Recording(
        recording.frames[:frame_count],
        recording.times[:frame_count],
        recording.samples[:sample_count],
    )
    return excerpt.write(path, codec_options={"crf": "26"}, movflags="faststart").read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=8)
    parser.add_argument("--loops", type=int, default=6, help="repetitions of the clip per stream")
    parser.add_argument("--uploads", type=int, default=1000)
    arguments, recording = parser.parse_args(), create_webcam_recording()
    with tempfile.TemporaryDirectory() as directory:
        (temporary_directory := Path(directory, "server")).mkdir()
        server = subprocess.Popen(
            [*LIPREAD_COMMAND, "serve", "--port=0", f"--max-streams={max(arguments.streams, 1)}"],
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "TMPDIR": str(temporary_directory), "LIPREAD_TOKEN": ""},
        )
        try:
            url = re.search(r"http\S+", server.stderr.readline())[0]
            if arguments.streams:
                benchmark_streams(url, server.pid, recording, arguments.streams, arguments.loops)
            if arguments.uploads:
                content = encode_upload(recording, Path(directory, "clip.mp4"))
                benchmark_uploads(url, server.pid, content, arguments.uploads, temporary_directory)
        finally:
            server.terminate()
            for line in server.communicate()[1].splitlines():
                if " route=" not in line:  # omit the request log
                    print(line, file=sys.stderr)


if __name__ == "__main__":
    main()
