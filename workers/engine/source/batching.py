"""How many messages to claim beyond the free slots. Pure policy."""

from workers.declarations.options import QueueOptions
from workers.features.limits.rates import start_slack

# Claim ahead only what the slots would get through in this time.
HORIZON = 0.02
# What has waited this long behind slower work is given back.
PATIENCE = 0.15
# Upstash refuses a read that could bring a consumer to 1,000 pending entries.
MOST_PENDING = 990
# Two batches of three. The third is being settled.
MOST_AHEAD = MOST_PENDING * 2 // 3
MOST_BYTES = 4 * 1024 * 1024


def time_to_start(options: QueueOptions) -> float:
    """Under a rate, how long a whole batch may take to start."""
    return min(map(start_slack, options.rates)) / 2


def horizon_for(options: QueueOptions) -> float:
    if options.max_running:
        return 0  # a prefetched message would take up a place
    if options.guest_terms and not options.rates:
        return 2 * HORIZON  # each of its claims and acks is a script, which costs more than a read
    # Under a rate of one in an interval, each start has a moment of its own.
    has_bursts = options.partition_rate or (options.rate and options.rate.starts > 1)
    return min(HORIZON, time_to_start(options)) if has_bursts else HORIZON


class BatchSizer:
    """Shrinks at once and grows by doubling, so one quick message proves little."""

    def __init__(self, concurrency: int, horizon: float = HORIZON) -> None:
        self.ahead = 0
        self._horizon = horizon
        self._concurrency = concurrency
        self._seconds = 0.0
        self._messages = 0.0
        self._payload_size = 1.0

    def finished(self, messages: int, seconds: float, sharers: int = 1) -> None:
        """Learn from messages that held their slots for `seconds` in all.

        The `sharers` are the queues that are at work in these slots. Each gets its part.
        """
        self._messages = self._messages / 2 + messages
        self._seconds = self._seconds / 2 + seconds
        mean = max(self._seconds / self._messages, 1e-9)
        # Behind longer runs a message could outwait its patience, however many slots there are.
        by_time = int(self._horizon / mean * self._concurrency) if mean < 3 * self._horizon else 0
        self.ahead = min(min(by_time, self._by_size(), MOST_AHEAD) // sharers, 2 * self.ahead + 1)

    def claimed(self, largest_payload: int) -> None:
        """A payload's size is known only once it is read, so expect the recent largest."""
        self._payload_size = max(self._payload_size * 0.9, largest_payload, 1)
        self.ahead = min(self.ahead, self._by_size())

    def stalled(self) -> None:
        self.ahead = 0

    def wanted(self, in_hand: int, unstarted: int, unsettled: int = 0) -> int:
        """How many to claim now: half the buffer, so that one half runs while the other comes."""
        half, free = self.ahead // 2, self._concurrency - in_hand
        if unstarted > self.ahead * 3 // 4:  # or else reads would be small
            return 0
        most = min(max(half, free, 1), MOST_AHEAD, max(1, self._by_size()))
        room = max(MOST_PENDING, self._concurrency) - in_hand - unsettled
        return max(0, min(free + self.ahead, most, room))

    def _by_size(self) -> int:
        return int(MOST_BYTES / self._payload_size)
