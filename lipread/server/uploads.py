"""An uploaded clip: stored in a private directory, and decoded within the limits by a worker."""

import asyncio
import functools
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, TypeVar

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool

from lipread.core.errors import LipreadError, MediaError, ModelError
from lipread.core.parallel import DEFAULT_TIMEOUT_SECONDS, run_in_worker
from lipread.core.types import Seconds
from lipread.face.mouth_roi import TrackedFrame
from lipread.face.tracked_clip import TrackedClip
from lipread.inference.model import Model, load_model
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.inference.profile import Profile
from lipread.inference.speech_selection import resolve_audio_selection
from lipread.media.reader import MediaReader
from lipread.media.stream_decoder import AudioChunk, VideoFrame
from lipread.server.config import ServerConfig
from lipread.server.limits import LimitExceededError, Limits, format_size_error
from lipread.server.schemas import ClipForm

Item = TypeVar("Item")
Form = TypeVar("Form", bound=ClipForm)

_CODEC_PADDING_SECONDS = 0.25  # an encoder may lengthen a clip by this much


@dataclass(frozen=True)
class Upload:
    """Everything that a worker needs for one request, besides the form. It can be pickled."""

    filename: str  # chosen by the client, so it is returned but never opened
    directory: Path
    profile_data: bytes | None
    config: ServerConfig

    @property
    def clip_path(self) -> Path:
        return self.directory / "clip"

    @property
    def marker_path(self) -> Path:
        """An empty file that exists while the client is connected."""
        return self.directory / "connected"

    @property
    def model(self) -> Model:
        return load_model(self.config.model_path)

    def load_profile(self) -> Profile | None:
        """Return the profile that the client sent, if any."""
        if self.profile_data is None:
            return None
        return parse_profile(self.profile_data, self.config.limits)

    def create_input_options(self, form: ClipForm) -> InputOptions:
        return form.create_input_options(self.load_profile() or self.config.profile_path)

    def track_clip(
        self,
        options: InputOptions,
        decoding_options: DecodingOptions | None = None,
        *,
        max_duration: Seconds | None = None,
    ) -> TrackedClip:
        """Decode and track the clip. A header may be wrong, so every item is checked too.

        `decoding_options` guide the choice of the audio track. `max_duration` is the task's limit.
        """
        checker = _LimitChecker(self.config.limits, self.marker_path)
        checker.check_running(None)  # the client may have left while the request was queued
        with MediaReader(self.clip_path, video=False, audio=False) as reader:
            checker.check_duration(reader.header_duration)
        options = resolve_audio_selection(
            self.clip_path, self.model, options, decoding_options, max_duration=checker.max_duration
        )
        clip = TrackedClip.from_file(
            self.clip_path,
            self.model.sessions.faces,
            options,
            check_item=checker.check_item,
            on_frame=checker.check_frame_size,
            max_duration=max_duration,
        )
        return replace(
            clip,
            read_frames=lambda: map(checker.check_running, clip.read_frames()),
            read_audio_chunks=lambda: map(checker.check_running, clip.read_audio_chunks()),
        )


def parse_profile(data: bytes, limits: Limits) -> Profile:
    if len(data) > limits.profile_bytes:
        raise LimitExceededError(format_size_error("profile", limits.profile_bytes))
    try:
        return Profile.load(data, max_bytes=limits.profile_bytes)
    except ModelError as error:
        raise ModelError(str(error).replace("<bytes>", "profile", 1)) from error


class _LimitChecker:
    def __init__(self, limits: Limits, marker_path: Path) -> None:
        self._limits, self._marker_path = limits, marker_path
        self._start_cpu_time = time.process_time()
        self.max_duration = limits.clip_seconds + _CODEC_PADDING_SECONDS

    def check_running(self, item: Item) -> Item:
        """Return `item`, unless the client has disconnected or the CPU time is used up."""
        if not self._marker_path.exists():
            raise MediaError("the client disconnected")
        if time.process_time() - self._start_cpu_time > self._limits.work_seconds:
            raise LimitExceededError(
                f"the clip exceeds the limit of {self._limits.work_seconds:g} s of CPU time; "
                "reduce its resolution"
            )
        return item

    def check_item(self, item: TrackedFrame | AudioChunk) -> None:
        self.check_running(item)
        if not isinstance(item, AudioChunk):
            return self.check_duration(item.time)
        self.check_duration(item.time + len(item.samples) / item.sample_rate)
        if item.sample_rate * item.samples.shape[1] > self._limits.clip_samples:
            raise LimitExceededError(
                f"the audio exceeds the limit of {self._limits.clip_samples:,} samples per second"
            )

    def check_frame_size(self, frame: VideoFrame, _tracked_frame: TrackedFrame) -> None:
        if frame.image.size > self._limits.clip_pixels:
            raise LimitExceededError(
                f"the video exceeds the limit of {self._limits.clip_pixels:,} pixels per frame"
            )

    def check_duration(self, seconds: float) -> None:
        if seconds > self.max_duration:
            raise LimitExceededError(
                f"the clip exceeds the limit of {self._limits.clip_seconds:g} s"
            )


async def process_upload(
    request: Request,
    form: Form,
    job: Callable[[Form, Upload], Response],
    config: ServerConfig,
    executor: Executor,
) -> Response:
    """Return `job(form, upload)` from a worker process. It stops if the client disconnects."""
    profile_data = (
        await form.profile.read(config.limits.profile_bytes + 1) if form.profile else None
    )
    # An open file cannot be pickled; the worker gets both files through `upload`.
    fields = form.model_copy(update={"file": None, "profile": None})
    try:
        with tempfile.TemporaryDirectory(prefix="lipread-") as directory:
            upload = Upload(form.file.filename or "", Path(directory), profile_data, config)
            await run_in_threadpool(_store_clip, form.file.file, upload)
            # After the body, the only possible message is a disconnect.
            disconnect = asyncio.ensure_future(request.receive())
            disconnect.add_done_callback(lambda _: upload.marker_path.unlink(missing_ok=True))
            try:
                call = functools.partial(_run_job, job, fields)
                return await asyncio.wrap_future(
                    executor.submit(run_in_worker, call, DEFAULT_TIMEOUT_SECONDS, upload)
                )
            finally:
                disconnect.cancel()
    except OSError as error:
        raise HTTPException(507, f"the server cannot store the clip: {error.strerror}") from error


def _store_clip(source: BinaryIO, upload: Upload) -> None:
    upload.marker_path.touch()
    with upload.clip_path.open("wb") as destination:
        shutil.copyfileobj(source, destination)


def _run_job(job: Callable[[Form, Upload], Response], form: Form, upload: Upload) -> Response:
    try:
        return job(form, upload)
    except LipreadError as error:
        raise type(error)(str(error).replace(f"{upload.clip_path}: ", "")) from None
