"""Choosing how many frames a live word stream collects before it runs the networks."""

import math
from collections.abc import Sequence

from lipread.core.constants import FRAME_RATE, STEP_RATE, STEPS_PER_FRAME
from lipread.core.results import Event
from lipread.core.types import Seconds
from lipread.decoding.viterbi import FINALIZATION_STEPS

MIN_BLOCK_FRAMES = 2
_MAX_BLOCK_FRAMES = FINALIZATION_STEPS // STEPS_PER_FRAME
_POLLING_SECONDS = 0.4  # after a word was due, because its end can move without a new event


class WordBlockScheduler:
    """Sizes each block to end when the next word can become final.

    A larger block costs less per frame. A word is final FINALIZATION_STEPS after its end, so a
    block of that length delays only partial events.
    """

    def __init__(self) -> None:
        self._due_times: list[Seconds] = []  # of the words that are not final yet

    def get_block_frames(self, events: Sequence[Event], time: Seconds) -> int:
        """Return the size of the next block, given the `events` of one that ended at `time`."""
        for event in events:
            pending_words = event.words if event.event == "partial" else ()
            self._due_times = [word.end + FINALIZATION_STEPS / STEP_RATE for word in pending_words]
        for due_time in self._due_times:
            if (frame_count := math.ceil((due_time - time) * FRAME_RATE - 1e-3)) > 0:
                return min(frame_count, _MAX_BLOCK_FRAMES)
        is_overdue = bool(self._due_times) and time - self._due_times[-1] < _POLLING_SECONDS
        return MIN_BLOCK_FRAMES if is_overdue else _MAX_BLOCK_FRAMES
