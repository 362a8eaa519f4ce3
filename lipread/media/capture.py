"""Capturing live sources: a pipe, a URL, or a camera and a microphone."""

import errno
import os
import queue
import ssl
import sys
import sysconfig
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

import av
import certifi
from av.container import InputContainer

from lipread.core.errors import MediaError, UsageError
from lipread.core.types import Seconds
from lipread.media.stream_decoder import (
    AudioChunk,
    StreamDecoder,
    VideoFrame,
    batch_chunks,
    check_audio_selection,
    create_audio_decoder,
    create_video_decoder,
)

TIMEOUT_SECONDS = 15.0  # for a URL to connect, or to resume after a stall
MAX_LAG_SECONDS = 0.4  # above this lag, frames are decimated; above twice this, all are dropped
_DECIMATED_INTERVAL_SECONDS = 0.1
_MICROPHONE_BATCH_SECONDS = 0.02  # ALSA can deliver packets of 128 samples
_QUEUE_SIZE = 100
_POLL_SECONDS = 0.1
# The FFmpeg protocols that each URL scheme needs. None of them can open a file.
PROTOCOLS = {
    "http": "http,tcp",
    "https": "https,tls,tcp",
    "rtmp": "rtmp,tcp",
    "rtmps": "rtmps,tls,tcp",
    "rtsp": "rtp,udp,tcp",
    "tcp": "tcp",
    "udp": "udp",
}
# No playlist format is listed, so a source cannot refer to another URL.
_FORMATS = "matroska,webm,mov,mp4,mpeg,mpegts,flv,live_flv,nut,avi,ogg,wav,mp3,aac,flac,rtsp,mpjpeg"
_DEVICES = {  # FFmpeg's input format, its address pattern, and the default device
    "linux": {"camera": ("v4l2", "{}", "/dev/video0"), "microphone": ("alsa", "{}", "default")},
    "darwin": {
        "camera": ("avfoundation", "{}:none", "default"),
        "microphone": ("avfoundation", "none:{}", "default"),
    },
    "win32": {"camera": ("dshow", "video={}", ""), "microphone": ("dshow", "audio={}", "")},
}

# By default, DirectShow delivers audio in 500 ms blocks, and drops video past a 3 MB buffer.
_DSHOW_OPTIONS = {"audio_buffer_size": "50", "rtbufsize": "256M"}
# DirectShow and AVFoundation refuse a frame rate that the camera lacks. After the preferred rate
# comes the driver's default, and then other common rates, because AVFoundation's default is 29.97.
_PREFERRED_FRAME_RATE = "30"
_FALLBACK_FRAME_RATES = ("25", "60", "50", "24", "20", "15", "10")
_ALSA_PLUGIN_DIRECTORIES = (
    f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/alsa-lib",
    "/usr/lib64/alsa-lib",
)

# The ALSA library in PyAV's wheel would look for its configuration and plugins, such as the one
# for PulseAudio, in its build directory under /tmp.
os.environ.setdefault("ALSA_CONFIG_DIR", "/usr/share/alsa")
os.environ.setdefault(
    "ALSA_PLUGIN_DIR", next(filter(os.path.isdir, _ALSA_PLUGIN_DIRECTORIES), "/usr/lib/alsa-lib")
)


class CaptureSource(NamedTuple):
    address: str
    format: str | None  # set for devices only
    options: dict[str, str]
    fallback_options: tuple[dict[str, str], ...] = ()  # tried in order if opening fails

    @property
    def is_url(self) -> bool:
        return not self.format and self.address != "pipe:0"


