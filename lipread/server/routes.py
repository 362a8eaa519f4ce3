"""The HTTP endpoints."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Annotated, Any

from fastapi import APIRouter, File, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from lipread.core.errors import LipreadError, UsageError, WorkerError
from lipread.core.results import Failure
from lipread.server import jobs, schemas
from lipread.server.config import ServerConfig
from lipread.server.limits import LimitExceededError, Limits
from lipread.server.monitoring import Metrics, logger
from lipread.server.uploads import Form, Upload, process_upload
from lipread.tasks.verify import generate_challenge
from lipread.writers.formats import format_json_line

_ERROR_DESCRIPTIONS = {
    400: "An option is invalid",
    401: "The token is missing or wrong",
    403: "The Host or the Origin is not allowed",
    408: "The upload timed out",
    413: "The upload exceeds a limit",
    415: "The body is not a multipart form",
    422: "The clip or the profile cannot be read, or the clip lacks what the mode needs",
    500: "The worker process crashed or hung on this clip",
    503: "There are too many concurrent uploads",
    507: "The server has no disk space for the clip",
}
_STATUS_BY_ERROR = {UsageError: 400, LimitExceededError: 413, WorkerError: 500}
_QUERY_ERROR = {"model": schemas.ErrorResponse, "description": "The request is invalid or denied"}
_STRING_SCHEMA = {"schema": {"type": "string"}}
_TEXT_RESPONSE = {"content": {jobs.TEXT_MEDIA_TYPE: _STRING_SCHEMA}}
_PROFILE_RESPONSE = {
    "content": {jobs.PROFILE_MEDIA_TYPE: {}},
    "headers": {"Lipread-Warnings": {"description": "A JSON list of messages.", **_STRING_SCHEMA}},
}


def create_router(config: ServerConfig, executor: Executor, metrics: Metrics) -> APIRouter:
    """Return the routes that require the token."""
    router = APIRouter()
    upload_errors = _describe_errors(*_ERROR_DESCRIPTIONS)

    async def run_job(
        request: Request, form: Form, job: Callable[[Form, Upload], Response]
    ) -> Response:
        try:
            return await process_upload(request, form, job, config, executor)
        except LipreadError as error:
            message = str(error)
            if isinstance(error, WorkerError):
                metrics.worker_failures.inc()
                logger.error("%s", message)
                message = "the worker process crashed or hung while it decoded this clip"
            body = format_json_line(form.file.filename or "", Failure(message))
            status = _STATUS_BY_ERROR.get(type(error), 422)
            return Response(body, status, media_type=jobs.JSON_MEDIA_TYPE)

    @router.post(
        "/api/transcribe",
        operation_id="transcribe",
        response_model=schemas.TranscriptResponse,
        responses={200: _TEXT_RESPONSE, **upload_errors},
    )
    async def transcribe_clip(
        request: Request, form: Annotated[schemas.TranscribeForm, File()]
    ) -> Response:
        """Transcribe a clip, as `lipread transcribe` does. Non-JSON formats are text."""
        return await run_job(request, form, jobs.transcribe_upload)

    @router.post(
        "/api/visemes",
        operation_id="visemes",
        response_model=schemas.VisemesResponse,
        responses={200: _TEXT_RESPONSE, **upload_errors},
    )
    async def decode_visemes(
        request: Request, form: Annotated[schemas.VisemesForm, File()]
    ) -> Response:
        """Decode timed visemes, as `lipread visemes` does. Non-JSON formats are text."""
        return await run_job(request, form, jobs.decode_upload_visemes)

    @router.post(
        "/api/verify",
        operation_id="verify",
        response_model=schemas.VerdictResponse,
        responses=upload_errors,
    )
    async def verify_clip(
        request: Request, form: Annotated[schemas.VerifyForm, File()]
    ) -> Response:
        """Check that the face says these digits. The status is 200 for a rejection too."""
        return await run_job(request, form, jobs.verify_upload)

    @router.post(
        "/api/compare",
        operation_id="compare",
        response_model=schemas.ComparisonResponse,
        responses=upload_errors,
    )
    async def compare_modes(
        request: Request, form: Annotated[schemas.CompareForm, File()]
    ) -> Response:
        """Transcribe a clip from the lips, from the audio and from both, with its visemes."""
        return await run_job(request, form, jobs.compare_modes)

    @router.post(
        "/api/enroll",
        operation_id="enroll",
        response_class=Response,
        responses={200: _PROFILE_RESPONSE, **upload_errors},
    )
    async def enroll_clip(
        request: Request, form: Annotated[schemas.EnrollForm, File()]
    ) -> Response:
        """Create or extend a profile with a recording of a known text. The server keeps neither."""
        return await run_job(request, form, jobs.enroll_upload)

    @router.get("/api/challenge", operation_id="challenge", responses={"4XX": _QUERY_ERROR})
    async def get_challenge(
        query: Annotated[schemas.ChallengeQuery, Query()],
    ) -> schemas.ChallengeResponse:
        """Return random digits for `/api/verify`. The server does not remember them."""
        return schemas.ChallengeResponse(digits=generate_challenge(query.length))

    @router.get("/api/limits", operation_id="limits", responses=_describe_errors(401, 403))
    async def get_limits() -> Limits:
        """Return this server's limits."""
        return config.limits

    @router.get(
        "/metrics",
        operation_id="metrics",
        response_class=Response,
        responses={200: _TEXT_RESPONSE, **_describe_errors(401, 403)},
    )
    async def get_metrics() -> Response:
        """Return this process's metrics in the Prometheus text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router


def _describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {
        status: {"model": schemas.ErrorResponse, "description": _ERROR_DESCRIPTIONS[status]}
        for status in statuses
    }
