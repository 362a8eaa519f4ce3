"""Deciding from a file's header and tail whether it was truncated or only padded."""

import io
from typing import BinaryIO

import av
from av.container import InputContainer

from lipread.core.types import Seconds

MAX_SHORTFALL_SECONDS = 0.5  # between the stated duration and the content
# These state an exact duration and have no index. Others have an index or an unreliable duration.
FORMATS_WITH_DURATION = ("aiff", "au", "flac", "flv", "matroska,webm", "mp3", "nistsphere")
_PLACEHOLDER_BYTES = 0x7F000000  # the data size that SoX states when it writes to a pipe
_MIN_PADDING_BYTES = 16
_OGG_HEADER_BYTES = 27
_MAX_OGG_PAGE_BYTES = 65_307


def get_stated_duration(container: InputContainer) -> Seconds:
    """Return the duration in the header, or 0 if FFmpeg could only estimate one."""
    duration = (container.duration or 0) / av.time_base
    codec = container.streams[0].cctx if len(container.streams) == 1 else None
    if codec and codec.name.startswith("pcm_"):  # here the size and the bit rate are exact
        byte_count = round(duration * (codec.bit_rate or 0) / 8)
        return 0.0 if abs(byte_count - _PLACEHOLDER_BYTES) < 1000 else duration
    return duration if container.duration_estimation_method == "stream" else 0.0


def is_truncated(file: BinaryIO, stream: av.stream.Stream, demuxed_time: Seconds) -> bool:
    """Return whether a file that was demuxed up to `demuxed_time` promises more content."""
    container = stream.container
    assert isinstance(container, InputContainer)
    entries = stream.index_entries
    if len(entries) and entries[len(entries) - 1].pos >= file.seek(0, io.SEEK_END):
        return True
    if container.format.name in FORMATS_WITH_DURATION:
        return demuxed_time < get_stated_duration(container) - MAX_SHORTFALL_SECONDS
    if container.format.name == "ogg":
        stored_size, header_size, payload_size = _measure_last_ogg_page(file)
        return stored_size < header_size + payload_size
    return False


def ends_with_padding(file: BinaryIO, format_name: str) -> bool:
    """Return whether the file ends with zeros, or with an Ogg page that has no payload."""
    if format_name == "ogg":
        stored_size, header_size, payload_size = _measure_last_ogg_page(file)
        if stored_size and stored_size == header_size and not payload_size:
            return True
    return not any(_read_tail(file, _MIN_PADDING_BYTES))


def is_wav_header_counted(file: BinaryIO, data_offset: int) -> bool:
    """Return whether a WAV file's data size is too large by no more than its header's size."""
    file_size = file.seek(0, io.SEEK_END)
    file.seek(max(data_offset - 4, 0))
    return int.from_bytes(file.read(4), "little") <= file_size


def _measure_last_ogg_page(file: BinaryIO) -> tuple[int, int, int]:
    """Return the last page's stored size, and the sizes that its header and payload should have."""
    _, marker, rest = _read_tail(file, _MAX_OGG_PAGE_BYTES).rpartition(b"OggS\0")
    if not marker:
        return 0, 0, 0
    page = marker + rest
    # The fixed header ends with the number of entries in the table of segment sizes.
    header_size = _OGG_HEADER_BYTES + sum(page[_OGG_HEADER_BYTES - 1 : _OGG_HEADER_BYTES])
    return len(page), header_size, sum(page[_OGG_HEADER_BYTES:header_size])


def _read_tail(file: BinaryIO, byte_count: int) -> bytes:
    file.seek(max(file.seek(0, io.SEEK_END) - byte_count, 0))
    return file.read()
