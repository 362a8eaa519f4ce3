"""Prometheus metrics and the request log. Neither records anything that a client wrote."""

import logging
import queue
import time
from collections.abc import Collection
from contextlib import ExitStack
from logging.handlers import QueueHandler, QueueListener

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lipread.server.auth import get_route_path

logger = logging.getLogger("lipread.server")

_DURATION_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 600, 3600)  # seconds
_KNOWN_METHODS = ("GET", "HEAD", "POST", "WEBSOCKET")
_ABNORMAL_CLOSURE = 1006  # the WebSocket close code of a connection that had no close frame


class Metrics:
    """One application's metrics, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = Counter(
            "lipread_requests",
            "Finished requests. A stream's status is its close code.",
            ["method", "route", "status"],
            registry=self.registry,
        )
        self.durations = Histogram(
            "lipread_request_duration_seconds",
            "The time from a request's headers to the end of its response.",
            ["route"],
            buckets=_DURATION_BUCKETS,
            registry=self.registry,
        )
        self.active_requests = Gauge(
            "lipread_active_requests",
            "Requests and streams in progress.",
            ["route"],
            registry=self.registry,
        )
        self.worker_failures = Counter(
            "lipread_worker_failures",
            "Uploads whose worker process crashed or hung.",
            registry=self.registry,
        )


class MonitoringMiddleware:
    """Counts and times every request, and logs those to the API."""

    def __init__(self, app: ASGIApp, metrics: Metrics, route_paths: Collection[str]) -> None:
        self._app, self._metrics, self._route_paths = app, metrics, route_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        # Unknown values become "other", so that no client can add a label or write to the log.
        path, method = get_route_path(scope), scope.get("method", "WEBSOCKET")
        route = path if path in self._route_paths else "other"
        method = method if method in _KNOWN_METHODS else "other"
        status = 500 if scope["type"] == "http" else 403

        async def send_and_record(message: Message) -> None:
            nonlocal status
            if message["type"] == "websocket.accept":
                status = _ABNORMAL_CLOSURE
            await send(message)
            if message["type"] == "http.response.start":
                status = message["status"]
            elif message["type"] == "websocket.close" and status == _ABNORMAL_CLOSURE:
                status = message["code"]

        start_time = time.monotonic()
        try:
            with self._metrics.active_requests.labels(route).track_inprogress():
                await self._app(scope, receive, send_and_record)
        finally:
            duration = time.monotonic() - start_time
            self._metrics.requests.labels(method, route, status).inc()
            self._metrics.durations.labels(route).observe(duration)
            level = logging.INFO if route.startswith("/api/") or status >= 400 else logging.DEBUG
            logger.log(
                level, "method=%s route=%s status=%d seconds=%.3f", method, route, status, duration
            )


def enable_request_log(cleanup: ExitStack) -> None:
    """Write the request log to standard error until `cleanup` closes.

    A thread does the writing, so that a pipe which nobody reads cannot block the event loop.
    """
    records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    handler, listener = QueueHandler(records), QueueListener(records, logging.StreamHandler())
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    listener.start()
    cleanup.callback(logger.removeHandler, handler)
    cleanup.callback(listener.enqueue_sentinel)
