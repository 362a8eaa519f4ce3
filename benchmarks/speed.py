"""Time the Python calls and the commands, beside bare decoding and MediaPipe Face Mesh.

    python benchmarks/speed.py DATA [--face-mesh PYTHON] [--only SECTION ...] [--long]

It runs on Linux. The rows of one table take turns clip by clip, so that they share any change in
the machine's load. Wall times need an idle machine.
"""

import harness  # noqa: F401  (limits the numerical libraries to one thread)

# isort: split
import argparse
import compileall
import contextlib
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from baselines import load_pocketsphinx

import lipread
from lipread.core.constants import FRAME_RATE, SAMPLE_RATE
from lipread.datasets.loading import load_dataset
from lipread.datasets.noise import mix_at_snr, read_noise
from lipread.media.reader import MediaReader, read_audio
from lipread.media.stream_decoder import AudioChunk, merge_by_time
from lipread.media.writer import write_recording

CLIP_FRAMES = 75
LOOP_SECONDS = 3.04  # a clip's video, and the padding of its audio codec
HD_LOOP_COUNT = 5
LIVE_CHUNK_SECONDS = 0.04
FACE_MESH_PROGRAM = """
import sys, time, av, mediapipe
mesh = mediapipe.solutions.face_mesh.FaceMesh()
for line in sys.stdin:
    start = time.process_time()
    with av.open(line.strip()) as container:
        for frame in container.decode(video=0):
            mesh.process(frame.to_ndarray(format="rgb24"))
    print(time.process_time() - start, flush=True)
"""
# Linux counts a parent's memory in a child's ru_maxrss, so the command reports its own peak, or
# that of its largest worker.
COMMAND_PROGRAM = r"""
import atexit, re, resource, sys
def print_peak_memory():
    own = int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1])
    print(max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss), file=sys.stderr)
atexit.register(print_peak_memory)
from lipread.cli.app import main
main()
"""

Timer = Callable[[Path], float]  # returns the seconds that one clip took


@dataclass(frozen=True)
class Setup:
    data_directory: Path
    scratch_directory: Path
    texts: dict[Path, str]  # by clip
    face_mesh_python: str | None
    is_long: bool

    @property
    def paths(self) -> list[Path]:
        return list(self.texts)


@contextlib.contextmanager
def limit_cores(count: int) -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def create_timer(
    function: Callable[[Path], object], clock: Callable[[], float] = time.process_time
) -> Timer:
    def time_clip(path: Path) -> float:
        start = clock()
        function(path)
        return clock() - start

    return time_clip


