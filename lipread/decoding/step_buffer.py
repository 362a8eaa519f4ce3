"""A window of recent per-step rows, addressed by the stream's step index."""

import numpy as np

from lipread.core.types import FloatArray


class StepBuffer:
    """Appends in amortized constant time. Discarded rows are freed when it next grows."""

    def __init__(self) -> None:
        self.start_step = 0
        self.end_step = 0
        self._rows = np.zeros((0, 0))
        self._first_row_step = 0

    def append(self, rows: FloatArray) -> None:
        if self.end_step + len(rows) - self._first_row_step > len(self._rows):
            retained = self.get_rows(self.start_step, self.end_step)
            self._rows = np.empty((2 * (len(retained) + len(rows)), rows.shape[1]))
            self._rows[: len(retained)] = retained.reshape(-1, rows.shape[1])
            self._first_row_step = self.start_step
        offset = self.end_step - self._first_row_step
        self._rows[offset : offset + len(rows)] = rows
        self.end_step += len(rows)

    def discard_before(self, step: int) -> None:
        self.start_step = max(self.start_step, min(step, self.end_step))

    def get_rows(self, start: int, end: int) -> FloatArray:
        """Return a view of the rows from step `start` to `end` that are still held."""
        first, last = (
            min(max(step, self.start_step), self.end_step) - self._first_row_step
            for step in (start, end)
        )
        return self._rows[first:last]
