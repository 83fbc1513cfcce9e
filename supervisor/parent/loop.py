"""The supervisor: one loop, with no thread and no Redis, so nothing can stall it."""

import gc
import logging
import math
import signal
import time
from collections.abc import Callable
from importlib import import_module

from setproctitle import setproctitle

from supervisor import forking
from supervisor.ipc import messages
from supervisor.ipc.channel import Channel, wait_for_any
from supervisor.ipc.children import PARENT_ONLY, reap_strays
from supervisor.ipc.listener import listen
from supervisor.ipc.output import TimedWriter
from supervisor.ipc.signals import DUMP_STACKS, STOPS, Signals
from supervisor.parent.crew import Crew
from supervisor.parent.relay_handle import RelayHandle
from supervisor.parent.sidecar_handle import SidecarHandle
from supervisor.parent.worker_handle import State
from supervisor.plan import Plan
from workers.core.clock import monotonic
from workers.core.errors import ConfigurationError
from workers.core.units import format_duration
from workers.declarations.pools import Workload
from workers.redis.locate import locate
from workers.telemetry import log_writer, providers
from workers.telemetry.metrics import Totals

log = logging.getLogger(__name__)

_TURN = 0.05
_STATE_PERIOD, _STATE_PERIOD_IF_IDLE = 0.25, 1.0
# What may follow the drain deadline. Together they stay under three seconds.
_TIME_TO_REAP, _TIME_TO_RELEASE, _TIME_TO_EXPORT = 0.5, 1.0, 0.7


def run(plan: Plan) -> int:
    """Run until told to stop, and return the exit status."""
    loop = SupervisorLoop(plan)
    try:
        loop.start()
        loop.turn_until(lambda: loop.should_stop)
    finally:
        loop.close(monotonic() + plan.settings.drain_timeout)
    return 0


def _described(workload: Workload) -> str:
    return (
        f"the pool {workload.pool} of {' '.join(workload.keys)}" if workload.pool else workload.name
    )


