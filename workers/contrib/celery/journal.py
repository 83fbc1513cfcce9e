"""Notes in Redis how far each run has come, so that a later delivery repeats nothing."""

import math
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from workers.broker.keys import QueueKeys, keys_of
from workers.broker.replies import pairs
from workers.contrib.celery.notices import Notices
from workers.contrib.celery.scripts import Mark, Publish
from workers.core.clock import monotonic
from workers.core.errors import RedisUnavailableError, WorkqueueError
from workers.engine.shared.run import Run
from workers.redis.address import Address
from workers.redis.connection import Connection
from workers.redis.scripts import Command

Stage = Literal["started", "done", "failed", "requeued"]
Entry = tuple[str, bytes, str]  # a mark's key, its field and its value

# A start waits for Redis to confirm its mark, unless one was confirmed this recently. The mark is
# then only sent ahead, as Celery's own early acknowledgement always is.
_BETWEEN_CONFIRMATIONS = 0.05
_PAUSE_IN_AN_OUTAGE = 0.2


class Past(NamedTuple):
    """What earlier deliveries of a message have noted."""

    stage: str = ""
    effects: dict[str, bytes] = {}  # noqa: RUF012

    @property
    def has_started(self) -> bool:
        return self.stage == "started"


class GaveUpError(BaseException):
    """Redis is out, and the lease has ended. Celery must not take it for the task's failure."""


class Journal:
    """One for each worker process. For any thread."""

    def __init__(self, address: Address, notices: Notices) -> None:
        self._connection = Connection(address, "wq-celery")
        self._notices = notices
        self._lock = threading.Lock()
        self._confirmed_at = -math.inf
        self._endings: list[Entry] = []  # they go with the next mark
        self._pid = os.getpid()

    def past_of(self, run: Run) -> Past:
        keys, entry = keys_of(run.queue), run.message.entry
        record = f"{keys.prefix}celery:run:{entry.decode()}"
        mark, flat = self._ask(run, [("HGET", _marks(keys), entry), ("HGETALL", record)])
        effects = {name.decode(): value for name, value in pairs(flat)}
        return Past((mark or b"").partition(b" ")[0].decode(), effects)

    def hear_notices(self, run: Run) -> None:
        """Before a task is looked at, lest it have been revoked."""
        if self._notices.are_stale(run.message.claim.arrived_at):
            while self._notices.take(self._ask(run, [self._notices.request()])[0]):
                pass

    def started(self, run: Run) -> None:
        mark = self._mark(run, "started")
        if monotonic() > self._confirmed_at + _BETWEEN_CONFIRMATIONS or not self._send(mark):
            self._confirm(run, mark)

    def ended(self, run: Run, stage: Stage) -> None:
        """Its ack is about to follow, unless another run begins first."""
        with self._lock:
            self._endings.append(self._mark(run, stage))

    def requeued(self, run: Run) -> None:
        self._confirm(run, self._mark(run, "requeued"))

    def publish(self, run: Run, script: Publish) -> None:
        self._ask(run, [script.on(keys_of(run.queue), run.options.consumer_group)])

    def close(self) -> None:
        self._connection.close()

    def _mark(self, run: Run, stage: Stage) -> Entry:
        mark = f"{stage} {self._pid} {time.time():.3f}"
        return _marks(keys_of(run.queue)), run.message.entry, mark

    def _send(self, mark: Entry) -> bool:
        """If it fails, the endings stay for the next mark."""
        with self._lock, suppress(WorkqueueError):
            sent = self._connection.send([("HSET", *each) for each in (*self._endings, mark)])
            if sent.outcome is None:
                self._endings = []
                return True
        return False

    def _confirm(self, run: Run, mark: Entry) -> None:
        """By a script, which may write to a full server. So that one can drain."""
        keys = keys_of(run.queue)
        with self._lock:
            endings, self._endings = self._endings, []
        self._ask(run, [Mark(marks=[*endings, mark]).on(keys, run.options.consumer_group)])
        self._confirmed_at = monotonic()

    def _ask(self, run: Run, commands: Sequence[Command]) -> list[Any]:
        """It waits through an outage. Each of these commands is safe to repeat."""
        while True:
            try:
                with self._lock:  # the replies to marks are read on the way to these
                    return self._connection.pipeline(commands)
            except RedisUnavailableError:
                if run.is_lost or run.is_forced:
                    raise GaveUpError from None
                time.sleep(_PAUSE_IN_AN_OUTAGE)


def _marks(keys: QueueKeys) -> str:
    return keys.prefix + "celery:runs"
