"""The supervisor's one helper process. It does all that needs threads or Redis.

It keeps nothing of value: the supervisor holds the totals, and repeats its orders to a successor.
"""

import signal
import socket
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from time import sleep

import psutil

from supervisor.ipc import messages
from supervisor.ipc.channel import Channel, wait_for_any
from supervisor.ipc.descendants import kill_marked, kill_tree
from supervisor.ipc.signals import STOPS, Signals
from supervisor.plan import Plan
from supervisor.sidecar import companions
from supervisor.sidecar.lease_proxy import LeaseProxy
from workers.broker.inspect.admin import Admin, IdleDetector
from workers.broker.recover.recovering import Exit
from workers.core.clock import monotonic
from workers.core.errors import WorkqueueError
from workers.declarations.companions import Replica
from workers.engine.health.gauges import QueueGauges, worker_gauges
from workers.features.schedules import declared
from workers.features.schedules.scheduler import Scheduler
from workers.redis import embedded
from workers.redis.locate import locate
from workers.telemetry import log_writer, otlp
from workers.telemetry.metrics import Snapshot, Totals
from workers.telemetry.readings import Readings

_LOOP_IS_STUCK_AFTER = 5.0
_BURST_PACE = 0.05


def main(channel: Channel, plan: Plan, listener: socket.socket | None, resumed: bool) -> None:
    signals = Signals(*STOPS, signal.SIGUSR1)  # it must outlive the workers, so they do nothing
    plan.adopt()
    log_writer.install()
    _Sidecar(channel, plan, resumed=resumed).run(signals, listener)


class _Sidecar:
    def __init__(self, channel: Channel, plan: Plan, *, resumed: bool) -> None:
        self._channel = channel
        self._channel_lock = threading.Lock()
        self._plan = plan
        self._state = messages.ReplicaState(Totals(), 0, [], "starting", False, monotonic())
        self._scheduler = Scheduler(declared.schedules(plan.keys or None))

        self._replica = Replica(
            *(resumed, threading.Event(), threading.Event()),
            is_ready=lambda: not self._state.why_not_ready,
            workers=lambda: {each.name: each.pid for each in self._state.workers},
            totals=lambda: self._state.totals,
        )
        self._companions: list[Future[None]] = []

        consumers = plan.consumers()
        options = {key: each.options(plan.settings) for key, each in consumers.items()}
        self._admins: dict[str, Admin] = {}
        self._proxies: dict[str, LeaseProxy] = {}
        by_server: dict[object, LeaseProxy] = {}
        for key, consumer in consumers.items():
            address = locate(plan.settings, consumer.queue.url)
            admin = self._admins[key] = Admin(address, key, options[key].consumer_group)
            if admin.server not in by_server:
                admin.keep_to_one_connection()
                by_server[admin.server] = LeaseProxy(address, consumers, options, self._report)
            self._proxies[key] = by_server[admin.server]
        self._readings = Readings(QueueGauges(self._admins).read)

    def run(self, signals: Signals, listener: socket.socket | None) -> None:
        resumed = self._replica.is_resumed
        exporter, is_serving, deadline = None, False, None
        while deadline is None and self._channel.is_open:
            wait_for_any([self._channel], [signals.socket], _LOOP_IS_STUCK_AFTER)
            signals.received()
            deadline = self._handle_orders()
            if self._state.started_at and not is_serving:
                is_serving = True
                self._serve(listener)
                exporter = otlp.start_exporter(self._snapshot, self._plan.replica, resumed=resumed)
        self._scheduler.stop()
        if deadline is None:
            self._stand_in_for_supervisor()
            return
        self._replica.stopping.set()
        self._replica.closing.set()
        if exporter:
            exporter.close(deadline - monotonic())
        wait(self._companions, max(0, deadline - monotonic()))

    def _serve(self, listener: socket.socket | None) -> None:
        if listener:
            # Not every replica needs it, and it must follow the app, which may set the
            # PROMETHEUS_* variables that this import reads.
            from supervisor.sidecar import endpoint

            endpoint.serve(listener, self._snapshot, self._why_not_live, self._why_not_ready)
        if self._plan.burst:
            threading.Thread(target=self._watch_for_the_end, daemon=True).start()
        if not self._state.is_stopping:
            self._scheduler.start()
            self._companions = companions.start(self._replica)

    def _handle_orders(self) -> float | None:
        """Returns the deadline, once it is told to close."""
        with self._channel_lock:
            orders = self._channel.receive()
        for order in orders:
            match order:
                case messages.ReplicaState():
                    totals = self._state.totals.copy()  # other threads may be reading them
                    totals.add(order.totals)
                    self._state = replace(order, totals=totals)
                    self._renew_for([worker for worker in order.workers if worker.is_silent])
                    self._report(messages.Alive())
                    if order.is_stopping:
                        self._replica.stopping.set()
                        self._scheduler.stop()
                case messages.Release():
                    self._proxies[order.queue].release(order)
                case messages.Close(deadline):
                    return deadline
        return None

    def _report(self, report: object) -> None:
        with self._channel_lock:
            self._channel.send(report)

    def _renew_for(self, workers: list[messages.WorkerState]) -> None:
        for proxy in set(self._proxies.values()):
            own = {key for key, its in self._proxies.items() if its is proxy}
            proxy.renew_for({(key, w.name) for w in workers for key in w.queues if key in own})

    def _snapshot(self) -> Snapshot:
        gauges, state = dict(self._readings.gauges()), self._state
        for key in self._admins:
            stats = [each.stats[key] for each in state.workers if key in each.stats]
            gauges |= worker_gauges(key, stats)
        return Snapshot(state.totals, gauges | state.outbox, state.started_at)

    def _why_not_live(self) -> str | None:
        is_stuck = monotonic() - self._state.sent_at > _LOOP_IS_STUCK_AFTER
        return "the supervisor's loop has stopped turning" if is_stuck else None

    def _why_not_ready(self) -> str | None:
        return self._why_not_live() or self._state.why_not_ready

    def _watch_for_the_end(self) -> None:
        idle = IdleDetector()
        while True:
            sleep(_BURST_PACE)
            if self._state.why_not_ready or self._state.awaits_the_relay:  # more may yet come
                continue
            with suppress(WorkqueueError):
                counts = [admin.stats() for admin in self._admins.values()]
                is_idle = not any(c.running or (c.ready and not c.paused) for c in counts)
                if idle.confirms(counts, look_idle=is_idle):
                    self._report(messages.Drained())

    def _stand_in_for_supervisor(self) -> None:
        """It is gone. Workers drain by themselves, but one that holds the GIL cannot even know."""
        deadline = monotonic() + self._plan.settings.drain_timeout + 0.5
        left = list(self._state.workers)
        ended = None if self._state.is_stopping else Exit("vanished")
        while left and monotonic() < deadline + 1:
            self._renew_for(left)
            sleep(0.05)
            for worker in list(left):
                if not _is_running(worker.pid):
                    left.remove(worker)
                    kill_tree(worker.pid)
                    kill_marked(worker.name)
                    for key in worker.queues:
                        order = messages.Release(worker.name, key, ended=ended)
                        self._proxies[key].release(order)
                elif monotonic() >= deadline:
                    kill_tree(worker.pid)
        deadline = monotonic() + 1
        while monotonic() < deadline and not all(c.is_idle for c in self._proxies.values()):
            sleep(0.01)
        embedded.stop_if_unused()


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
