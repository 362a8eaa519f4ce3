"""An on-disk cache of arrays, read as memory maps so that a corpus need not fit in memory."""

import ast
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lipread.core.filesystem import compute_cache_key, open_atomic
from lipread.core.types import FloatArray

_PACKAGE_PARENT = Path(__file__).parents[3]
_COMPLETION_MARKER = "complete"
_DOCUMENTED_NODES = (ast.Module, ast.ClassDef, ast.FunctionDef)


def ensure_cached(directory: Path, compute: Callable[[], Mapping[str, FloatArray]]) -> Path:
    """Return `directory`, first storing each array of `compute()` there if the entry is missing."""
    if not (directory / _COMPLETION_MARKER).exists():
        for name, array in compute().items():
            with open_atomic(directory / f"{name}.npy") as file:
                np.save(file, array, allow_pickle=False)
        with open_atomic(directory / _COMPLETION_MARKER):
            pass
    return directory


def load_array(directory: Path, name: str) -> FloatArray:
    """Return a read-only memory map of one array of a cache entry."""
    return np.asarray(np.load(directory / f"{name}.npy", mmap_mode="r"))


@functools.cache
def compute_source_hash(*module_names: str) -> str:
    """Hash the code of these modules and of every lipread module that they import, transitively.

    Comments, docstrings and formatting do not affect the hash.
    """
    code_hashes: dict[str, str] = {}
    pending = list(module_names)
    while pending:
        name = pending.pop()
        # Packages only re-export, and the top-level one imports everything, so they are skipped.
        path = _PACKAGE_PARENT / f"{name.replace('.', '/')}.py"
        if name not in code_hashes and name.startswith("lipread.") and path.is_file():
            module = _parse_module(path)
            code_hashes[name] = module.code_hash
            pending += module.imported_names
    if missing := set(module_names) - code_hashes.keys():
        raise ValueError(f"module_names must be modules of lipread, got {min(missing)!r}")
    return compute_cache_key(sorted(code_hashes.items()))


class _ParsedModule(NamedTuple):
    code_hash: str
    imported_names: list[str]  # dotted; includes names that are not modules


@functools.cache
def _parse_module(path: Path) -> _ParsedModule:
    tree = ast.parse(path.read_bytes())
    imported_names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            imported_names += [node.module, *(f"{node.module}.{a.name}" for a in node.names)]
        elif isinstance(node, _DOCUMENTED_NODES) and ast.get_docstring(node) is not None:
            del node.body[0]
    return _ParsedModule(compute_cache_key(ast.dump(tree)), imported_names)
