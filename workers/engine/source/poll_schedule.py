"""When a worker next polls and sweeps. Pure policy.

One worker, the keeper, minds the time for all. The others stand by, and only check now and then
that there is a keeper. broker/claim/duties.lua has Redis's side.
"""

import math
import random

from workers.broker.claim.claiming import Poll, Role
from workers.broker.recover.recovering import Recovery
from workers.core.clock import monotonic
from workers.declarations.options import QueueOptions

# Whatever the poll interval, so that a due time or a lost call is never missed for long.
_POLL_PERIOD = 1.0
# A cheaper check stands in for all but one of so many polls, unless it is a busy keeper's.
_IDLE_PERIODS = 10
# Those that stand by make about so many checks in a period, however many they are.
_CHECKS_OF_THE_FLEET = 4
_MOST_PERIODS_BETWEEN_CHECKS = 5
# Due times closer together than this are served by one poll.
_SHORTEST_WAIT = 0.005
# A worker that owes the fleet a poll, and cannot make it in this time, leaves it to another.
_PATIENCE = 0.01
# However empty a queue is, it is swept after so many visibility timeouts, for the records of
# workers that are gone.
_LONGEST_REST = 15


class PollSchedule:
    """For the dispatcher's thread alone."""

    def __init__(self, options: QueueOptions) -> None:
        self.next_due = 0.0  # when there is known to be something to poll for
        self.next_routine = 0.0
        self.role: Role = b"for_itself"
        self.period = min(_POLL_PERIOD, options.poll_interval)
        self.longest_gap = max(options.visibility_timeout, 2 * _POLL_PERIOD)
        self.watching_since = monotonic()  # without an outage, since the last sweep
        self.is_resting = False  # its pool's glances stand in for its checks and polls
        self._options = options
        self._polled_at = 0.0
        self._next_sweep = 0.0
        self._recovers_at = math.inf
        self._checks_until = 0.0
        self._called_at = math.inf
        self._away_after = math.inf
        self._workers = 1

    @property
    def is_poll_due(self) -> bool:
        routine = max(self.next_routine, self._checks_until)
        return monotonic() >= min(self.next_due, routine, self._away_after)

    @property
    def is_sweep_due(self) -> bool:
        return monotonic() >= self._next_sweep

    def hand_over_at(self, *, awaits_gate: bool = False) -> float:
        """When others must be told that this worker has not polled for them.

        Their gates would be as slow, so it waits longer for its own.
        """
        as_keeper = min(self.next_due, self.next_routine) if self.role == b"keeper" else math.inf
        return min(self._called_at, as_keeper) + (self.period if awaits_gate else _PATIENCE)

    def poll_by(self, moment: float) -> None:
        self.next_due = min(self.next_due, max(moment, monotonic()))

    def called(self) -> None:
        """The next poll is on behalf of all."""
        self._called_at = min(self._called_at, monotonic())
        self.poll_by(0)

    def handed_over(self) -> None:
        self.role, self._called_at = b"for_itself", math.inf
        self.poll_by(0)

    def listened(self) -> None:
        """After a long time away from the bells, a plain read could pass what must go first."""
        self._away_after = math.inf if self.is_resting else monotonic() + _POLL_PERIOD

    def rest(self) -> None:
        """The queue is empty, and so needs no keeper."""
        self.is_resting, self.role, self._away_after = True, b"for_itself", math.inf
        longest = _LONGEST_REST * self._options.visibility_timeout
        self.next_routine, self._checks_until = self._polled_at + longest, 0

    def postpone_sweep(self, seconds: float) -> None:
        self.watching_since = monotonic()
        self._next_sweep = max(self._next_sweep, self.watching_since + seconds)

    def take_check(self, now: float) -> bool:
        """Whether a check is due, in the place of a routine poll."""
        if is_due := self.next_routine <= now < self._checks_until:
            self.next_routine = now + self._between_checks()
        return is_due

    def claimed(self) -> None:
        if self.is_resting:
            self.is_resting, self.next_routine = False, monotonic() + self.period
        if self.role != b"standby":
            self._checks_until = 0

    def swept(self, swept: Recovery, asked_at: float) -> None:
        again_in = math.inf if swept.again_in is None else swept.again_in / 1000
        self.watching_since, self._recovers_at = asked_at, monotonic() + again_in
        self._next_sweep = min(asked_at + self._options.poll_interval, self._recovers_at)

    def polled(self, poll: Poll, asked_at: float, *, is_busy: bool) -> None:
        now = monotonic()
        self.role, self.is_resting, self._polled_at = poll.role, False, now
        self.listened()
        self._workers, self._called_at = poll.workers or self._workers, math.inf
        if poll.limit == b"rate" and poll.next_due_in:
            self.next_due = asked_at + poll.next_due_in / 1000
        elif poll.next_due_in is None:
            self.next_due = math.inf
        elif poll.next_due_in == 0:
            self.next_due = now
        else:
            self.next_due = now + max(poll.next_due_in / 1000, _SHORTEST_WAIT)

        longest = min(_IDLE_PERIODS * self.period, self._options.visibility_timeout / 2)
        if self.role == b"standby":
            self.next_routine = asked_at + self._between_checks()
            self._checks_until = asked_at + longest
            self.poll_by(max(self._recovers_at, self._next_sweep))  # only it knows of that
            return
        self.next_routine = min(asked_at + _POLL_PERIOD, self._next_sweep)
        # A sweep that is due sooner than usual has more to do.
        is_busy = is_busy or bool(poll.claimed) or self._next_sweep <= now + self.period / 2
        is_idle = poll.state == b"open" and poll.next_due_in is None and not is_busy
        self._checks_until = asked_at + longest if is_idle and self.role == b"keeper" else 0

    def _between_checks(self) -> float:
        if self.role != b"standby":
            return self.period
        periods = min(self._workers / _CHECKS_OF_THE_FLEET, _MOST_PERIODS_BETWEEN_CHECKS)
        longest = max(self.period, min(periods * self.period, self._options.visibility_timeout / 4))
        # Or workers that started together would check together.
        return longest * random.SystemRandom().uniform(0.75, 1)
