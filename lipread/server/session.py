"""One live stream, independent of its transport: messages in, JSON events out."""

import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from lipread.core.errors import LipreadError, UsageError
from lipread.core.types import Seconds
from lipread.inference.model import Model
from lipread.inference.options import DecodingOptions
from lipread.inference.profile import Profile
from lipread.inference.stream import Stream
from lipread.media.stream_decoder import AudioChunk, VideoFrame
from lipread.server.config import ServerConfig
from lipread.server.limits import LimitExceededError, format_size_error
from lipread.server.protocol import PROFILE_TYPE, VIDEO_TYPE, MessageDecoder
from lipread.server.schemas import StreamQuery
from lipread.server.uploads import parse_profile
from lipread.server.view import ViewReporter
from lipread.text.visemes import get_viseme_set
from lipread.writers.events import write_event_lines, write_viseme_lines

# A transport error takes its turn after the messages that were received before it.
SessionInput: TypeAlias = bytes | str | LipreadError

_VISEME_END_KEYS = ("duration", "used", "warnings", "warning_codes")


class StreamSession:
    def __init__(self, model: Model, config: ServerConfig, query: StreamQuery) -> None:
        self._model, self._limits, self._query = model, config.limits, query
        self._decoding_options = query.create_decoding_options()
        if query.visemes and self._decoding_options != DecodingOptions():
            raise UsageError("visemes take no grammar, length, endpoint or confidence option")
        self._message_decoder = MessageDecoder(config.limits.frame_pixels)
        self._profile_data = bytearray()
        self._start_time: Seconds | None = None
        self._open_stream(config.profile_path)
        self.error: LipreadError | None = None
        self.is_finished = False

    def process_messages(self, messages: Sequence[SessionInput]) -> list[str]:
        """Return the resulting events. After an error, they include the words decoded before it."""
        events: list[str] = []
        try:
            events.extend(self._iter_events(messages))
        except LipreadError as error:
            self.error, self.is_finished = error, True
            events += self._serialize_events(self._stream.flush())
        return events

    def _open_stream(self, profile: Path | Profile | None) -> None:
        options = self._query.create_input_options(profile)
        self._stream: Stream[Any, Any]
        if self._query.visemes:
            self._stream = self._model.create_viseme_stream(options, self._query.visemes)
        else:
            self._stream = self._model.create_word_stream(options, self._decoding_options)
        self._view = ViewReporter(self._stream) if self._query.view else None

    def _iter_events(self, messages: Sequence[SessionInput]) -> Iterator[str]:
        self._stream.set_backlog(
            sum(isinstance(message, bytes) and message[:1] == VIDEO_TYPE for message in messages)
        )
        text_message = None
        for message in messages:
            if isinstance(message, LipreadError):
                raise message
            if isinstance(message, str):
                text_message = message
                break
            # `lipread serve` closes the connection first, but another ASGI server may not.
            if len(message) > self._limits.message_bytes:
                raise LimitExceededError(format_size_error("message", self._limits.message_bytes))
            if message[:1] == PROFILE_TYPE:
                self._append_profile_data(message[1:])
            else:
                yield from self._push_item(self._message_decoder.decode_message(message))
        if self._view:
            yield json.dumps(self._view.create_event())
        if text_message is not None:
            yield from self._finish_stream(text_message)

    def _append_profile_data(self, data: bytes) -> None:
        if self._start_time is not None:
            raise UsageError("a profile must be sent before any frame or audio")
        self._profile_data += data
        if len(self._profile_data) > self._limits.profile_bytes:
            raise LimitExceededError(format_size_error("profile", self._limits.profile_bytes))

    def _push_item(self, item: VideoFrame | AudioChunk) -> list[str]:
        if self._start_time is None:
            self._start_time = item.time
            if self._profile_data:
                self._open_stream(parse_profile(bytes(self._profile_data), self._limits))
        duration = len(item.samples) / item.sample_rate if isinstance(item, AudioChunk) else 0
        if item.time + duration - self._start_time > self._limits.stream_seconds:
            raise LimitExceededError(
                f"the stream exceeds the limit of {self._limits.stream_seconds:g} s"
            )
        events = self._serialize_events(self._stream.push(item))
        if self._view and isinstance(item, VideoFrame):
            self._view.update(item)
        return events

    def _finish_stream(self, text_message: str) -> Iterator[str]:
        if text_message != "end":
            raise UsageError("the only valid text message is: end")
        self.is_finished = True
        yield from self._serialize_events(self._stream.flush())
        if self._start_time is not None:
            self._stream.check_input_present()
        result = self._stream.finish()
        if self._query.visemes:
            fields = {key: getattr(result, key) for key in _VISEME_END_KEYS}
        else:
            fields = result.to_dict()
        yield json.dumps({"event": "end", **fields})

    def _serialize_events(self, events: list[Any]) -> list[str]:
        output = io.StringIO()
        if self._query.visemes:
            write_viseme_lines(events, get_viseme_set(self._query.visemes).shapes, output)
        else:
            write_event_lines(events, output)
        return output.getvalue().splitlines()
