"""Builds a worker's parts: those that it has once, for each server, and for each queue."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from workers.broker.inspect.admin import Admin
from workers.broker.leases import LeaseStore
from workers.core.settlement import Settlement
from workers.declarations.options import FleetSettings
from workers.engine.dispatch.dispatcher import Dispatcher
from workers.engine.dispatch.feed import Feed
from workers.engine.dispatch.stages import Stages
from workers.engine.dispatch.turns import Turns
from workers.engine.execution.completer import Completer
from workers.engine.execution.executor import Executor
from workers.engine.execution.hooks import Hooks
from workers.engine.execution.lifespan import Lifespan, Lifespans
from workers.engine.execution.routes import Router
from workers.engine.execution.runner import Handling, Runner
from workers.engine.execution.slots import Slots
from workers.engine.execution.timed_runs import RunsInProgress, TimedRuns
from workers.engine.health.heartbeat import Heartbeat
from workers.engine.health.interrupter import Interrupter
from workers.engine.health.outage import Outage
from workers.engine.health.renewals import Renewals
from workers.engine.health.watch import Watch
from workers.engine.health.watchdog import Watchdog
from workers.engine.shared.context import Shared, WorkerContext
from workers.engine.shared.loop import EventLoop
from workers.engine.shared.run import Run
from workers.engine.shared.threads import HandlerThreads
from workers.engine.shared.wakeup import Wakeup
from workers.engine.source.cancels import Cancels
from workers.engine.source.gate import Gate
from workers.engine.source.held import HeldLeases
from workers.engine.source.seat import Seat, Seated, SeatedInProcess
from workers.engine.source.solitude import Solitude
from workers.redis.address import Address
from workers.redis.connection import TIMEOUT, Connection
from workers.redis.locate import locate


class Observers(NamedTuple):
    """Tests of an app may watch each failure, and `rewrite` each settlement before it is sent."""

    on_failure: Callable[[Run, BaseException], None] | None = None
    rewrite: Callable[[Run, Settlement], Settlement] | None = None


class Server:
    """One server's two connections, or on Cluster one hash slot's, and their threads."""

    dispatcher: Dispatcher
    heartbeat: Heartbeat

    def __init__(self, worker: Shared, address: Address) -> None:
        period = worker.workload.least("renewal_period") or TIMEOUT
        self.connection = Connection(address, worker.name)
        # A dead connection must be noticed in time to renew on a new one.
        self.for_renewals = Connection(address, worker.name, min(TIMEOUT, max(period, 0.5)))
        self.wakeup = Wakeup()
        self.outage = Outage(worker.workload.name, worker.activity.note)
        self.queues: list[QueueParts] = []


@dataclass
class QueueParts:
    context: WorkerContext
    admin: Admin
    server: Server
    held: HeldLeases
    hooks: Hooks
    completer: Completer
    renewals: Renewals
    watch: Watch
    feed: Feed
    lifespan: Lifespan


class Parts:
    def __init__(
        self,
        worker: Shared,
        settings: FleetSettings,
        seat: Seat | None,
        runs: RunsInProgress | None,
        observers: Observers,
        close: Callable[[], None],
    ) -> None:
        workload = worker.workload
        self._worker = worker
        self._settings = settings
        self._observers = observers
        self._close = close
        self.slots = Slots(workload.concurrency, worker.activity.note)
        self.solitude = Solitude(Seated(seat) if seat else SeatedInProcess())
        self.stages = Stages(len(workload.members))
        self._turns = Turns(strict=workload.strict)
        self._threads = HandlerThreads(worker, self._most_threads)
        self._loop = EventLoop(worker.failstop, is_borrowed=worker.host.lends_loop)
        self._interrupter = Interrupter(worker.host.main_thread)
        has_timeouts = any(
            each.guest or each.shortest_timeout(options) for each, options in workload.members
        )
        self._timed_runs = TimedRuns(runs) if runs and has_timeouts else None
        self.runner = Runner(worker, self.slots, self._threads, self._loop, self.wake_dispatchers)

        self._servers: dict[object, Server] = {}
        self.queues = [self._queue_at(position) for position in range(len(workload.members))]
        self.servers = list(self._servers.values())
        for server in self.servers:
            self._connect(server)
        self.solitude.queues = [each.held for each in self.queues]
        self._turns.order = [each.feed for each in self.queues]
        lifespans = [each.lifespan for each in self.queues]
        self.lifespans = Lifespans(worker, lifespans, self._threads, self._loop)
        self.watchdog = Watchdog(
            worker,
            [each.watch for each in self.queues],
            *(self.runner, self._loop, self.slots, self.solitude),
            *(self._interrupter, self._timed_runs, settings.drain_timeout),
        )

    def wake_dispatchers(self) -> None:
        for server in self.servers:
            server.wakeup.wake()

    def _most_threads(self) -> int:
        """One queue's slow gate must not keep a thread from another's handlers."""
        workload = self._worker.workload
        if workload.concurrency == 1:
            return 1
        gates = sum(bool(each.consumer.ready) for each in workload.members) if workload.pool else 0
        return workload.concurrency + self.slots.extra + gates

    def _queue_at(self, position: int) -> QueueParts:
        worker, loop, runner = self._worker, self._loop, self.runner
        consumer, options = worker.workload.members[position]
        address = locate(self._settings, consumer.queue.url)
        admin = Admin(address, consumer.key, options.consumer_group)
        server = self._servers.get(admin.server) or Server(worker, address)
        self._servers[admin.server] = server
        context = WorkerContext(worker, position, consumer, options, address, server.wakeup)
        held, hooks, cancels = HeldLeases(context), Hooks(context), Cancels(context)

        lifespan = Lifespan(context, loop, self._close)
        gate = Gate(context, held, self._threads, loop, lifespan.in_use) if consumer.ready else None
        on_failure, rewrite = self._observers
        executor = Executor(context, held, self.slots, hooks, self._timed_runs, on_failure)
        runner.add(Handling(held, Router(context, loop), executor, gate, cancels))

        renewing = LeaseStore(server.for_renewals, consumer.key, options, worker.name)
        renewals = Renewals(context, renewing, held, cancels, runner.interrupt)
        watch = Watch(context, held, runner, gate, renewals, self._interrupter)

        store = LeaseStore(server.connection, consumer.key, options, worker.name)
        completer = Completer(context, held, store, rewrite)
        feed = Feed(
            *(context, store, held, completer, gate, server.outage),
            *(runner, self.slots, self.solitude, self._turns, self.stages),
        )
        parts = QueueParts(
            context, admin, server, held, hooks, completer, renewals, watch, feed, lifespan
        )
        server.queues.append(parts)
        return parts

    def _connect(self, server: Server) -> None:
        worker, wakeup = self._worker, server.wakeup
        feeds = [each.feed for each in server.queues]
        server.dispatcher = Dispatcher(
            worker, feeds, server.connection, wakeup, self._turns, self.solitude, self.stages
        )
        renewals = [each.renewals for each in server.queues]
        server.heartbeat = Heartbeat(
            worker, renewals, server.for_renewals, wakeup, server.outage, lambda: self.slots.busy
        )