@contextlib.contextmanager
def open_face_mesh(python: str) -> Iterator[Timer]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([python, "-c", FACE_MESH_PROGRAM], text=True, **pipes) as process:

        def time_clip(path: Path) -> float:
            print(path, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield time_clip


def print_timers(timers: Mapping[str, Timer], paths: Sequence[Path], frame_count: int) -> None:
    """Print each timer's cost per frame, and its ratio to the first timer's."""
    rounds = [[timer(path) for timer in timers.values()] for path in [paths[0], *paths]]
    costs = np.mean(rounds[1:], 0) / frame_count  # the first round warms up
    for name, cost in zip(timers, costs, strict=True):
        print(
            f"{name:<44}{1000 * cost:6.2f} ms a frame {1 / cost / FRAME_RATE:5.0f}x real time"
            f"{cost / costs[0]:7.2f}x the first row",
            flush=True,
        )


def print_command(name: str, *arguments: object, repeat_count: int = 1) -> None:
    """Print a command's median wall and CPU time from process start, and its peak memory."""
    wall_times, cpu_times = [], []
    for _ in range(repeat_count):
        start, start_cpu = time.perf_counter(), sum(os.times()[2:4])
        command = [sys.executable, "-c", COMMAND_PROGRAM, *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True)
        wall_times.append(time.perf_counter() - start)
        cpu_times.append(sum(os.times()[2:4]) - start_cpu)
    print(
        f"{name:<44}{statistics.median(wall_times):7.2f} s{statistics.median(cpu_times):7.2f} s CPU"
        f"{int(process.stderr.split()[-1]) / 1024:5.0f} MB  exit code {process.returncode}",
        flush=True,
    )


def decode_video(path: Path) -> None:
    with av.open(path, options={"threads": "1"}) as container:
        container.streams.video[0].cctx.thread_count = 1  # `options` applies only to probing
        for _ in container.decode(video=0):
            pass


def transcribe_live(path: Path, chunk_seconds: float | None = None) -> None:
    """Push a file to a live stream, with its audio as it is read or in chunks of that length."""

    def split_chunk(chunk: AudioChunk) -> Iterator[AudioChunk]:
        start, samples, rate = chunk
        size = round(chunk_seconds * rate) if chunk_seconds else len(samples)
        for offset in range(0, len(samples), size):
            yield AudioChunk(start + offset / rate, samples[offset : offset + size], rate)

    stream = lipread.load_model().stream()
    with MediaReader(path) as reader:
        chunks = itertools.chain.from_iterable(map(split_chunk, reader.read_audio_chunks()))
        for item in merge_by_time(reader.read_frames(), chunks):
            stream.push(item)
    stream.finish()


def write_hd_clip(source_path: Path, output_path: Path, *, has_face: bool) -> Path:
    """Loop a clip at 1080p in H.264. Without `has_face`, its quadrants are swapped."""
    with av.open(source_path) as source:
        images = [
            frame.to_ndarray(format="rgb24", width=1350, height=1080)
            for frame in source.decode(video=0)
        ]
    with av.open(output_path, "w") as container:
        video = container.add_stream("libx264", FRAME_RATE, {"preset": "veryfast", "b": "8M"})
        video.cctx.width, video.cctx.height = 1920, 1080
        for image in images * HD_LOOP_COUNT:
            shifted = image if has_face else np.roll(image, (400, 700), (0, 1))
            padded = np.pad(shifted, ((0, 0), (285, 285), (0, 0)), "edge")
            container.mux(video.encode(av.VideoFrame.from_ndarray(padded, "rgb24")))
        container.mux(video.encode())
    return output_path


def write_loop(
    source_path: Path, output_path: Path, loop_count: int, end_time: float = math.inf
) -> Path:
    """Repeat a clip's packets up to `end_time`, without encoding them again."""
    with av.open(source_path) as source, av.open(output_path, "w") as container:
        streams = [container.add_stream_from_template(stream) for stream in source.streams]
        for loop_index in range(loop_count):
            source.seek(0)
            for packet in source.demux():
                if packet.dts is not None and packet.dts * packet.time_base <= end_time:
                    shift = round(loop_index * LOOP_SECONDS / float(packet.time_base))
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = streams[packet.stream.index]
                    container.mux(packet)
    return output_path


def write_manifest(setup: Setup, clip_count: int) -> Path:
    rows = [{"path": str(path.resolve()), "text": text} for path, text in setup.texts.items()]
    manifest_path = setup.scratch_directory / f"{clip_count}-clips.jsonl"
    manifest_path.write_text("\n".join(map(json.dumps, rows[:clip_count])))
    return manifest_path


def write_pipeline(directory: Path, paths: Sequence[Path]) -> Path:
    """Write a pipeline that transcribes symbolic links to `paths`."""
    (directory / "clips").mkdir(parents=True)
    for index, path in enumerate(paths):
        (directory / "clips" / f"{index}{path.suffix}").symlink_to(path.resolve())
    config_path = directory / "pipeline.toml"
    config_path.write_text('inputs = ["clips"]\nsteps = [{ do = "transcribe" }]')
    return config_path


@limit_cores(1)
def measure_transcribe(setup: Setup) -> None:
    """CPU time on one core, for GRID clips of 3 s at 360x288"""
    recognize_digits = load_pocketsphinx()
    functions = {
        "transcribe, fused": lipread.transcribe,
        "live stream": transcribe_live,
        "live stream, 40 ms audio chunks": lambda path: transcribe_live(path, LIVE_CHUNK_SECONDS),
        "transcribe, lips": lambda path: lipread.transcribe(path, mode="lips"),
        "transcribe, audio": lambda path: lipread.transcribe(path, mode="audio"),
        "video decoding alone": decode_video,
        "PocketSphinx, GRID grammar": lambda path: recognize_digits(read_audio(path)),
    }
    timers = {name: create_timer(function) for name, function in functions.items()}
    with contextlib.ExitStack() as resources:
        if setup.face_mesh_python:
            face_mesh = open_face_mesh(setup.face_mesh_python)
            timers["Face Mesh alone"] = resources.enter_context(face_mesh)
        print_timers(timers, setup.paths, CLIP_FRAMES)


@limit_cores(1)
def measure_calls(setup: Setup) -> None:
    """CPU time on one core, for up to 30 of those clips"""
    profile, phrases = setup.scratch_directory / "profile", setup.scratch_directory / "phrases"
    lipread.enroll(write_manifest(setup, 10), profile)
    lipread.enroll(write_manifest(setup, 10), phrases, phrases=True)
    enhanced_path = setup.scratch_directory / "enhanced.mp4"
    functions = {
        "transcribe": lipread.transcribe,
        "transcribe, with a profile": lambda path: lipread.transcribe(path, profile=profile),
        "transcribe, with ten phrases": lambda path: lipread.transcribe(path, profile=phrases),
        "transcribe, grid grammar": lambda path: lipread.transcribe(path, grammar="grid"),
        "visemes": lipread.visemes,
        "align": lambda path: lipread.align(path, setup.texts[path]),
        "verify": lambda path: lipread.verify(path, "4719"),
        "extract_features": lipread.extract_features,
        "enhance": lambda path: lipread.enhance(path, enhanced_path, overwrite=True),
        "find_faces": lipread.find_faces,
        "face_motion": lipread.face_motion,
    }
    timers = {name: create_timer(function) for name, function in functions.items()}
    print_timers(timers, setup.paths[:30], CLIP_FRAMES)


@limit_cores(1)
def measure_offset(setup: Setup) -> None:
    """CPU time on one core, for up to 30 of those clips in babble at 0 dB"""
    noise, timers = read_noise(setup.data_directory / "noise/test/babble.opus"), {}
    for offset in (0.0, 0.12, 0.4):
        variants = {}
        for path in setup.paths[:30]:
            speech = np.roll(read_audio(path), round(offset * SAMPLE_RATE))
            samples = mix_at_snr(speech, noise[: len(speech)], 0.0)
            variants[path] = setup.scratch_directory / f"{path.stem}-{offset}.mp4"
            write_recording(variants[path], path, [samples[:, None]], SAMPLE_RATE)
        timers[f"transcribe, audio {offset} s late"] = create_timer(
            lambda path, variants=variants: lipread.transcribe(variants[path])
        )
    print_timers(timers, setup.paths[:30], CLIP_FRAMES)


def measure_hd(setup: Setup) -> None:
    """15 s of 1080p H.264, enlarged from a GRID clip"""
    path = write_hd_clip(setup.paths[0], setup.scratch_directory / "hd.mp4", has_face=True)
    functions = {"decoding alone, one thread": decode_video, "transcribe": lipread.transcribe}
    for core_count, clock, title in ((1, time.process_time, "CPU"), (2, time.perf_counter, "wall")):
        with limit_cores(core_count):
            timers = {
                f"{name}, {title}, {core_count} core(s)": create_timer(function, clock)
                for name, function in functions.items()
            }
            print_timers(timers, [path], HD_LOOP_COUNT * CLIP_FRAMES)
    faceless = write_hd_clip(setup.paths[0], setup.scratch_directory / "none.mp4", has_face=False)
    with limit_cores(1):
        print_command("command, one core", "transcribe", path)
        print_command("command, one core, no face", "transcribe", faceless)


@limit_cores(1)
def measure_commands(setup: Setup) -> None:
    """From process start, on one core"""
    path, directory = setup.paths[0], setup.scratch_directory
    print_command("--help (median of 5)", "--help", repeat_count=5)
    print_command("transcribe, 3 s (median of 5)", "transcribe", path, repeat_count=5)
    print_command(
        "enroll, ten clips", "enroll", write_manifest(setup, 10), "--out", directory / "p"
    )
    minute = write_loop(path, directory / "minute.mkv", 20)
    print_command("transcribe, 1 min", "transcribe", minute)
    print_command(
        "transcribe --overlay, 1 min", "transcribe", minute, "--overlay", directory / "o.mp4"
    )
    print_command("enhance, 1 min", "enhance", minute, "--out", directory / "enhanced.mkv")
    minute_count = 60 if setup.is_long else 10
    long_path = write_loop(path, directory / "long.mkv", 20 * minute_count)
    print_command(f"transcribe, {minute_count} min", "transcribe", long_path)


@limit_cores(2)
def measure_batches(setup: Setup) -> None:
    """From process start, on two cores"""
    paths, directory = setup.paths, setup.scratch_directory
    for job_count in (1, 2):
        name = f"transcribe, {len(paths)} clips, --jobs {job_count}"
        print_command(name, "transcribe", *paths, "--jobs", job_count)
    config_path = write_pipeline(directory / "pipeline", paths)
    for name in ("first run", "second run"):
        print_command(f"pipeline, {len(paths)} clips, {name}", "run", config_path)
    if setup.is_long:
        short_path = write_loop(paths[0], directory / "short.mkv", 1, end_time=0.3)
        config_path = write_pipeline(directory / "large-pipeline", [short_path] * 10_000)
        print_command("pipeline, 10,000 clips of 0.3 s", "run", config_path)


def main() -> None:
    sections = {
        "transcribe": measure_transcribe,
        "calls": measure_calls,
        "offset": measure_offset,
        "hd": measure_hd,
        "commands": measure_commands,
        "batches": measure_batches,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument(
        "--face-mesh", metavar="PYTHON", help="an interpreter with mediapipe and av"
    )
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--max-clips", type=int, default=100)
    parser.add_argument("--long", action="store_true", help="an hour of video, and 10,000 clips")
    arguments = parser.parse_args()
    utterances = load_dataset(arguments.data_directory / "grid", splits=["test"])
    texts = {utterance.path: utterance.text for utterance in utterances[: arguments.max_clips]}
    compileall.compile_dir(Path(lipread.__file__).parent, quiet=1)  # as an installation does
    with tempfile.TemporaryDirectory() as directory:
        setup = Setup(
            arguments.data_directory, Path(directory), texts, arguments.face_mesh, arguments.long
        )
        for name in arguments.only:
            print(f"\n{name}: {sections[name].__doc__}", flush=True)
            sections[name](setup)


if __name__ == "__main__":
    main()
