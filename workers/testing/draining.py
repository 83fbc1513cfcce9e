"""Runs queues in this process until they are empty."""

import asyncio
import logging
import time
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from workers import config
from workers.api.client import BaseQueue
from workers.api.pool import Pool, consumers_of
from workers.api.worker_lease import WorkerLease
from workers.broker.inspect.admin import IdleDetector, QueueStats
from workers.core.clock import monotonic
from workers.core.errors import ConfigurationError
from workers.core.settlement import RELEASE, Settlement
from workers.core.units import Duration, format_duration, to_seconds
from workers.declarations import registry
from workers.declarations.pools import workloads
from workers.engine.engine import Engine
from workers.engine.parts import Observers
from workers.engine.shared.context import Host
from workers.engine.shared.run import Run
from workers.features.task_limits.options import described

log = logging.getLogger(__name__)

_PACE = 0.005
_TIME_TO_CLOSE = 5.0

twice_by_default = False


def drain(
    *queues: BaseQueue[Any] | Pool,
    timeout: Duration = 10,
    leave_delayed: bool = False,
    raise_errors: bool = True,
    twice: bool | None = None,
    skip_delays: bool = False,
) -> None:
    """Run the real workers in this process, until the queues are all empty at once.

    Lifespans, gates and limits apply. Schedules do not fire, and a sync handler's `timeout` is
    ignored.

    Args:
        *queues: Queues and pools. By default, all that have a consumer.
        timeout: After this long, raise a `TimeoutError` that says what is left.
        leave_delayed: Return without waiting for what is due later.
        raise_errors: Stop at a handler's exception, and raise it. With False, messages are retried
            and parked as in production.
        twice: Drop each message's first ack, so that it is delivered again. By default, whether
            pytest has `--workqueue-twice`.
        skip_delays: Whenever nothing is ready or running, bring all due times forward to the next
            one. Messages keep their order, and no clock is changed.
    """
    __tracebackhide__ = True
    host = Host(fires_schedules=False)
    draining = _Drain(queues, timeout, leave_delayed, raise_errors, twice, skip_delays, host)
    try:
        draining.until_empty()
    finally:
        draining.close()
    if draining.errors:
        raise draining.errors[0]


async def adrain(
    *queues: BaseQueue[Any] | Pool,
    timeout: Duration = 10,
    leave_delayed: bool = False,
    raise_errors: bool = True,
    twice: bool | None = None,
    skip_delays: bool = False,
) -> None:
    """The same as `drain`, with async handlers, gates and lifespans on the caller's event loop."""
    __tracebackhide__ = True
    host = Host(lends_loop=True, fires_schedules=False)
    draining = _Drain(queues, timeout, leave_delayed, raise_errors, twice, skip_delays, host)
    try:
        await asyncio.to_thread(draining.until_empty)
    finally:
        await asyncio.to_thread(draining.close)
    if draining.errors:
        raise draining.errors[0]


@dataclass
class _Drain:
    _queues: Sequence[BaseQueue[Any] | Pool]
    _timeout: Duration
    _leave_delayed: bool
    _raise_errors: bool
    _twice: bool | None
    _skip_delays: bool
    _host: Host

    def __post_init__(self) -> None:
        if self._leave_delayed and self._skip_delays:
            raise ConfigurationError("give leave_delayed= or skip_delays=, not both")
        settings = config.current()
        consumers = consumers_of(self._queues, settings) or registry.consumers()
        if not consumers:
            raise ConfigurationError("no consumer is declared: import the module with the handlers")
        twice = twice_by_default if self._twice is None else self._twice
        self.errors: list[BaseException] = []
        self._is_closed = False
        self._deadline = monotonic() + to_seconds(self._timeout)
        self._repeated: set[tuple[str, str]] = set()
        observers = Observers(
            self._record_failure if self._raise_errors else None,
            self._lose_first_ack if twice else None,
        )
        self._engines = [
            Engine(workload, settings, WorkerLease, self._host, observers=observers)
            for workload in workloads(consumers, settings)
        ]
        self._admins = [admin for engine in self._engines for admin in engine.admins.values()]
        for engine in self._engines:
            engine.boot()

    def until_empty(self) -> None:
        for engine in self._engines:
            if not wait([engine.booted], self._deadline - monotonic()).done:
                cause = engine.outage or "its lifespan has not been entered"
                raise self._timed_out(f"{engine.workload.name!r} has not started: {cause}")
            engine.booted.result()
        for engine in self._engines:
            engine.admit()

        idle = IdleDetector()
        while not (self.errors or self._is_closed):
            if any(engine.has_failed for engine in self._engines):
                raise RuntimeError("a worker has failed: the log says why")
            counts = [admin.stats() for admin in self._admins]
            left = [
                _describe(admin.keys.stream, count)
                for admin, count in zip(self._admins, counts, strict=True)
                if count.ready or count.running or (count.delayed and not self._leave_delayed)
            ]
            if idle.confirms(counts, look_idle=not left):
                return
            if (
                self._skip_delays
                and left
                and not any(count.ready > count.blocked or count.running for count in counts)
            ):
                self._skip_to_next_due()
            if left and monotonic() > self._deadline:
                raise self._timed_out(
                    f"{'; '.join(left)}. Raise timeout=, or pass skip_delays=True or "
                    "leave_delayed=True not to wait for delayed messages and retries"
                )
            time.sleep(_PACE)

    def close(self) -> None:
        self._is_closed = True
        for engine in self._engines:
            engine.close()
        if wait([engine.closed for engine in self._engines], _TIME_TO_CLOSE).not_done:
            log.warning("drain is over, and a handler, lifespan or deferred lease has not ended")

    def _skip_to_next_due(self) -> None:
        """All queues move by the same time, so messages run in the order of their due times."""
        waits = [admin.advance(0) for admin in self._admins]
        if shortest := min((wait for wait in waits if wait is not None), default=0):
            for admin in self._admins:
                admin.advance(shortest)

    def _record_failure(self, run: Run, error: BaseException) -> None:
        self.errors.append(error)
        with suppress(Exception):  # it may be frozen
            error.add_note(
                f"in delivery {run.message.delivery} of message {run.id} of {run.queue!r}"
            )

    def _lose_first_ack(self, run: Run, how: Settlement) -> Settlement:
        """Redis then delivers the message again, as it would after a crash just before the ack."""
        if how.action != "ack" or (run.queue, run.id) in self._repeated:
            return how
        self._repeated.add((run.queue, run.id))
        return RELEASE

    def _timed_out(self, cause: str) -> TimeoutError:
        return TimeoutError(
            f"not drained within {format_duration(to_seconds(self._timeout))}: {cause}"
        )


def _describe(key: str, count: QueueStats) -> str:
    return (
        f"{key!r} has {count.ready} ready, {count.running} running and {count.delayed} delayed"
        + "".join(f", held back by {described(each)}" for each in count.held_by)
    )
