"""One consumer at work: its parts, and the order of their lives."""

import json
import logging
import os
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import islice
from time import monotonic
from typing import NamedTuple

from workers.core.consumer import Consumer, is_async
from workers.core.errors import RedisFullError, RedisUnavailableError, WorkqueueError
from workers.core.settings import FleetSettings
from workers.core.units import format_duration, to_millis
from workers.engine.desk import Desk
from workers.engine.dispatcher import Dispatcher
from workers.engine.heartbeat import Heartbeat
from workers.engine.identity import new_replica_name, new_worker_name
from workers.engine.outage import Outage
from workers.engine.stats import WorkerStats
from workers.engine.tasks import TaskRunner
from workers.engine.threads import ThreadRunner
from workers.engine.watchdog import Watchdog
from workers.store.connection import TIMEOUT, Connection
from workers.store.leases import LeaseStore, SettleRequest
from workers.store.locate import locate
from workers.store.server import check_at_boot

log = logging.getLogger(__name__)

_LEASES_REPORTED = 20


class Overdue(NamedTuple):
    """Handlers that are past their timeout, and how to settle once they have been killed."""

    handlers: int
    endings: list[SettleRequest]
    has_neighbours: bool


class Engine:
    """`boot`, `admit`, `stop_claiming` and `close` return at once; the futures tell the rest."""

    def __init__(
        self, consumer: Consumer, settings: FleetSettings, replica: str = "", name: str = ""
    ) -> None:
        self.replica = replica or new_replica_name()
        self.name = name or new_worker_name(self.replica)
        self.booted: Future[list[str]] = Future()  # with warnings about the server
        self.closed: Future[bool] = Future()  # whether its name was taken out of the group

        options = consumer.options(settings)
        address = locate(settings, consumer.queue._url)
        self.desk = desk = Desk(consumer, options, address)
        self._store = LeaseStore(Connection(address, self.name), consumer.key, options, self.name)
        # A dead connection must be noticed in time to renew on a new one.
        patience = min(TIMEOUT, max(options.renewal_period, 0.5))
        renewals = LeaseStore(
            Connection(address, self.name, patience), consumer.key, options, self.name
        )

        self._outage = Outage(consumer.key)
        awaits = is_async(consumer.handler)
        self._runner = (TaskRunner if awaits else ThreadRunner)(desk, self.close)
        self._heartbeat = Heartbeat(desk, renewals, self._outage, self._record)
        self._watchdog = Watchdog(desk, self._runner.is_to_blame, cancels=awaits)
        self.dispatcher = Dispatcher(
            desk, self._store, self._outage, self._record, self._runner.ask_gate
        )
        self._admitted = threading.Event()
        self._closing = threading.Event()
        self._last_busy = monotonic(), 0.0

    def boot(self) -> None:
        threading.Thread(target=self._live, name="workqueue-dispatcher", daemon=True).start()

    def admit(self) -> None:
        """Let it claim, once it has booted."""
        self._admitted.set()

    def stop_claiming(self) -> None:
        if not self.desk.stopping:
            self.desk.stopping = True
            self._admitted.set()
            self.desk.wakeup.nudge()
            self._heartbeat.tick_now()  # publish that a death from now on is no message's fault

    def close(self) -> None:
        self.stop_claiming()
        if not self._closing.is_set():
            self._closing.set()
            threading.Thread(target=self._shut_down, name="workqueue-close", daemon=True).start()

    def _shut_down(self) -> None:
        """The order of shutdown. Whoever called `close` keeps the deadline."""
        # 1. Nothing more is claimed, and what had not started is given back.
        # 2. The work in hand ends, deferred work too, while the heartbeat goes on renewing.
        # 3. Its settlements are sent, or Redis has been found to be out.
        self.dispatcher.idle.wait()

        # 4. Only now is the lifespan left.
        wait([self.booted])
        if self._runner.entered.done() and not self._runner.entered.exception():
            self._runner.leave()
            if error := self._runner.left.exception():
                fields = {"queue": self.desk.consumer.key}
                log.error("the lifespan failed", exc_info=error, extra=fields)

        # 5. Settlements that an outage held up are sent, and the threads stop.
        self.dispatcher.flushed.wait()
        self._watchdog.stop()
        self._heartbeat.stop()

        # 6. Whatever Redis still has down as this worker's is released, and its name removed.
        signed_off = False
        if self._outage.cause is None and not self.booted.exception():
            with suppress(WorkqueueError):
                self._store.release(crashed=False)
                signed_off = True
        self._store.connection.close()
        self.closed.set_result(signed_off)

    def _live(self) -> None:
        try:
            warnings = self._join()
            if not self.desk.stopping:
                self._runner.start()
                self._runner.entered.result()
                self._heartbeat.start()
                self._watchdog.start()
        except BaseException as error:
            self.desk.stopping = True
            self.booted.set_exception(error)
        else:
            self.booted.set_result(warnings)
            self._admitted.wait()
        self.dispatcher.run()

    def _join(self) -> list[str]:
        """Wait for Redis, which may not be up yet. What waiting will not cure is raised."""
        while not self.desk.stopping:
            try:
                warnings = check_at_boot(self._store.connection)
                plain = self._store.join()
            except (RedisUnavailableError, RedisFullError) as error:
                self._closing.wait(self._outage.failed(self, error))
                continue
            self._outage.succeeded(self)
            if plain:
                warnings.append(
                    f"the group has plain consumers ({', '.join(plain[:3])}), which never renew: "
                    "keep the visibility timeout "
                    f"({format_duration(self.desk.options.visibility_timeout)}) at least as long "
                    "as theirs, or their work will be taken while it runs"
                )
            return warnings
        return []

    def overdue(self) -> Overdue:
        stuck = {
            lease: end for lease, end in self._watchdog.overdue.copy().items() if lease.is_running
        }
        return Overdue(
            len(stuck), list(filter(None, stuck.values())), len(self.desk.held) > len(stuck)
        )

    def stats(self) -> WorkerStats:
        """Utilization covers the time since the last call that was half a second ago or more."""
        desk, now, busy = self.desk, monotonic(), self.desk.busy_seconds()
        since, busy_then = self._last_busy
        if now - since >= 0.5:
            self._last_busy = now, busy
        oldest = islice(desk.held.copy().values(), _LEASES_REPORTED)
        return WorkerStats(
            leased=len(desk.held),
            oldest=[(lease.id, lease.claim.arrived_at) for lease in oldest],
            renewed_at=desk.renewed_at,
            utilization=min(1, (busy - busy_then) / (now - since) / desk.options.concurrency),
            outage=self._outage.cause,
        )

    def _record(self) -> str:
        """What the worker publishes of itself, for other workers and for `status`."""
        desk, now = self.desk, monotonic()
        oldest = islice(desk.held.copy().values(), 5)
        record = {
            "visibility": to_millis(desk.options.visibility_timeout),
            "stopping": desk.stopping,
            "replica": self.replica,
            "pid": os.getpid(),
            "concurrency": desk.options.concurrency,
            "oldest": {
                lease.entry.decode(): (lease.id, now - lease.claim.arrived_at) for lease in oldest
            },
        }
        return json.dumps(record)
