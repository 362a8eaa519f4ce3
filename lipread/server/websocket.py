"""The WebSocket transport of a `StreamSession`."""

import asyncio
import contextlib
from concurrent.futures import Executor

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from lipread.core.errors import LipreadError, UsageError, format_validation_error
from lipread.inference.model import Model
from lipread.server.config import ServerConfig
from lipread.server.schemas import StreamQuery
from lipread.server.session import SessionInput, StreamSession

SUBPROTOCOL = "lipread"
_CLOSE_NORMAL = 1000
_CLOSE_POLICY_VIOLATION = 1008
_CLOSE_TRY_AGAIN_LATER = 1013
_MAX_QUEUED_MESSAGES = 16  # per stream; a full queue applies backpressure to the client


class StreamEndpoint:
    def __init__(self, model: Model, config: ServerConfig, executor: Executor) -> None:
        self._model, self._config, self._executor = model, config, executor
        self._idle_timeout = config.limits.idle_seconds
        self._stream_count = 0

    async def serve(self, socket: WebSocket) -> None:
        # Sending to a disconnected client raises one of these, depending on the timing.
        with contextlib.suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
            offers_subprotocol = SUBPROTOCOL in socket.scope["subprotocols"]
            await socket.accept(SUBPROTOCOL if offers_subprotocol else None)
            close_code, error_message = await self._run_within_limit(socket)
            async with asyncio.timeout(self._idle_timeout):
                if error_message:
                    await socket.send_json({"event": "error", "error": error_message})
                await socket.close(close_code)

    async def _run_within_limit(self, socket: WebSocket) -> tuple[int, str | None]:
        """Return the close code and any error message."""
        if self._stream_count >= self._config.limits.streams:
            message = f"the server is at its limit of {self._stream_count} streams; retry later"
            return _CLOSE_TRY_AGAIN_LATER, message
        self._stream_count += 1
        try:
            await self._run_session(socket, await self._create_session(socket))
        except LipreadError as error:
            return _CLOSE_POLICY_VIOLATION, str(error)
        finally:
            self._stream_count -= 1
        return _CLOSE_NORMAL, None

    async def _create_session(self, socket: WebSocket) -> StreamSession:
        try:
            query = StreamQuery.model_validate(dict(socket.query_params))
        except ValidationError as error:
            raise UsageError(format_validation_error(error.errors())) from error
        # Compiling a decoding graph would block the event loop.
        future = self._executor.submit(StreamSession, self._model, self._config, query)
        return await asyncio.wrap_future(future)

    async def _run_session(self, socket: WebSocket, session: StreamSession) -> None:
        queue = asyncio.Queue[SessionInput](_MAX_QUEUED_MESSAGES)
        receiver = asyncio.create_task(self._receive_messages(socket, queue))
        try:
            await socket.send_json({"event": "ready"})
            while not session.is_finished:
                # All queued messages go to the thread in one call.
                batch = [await queue.get(), *(queue.get_nowait() for _ in range(queue.qsize()))]
                future = self._executor.submit(session.process_messages, batch)
                events = await asyncio.wrap_future(future)
                async with asyncio.timeout(self._idle_timeout):
                    for event in events:
                        await socket.send_text(event)
        finally:
            receiver.cancel()
        if session.error:
            raise session.error

    async def _receive_messages(
        self, socket: WebSocket, queue: asyncio.Queue[SessionInput]
    ) -> None:
        while True:
            try:
                async with asyncio.timeout(self._idle_timeout):
                    message = await socket.receive()
            except TimeoutError:
                return await queue.put(LipreadError(f"no message for {self._idle_timeout:g} s"))
            if message["type"] == "websocket.disconnect":
                return await queue.put(LipreadError("the client disconnected"))
            text = message.get("text")
            await queue.put(message["bytes"] if text is None else text)
