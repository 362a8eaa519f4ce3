"""Reading and validating TOML configuration files."""

import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from lipread.core.errors import UsageError, format_validation_error
from lipread.core.filesystem import read_text


class ConfigModel(BaseModel):
    """The schema of a table in a configuration file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


ConfigT = TypeVar("ConfigT", bound=ConfigModel)


def read_config(path: Path, schema: type[ConfigT]) -> ConfigT:
    """Parse the TOML file at `path` and validate it against `schema`."""
    try:
        return schema.model_validate(tomllib.loads(read_text(path)))
    except ValidationError as error:
        raise UsageError(f"{path}: {format_validation_error(error.errors())}") from error
    except (RecursionError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from error
