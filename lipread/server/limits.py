"""Resource limits, and the middleware that enforces them on an upload while it arrives."""

import asyncio
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lipread.core.errors import MediaError
from lipread.core.types import Seconds

BYTES_PER_MEGABYTE = 1_000_000
_FORM_OVERHEAD_BYTES = 16_384  # allowed for the multipart headers and the text fields


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The maximum of each resource. A request that exceeds one is rejected."""

    upload_bytes: int = 100_000_000  # the clip and any profile together
    clip_seconds: Seconds = 120
    clip_pixels: int = 4096 * 2304  # per frame
    clip_samples: int = 96_000 * 8  # per second, over all channels
    uploads: int = 16  # concurrent: arriving, queued or being decoded
    arrival_seconds: Seconds = 300  # for an upload's body to arrive
    work_seconds: Seconds = 120  # of CPU time per upload
    streams: int = 8  # concurrent
    stream_seconds: Seconds = 3600
    frame_pixels: int = 1920 * 1080  # per frame of a stream
    message_bytes: int = 1_000_000  # per message of a stream
    idle_seconds: Seconds = 30  # without data from a stream or an unfinished upload
    profile_bytes: int = 5_000_000  # of a profile that a client sends


class LimitExceededError(MediaError):
    """An upload or a stream exceeds one of the `Limits`."""


def format_size_error(subject: str, max_bytes: int) -> str:
    return f"the {subject} exceeds the limit of {max_bytes / BYTES_PER_MEGABYTE:g} MB"


class UploadLimitMiddleware:
    """Limits the number, size and transfer time of POST requests."""

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._limits = app, limits
        self._active_count = 0
        self._max_body_bytes = limits.upload_bytes + _FORM_OVERHEAD_BYTES
        self._size_error = format_size_error("upload", limits.upload_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        if error_response := self._get_error_response(scope):
            return await error_response(scope, receive, send)
        self._active_count += 1
        try:
            await self._app(scope, self._limit_body(receive), send)
        finally:
            self._active_count -= 1

    def _get_error_response(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if int(headers.get("content-length", 0)) > self._max_body_bytes:
            return JSONResponse({"error": self._size_error}, 413)
        if scope["query_string"]:
            return JSONResponse({"error": "options go in the form, not in the query string"}, 400)
        if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
            return JSONResponse({"error": "send multipart/form-data, with the clip as 'file'"}, 415)
        if self._active_count >= self._limits.uploads:
            message = f"the server is at its limit of {self._limits.uploads} uploads; retry later"
            return JSONResponse({"error": message}, 503, {"Retry-After": "1"})
        return None

    def _limit_body(self, receive: Receive) -> Receive:
        """Wrap `receive` so that it raises on a timeout or an oversized body."""
        limits, loop = self._limits, asyncio.get_running_loop()
        deadline = loop.time() + limits.arrival_seconds
        byte_count, has_more_body = 0, True

        async def receive_limited() -> Message:
            nonlocal byte_count, has_more_body
            if not has_more_body:
                return await receive()
            try:
                async with asyncio.timeout_at(min(loop.time() + limits.idle_seconds, deadline)):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "the upload timed out", {"Connection": "close"}) from None
            byte_count += len(message.get("body", b""))
            has_more_body = message.get("more_body", False)
            if byte_count > self._max_body_bytes:
                raise HTTPException(413, self._size_error)
            return message

        return receive_limited
