"""Running the application on a TCP port, for `lipread serve`."""

import socket
from pathlib import Path

import python_multipart  # noqa: F401  # imported here so that a missing extra fails at startup
import uvicorn
import websockets  # noqa: F401

from lipread.core.errors import LipreadError
from lipread.server.app import build_app
from lipread.server.auth import AccessPolicy
from lipread.server.config import ServerConfig
from lipread.server.limits import Limits


class Server:
    """Binds its port on construction. Port 0 selects any free port."""

    def __init__(
        self,
        *,
        model_path: Path | None,
        profile_path: Path | None,
        access_policy: AccessPolicy,
        limits: Limits,
        port: int,
    ) -> None:
        config = ServerConfig(
            model_path=model_path,
            profile_path=profile_path,
            access_policy=access_policy,
            limits=limits,
        )
        uvicorn_config = uvicorn.Config(
            build_app(config),
            ws="websockets-sansio",
            ws_max_size=limits.message_bytes,
            ws_per_message_deflate=False,  # JPEG data does not compress
            ws_ping_interval=None,  # a pong would queue behind frames; idle streams time out anyway
            log_level="warning",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=3,
        )
        self._server = uvicorn.Server(uvicorn_config)
        self._socket = _bind_socket(access_policy.host, port)
        host, port = self._socket.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"

    def run(self) -> None:
        """Serve until a signal arrives or `stop` is called."""
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def _bind_socket(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise LipreadError(
            f"cannot listen on {host} port {port}: {reason}; choose another --port or --host"
        ) from error
    # Accepted connections inherit this. Nagle's algorithm would delay small events.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
