"""When a worker next polls and sweeps. Pure policy."""

import math

from workers.broker.claim.claiming import Poll
from workers.broker.recover.recovering import Recovery
from workers.core.clock import monotonic
from workers.declarations.options import QueueOptions

# Whatever the poll interval, so that a pause or a due time is never missed for long.
_POLL_PERIOD = 1.0
# While the queue is empty, a cheaper check stands in for all but one of so many polls.
_IDLE_PERIODS = 10
# Due times closer together than this are served by one poll.
_SHORTEST_WAIT = 0.005


class PollSchedule:
    """For the dispatcher's thread alone."""

    def __init__(self, options: QueueOptions) -> None:
        self.next_due = 0.0  # when there is known to be something to poll for
        self.next_routine = 0.0
        self.longest_gap = max(options.visibility_timeout, 2 * _POLL_PERIOD)
        self.watching_since = monotonic()  # without an outage, since the last sweep
        self._options = options
        self._period = min(_POLL_PERIOD, options.poll_interval)
        self._next_sweep = 0.0
        self._idle_until = 0.0

    @property
    def is_poll_due(self) -> bool:
        return monotonic() >= min(self.next_due, max(self.next_routine, self._idle_until))

    @property
    def is_sweep_due(self) -> bool:
        return monotonic() >= self._next_sweep

    def poll_by(self, moment: float) -> None:
        self.next_due = min(self.next_due, moment)

    def postpone_sweep(self, seconds: float) -> None:
        self.watching_since = monotonic()
        self._next_sweep = max(self._next_sweep, self.watching_since + seconds)

    def take_check(self, now: float) -> bool:
        """Whether the check of an empty queue is due, in the place of a routine poll."""
        if is_due := self.next_routine <= now < self._idle_until:
            self.next_routine = now + self._period
        return is_due

    def claimed(self) -> None:
        self._idle_until = 0

    def swept(self, swept: Recovery, asked_at: float) -> None:
        again_in = math.inf if swept.again_in is None else swept.again_in / 1000
        self.watching_since = asked_at
        self._next_sweep = min(asked_at + self._options.poll_interval, monotonic() + again_in)

    def polled(self, poll: Poll, asked_at: float, *, peeks: bool, is_busy: bool) -> None:
        now = monotonic()
        self.next_routine = min(asked_at + _POLL_PERIOD, self._next_sweep)
        if poll.limit == b"rate" and poll.next_due_in:
            self.next_due = asked_at + poll.next_due_in / 1000
        elif poll.next_due_in == 0 or (peeks and poll.claimed):
            self.next_due = 0
        elif poll.next_due_in is None:
            self.next_due = math.inf
        else:
            self.next_due = now + max(poll.next_due_in / 1000, _SHORTEST_WAIT)

        # A sweep that is due sooner than usual has more to do.
        is_busy = is_busy or bool(poll.claimed) or self._next_sweep <= now + self._period / 2
        is_idle = poll.state == b"open" and poll.next_due_in is None and not is_busy
        longest = min(_IDLE_PERIODS * self._period, self._options.visibility_timeout / 2)
        self._idle_until = asked_at + longest if is_idle else 0
