"""Which of a pool's claimed messages starts next."""

from collections import deque
from collections.abc import Sequence
from itertools import cycle, islice

from workers.engine.shared.run import Run


class Prefetched:
    """The queues' buffers, as one. For any thread, with no lock."""

    def __init__(self, buffers: Sequence[deque[Run]], *, strict: bool) -> None:
        self._buffers = buffers
        self._in_turn = None if strict else cycle(buffers)

    def __bool__(self) -> bool:
        return any(self._buffers)

    def popleft(self) -> Run:
        """It raises IndexError if there is none, and may if another thread has just taken one."""
        buffers = islice(self._in_turn, len(self._buffers)) if self._in_turn else self._buffers
        for buffer in filter(None, buffers):
            return buffer.popleft()
        raise IndexError
