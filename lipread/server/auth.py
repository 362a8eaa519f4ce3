"""Access control by the Host header, the Origin header and a bearer token."""

import ipaddress
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lipread.core.errors import UsageError

HEALTH_PATH = "/healthz"
PUBLIC_PATHS = ("/", "/static", "/demo.mp4", "/openapi.json")  # these hold no secret

_TOKEN_PATTERN = re.compile(r"[A-Za-z0-9._~-]{16,200}")  # valid in a WebSocket subprotocol
_HOST_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]+)?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class AccessPolicy:
    host: str = "127.0.0.1"  # the address to bind
    token: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()  # host names accepted in addition to IP addresses

    def __post_init__(self) -> None:
        if self.token is not None and not _TOKEN_PATTERN.fullmatch(self.token):
            raise UsageError("token must be 16 to 200 letters, digits or any of - . _ ~")
        for name in self.allowed_hosts:
            if _parse_hostname(name) != name.lower():
                raise UsageError(f"an allowed host must have no scheme or port, got {name!r}")
        if not self.token and not all(map(_is_loopback, (self.host, *self.allowed_hosts))):
            raise UsageError(
                "serving other machines requires a token: set LIPREAD_TOKEN to a secret of "
                "16 or more letters and digits"
            )

    def get_error_response(self, headers: Headers, *, requires_token: bool) -> JSONResponse | None:
        """Return a 401 or 403 response, or None if the request is allowed."""
        host = headers.get("host", "").lower()
        if not self._is_allowed_host(_parse_hostname(host)):
            message = "the Host header is not allowed; add the host name with --allow-host"
            return JSONResponse({"error": message}, 403)
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return JSONResponse({"error": "cross-origin requests are not allowed"}, 403)
        if requires_token and self.token and not _has_token(headers, self.token):
            message = "the token is missing or wrong; send it as Authorization: Bearer TOKEN"
            return JSONResponse({"error": message}, 401, {"WWW-Authenticate": "Bearer"})
        return None

    def _is_allowed_host(self, hostname: str | None) -> bool:
        if not hostname:
            return False
        # DNS rebinding needs a host name, so an IP address is safe to accept.
        if _is_loopback(hostname) or (_parse_address(hostname) and not _is_loopback(self.host)):
            return True
        return hostname in (name.lower() for name in (self.host, *self.allowed_hosts))


class AuthMiddleware:
    """Enforces an `AccessPolicy` before any body is read, and adds the security headers."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app, self._policy = app, policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif not (error_response := self._get_error_response(scope)):
            await self._app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await error_response(scope, receive, send_with_headers)

    def _get_error_response(self, scope: Scope) -> JSONResponse | None:
        path, is_read = get_route_path(scope), scope.get("method") in ("GET", "HEAD")
        if is_read and path == HEALTH_PATH:
            return None  # a load balancer's probe may send any Host header
        is_public = is_read and path in PUBLIC_PATHS
        return self._policy.get_error_response(Headers(scope=scope), requires_token=not is_public)


def get_route_path(scope: Scope) -> str:
    """Return the path below the application's mount point. All static files are "/static"."""
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return "/static" if path.startswith("/static/") else path


def _has_token(headers: Headers, token: str) -> bool:
    return any(
        secrets.compare_digest(candidate.encode(), token.encode())
        for candidate in _iter_tokens(headers)
    )


def _iter_tokens(headers: Headers) -> Iterator[str]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        yield token.strip()
    # A browser cannot set a header on a WebSocket, and a query parameter would be logged.
    for subprotocol in headers.get("sec-websocket-protocol", "").split(","):
        if subprotocol.strip().startswith("bearer."):
            yield subprotocol.strip().removeprefix("bearer.")


def _parse_hostname(host: str) -> str | None:
    match = _HOST_PATTERN.fullmatch(host.lower())
    return match and (match[1] or match[2])


def _parse_address(hostname: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(hostname)
    except ValueError:
        return None


def _is_loopback(hostname: str) -> bool:
    address = _parse_address(hostname)
    return address.is_loopback if address else hostname.lower() == "localhost"
