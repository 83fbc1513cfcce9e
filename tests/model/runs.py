"""What the manual says of each way in which a lease ends."""

import math
from dataclasses import dataclass

from tests.model.actions import HOUR, INVALID_TIMEOUT, KEPT, VISIBILITY_TIMEOUT

_MOST_INTERRUPTIONS = 5
_REQUESTED_DELAYS = {
    "retry": VISIBILITY_TIMEOUT,
    "retry in an hour": HOUR,
    "retry at once": 0,
    "retry and raise": HOUR,
}


@dataclass(eq=False)
class _Crash:
    """It stops counting against its other messages for an hour once the guilty one is parked."""

    excused_until: float = 0


class Runs:
    def __init__(self, model, claims):
        self._model, self._claims, self._options = model, claims, model.options

    def start(self, message, is_outdated):
        """Returns whether the handler is called."""
        now, rates = self._model.now, self._options.keys() & {"rate", "partition_rate"}
        rates |= self._options.keys() & {"task_rate"} if message.task == KEPT else set()
        assert now == message.claimed_at or not rates, f"{message} has missed its start by {rates}"
        if message.is_cancelled:
            self._model.end(message, "cancelled")
        elif self._model.has_expired(message):
            self._model.end(message, "expired")
        elif is_outdated:
            self._find_invalid(message)
        else:
            message.started_at = now
        return message.state == "leased"

    def give_back(self, message):
        if not self._ends_as_cancelled(message):
            message.state, message.due = "again", 0
            message.deliveries -= 1
            self._claims.uncount_start(message)

    def finish(self, message, ending, follow_ups=(), *, is_stopping=False):
        if self._ends_as_cancelled(message):
            return
        delay, raises = _REQUESTED_DELAYS.get(ending), "raise" in ending
        if raises and is_stopping and message.interruptions < _MOST_INTERRUPTIONS:
            raises = False
            message.interruptions += delay is None
        if ending == "ack":
            self._model.end(message, "succeeded", follow_ups)
        elif ending == "reject":
            self._model.end(message, "dead")
        elif raises:
            is_hopeless = ending == "raise another" and self._options.get("retries_only_some")
            self._fail(message, delay, is_hopeless)
        elif delay is None:
            self.interrupt(message)
        else:
            message.is_failing, message.invalid_since = False, None
            self._retry(message, delay)
            # This is how a long handler makes way for a deploy.
            message.was_interrupted = is_stopping and delay == 0

    def is_overdue(self, message):
        limit = self._options.get("timeout", math.inf)
        return message.has_started and self._model.now > message.started_at + limit

    def time_out(self, message):
        if not self._ends_as_cancelled(message):
            self._fail(message, None)

    def interrupt(self, message):
        if not self._ends_as_cancelled(message):
            message.state, message.due, message.was_interrupted = "again", 0, True
            message.must_run_alone = False

    def crash(self, held, timed_out=None):
        """Redis cannot tell which of a dead worker's messages had started."""
        crash = _Crash()
        for message in held:
            if message is timed_out:
                self.time_out(message)
            elif not self._ends_as_cancelled(message):
                self._blame(message, crash, is_alone=len(held) == 1)

    def _blame(self, message, crash, is_alone):
        now, most = self._model.now, self._options.get("max_crashes", 3)
        shared = [each for each in message.shared_crashes if each.excused_until < now]
        message.shared_crashes = shared if is_alone else [*shared, crash]
        message.lone_crashes += is_alone
        crashes = message.lone_crashes + len(message.shared_crashes)
        if is_alone and crashes >= most:
            self._model.end(message, "dead")
            for each in shared:
                each.excused_until = now + HOUR
        else:
            message.is_suspect |= crashes >= min(2, most - 1)
            self.interrupt(message)
            message.must_run_alone = message.is_suspect

    def _ends_as_cancelled(self, message):
        if message.is_cancelled:
            self._model.end(message, "cancelled")
        return message.is_cancelled

    def _find_invalid(self, message):
        now = self._model.now
        message.invalid_since = message.invalid_since or now
        if now - message.invalid_since >= INVALID_TIMEOUT:
            self._model.end(message, "dead")
        else:
            message.is_failing = True
            self._retry(message, VISIBILITY_TIMEOUT)

    def _fail(self, message, delay, is_hopeless=False):
        message.failures += 1
        if is_hopeless or message.failures >= self._options.get("max_attempts", math.inf):
            self._model.end(message, "dead")
        else:
            message.is_failing, message.invalid_since = True, None
            self._retry(message, self._backoff(message.failures) if delay is None else delay)

    def _backoff(self, failures):
        first = self._options["backoff"]
        return VISIBILITY_TIMEOUT if first is None else first * min(2 ** (failures - 1), 4)

    def _retry(self, message, delay):
        """It gives way to a successor that has not expired, and never waits past its own expiry."""
        model = self._model
        if any(map(model.is_bound_to_run, model.under_key(message.debounce)[1:])):
            model.end(message, "cancelled")
            return
        message.state, message.due = "again", min(model.now + delay, message.expires)
        message.was_interrupted = message.is_suspect = message.must_run_alone = False
        message.shared_crashes = []
