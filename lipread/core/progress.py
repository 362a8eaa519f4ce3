"""Progress reporting as log lines, so that several processes can share a terminal."""

import logging
import time
from datetime import timedelta

logger = logging.getLogger("lipread")

# The interval between reports doubles from the minimum to the maximum.
_MIN_INTERVAL_SECONDS = 2.0
_MAX_INTERVAL_SECONDS = 20.0


def enable_progress_logging() -> None:
    """Send INFO and higher log records to standard error, as the command line does."""
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)


class ProgressReporter:
    """Logs the number of completed items and the estimated remaining time."""

    def __init__(self, name: str, total: int, *, completed: int = 0) -> None:
        self._name = name
        self._total = total
        self._completed_count = completed
        self._skipped_count = completed
        self._start_time = self._report_time = time.monotonic()

    def skip(self) -> None:
        """Count one item as completed, but exclude it from the time estimate."""
        self._skipped_count += 1
        self._completed_count += 1

    def advance(self, note: str = "") -> None:
        """Count one item as completed. `note` is appended to the log line, if one is due."""
        self._completed_count += 1
        now = time.monotonic()
        interval = _MIN_INTERVAL_SECONDS + self._report_time - self._start_time
        if now - self._report_time < min(interval, _MAX_INTERVAL_SECONDS):
            return
        self._report_time = now
        completed, total = self._completed_count, self._total
        seconds_per_item = (now - self._start_time) / (completed - self._skipped_count)
        remaining = timedelta(seconds=round(seconds_per_item * (total - completed)))
        logger.info("%s: %d/%d, %s left  %s", self._name, completed, total, remaining, note)
