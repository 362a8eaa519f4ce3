"""The step that calls a function in the user's own Python file."""

import ast
import functools
import importlib
import json
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from lipread.core.errors import LipreadError, UsageError
from lipread.core.filesystem import compute_cache_key, get_file_signature, read_bytes, read_text
from lipread.core.results import Result
from lipread.pipeline.clip import PipelineClip
from lipread.pipeline.clip_steps import ClipStep
from lipread.pipeline.context import PipelineContext
from lipread.writers.formats import OutputFormat, format_json_line


def _convert_to_json(value: Any) -> object:
    if isinstance(value, Result):
        return value.to_dict()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else vars(value)


def _format_result(path: str, result: object) -> str:
    fields = {"path": path, "result": result}
    return json.dumps(fields, default=_convert_to_json, allow_nan=False) + "\n"


class PythonStep(ClipStep):
    """Calls `function(clip, **settings)`, where `call` is "FILE.py:function"."""

    formats: ClassVar[Mapping[str, OutputFormat[Any]]] = {
        "json": OutputFormat(".json", _format_result, format_json_line)
    }

    call: str = Field(pattern=r"^.+\.py:\w+$")
    settings: dict[str, Any] = Field(default_factory=dict)

    @property
    def output_name(self) -> str:
        return self.name or self._function_name

    @property
    def _function_name(self) -> str:
        return self.call.rpartition(":")[2]

    def list_inputs(self, context: PipelineContext) -> list[Path]:
        return _list_source_files(context.config_directory / self.call.rpartition(":")[0])

    def check(self, context: PipelineContext) -> None:
        self._get_script(context).get_function(self._function_name)

    def run(self, clip: PipelineClip, context: PipelineContext) -> object:
        script = self._get_script(context)
        with script.import_siblings():
            return script.get_function(self._function_name)(clip, **self.settings)

    def _get_script(self, context: PipelineContext) -> "_Script":
        paths = tuple(path.absolute() for path in self.list_inputs(context))
        script: _Script = _load_script(paths, tuple(map(get_file_signature, paths)))
        return script


def _list_source_files(script_path: Path) -> list[Path]:
    """List a script, then the modules and packages beside it that it imports, transitively."""
    paths = [script_path]
    for path in paths:  # grows during the loop
        for name in _list_imported_names(path, get_file_signature(path)):
            candidates = [script_path.parent / f"{name}.py"]
            candidates += sorted((script_path.parent / name).rglob("*.py"))
            paths += [source for source in candidates if source.is_file() and source not in paths]
    return paths


@functools.lru_cache(maxsize=1024)
def _list_imported_names(path: Path, _signature: object) -> list[str]:
    try:
        tree = ast.parse(read_bytes(path))
    except (LipreadError, SyntaxError, ValueError):
        return []  # executing the file reports the error
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return sorted({name.partition(".")[0] for name in names} - {"lipread"})


class _Script:
    """A user's file, executed from source: cached bytecode can miss an edit within one second."""

    def __init__(self, source_paths: tuple[Path, ...]) -> None:
        self._path = source_paths[0]
        self._sibling_names = {
            path.relative_to(self._path.parent).parts[0].removesuffix(".py")
            for path in source_paths
        }
        self._sibling_modules: dict[str, types.ModuleType] = {}
        name = f"lipread_step_{compute_cache_key(self._path)}"
        self._module = sys.modules[name] = types.ModuleType(name)
        self._module.__file__ = str(self._path)
        importlib.invalidate_caches()
        try:
            with self.import_siblings():
                exec(compile(read_text(self._path), self._path, "exec"), vars(self._module))
        except Exception as error:
            raise UsageError(
                f"call: {self._path} raised {type(error).__name__}: {error}"
            ) from error

    def get_function(self, name: str) -> Callable[..., object]:
        function: object = getattr(self._module, name, None)
        if not callable(function):
            raise UsageError(f"call: {self._path} has no function named {name}")
        return function

    @contextmanager
    def import_siblings(self) -> Iterator[None]:
        """Make sibling modules importable in this block only, so that scripts cannot share them."""
        directory = str(self._path.parent)
        loaded_names = set(sys.modules)
        dont_write_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        sys.path.insert(0, directory)
        sys.modules.update(self._sibling_modules)
        try:
            yield
        finally:
            sys.path.remove(directory)
            sys.dont_write_bytecode = dont_write_bytecode
            for name in sys.modules.keys() - loaded_names:
                if name.partition(".")[0] in self._sibling_names:
                    self._sibling_modules[name] = sys.modules.pop(name)


@functools.lru_cache(maxsize=64)
def _load_script(source_paths: tuple[Path, ...], _signatures: object) -> _Script:
    return _Script(source_paths)