def create_url_source(address: str) -> CaptureSource:
    """Return the source for a stream URL, or for standard input if `address` is "-"."""
    scheme, separator, _ = address.partition("://")
    if address != "-" and not (separator and scheme in PROTOCOLS):
        schemes = ", ".join(PROTOCOLS)
        raise UsageError(f"the source must be camera, - for a pipe, or a URL ({schemes})")
    options = {
        "protocol_whitelist": PROTOCOLS.get(scheme, "pipe"),
        "format_whitelist": _FORMATS,
        "analyzeduration": "500000",  # microseconds of input before the first word can come
        "fpsprobesize": "0",  # frames that are buffered for probing lose their arrival times
    }
    if scheme.startswith("http"):
        options["max_redirects"] = "0"
    if "tls" in options["protocol_whitelist"]:
        options["tls_verify"] = "1"
        # The wheel's TLS library does not know where this system keeps its certificates.
        options["ca_file"] = ssl.get_default_verify_paths().cafile or certifi.where()
    if scheme == "rtsp":
        options["rtsp_flags"] = "prefer_tcp"  # firewalls and NAT drop UDP silently
    return CaptureSource("pipe:0" if address == "-" else address, None, options)


def list_devices(kind: str) -> dict[str, str]:
    """Return the descriptions, by name, of the devices of `kind`: "camera" or "microphone"."""
    media_type = "video" if kind == "camera" else "audio"
    try:
        devices = av.enumerate_input_devices(_DEVICES[sys.platform][kind][0])
    except (av.FFmpegError, OSError, ValueError):
        return {}
    return {
        device.name: device.description
        for device in devices
        if media_type in (device.media_types or [media_type])
    }


def create_device_source(kind: str, name: str | None) -> CaptureSource:
    """Return the source for a camera or a microphone; by default, the system's first."""
    input_format, pattern, default_name = _DEVICES[sys.platform][kind]
    address = pattern.format(name or default_name or next(iter(list_devices(kind)), ""))
    options = dict(_DSHOW_OPTIONS) if input_format == "dshow" else {}
    if kind != "camera":
        return CaptureSource(address, input_format, options)
    fallbacks = (options, *(options | {"framerate": rate} for rate in _FALLBACK_FRAME_RATES))
    return CaptureSource(
        address, input_format, options | {"framerate": _PREFERRED_FRAME_RATE}, fallbacks
    )


class _Arrival(NamedTuple):
    item: VideoFrame | AudioChunk
    arrival_time: float  # on the monotonic clock


