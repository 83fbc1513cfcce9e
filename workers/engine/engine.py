"""One worker: the order in which its parts start and stop."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import partial

from workers.broker.inspect.admin import Admin
from workers.broker.server.facts import check_at_boot
from workers.core.errors import RedisFullError, RedisUnavailableError, WorkqueueError
from workers.core.units import format_duration
from workers.declarations.options import FleetSettings
from workers.declarations.pools import Workload
from workers.engine.execution.timed_runs import RunsInProgress
from workers.engine.health.gauges import HeldLease, WorkerStats
from workers.engine.health.watchdog import Stuck
from workers.engine.parts import Observers, Parts, QueueParts, Server
from workers.engine.shared.context import Host, Shared, new_worker_name
from workers.engine.shared.failstop import FailStop
from workers.engine.shared.run import Run
from workers.engine.shared.wakeup import Activity
from workers.engine.source.seat import Seat
from workers.features.schedules import misuse
from workers.telemetry import log_writer
from workers.telemetry.metrics import Totals

log = logging.getLogger(__name__)

_LEASES_REPORTED = 20


class Engine:
    """`boot`, `admit`, `stop_claiming` and `close` return at once; futures tell the rest.

    The app's code is given what `make_lease` makes of a run.
    """

    def __init__(
        self,
        workload: Workload,
        settings: FleetSettings,
        make_lease: Callable[[Run], object],
        host: Host | None = None,
        *,
        seat: Seat | None = None,
        runs: RunsInProgress | None = None,
        observers: Observers | None = None,
    ) -> None:
        host = host or Host()
        self.workload = workload
        self.name = host.name or new_worker_name(host.replica)
        self.booted: Future[list[str]] = Future()  # with warnings about the servers
        self.closed: Future[bool] = Future()  # whether its name was taken out of every group

        self._failstop = FailStop(workload.name, self.close)
        activity = Activity(host.publish_idle_until)
        self._worker = Shared(workload, host, self.name, self._failstop, activity, make_lease)
        self._parts = Parts(
            self._worker, settings, seat, runs, observers or Observers(), self.close
        )
        self._queues, self._servers = self._parts.queues, self._parts.servers

        self.withdrawn = self._parts.stages.withdrawn  # it has given back what it had not started
        self.quiescent = self._parts.stages.flushed  # all its work has ended and been settled
        self._dispatching: list[threading.Thread] = []
        self._admitted = threading.Event()
        self._closing = threading.Event()

    @property
    def admins(self) -> dict[str, Admin]:
        return {each.context.consumer.key: each.admin for each in self._queues}

    @property
    def outage(self) -> str | None:
        return next(filter(None, (server.outage.cause for server in self._servers)), None)

    @property
    def is_stopping(self) -> bool:
        return self._worker.stopping

    @property
    def is_idle(self) -> bool:
        """It has nothing to watch, and calls `request_report` when it has something to tell."""
        return self._worker.activity.is_idle

    @property
    def has_failed(self) -> bool:
        """An error escaped one of its threads. It has been logged, and the engine is closing."""
        return self._failstop.has_failed

    def boot(self) -> None:
        log_writer.install()
        misuse.served[self] = [each.queue.identity for each, _ in self.workload.members]
        self._dispatching.append(self._failstop.start_thread("dispatcher", self._run))
        # Started now, since the system may have no thread to spare when it is time to close.
        self._failstop.start_thread("closer", self._shut_down)

    def admit(self) -> None:
        """Let it claim, once it has booted."""
        self._admitted.set()

    def stop_claiming(self, *, is_recycling: bool = False) -> None:
        if not is_recycling:
            self._worker.draining = True
        if not self._worker.stopping:
            self._worker.stopping = True
            misuse.served.pop(self, None)
            self._admitted.set()
            self._worker.activity.note()
            self._parts.wake_dispatchers()
            self.renew_now()  # publish that a death from now on is no message's fault

    def close(self, *, is_recycling: bool = False) -> None:
        self.stop_claiming(is_recycling=is_recycling)
        self._closing.set()

    def stuck(self) -> Stuck | None:
        stuck = self._parts.watchdog.find_stuck()
        self._worker.has_been_stuck |= bool(stuck)
        return stuck

    def renew_now(self) -> None:
        for each in self._queues:
            each.renewals.request_renewal()

    def count_expired_leases(self) -> None:
        for each in self._queues:
            each.held.count_expired()

    def take_metrics(self) -> Totals:
        """What has been measured since the last call."""
        totals = Totals()
        for each in self._queues:
            totals.add(each.context.metrics.take())
        return totals

    def stats(self) -> dict[str, WorkerStats]:
        """By queue. Each has the utilization of the slots that all share."""
        utilization = self._parts.slots.utilization()
        return {each.context.consumer.key: _stats_of(each, utilization) for each in self._queues}

    def _run(self) -> None:
        first, *others = self._servers
        try:
            for server in others:
                dispatch = partial(self._dispatch, server)
                self._dispatching.append(self._failstop.start_thread("dispatcher", dispatch))
            warnings = [warning for each in self._queues for warning in self._join(each)]
            if not self.is_stopping:
                self._start_parts()
        except BaseException as error:
            self.stop_claiming()
            self.booted.set_exception(error)
        else:
            self.booted.set_result(list(dict.fromkeys(warnings)))
        self._dispatch(first)

    def _dispatch(self, server: Server) -> None:
        wait([self.booted])
        self._admitted.wait()
        server.dispatcher.run()

    def _start_parts(self) -> None:
        parts = self._parts
        parts.lifespans.enter()
        if (error := parts.lifespans.entered.exception()) is not None:  # it may be falsy
            raise error
        for each in self._queues:
            each.context.variables.copy().run(each.hooks.install)
        parts.runner.start()
        for server in self._servers:
            server.heartbeat.start()
        parts.watchdog.start()

    def _join(self, queue: QueueParts) -> list[str]:
        """Wait for Redis, which may not be up yet. What waiting will not cure is raised."""
        context, store, server = queue.context, queue.feed.store, queue.server
        connections = self._worker.host.connections_to(context.address)
        while not self.is_stopping:
            try:
                warnings = check_at_boot(store.connection, context.consumer.key, connections)
                plain = store.create_group(is_boot=True)
                store.check_can_read_with(server.queues[0].feed.store)
            except (RedisUnavailableError, RedisFullError) as error:
                for each in server.queues:
                    each.feed.is_connected = False
                self._closing.wait(server.outage.failed(self, error))
                continue
            server.outage.succeeded(self)
            if plain:
                warnings.append(
                    f"the group has plain consumers ({', '.join(plain[:3])}), which never renew: "
                    "keep the visibility timeout "
                    f"({format_duration(context.options.visibility_timeout)}) at least as long "
                    "as theirs, or their work will be taken while it runs"
                )
            return warnings
        return []

    def _shut_down(self) -> None:
        """The order of shutdown. Whoever called `close` keeps the deadline."""
        parts, lifespans = self._parts, self._parts.lifespans
        self._closing.wait()

        # 1. Nothing more is claimed, and what had not started is given back.
        # 2. The work in hand ends, deferred work too, while the heartbeat goes on renewing.
        # 3. Its settlements are sent, or Redis has been found to be out.
        self._wait_for(parts.stages.idle)

        # 4. Only now are the lifespans left.
        wait([self.booted])
        if lifespans.entered.done():
            lifespans.leave()
            lifespans.left.result()

        # 5. Settlements that an outage held up are sent, and the threads stop.
        self._wait_for(self.quiescent)
        self.quiescent.set()
        parts.wake_dispatchers()
        for thread in self._dispatching:
            thread.join()
        parts.watchdog.stop()
        for server in self._servers:
            server.heartbeat.stop()
        parts.solitude.leave()

        # 6. Whatever Redis still lists as this worker's is released, and its name removed.
        are_removed = [self._leave(server) for server in self._servers]
        log_writer.flush()
        self.closed.set_result(all(are_removed))

    def _leave(self, server: Server) -> bool:
        with closing(server.connection), suppress(WorkqueueError):
            if server.outage.cause is None and self.booted.exception() is None:
                for each in server.queues:
                    each.feed.store.release(crashed=self.has_failed)
                return True
        return False

    def _wait_for(self, stage: threading.Event) -> None:
        """After a failure the stage may never come, so only the app's work is waited for."""
        while not stage.wait(0.1):
            runs = (run for each in self._queues for run in each.held.snapshot())
            if self.has_failed and not any(run.is_at_work for run in runs):
                return


def _stats_of(queue: QueueParts, utilization: float) -> WorkerStats:
    oldest = [
        HeldLease(run.id, run.subject, run.message.claim.arrived_at, bool(run.settlement))
        for run in queue.held.snapshot(_LEASES_REPORTED)
    ]
    return WorkerStats(
        leased=len(queue.held.all),
        settled=queue.completer.settled,
        oldest=oldest,
        renewed_at=queue.context.renewed_at,
        utilization=utilization,
        outage=queue.server.outage.cause,
        stuck=len(queue.context.condition.stuck),
    )
