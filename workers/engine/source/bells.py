"""What a worker has heard on its bells, and so how it waits next."""

from workers.broker.claim.claiming import Poll, Read, Watch
from workers.core.clock import monotonic

# What it has read stays pending until it registers, and Upstash allows 1,000 such entries.
_MOST_HEARD = 200
_BETWEEN_REGISTRATIONS = 5.0


class Bells:
    """For the dispatcher's thread alone."""

    def __init__(self) -> None:
        self.watch: Watch | None = None
        self.own_after = b"0"  # the last entry of its own bell that it has read
        # By stream, an id up to which the group is known to have read.
        self.read_up_to: dict[str, bytes] = {}
        self._heard = 0
        self._register_at = 0.0

    @property
    def must_register(self) -> bool:
        """Whether the next poll is to make its bell anew, and renew the shared ones."""
        return monotonic() >= self._register_at

    def register_soon(self) -> None:
        self._register_at = 0

    def hear(self, read: Read) -> bool:
        """Returns whether its own bell needs a poll."""
        self.watch = read.watch or self.watch
        self._heard += len(read.own) + (read.is_called or bool(read.watch))
        if read.own:
            self.own_after = read.own[-1][0]
        if needs_poll := bool(read.said - {b"nudge"}) or self._heard >= _MOST_HEARD:
            self.register_soon()
        return needs_poll

    def polled(self, poll: Poll) -> None:
        self.watch = Watch(*poll.watch) if poll.watch else None
        if poll.workers is not None:
            self.own_after, self.read_up_to, self._heard = b"0", {}, 0
            self._register_at = monotonic() + _BETWEEN_REGISTRATIONS
