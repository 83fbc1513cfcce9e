"""How many messages to claim beyond the free slots. Pure policy."""

# Claim ahead only what the slots would get through in this time.
HORIZON = 0.02
# What has waited this long behind slower work is given back.
PATIENCE = 0.15
MOST_AHEAD = 1000
MOST_BYTES = 4 * 1024 * 1024


class BatchSizer:
    """Shrinks at once and grows by doubling, so one quick message proves little."""

    def __init__(self, concurrency: int) -> None:
        self.ahead = 0
        self._concurrency = concurrency
        self._seconds = 0.0
        self._messages = 0.0
        self._payload_size = 1.0

    def finished(self, messages: int, seconds: float) -> None:
        """Learn from messages that held their slots for `seconds` in all."""
        self._messages = self._messages / 2 + messages
        self._seconds = self._seconds / 2 + seconds
        mean = max(self._seconds / self._messages, 1e-9)
        by_time = int(HORIZON / mean) * self._concurrency
        self.ahead = min(by_time, self._by_size(), MOST_AHEAD, 2 * self.ahead + 1)

    def claimed(self, largest_payload: int) -> None:
        """A payload's size is known only once it is read, so expect the recent largest."""
        self._payload_size = max(self._payload_size * 0.9, largest_payload, 1)
        self.ahead = min(self.ahead, self._by_size())

    def stalled(self) -> None:
        self.ahead = 0

    def wanted(self, in_hand: int, unstarted: int) -> int:
        """How many to claim now: none until half the buffer is used, so that reads stay large."""
        if unstarted > self.ahead // 2:
            return 0
        room = self._concurrency + self.ahead - in_hand
        return max(0, min(room, MOST_AHEAD, max(1, self._by_size())))

    def _by_size(self) -> int:
        return int(MOST_BYTES / self._payload_size)
