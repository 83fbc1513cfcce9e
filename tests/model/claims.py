"""Which claims the manual allows. Whose turn it is among equals is left to the product."""

from tests.model.actions import HOUR, KEPT
from tests.model.model import WAITING

TASK_LIMITS = {"task_max_running", "task_rate", "shared_max_running"}
_BETWEEN_LOOKS = 60


class Claims:
    def __init__(self, model):
        self._model, self._options = model, model.options
        self._starts = []  # the time and the message of each that counts toward a rate
        self._rests_until = {}  # by partition

    def polled(self, worker, claimed, expired, *, would_sleep):
        """Judge a poll, which does not say how its claims and expiries fell between each other.

        Each of `expired` is a function that gives the message.
        """
        model, expired = self._model, [*expired]
        assert not (model.is_paused and (claimed or expired)), "the queue is paused"
        self._release_due()
        # An expiry changes the ranks in mid-poll, and may enqueue what only the next poll sees.
        is_simple = not expired
        for message in claimed:
            while expired and self._objection(message):
                self._expire(expired.pop(0))
            assert not self._objection(message), f"{message} {self._objection(message)}"
            assert not model.has_expired(message), f"{message} has expired"
            if is_simple and message.state == "ready":
                self._check_priority(message)
            self._lease(message, worker)
        for find in expired:
            self._expire(find)
        is_making_room = any(each.is_suspect for each in model.in_state(*WAITING, "leased"))
        if would_sleep and is_simple and not (model.is_paused or is_making_room):
            assert not self._startable(), f"the worker would sleep, and leave {self._startable()}"

    def read(self, worker, claimed):
        """A plain read takes new entries, even past those that a poll has skipped.

        Any other message is among them only if nothing is ahead of it.
        """
        for message in claimed:
            is_next = _is_plain(message) or not self._objection(message)
            assert message.state == "ready" and is_next, f"{message} was read"
            assert not self._hindrance(message), f"{message} {self._hindrance(message)}"
            self._lease(message, worker)

    def uncount_start(self, message):
        """A partition that this start held back may stay so until it is next looked at."""
        self._starts.remove((message.claimed_at, message))
        if message.partition and "partition_rate" in self._options:
            self._rests_until[message.partition] = self._model.now + _BETWEEN_LOOKS

    def _release_due(self):
        model = self._model
        delayed = model.in_state("delayed")
        for message in sorted(
            delayed, key=lambda each: (each.due, "id" in each.options, each.serial)
        ):
            if message.due < model.now:
                message.state, message.arrival = "ready", next(model.events)

    def _expire(self, find):
        model, message = self._model, find()
        assert message.state in WAITING, f"{message} was dropped as expired"
        assert model.has_expired(message), f"{message} was dropped as expired, and must run"
        model.end(message, "expired")

    def _lease(self, message, worker):
        now = self._model.now
        held = [message, *(e for e in self._model.in_state("leased") if e.worker == worker)]
        for suspect in (each for each in held if each.must_run_alone):
            assert held == [suspect], f"{suspect} must run alone, and its worker holds {held}"
        message.state, message.worker, message.claimed_at = "leased", worker, now
        message.started_at = None
        message.deliveries += 1
        self._starts.append((now, message))

    def _objection(self, message):
        """Why it may not be claimed now, if so."""
        return self._hindrance(message) or next(
            (f"has overtaken {each}" for each in self._ahead_of(message)), None
        )

    def _hindrance(self, message):
        model, options = self._model, self._options
        if message.state not in ("ready", "again"):
            return "is not ready"
        if message.state == "again" and message.due >= model.now:
            return "is not due"
        leased = model.in_state("leased")
        started = [each for at, each in self._starts if at + HOUR > model.now]
        counted = {"max_running": leased, "rate": started, "shared_max_running": leased}
        if message.task == KEPT:
            counted["task_max_running"] = [each for each in leased if each.task == KEPT]
            counted["task_rate"] = [each for each in started if each.task == KEPT]
        if message.partition:
            counted["partition_max_running"] = _in_partition_of(message, leased)
            counted["partition_rate"] = _in_partition_of(message, started)
        for limit, messages in counted.items():
            if limit in options and len(messages) >= options[limit]:
                return f"is over {limit}"
        if message.partition and options.get("ordered"):
            peers = _in_partition_of(message, model.in_state("ready", "again", "leased"))
            head = min(peers, key=lambda each: (each.state == "ready", each.arrival))
            if head is not message:
                return f"is behind {head} in an ordered partition"
        return None

    def _ahead_of(self, message):
        """First deliveries keep their order in a partition at one priority, and in the stream.

        Where tasks have limits, one task may pass another.
        """
        if message.state != "ready" or not (message.partition or _is_plain(message)):
            return []
        return [
            each
            for each in _in_partition_of(message, self._model.in_state("ready"))
            if each.arrival < message.arrival
            and each.priority == message.priority
            and _is_plain(each) == _is_plain(message)
            and (each.task == message.task or not TASK_LIMITS & self._options.keys())
        ]

    def _startable(self):
        return [
            each
            for each in self._model.messages.values()
            if not self._hindrance(each)
            and self._rests_until.get(each.partition, 0) < self._model.now
        ]

    def _check_priority(self, message):
        for other in self._startable():
            is_passed_over = other.state == "ready" and other.priority > message.priority
            assert not is_passed_over, f"{message} was claimed before {other}, which ranks higher"


def _in_partition_of(message, messages):
    return [each for each in messages if each.partition == message.partition]


def _is_plain(message):
    return not (message.partition or message.priority or message.debounce)
