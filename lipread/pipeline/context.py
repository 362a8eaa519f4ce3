"""Path resolution for pipeline steps, and the base class of steps with their own dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from lipread.core.config import ConfigModel
from lipread.core.errors import UsageError

SnrDb = Annotated[float, Field(ge=-100, le=100)]


@dataclass(frozen=True)
class PipelineContext:
    config_directory: Path = Path()  # the base of model, grammar, profile and output paths
    data_directory: Path = Path()  # the base of clip, image and noise paths
    cache_directory: Path = Path()
    job_count: int | None = None
    overwrite: bool = False

    def resolve_config_path(self, path: Path | None) -> Path | None:
        return self.config_directory / path if path else None

    def resolve_config_paths(self, *paths: Path | None) -> list[Path]:
        """Resolve the paths that are not None."""
        return [self.config_directory / path for path in paths if path]

    def resolve_data_paths(self, *paths: Path | None) -> list[Path]:
        """Resolve the paths that are not None."""
        return [self.data_directory / path for path in paths if path]

    def resolve_grammar(self, grammar: str) -> str | Path:
        """Return the name of a built-in grammar, or the path of a grammar file."""
        return grammar if grammar in ("digits", "grid") else self.config_directory / grammar


class DatasetStep(ConfigModel):
    """A step that names its own dataset, and runs before the steps that read `inputs`."""

    def list_inputs(self, context: PipelineContext) -> list[Path]:
        """List the paths that must exist before the step runs."""
        raise NotImplementedError

    def list_outputs(self, context: PipelineContext) -> list[Path]:
        return []

    def run(self, context: PipelineContext) -> bool:
        """Run the step, and return whether every clip could be read."""
        raise NotImplementedError


@contextmanager
def convert_usage_errors() -> Iterator[None]:
    """Re-raise a `UsageError` as a `ValueError`, which pydantic reports with the step's key."""
    try:
        yield
    except UsageError as error:
        raise ValueError(error) from error
