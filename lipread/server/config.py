"""The server's configuration, and how the ASGI factory reads it from the environment."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from lipread.core.errors import UsageError, format_validation_error
from lipread.server.auth import AccessPolicy
from lipread.server.limits import BYTES_PER_MEGABYTE, Limits


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    model_path: Path | None = None  # None selects the shipped model
    profile_path: Path | None = None  # applies to requests that bring no profile
    access_policy: AccessPolicy = field(default_factory=AccessPolicy)
    limits: Limits = field(default_factory=Limits)


class _Environment(BaseModel):
    """The options of `lipread serve`, as LIPREAD_* variables."""

    model_config = ConfigDict(alias_generator=lambda name: f"LIPREAD_{name.upper()}")

    token: str | None = None
    allow_host: str = ""  # comma-separated
    model: Path | None = None
    profile: Path | None = None
    max_upload: PositiveInt = Limits.upload_bytes // BYTES_PER_MEGABYTE
    max_duration: PositiveInt = int(Limits.clip_seconds)
    max_streams: PositiveInt = Limits.streams


def read_environment() -> ServerConfig:
    try:
        variables = _Environment.model_validate({k: v for k, v in os.environ.items() if v})
    except ValidationError as error:
        raise UsageError(format_validation_error(error.errors())) from error
    allowed_hosts = tuple(variables.allow_host.replace(",", " ").split())
    return ServerConfig(
        model_path=variables.model,
        profile_path=variables.profile,
        # The ASGI server chooses the address, so assume a public one, which requires a token.
        access_policy=AccessPolicy("0.0.0.0", variables.token, allowed_hosts),
        limits=Limits(
            upload_bytes=variables.max_upload * BYTES_PER_MEGABYTE,
            clip_seconds=variables.max_duration,
            streams=variables.max_streams,
        ),
    )