class SupervisorLoop:
    def __init__(self, plan: Plan, owner: Channel | None = None) -> None:
        log_writer.install(TimedWriter())
        self.should_stop = False
        self._method = plan.start_method()
        self._owner = owner
        self._new_totals = Totals()  # since the last state that was sent
        for consumer in plan.consumers().values():
            locate(plan.settings, consumer.queue.url)  # a bad URL is told once, before any fork
        # Bound here, so that a taken port fails the boot and a new sidecar keeps the port.
        http = plan.settings.http
        listener = listen(http, "set WORKQUEUE_HTTP to another host:port") if http else None
        if listener:
            PARENT_ONLY.add(listener)
            import_module("supervisor.sidecar.endpoint")  # what breaks this fails the boot too
        self._sidecar = SidecarHandle(plan, self._method, listener)
        self._relay = RelayHandle(plan, self._method)
        self._crew = Crew(plan, self._method, self._new_totals, self._sidecar.release)
        self._signals = Signals(*STOPS, signal.SIGCHLD, signal.SIGUSR1)
        self._interrupts = 0
        self._started_at = time.time()
        self._next_turn = monotonic()
        # While all is steady, turns are only for noticing that a worker has fallen silent.
        intervals = [slot.report_interval for slot in self._crew.slots]
        self._steady_turn = max(_TURN, min(intervals, default=_STATE_PERIOD))
        self._state_sent_at = 0.0
        self._last_sent: object = None

    def start(self) -> None:
        """Return once every worker is ready or a stop is asked for. Raise if a boot fails."""
        crew = self._crew
        setproctitle("workqueue supervisor")
        providers.preload()
        forking.note_http_pools()
        gc.freeze()  # or the children's collectors would touch, and so copy, every shared page
        self.turn_until(
            lambda: (
                self.should_stop
                or crew.first_boot_failure is not None
                or all(slot.has_booted for slot in crew.slots)
            )
        )
        if crew.first_boot_failure:
            raise ConfigurationError(crew.first_boot_failure)
        if not self.should_stop:
            names = dict.fromkeys(_described(slot.workload) for slot in crew.slots)
            queues = ", ".join(names) or "schedules"
            log.info("ready: %d worker(s) for %s (%s)", len(crew.slots), queues, self._method)

    def quiesce(self) -> None:
        self._crew.is_stopping = True
        for worker in self._crew.workers:
            worker.child.channel.send(messages.Quiesce())

    @property
    def is_quiescent(self) -> bool:
        return self._crew.is_quiescent

    def close(self, deadline: float) -> bool:
        """The order of shutdown. Returns whether all work ended by itself."""
        crew, sidecar, began = self._crew, self._sidecar, monotonic()
        self._owner = None  # no further order matters

        # 1. All queues at once: each worker stops claiming, finishes its work, and closes.
        self.quiesce()
        self._relay.stop()
        for worker in crew.workers:
            worker.close(deadline)
        log.info("stopping: draining for up to %s", format_duration(max(0, deadline - began)))
        self.turn_until(
            lambda: not (crew.workers or sidecar.has_timeouts_to_count) or self._interrupts > 1,
            deadline,
        )

        # 2. The rest are logged, killed and reaped. Reaping one orders its leases released.
        for worker in crew.workers:
            worker.close(monotonic())
        self.turn_until(
            lambda: not (crew.workers or self._relay.child), monotonic() + _TIME_TO_REAP
        )
        self.turn_until(lambda: not sidecar.unconfirmed, monotonic() + _TIME_TO_RELEASE)
        if sidecar.unconfirmed or crew.workers:
            log.warning("some leases could not be released, and will expire instead")

        # 3. The last metrics go out.
        self._send_state()
        sidecar.close(monotonic() + _TIME_TO_EXPORT)
        self.turn_until(lambda: not sidecar.child, monotonic() + _TIME_TO_EXPORT + 0.1)
        if sidecar.child:
            sidecar.child.kill()
            self.turn_until(lambda: not sidecar.child, monotonic() + 0.2)

        log.info("stopped after %s", format_duration(monotonic() - began))
        return not (crew.anyone_was_cut_short or crew.workers)

    def turn_until(self, done: Callable[[], bool], deadline: float = math.inf) -> None:
        self._turn()
        while not done() and monotonic() < deadline:
            channels = self._crew.urgent_channels()
            channels += [self._sidecar.child.channel] if self._sidecar.child else []
            channels += [self._owner] if self._owner else []
            timeout = min(self._next_turn, deadline) - monotonic()
            ready = wait_for_any(channels, [self._signals.socket], timeout)
            if not (ready and self._crew.receive(ready)) or monotonic() >= self._next_turn:
                self._turn()

    def _turn(self) -> None:
        signals = self._signals.received()
        for number in signals:
            self._on_signal(number)
        for report in self._sidecar.check():
            self._on_sidecar_report(report)
        self._crew.check(a_child_exited=signal.SIGCHLD in signals)
        self._relay.check()
        children = [self._sidecar.child, self._relay.child]
        children += [worker.child for worker in self._crew.workers]
        reap_strays({child.pid for child in children if child})
        self._share_state()
        is_steady = self._crew.is_steady and self._sidecar.child
        self._next_turn = monotonic() + (self._steady_turn if is_steady else _TURN)

    def _on_signal(self, number: int) -> None:
        if number in STOPS:
            # Heroku repeats SIGTERM, so only a second Ctrl-C means "now".
            self._interrupts += number == signal.SIGINT
            self.should_stop = self._crew.is_stopping = True
        elif number == signal.SIGUSR1:
            for worker in self._crew.workers:
                if worker.is_silent and worker.state > State.BOOTING:
                    worker.child.signal(DUMP_STACKS)
                else:
                    worker.child.channel.send(messages.LogStacks())

    def _on_sidecar_report(self, report: object) -> None:
        match report:
            case messages.Released(name, queue, totals):
                self._sidecar.unconfirmed.pop((name, queue), None)
                self._new_totals.add(totals)
            case messages.Renewed(name):
                for worker in self._crew.workers:
                    if worker.name == name:
                        worker.note_renewal(report)
            case messages.Drained() if all(slot.has_booted for slot in self._crew.slots):
                self.should_stop = True

    def _share_state(self) -> None:
        crew, child = self._crew, self._sidecar.child
        urgent = child, crew.is_stopping, [(m.name, m.is_silent, m.state) for m in crew.workers]
        is_idle = all(each.is_idle for each in crew.workers)
        period = _STATE_PERIOD_IF_IDLE if is_idle else _STATE_PERIOD
        is_due = urgent != self._last_sent or monotonic() - self._state_sent_at >= period
        if child and is_due and not child.channel.unsent:
            self._last_sent = urgent
            self._send_state()

    def _send_state(self) -> None:
        crew = self._crew
        workers = [
            messages.WorkerState(
                each.name,
                each.queues,
                each.child.pid,
                each.stats if each.state > State.BOOTING else {},
                is_silent=each.state >= State.SERVING and each.is_silent,
            )
            for each in crew.workers
        ]
        self._state_sent_at = monotonic()
        self._sidecar.send_state(
            messages.ReplicaState(
                self._new_totals.take(),
                self._started_at,
                workers,
                why_not_ready="draining" if crew.is_stopping else crew.why_not_ready(),
                is_stopping=crew.is_stopping,
                sent_at=self._state_sent_at,
                outbox=self._relay.gauges,
                awaits_the_relay=not self._relay.has_looked,
            )
        )