class LiveCapture:
    """Reads each source in a thread, and yields frames and audio chunks as they arrive.

    When the consumer lags behind the wall clock, video frames are dropped and audio is kept. A
    source that is faster than real time, such as a piped file, is throttled and loses nothing.
    """

    def __init__(
        self,
        sources: Sequence[CaptureSource],
        *,
        video: bool,
        audio: bool,
        audio_track: int | None = None,
        audio_channel: int | None = None,
    ) -> None:
        check_audio_selection(audio_track, audio_channel)
        self.dropped_frame_count = 0
        self.decode_error: str | None = None
        self._sources, self._video, self._audio = sources, video, audio
        self._audio_track, self._audio_channel = audio_track, audio_channel
        # None marks the end of a source.
        self._arrivals: queue.Queue[_Arrival | BaseException | None] = queue.Queue(_QUEUE_SIZE)
        self._is_stopped = False
        self._start_time = monotonic()

    def stop(self) -> None:
        """End the iteration after the queued items. Safe to call from a signal handler."""
        self._is_stopped = True

    def __iter__(self) -> Iterator[VideoFrame | AudioChunk]:
        for source in self._sources:
            threading.Thread(target=self._read_source, args=[source], daemon=True).start()
        active_count = len(self._sources)
        time_origin: float | None = None  # the monotonic time of timestamp zero
        last_frame_time = -_DECIMATED_INTERVAL_SECONDS
        while active_count and not (self._is_stopped and self._arrivals.empty()):
            try:
                arrival = self._arrivals.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if isinstance(arrival, BaseException):
                raise arrival
            if arrival is None:
                active_count -= 1
                continue
            item, now = arrival.item, monotonic()
            if time_origin is None:
                time_origin = arrival.arrival_time - item.time
            # A late item counts as the consumer's lag only for the time it spent in the queue.
            lag = min(now - time_origin - item.time, now - arrival.arrival_time)
            if isinstance(item, VideoFrame):
                is_surplus = item.time - last_frame_time < _DECIMATED_INTERVAL_SECONDS
                if lag > 2 * MAX_LAG_SECONDS or (lag > MAX_LAG_SECONDS and is_surplus):
                    self.dropped_frame_count += 1
                    continue
                last_frame_time = item.time
            yield item

    def _read_source(self, source: CaptureSource) -> None:
        try:
            with _open_container(source) as container:
                self._decode_container(container, source)
            self._arrivals.put(None)
        except (av.FFmpegError, OSError, ValueError) as error:
            reason = _describe_error(error)
            self._arrivals.put(MediaError(f"cannot read {_describe_source(source)}: {reason}"))
        except BaseException as error:
            self._arrivals.put(error)

    def _create_decoders(self, container: InputContainer) -> dict[object, StreamDecoder[Any]]:
        decoders: list[StreamDecoder[Any] | None] = []
        if self._video:
            decoders.append(create_video_decoder(container))
        if self._audio and container.streams.audio:
            decoders.append(create_audio_decoder(container, self._audio_track, self._audio_channel))
        if not any(decoders):
            raise MediaError("the source lacks the video or audio that the mode needs")
        return {decoder.stream: decoder for decoder in decoders if decoder}

    def _decode_packets(
        self, container: InputContainer, source: CaptureSource
    ) -> Iterator[VideoFrame | AudioChunk]:
        decoders = self._create_decoders(container)
        has_stated_size = source.is_url and (container.size or 0) > 0
        try:
            for packet in container.demux([decoder.stream for decoder in decoders.values()]):
                yield from decoders[packet.stream].decode(packet)
        except (av.FFmpegError, OSError) as error:
            # RTMP, and HTTP without a length, end a stream by closing the connection. FFmpeg
            # reports that as EIO; a reset or a timeout has another code.
            if not (source.is_url and error.errno == errno.EIO and not has_stated_size):
                self.decode_error = f"the source was interrupted: {_describe_error(error)}"
        for decoder in decoders.values():
            yield from decoder.flush()
        if not any(decoder.end_time for decoder in decoders.values()):
            is_mp4 = container.format.name.startswith("mov,")
            cause = "an MP4 streams only with its index first" if is_mp4 else self.decode_error
            raise MediaError(f"nothing could be decoded; {cause or 'the source sent no frames'}")

    def _decode_container(self, container: InputContainer, source: CaptureSource) -> None:
        # Multipart JPEG has no timestamps, so FFmpeg assumes 25 fps whatever the camera sends.
        uses_arrival_times = source.is_url and container.format.name == "mpjpeg"
        time_offset: Seconds | None = None
        items = self._decode_packets(container, source)
        if source.format and not container.streams.video:
            chunks = (item for item in items if isinstance(item, AudioChunk))
            items = batch_chunks(chunks, _MICROPHONE_BATCH_SECONDS)
        for item in items:
            if self._is_stopped:
                return
            now = monotonic()
            elapsed = now - self._start_time
            time = elapsed if uses_arrival_times else item.time
            if time_offset is None:
                if len(self._sources) > 1:  # each device has its own clock
                    time_offset = elapsed - time
                else:
                    time_offset = -time if uses_arrival_times else 0.0
            self._arrivals.put(_Arrival(item._replace(time=time + time_offset), now))


def _open_container(source: CaptureSource) -> InputContainer:
    def open_with(options: dict[str, str]) -> InputContainer:
        timeout = TIMEOUT_SECONDS if source.is_url else None
        return av.open(
            source.address, "r", format=source.format, container_options=options, timeout=timeout
        )

    try:
        return open_with(source.options)
    except av.FFmpegError:
        for options in source.fallback_options:
            with suppress(av.FFmpegError):
                return open_with(options)
        raise


def _describe_error(error: Exception) -> str:
    if isinstance(error, av.error.ExitError):  # PyAV's timeout interrupts FFmpeg with this code
        return f"no data for {TIMEOUT_SECONDS:g} s"
    return str(getattr(error, "strerror", None) or error)


def _describe_source(source: CaptureSource) -> str:
    """Name `source` without the password or stream key that a URL may contain."""
    if source.format:
        return f"the device {source.address}"
    return "the URL" if source.is_url else "the pipe"
