"""Applying a function with a fixed temporal context to a stream of rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lipread.core.types import FloatArray


class Context(NamedTuple):
    """The number of rows that a network reads before and after the row that it scores."""

    left: int
    right: int


class ContextBuffer:
    """Returns one output for each pushed row, delayed by `context.right` rows.

    `function` maps left + T + right rows to T outputs. Rows before the start of the stream are
    zeros, which the networks read as missing input.
    """

    def __init__(self, function: Callable[[FloatArray], FloatArray], context: Context) -> None:
        self._function = function
        self._buffer_length = sum(context)
        self._buffer: FloatArray | None = None

    def push(self, rows: FloatArray) -> FloatArray:
        """Process (T, D) `rows`, with T >= 1."""
        if self._buffer is None:
            self._buffer = np.zeros((self._buffer_length, rows.shape[1]), np.float32)
        rows = np.concatenate([self._buffer, rows])
        self._buffer = rows[len(rows) - self._buffer_length :]
        return self._function(rows)


def create_delay_line(row_count: int) -> ContextBuffer:
    """Return a buffer that only delays its rows, to align them with a network's outputs."""
    return ContextBuffer(lambda rows: rows[: len(rows) - row_count], Context(0, row_count))
