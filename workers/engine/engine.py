"""One consumer at work: its parts, and the order in which they start and stop."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from workers.broker.inspect.admin import Admin
from workers.broker.leases import LeaseStore
from workers.broker.server.facts import check_at_boot
from workers.core.errors import RedisFullError, RedisUnavailableError, WorkqueueError
from workers.core.settlement import Settlement
from workers.core.units import format_duration
from workers.declarations.consumer import Consumer
from workers.declarations.options import FleetSettings
from workers.engine.dispatcher import Dispatcher
from workers.engine.execution.completer import Completer
from workers.engine.execution.executor import Executor
from workers.engine.execution.hooks import Hooks
from workers.engine.execution.lifespan import Lifespan
from workers.engine.execution.routes import Router
from workers.engine.execution.runner import Runner
from workers.engine.execution.slots import Slots
from workers.engine.execution.timed_runs import RunsInProgress, TimedRuns
from workers.engine.health.gauges import HeldLease, WorkerStats
from workers.engine.health.heartbeat import Heartbeat
from workers.engine.health.outage import Outage
from workers.engine.health.watchdog import Stuck, Watchdog
from workers.engine.shared.context import (
    StopSignal,
    WorkerContext,
    new_replica_name,
    new_worker_name,
)
from workers.engine.shared.failstop import FailStop
from workers.engine.shared.loop import EventLoop
from workers.engine.shared.run import Run
from workers.engine.shared.threads import HandlerThreads
from workers.engine.shared.wakeup import Activity
from workers.engine.source.cancels import Cancels
from workers.engine.source.gate import Gate
from workers.engine.source.held import HeldLeases
from workers.engine.source.seat import Seat, Seated, SeatedInProcess
from workers.redis.connection import TIMEOUT, Connection
from workers.redis.locate import locate
from workers.telemetry import log_writer
from workers.telemetry.metrics import MetricBuffer

log = logging.getLogger(__name__)

_LEASES_REPORTED = 20


class Engine:
    """`boot`, `admit`, `stop_claiming` and `close` return at once; futures tell the rest.

    The app's code is given what `make_lease` makes of a run. No message starts once `may_start` is
    false. Tests of an app may watch each failure, and `rewrite` each settlement before it is sent.
    """

    def __init__(
        self,
        consumer: Consumer,
        settings: FleetSettings,
        make_lease: Callable[[Run], object],
        *,
        replica: str = "",
        name: str = "",
        replica_connections: int = 0,
        renewed_for: Callable[[], tuple[float, float]] = lambda: (0, 0),
        seat: Seat | None = None,
        runs: RunsInProgress | None = None,
        stop_signal: StopSignal | None = None,
        publish_idle_until: Callable[[float], None] = lambda _: None,
        request_report: Callable[[], None] = lambda: None,
        may_start: Callable[[], bool] | None = None,
        on_failure: Callable[[Run, BaseException], None] | None = None,
        rewrite: Callable[[Run, Settlement], Settlement] | None = None,
    ) -> None:
        replica = replica or new_replica_name()
        self.key = key = consumer.key
        self.name = name = name or new_worker_name(replica)
        self.options = options = consumer.options(settings)
        activity = Activity(publish_idle_until)
        self.metrics = MetricBuffer(key, activity.note)
        address = locate(settings, consumer.queue.url)
        self.admin = Admin(address, key, options.consumer_group)
        self.booted: Future[list[str]] = Future()  # with warnings about the server
        self.closed: Future[bool] = Future()  # whether its name was taken out of the group

        self._failstop = failstop = FailStop(key, self.close)
        context = WorkerContext(
            consumer,
            options,
            address,
            replica,
            name,
            self.metrics,
            failstop,
            renewed_for,
            activity,
            request_report,
            make_lease,
            stop_signal,
        )
        self._context = context
        self._replica_connections = replica_connections
        self._store = store = LeaseStore(Connection(address, name), key, options, name)
        self._outage = outage = Outage(key, activity.note)
        self._slots = slots = Slots(options.concurrency, activity.note)
        self._held = held = HeldLeases(context)
        self._seated = seated = Seated(seat) if seat else SeatedInProcess()

        threads, loop = HandlerThreads(context), EventLoop(failstop)
        self._lifespan = Lifespan(context, threads, loop, self.close)
        gate = Gate(context, held, threads, loop, self._lifespan.in_use) if consumer.ready else None
        router = Router(context, loop)
        self._hooks = hooks = Hooks(context)
        timed_runs = TimedRuns(runs) if runs and held.has_timeouts else None
        executor = Executor(context, held, slots, hooks, timed_runs, on_failure, may_start)
        cancels = Cancels(context)
        runner = Runner(context, held, slots, router, executor, threads, loop, gate, cancels)
        self._runner = runner
        self._completer = completer = Completer(context, held, store, rewrite)
        self._dispatcher = Dispatcher(context, held, store, outage, completer, runner, gate, seated)
        # A dead connection must be noticed in time to renew on a new one.
        renewals = Connection(address, name, min(TIMEOUT, max(options.renewal_period, 0.5)))
        renewing = LeaseStore(renewals, key, options, name)
        self._heartbeat = Heartbeat(context, held, renewing, outage, cancels, runner.interrupt)
        self._watchdog = Watchdog(context, held, runner, gate, self._heartbeat)

        self.withdrawn = self._dispatcher.withdrawn  # it has given back what it had not started
        self.quiescent = self._dispatcher.flushed  # all its work has ended and been settled
        self._booted_in_outage = False
        self._admitted = threading.Event()
        self._closing = threading.Event()

    @property
    def is_stopping(self) -> bool:
        return self._context.stopping

    @property
    def is_idle(self) -> bool:
        """It has nothing to watch, and calls `request_report` when it has something to tell."""
        return self._context.activity.is_idle

    @property
    def has_failed(self) -> bool:
        """An error escaped one of its threads. It has been logged, and the engine is closing."""
        return self._failstop.has_failed

    def boot(self) -> None:
        log_writer.install()
        self._dispatching = self._failstop.start_thread("dispatcher", self._run)
        # Started now, since the system may have no thread to spare when it is time to close.
        self._failstop.start_thread("closer", self._shut_down)

    def admit(self) -> None:
        """Let it claim, once it has booted."""
        self._admitted.set()

    def stop_claiming(self, *, is_recycling: bool = False) -> None:
        if not is_recycling:
            self._context.draining = True
        if not self._context.stopping:
            self._context.stopping = True
            self._admitted.set()
            self._context.activity.note()
            self._context.wakeup.wake()
            self._heartbeat.tick_now()  # publish that a death from now on is no message's fault

    def close(self, *, is_recycling: bool = False) -> None:
        self.stop_claiming(is_recycling=is_recycling)
        self._closing.set()

    def stuck(self) -> Stuck | None:
        return self._watchdog.stuck()

    def renew_now(self) -> None:
        self._heartbeat.tick_now()

    def count_expired_leases(self) -> None:
        self._held.count_expired()

    def stats(self) -> WorkerStats:
        oldest = [
            HeldLease(run.id, run.subject, run.message.claim.arrived_at, bool(run.settlement))
            for run in self._held.snapshot(_LEASES_REPORTED)
        ]
        return WorkerStats(
            leased=len(self._held.all),
            settled=self._completer.settled,
            oldest=oldest,
            renewed_at=self._context.renewed_at,
            utilization=self._slots.utilization(),
            outage=self._outage.cause,
        )

    def _run(self) -> None:
        try:
            warnings = self._connect()
            if not self.is_stopping:
                self._lifespan.enter()
                if (error := self._lifespan.entered.exception()) is not None:
                    raise error
                variables = self._lifespan.entered.result()
                variables.copy().run(self._hooks.install)
                self._runner.start(variables)
                self._heartbeat.start()
                self._watchdog.start()
        except BaseException as error:
            self.stop_claiming()
            self.booted.set_exception(error)
        else:
            self.booted.set_result(warnings)
            self._admitted.wait()
        self._dispatcher.run(after_outage=self._booted_in_outage)

    def _connect(self) -> list[str]:
        """Wait for Redis, which may not be up yet. What waiting will not cure is raised."""
        while not self.is_stopping:
            try:
                warnings = check_at_boot(
                    self._store.connection, self.key, self._replica_connections
                )
                plain = self._store.create_group()
            except (RedisUnavailableError, RedisFullError) as error:
                self._booted_in_outage = True
                self._closing.wait(self._outage.failed(self, error))
                continue
            self._outage.succeeded(self)
            if plain:
                warnings.append(
                    f"the group has plain consumers ({', '.join(plain[:3])}), which never renew: "
                    "keep the visibility timeout "
                    f"({format_duration(self.options.visibility_timeout)}) at least as long "
                    "as theirs, or their work will be taken while it runs"
                )
            return warnings
        return []

    def _shut_down(self) -> None:
        """The order of shutdown. Whoever called `close` keeps the deadline."""
        self._closing.wait()

        # 1. Nothing more is claimed, and what had not started is given back.
        # 2. The work in hand ends, deferred work too, while the heartbeat goes on renewing.
        # 3. Its settlements are sent, or Redis has been found to be out.
        self._wait_for(self._dispatcher.idle)

        # 4. Only now is the lifespan left.
        wait([self.booted])
        if self._lifespan.entered.done() and self._lifespan.entered.exception() is None:
            self._lifespan.leave()
            if (error := self._lifespan.left.exception()) is not None:
                self._context.failures.add("the lifespan failed", error, self._context.log_fields)

        # 5. Settlements that an outage held up are sent, and the threads stop.
        self._wait_for(self.quiescent)
        self.quiescent.set()
        self._context.wakeup.wake()
        self._dispatching.join()
        self._watchdog.stop()
        self._heartbeat.stop()
        self._seated.leave()

        # 6. Whatever Redis still lists as this worker's is released, and its name removed.
        is_removed = False
        if self._outage.cause is None and self.booted.exception() is None:
            with suppress(WorkqueueError):
                self._store.release(crashed=self.has_failed)
                is_removed = True
        self._store.connection.close()
        log_writer.flush()
        self.closed.set_result(is_removed)

    def _wait_for(self, stage: threading.Event) -> None:
        """After a failure the stage may never come, so only the app's work is waited for."""
        while not stage.wait(0.1):
            if self.has_failed and not any(run.is_at_work for run in self._held.snapshot()):
                return
