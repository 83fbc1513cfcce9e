"""The thread that watches all of a worker's queues, and finds out when only a kill will help."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from workers.broker.settle.requests import SettleRequest
from workers.core import settlement
from workers.core.clock import monotonic
from workers.engine.execution.runner import Runner
from workers.engine.execution.slots import Slots
from workers.engine.execution.timed_runs import TimedRuns
from workers.engine.health.interrupter import Interrupter
from workers.engine.health.watch import Watch
from workers.engine.shared.context import Shared
from workers.engine.shared.loop import EventLoop
from workers.engine.shared.requests import settle_request
from workers.engine.shared.run import Run
from workers.engine.source.solitude import Solitude


class Stuck(NamedTuple):
    """The worker can be freed only by killing it. `requests`, by queue, are then to be settled.

    It `has_neighbours` while that would cut short other work.
    """

    cause: Literal["timeout", "stall"]
    requests: dict[str, list[SettleRequest]]
    has_neighbours: bool


@dataclass
class Watchdog:
    _worker: Shared
    _watches: Sequence[Watch]
    _runner: Runner
    _loop: EventLoop
    _slots: Slots
    _solitude: Solitude
    _interrupter: Interrupter
    _timed_runs: TimedRuns | None
    _longest_block: float  # of the event loop or the probes, after which it counts as for ever

    def __post_init__(self) -> None:
        self._period = min(watch.period for watch in self._watches)
        self._probes_have_started = False
        self._stopped = threading.Event()

    def start(self) -> None:
        self._repeat("watchdog", self._check, self._sleep_if_idle)

    def stop(self) -> None:
        self._stopped.set()

    def find_stuck(self) -> Stuck | None:
        """For any thread."""
        return self._late_handlers() or self._hung_calls()

    def _repeat(self, role: str, check: Callable[[], float], pause: Callable[[], None]) -> None:
        def repeat() -> None:
            due_at = math.inf
            while not self._stopped.wait(min(self._period, due_at - monotonic())):
                due_at = check()
                pause()

        self._worker.failstop.start_thread(role, repeat)

    def _check(self) -> float:
        self._runner.check_tasks()
        if stop_signal := self._worker.host.stop_signal:
            stop_signal.look_for_reaped_children()
        next_due = min(watch.check() for watch in self._watches)
        if not self._probes_have_started and any(watch.has_deferred for watch in self._watches):
            self._probes_have_started = True
            self._repeat("probes", self._check_deferred, self._worker.activity.wait_while_idle)
        if self._worker.host.can_kill:
            self._prepare_for_a_kill()
        return min(next_due, self._interrupter.fire())

    def _check_deferred(self) -> float:
        for watch in self._watches:
            watch.check_deferred()
        return math.inf

    def _sleep_if_idle(self) -> None:
        worker = self._worker
        if worker.stopping or any(watch.has_work for watch in self._watches):
            worker.activity.note()
        if worker.activity.sleep_unless_noted():
            worker.host.request_report()

    def _prepare_for_a_kill(self) -> None:
        stuck, late = self.find_stuck(), self._overdue()
        self._solitude.is_stuck = bool(stuck)
        self._slots.make_up_for(len(late))
        if self._timed_runs and stuck and stuck.has_neighbours:
            for run in late:  # it has let this thread run, so a held GIL would be a neighbour's
                self._timed_runs.overlook(run)

    def _overdue(self) -> dict[Run, SettleRequest | None]:
        found = (each for watch in self._watches for each in watch.held.overdue.copy().items())
        return {run: request for run, request in found if run.phase == "running"}

    def _runs(self) -> list[Run]:
        return [run for watch in self._watches for run in watch.held.snapshot()]

    def _late_handlers(self) -> Stuck | None:
        if not (late := self._overdue()):
            return None
        neighbours = [run for run in self._runs() if run not in late]
        if self._loop.blocked_for() > self._longest_block:
            neighbours = [run for run in neighbours if not self._needs_the_loop(run)]
        if any(message_id for _, message_id in self._calls_older_than(self._longest_block)):
            # A probe hangs, so nothing would find out that a deferred lease has leaked.
            neighbours = [run for run in neighbours if run.phase != "deferred" or run.settlement]
        requests = [(run, request) for run, request in late.items() if request]
        return Stuck("timeout", _by_queue(requests), bool(neighbours))

    def _needs_the_loop(self, run: Run) -> bool:
        if run.phase == "running":
            return self._runner.is_on_loop(run) or run.thread in self._loop.waiting_threads
        return run.settlement is None

    def _calls_older_than(self, seconds: float | None) -> set[tuple[str, str | None]]:
        """Each one's queue, and for a probe its message. By default, past the stall timeout."""
        return {
            (watch.context.consumer.key, call.log_fields.get("message_id"))
            for watch in self._watches
            for call in watch.context.app_calls.in_progress.copy()
            if monotonic() - call.began_at > (seconds or watch.context.options.stall_timeout)
        }

    def _hung_calls(self) -> Stuck | None:
        if not (hung := self._calls_older_than(None)):
            return None
        # Only a message whose own probe hangs is left to be blamed as for a crash.
        runs = [run for run in self._runs() if (run.queue, run.id) not in hung and run.is_at_work]
        requests = [(run, settle_request(run, run.requested or settlement.RELEASE)) for run in runs]
        if self._loop.blocked_for() > self._longest_block:
            runs = [run for run in runs if not self._needs_the_loop(run)]
        return Stuck("stall", _by_queue(requests), any(run.phase == "running" for run in runs))


def _by_queue(requests: Sequence[tuple[Run, SettleRequest]]) -> dict[str, list[SettleRequest]]:
    found: dict[str, list[SettleRequest]] = {}
    for run, request in requests:
        found.setdefault(run.queue, []).append(request)
    return found
