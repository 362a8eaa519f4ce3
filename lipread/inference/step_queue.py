"""A FIFO queue of steps, stored as the blocks in which they arrived."""

from collections import deque
from typing import Generic, Protocol, Self, TypeVar


class StepBlock(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, steps: slice, /) -> Self: ...


BlockT = TypeVar("BlockT", bound=StepBlock)


class StepQueue(Generic[BlockT]):
    def __init__(self) -> None:
        self.step_count = 0
        self._blocks: deque[BlockT] = deque()
        self._discard_count = 0  # steps to be discarded when they arrive

    def get_step_count_after(self, appended_step_count: int) -> int:
        """Return the length that the queue will have when that many more steps have arrived."""
        return self.step_count + max(appended_step_count - self._discard_count, 0)

    def append(self, block: BlockT) -> None:
        if discard_count := min(self._discard_count, len(block)):
            self._discard_count -= discard_count
            block = block[discard_count:]
        if step_count := len(block):
            self._blocks.append(block)
            self.step_count += step_count

    def prepend(self, block: BlockT) -> None:
        if step_count := len(block):
            self._blocks.appendleft(block)
            self.step_count += step_count

    def pop(self, step_count: int) -> list[BlockT]:
        """Remove the first `step_count` steps, and return them as consecutive blocks."""
        blocks = []
        self.step_count -= step_count
        while step_count:
            block = self._blocks.popleft()
            if len(block) > step_count:
                self._blocks.appendleft(block[step_count:])
                block = block[:step_count]
            blocks.append(block)
            step_count -= len(block)
        return blocks

    def discard(self, step_count: int) -> None:
        """Remove the next `step_count` steps, including those that have not arrived yet."""
        available_count = min(step_count, self.step_count)
        self.pop(available_count)
        self._discard_count += step_count - available_count
