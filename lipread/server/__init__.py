"""The HTTP and WebSocket API, and the web page that uses it."""

from typing import TYPE_CHECKING

from lipread.core.errors import require_extra
from lipread.core.parallel import limit_library_threads

if TYPE_CHECKING:
    from fastapi import FastAPI


def create_app() -> "FastAPI":
    """Return the ASGI application, configured by the LIPREAD_* environment variables.

    Run it with `uvicorn --factory lipread.server:create_app`.
    """
    limit_library_threads()  # must precede the import of NumPy and OpenCV
    with require_extra("web"):
        from lipread.server.app import build_app
        from lipread.server.config import read_environment

    return build_app(read_environment())
