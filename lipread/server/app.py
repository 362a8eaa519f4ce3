"""The ASGI application: the page, the endpoints and the middleware."""

import mimetypes
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

import lipread
from lipread.core.errors import UsageError, format_validation_error
from lipread.core.parallel import count_cores, open_local_pool
from lipread.inference.model import load_model
from lipread.inference.options import DecodingOptions, InputOptions
from lipread.server.auth import HEALTH_PATH, PUBLIC_PATHS, AuthMiddleware
from lipread.server.config import ServerConfig
from lipread.server.limits import UploadLimitMiddleware
from lipread.server.monitoring import Metrics, MonitoringMiddleware, enable_request_log
from lipread.server.routes import create_router
from lipread.server.schemas import HealthResponse
from lipread.server.websocket import StreamEndpoint
from lipread.tasks.demo import DEMO_CLIP_PATH

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_INDEX_PATH = _STATIC_DIRECTORY / "index.html"
_STREAM_PATH = "/api/stream"
_MAX_WORKERS = 4  # the number of upload processes, and of stream threads
_DESCRIPTION = """Reads spoken digits from a talking face. Responses are the command line's JSON.

`GET /api/limits` returns the limits. No clip is kept after its response.

**Live streams** use the WebSocket `/api/stream`, with the query options `mode`, `grammar`,
`length`, `min_length`, `max_length`, `endpoint_timeout`, `min_confidence`, `face`, `mouth_width`,
`visemes` and `view`. Send binary messages, little-endian: `V`, a float64 time in seconds and a
JPEG; or `A`, a time, a uint32 sample rate and mono int16 samples. A profile goes first, in messages
of `P` and its bytes. Then send the text `end`. Each event is a JSON object whose `event` is
`ready`, `partial`, `final`, `gesture`, `viseme`, `view`, `end` or `error`.
"""


def build_app(config: ServerConfig) -> FastAPI:
    model = load_model(config.model_path)
    # An invalid profile must fail at startup, not in a client's request.
    model.create_word_stream(InputOptions(profile=config.profile_path), DecodingOptions())
    metrics, worker_count = Metrics(), min(count_cores(), _MAX_WORKERS)
    # These start on first use and need no startup event, which a mounted application never gets.
    resources = ExitStack()
    upload_executor = resources.enter_context(open_local_pool(worker_count)).executor
    stream_executor = resources.enter_context(ThreadPoolExecutor(worker_count))

    @asynccontextmanager
    async def manage_resources(_: FastAPI) -> AsyncIterator[None]:
        with resources:
            enable_request_log(resources)
            yield

    app = FastAPI(
        title="lipread",
        version=lipread.__version__,
        description=_DESCRIPTION,
        lifespan=manage_resources,
        docs_url=None,  # Swagger UI and ReDoc load scripts from other sites
        redoc_url=None,
        exception_handlers={
            HTTPException: _handle_http_error,
            RequestValidationError: _handle_validation_error,
            UsageError: _handle_usage_error,
        },
    )
    # `AuthMiddleware` checks the token. This dependency only declares it in the OpenAPI document.
    security = [Depends(HTTPBearer(auto_error=False))] if config.access_policy.token else []
    app.include_router(create_router(config, upload_executor, metrics), dependencies=security)
    app.add_api_route(HEALTH_PATH, _get_health, operation_id="health", summary="Get Health")
    app.add_api_websocket_route(_STREAM_PATH, StreamEndpoint(model, config, stream_executor).serve)
    app.add_route("/", lambda _: FileResponse(_INDEX_PATH), include_in_schema=False)
    app.add_route("/demo.mp4", lambda _: FileResponse(DEMO_CLIP_PATH), include_in_schema=False)
    mimetypes.add_type("text/javascript", ".js")  # the Windows registry may map it to text/plain
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    app.add_middleware(UploadLimitMiddleware, config.limits)
    app.add_middleware(AuthMiddleware, config.access_policy)
    route_paths = {*app.openapi()["paths"], *PUBLIC_PATHS, _STREAM_PATH}
    app.add_middleware(MonitoringMiddleware, metrics, route_paths)
    return app


async def _get_health() -> HealthResponse:
    """Report that the model is loaded and the event loop responds. No token is required."""
    return HealthResponse()


async def _handle_http_error(_: Request, error: HTTPException) -> JSONResponse:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
    # The first part of a location is "body" or "query".
    details = [{**detail, "loc": detail["loc"][1:]} for detail in error.errors()]
    return JSONResponse({"error": format_validation_error(details)}, 400)


async def _handle_usage_error(_: Request, error: UsageError) -> JSONResponse:
    return JSONResponse({"error": str(error)}, 400)
