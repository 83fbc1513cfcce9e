"""Runs queues in this process until they are empty."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import wait
from typing import Any

from workers import config
from workers.core.consumer import Consumer, consumer_of, declared_consumers
from workers.core.errors import ConfigurationError
from workers.core.units import Duration, format_duration, to_seconds
from workers.engine.engine import Engine
from workers.lease import Lease
from workers.queue import Queue
from workers.store.admin import Admin, QueueStats
from workers.testing.twice import losing_first_acks

log = logging.getLogger(__name__)

_PACE = 0.005
_TIME_TO_CLOSE = 5.0

twice_by_default = False


def drain(
    *queues: Queue[Any],
    timeout: Duration = 10,
    leave_delayed: bool = False,
    raise_errors: bool = True,
    twice: bool | None = None,
) -> None:
    """Run these queues' consumers, or all, until the queues are empty or a handler raises.

    `leave_delayed` does not wait for what is due later, and `twice` delivers every message twice.
    """
    __tracebackhide__ = True
    consumers = [consumer_of(queue) for queue in queues] or declared_consumers()
    if not consumers:
        raise ConfigurationError("no consumer is declared: import the module with the handlers")
    consumers = list({consumer.queue._identity: consumer for consumer in consumers}.values())
    if twice_by_default if twice is None else twice:
        consumers = [losing_first_acks(consumer) for consumer in consumers]

    run = _Run(consumers, to_seconds(timeout), raise_errors)
    try:
        run.until_empty(leave_delayed)
    finally:
        run.close()
    if run.errors:
        raise run.errors[0]


class _Run:
    def __init__(self, consumers: Sequence[Consumer], timeout: float, raise_errors: bool) -> None:
        self.errors: list[BaseException] = []
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._engines = [Engine(consumer, config.current()) for consumer in consumers]
        self._admins = [
            Admin(desk.address, desk.consumer.key, desk.options.consumer_group)
            for desk in (engine.desk for engine in self._engines)
        ]
        for engine in self._engines:
            if raise_errors:
                engine.desk.on_failure = self._record_failure
            engine.boot()

    def until_empty(self, leave_delayed: bool) -> None:
        for engine in self._engines:
            if not wait([engine.booted], self._deadline - time.monotonic()).done:
                cause = engine.stats().outage or "its lifespan has not been entered"
                raise self._timed_out(f"{engine.desk.consumer.key!r} has not started: {cause}")
            engine.booted.result()
        for engine in self._engines:
            engine.admit()

        totals_when_empty = None
        while not self.errors:
            counts = [admin.stats() for admin in self._admins]
            left = [
                _describe(admin.keys.stream, count)
                for admin, count in zip(self._admins, counts, strict=True)
                if count.ready or count.running or (count.delayed and not leave_delayed)
            ]
            # Work can hop to a queue that was counted already, so it takes two empty counts
            # with no settlement between them.
            totals = None if left else [count.totals for count in counts]
            if totals and totals == totals_when_empty:
                return
            totals_when_empty = totals
            if left and time.monotonic() > self._deadline:
                raise self._timed_out(
                    f"{'; '.join(left)}. Raise timeout=, or pass leave_delayed=True "
                    "not to wait for delayed messages and retries"
                )
            time.sleep(_PACE)

    def close(self) -> None:
        for engine in self._engines:
            engine.close()
        if wait([engine.closed for engine in self._engines], _TIME_TO_CLOSE).not_done:
            log.warning("drain is over, and a handler, lifespan or deferred lease has not ended")

    def _record_failure(self, lease: Lease[Any], error: BaseException) -> None:
        error.add_note(f"in delivery {lease.delivery} of message {lease.id} of {lease.queue!r}")
        self.errors.append(error)

    def _timed_out(self, cause: str) -> TimeoutError:
        return TimeoutError(f"not drained within {format_duration(self._timeout)}: {cause}")


def _describe(key: str, count: QueueStats) -> str:
    return f"{key!r} has {count.ready} ready, {count.running} running and {count.delayed} delayed"
