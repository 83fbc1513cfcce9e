"""Keeps every worker slot filled: starts workers, reads their reports, and replaces them."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection

from supervisor.ipc import messages
from supervisor.ipc.channel import Channel, wait_for_any
from supervisor.ipc.children import explain_exit
from supervisor.ipc.descendants import kill_marked
from supervisor.parent.awake import awake
from supervisor.parent.deaths import news_of_failed_boot, releases_for
from supervisor.parent.worker_handle import Kill, State, WorkerHandle, WorkerSlot
from supervisor.plan import Plan
from supervisor.worker.reporter import idle_report_interval, report_interval
from workers.core.clock import monotonic
from workers.core.units import format_duration
from workers.engine.health.watch import TIME_TO_STOP
from workers.engine.source.seat import Referee
from workers.telemetry import catalogue
from workers.telemetry.metrics import Histogram, Series, Totals

log = logging.getLogger(__name__)

# How long past its `timeout` a worker may stay silent before a held GIL is taken for the cause.
_SILENCE_PAST_TIMEOUT = 1.0
# One that finishes its work, and its successor. A third waits, however the second is doing.
_MOST_IN_A_SLOT = 2
# A first boot that is killed from outside is tried so many times.
_FIRST_BOOT_TRIES = 3
_STUCK_CODE = {
    "timeout": "a handler that is past its timeout, or was cancelled with force",
    "stall": "a gate or probe that has not answered within the stall timeout",
}


class Crew:
    def __init__(
        self, plan: Plan, method: str, totals: Totals, release: Callable[[messages.Release], None]
    ) -> None:
        self.workers: list[WorkerHandle] = []
        self.slots = [
            WorkerSlot(workload, number, report_interval(workload), idle_report_interval(workload))
            for workload in plan.workloads().values()
            for number in range(workload.processes)
        ]
        self.is_steady = False  # every slot has one worker, which needs no attention
        self.is_stopping = False
        self.first_boot_failure: str | None = None
        self.anyone_was_cut_short = False
        self._plan = plan
        self._method = method
        self._totals = totals
        self._release = release
        self._warned: set[str] = set()
        self._referee = Referee()

    @property
    def is_quiescent(self) -> bool:
        at_work = (State.SERVING, State.WITHDRAWN)
        return self.is_stopping and not any(each.state in at_work for each in self.workers)

    def urgent_channels(self) -> list[Channel]:
        """While all is steady, what an idle worker reports can wait for the next `check`."""
        can_wait = self.is_steady and not self.is_stopping
        return [each.child.channel for each in self.workers if not (can_wait and each.is_idle)]

    def receive(self, ready: Collection[int]) -> bool:
        """Read these descriptors' reports. True if all were workers' and all were routine."""
        heard = [each for each in self.workers if each.child.channel.end.fileno() in ready]
        is_routine = len(heard) == len(ready)
        for worker in heard:
            for report in worker.child.channel.receive():
                is_routine &= isinstance(report, messages.Report)
                self._on_report(worker, report)
            is_routine &= worker.child.channel.is_open
        return is_routine

    def check(self, *, a_child_exited: bool) -> None:
        self.receive(wait_for_any([each.child.channel for each in self.workers], (), 0))
        suspects = [each for each in self.workers if a_child_exited or not each.is_steady]
        self.is_steady = not suspects and len(self.workers) == len(self.slots)
        for worker in suspects:
            status = worker.child.reap()  # first, so that its last reports are read below
            for report in worker.child.channel.receive():
                self._on_report(worker, report)
            if status is None:
                self._keep_deadlines(worker)
            else:
                self._on_exit(worker, status)
        if not (self.is_steady or self.is_stopping or self.first_boot_failure):
            present = defaultdict[WorkerSlot, list[WorkerHandle]](list)
            for worker in self.workers:
                present[worker.slot].append(worker)
            for slot in self.slots:
                self._fill(slot, present[slot])
        for worker in self.workers:
            worker.seat.has_neighbours = max(len(self.workers), len(self.slots)) > 1
        self._referee.turn([worker.seat for worker in self.workers])

    def why_not_ready(self) -> str | None:
        if outage := next(filter(None, (worker.outage for worker in self.workers)), None):
            return outage
        serving = (each for each in self.workers if each.state in (State.READY, State.SERVING))
        unserved = {slot.workload.name for slot in self.slots}
        unserved -= {worker.slot.workload.name for worker in serving}
        return f"no worker is ready for {', '.join(sorted(unserved))}" if unserved else None

    def _fill(self, slot: WorkerSlot, present: list[WorkerHandle]) -> None:
        """A successor boots while the worker that it replaces still serves, and then takes over."""
        retiring = [worker for worker in present if worker.retiring]
        successor = next((worker for worker in present if not worker.retiring), None)
        if successor is None:
            if monotonic() >= slot.fill_at and len(present) < _MOST_IN_A_SLOT:
                self.workers.append(WorkerHandle(self._plan, self._method, slot))
        elif successor.state is State.READY:
            for worker in retiring:
                worker.close(deadline=math.inf)
            if all(worker.state is not State.SERVING or worker.is_silent for worker in retiring):
                successor.begin()

    def _on_report(self, worker: WorkerHandle, report: object) -> None:
        worker.heard_at = monotonic()
        match report:
            case messages.Report(totals, stats):
                self._totals.add(totals)
                worker.stats, worker.forced_at = stats, math.inf
            case messages.Ready(warnings):
                worker.state, worker.ready_at = State.READY, monotonic()
                worker.slot.has_booted = True
                worker.log(logging.INFO, "is ready")
                for warning in sorted(set(warnings) - self._warned):
                    self._warned.add(warning)
                    log.warning(warning, extra={"queue": worker.slot.workload.name})
            case messages.Retiring(cause):
                worker.retiring = cause
                if cause == "signal":
                    worker.close(monotonic() + self._plan.settings.drain_timeout)
                    # The same signal is probably on its way to us.
                    worker.slot.fill_at = monotonic() + 0.1
            case messages.Withdrawn() if worker.state is State.SERVING:
                worker.state = State.WITHDRAWN
            case messages.Quiescent() if worker.state is State.WITHDRAWN:
                worker.state = State.QUIESCENT
                if not self.is_stopping:  # only its lifespan is left, which must not keep the slot
                    worker.close(monotonic() + self._plan.settings.drain_timeout)
            case messages.Stuck(cause, requests):
                worker.kill(Kill(cause, requests))
                worker.log(logging.WARNING, f"is killed to end {_STUCK_CODE[cause]}")
            case messages.BootFailed() | messages.Closed():
                worker.outcome = worker.outcome or report

    def _keep_deadlines(self, worker: WorkerHandle) -> None:
        workload, boot_timeout = worker.slot.workload, self._plan.settings.boot_timeout
        if monotonic() >= worker.kill_at:
            was_killed = worker.killed
            worker.kill(Kill("deadline"))
            if not was_killed:
                worker.log_unfinished()
        elif worker.killed:
            return
        elif worker.state is State.BOOTING:
            if awake.since(worker.started_at) > boot_timeout:
                outage = worker.outage
                worker.outcome = messages.BootFailed(
                    f"it was not ready within {format_duration(boot_timeout)} "
                    f"(WORKQUEUE_BOOT_TIMEOUT): {outage or 'its lifespan is still starting'}"
                )
                worker.kill(Kill("boot"), after_stacks=not outage)
        elif worker.is_silent_past_a_timeout(by=_SILENCE_PAST_TIMEOUT):
            self._kill_silent(worker, "timeout", "its handler's timeout")
        elif awake.since(worker.forced_at) >= TIME_TO_STOP:
            worker.kill(Kill("timeout", is_forced=True), after_stacks=True)
            worker.log(logging.WARNING, "is silent, and is killed to carry out a forced cancel")
        elif worker.silent_for > (workload.least("stall_timeout") or math.inf):
            self._kill_silent(worker, "stall", "the stall timeout")
        elif (
            worker.state is State.SERVING
            and not worker.seat.has_claims  # so no work is lost, and its last read may hold some
            and worker.silent_for > (workload.least("timeout") or math.inf) + _SILENCE_PAST_TIMEOUT
        ):
            self._kill_silent(worker, "stall", "its handler's timeout")

    def _kill_silent(self, worker: WorkerHandle, cause: messages.Cause, limit: str) -> None:
        is_frozen = worker.is_frozen
        worker.kill(Kill(cause, was_frozen=is_frozen), after_stacks=not is_frozen)
        why = "most likely a handler holds the GIL. Its stacks are dumped."
        worker.log(
            logging.ERROR,
            f"has been silent for {format_duration(worker.silent_for)}, past {limit}, and is "
            f"killed; {'a signal or a debugger had stopped it.' if is_frozen else why}",
        )

    def _on_exit(self, worker: WorkerHandle, status: int) -> None:
        """The worker has been reaped, so now, and only now, its leases can be released."""
        self.workers.remove(worker)
        worker.child.channel.close()
        slot, had_booted = worker.slot, worker.state > State.BOOTING
        killed = worker.killed and worker.killed.cause
        died = not (killed or worker.outcome)
        if died or killed:
            kill_marked(worker.name)
        if worker.state >= State.SERVING and worker.outcome != messages.Closed(cleanly=True):
            for order in releases_for(worker, status, self.workers, is_drain=self.is_stopping):
                self._release(order)
        if died and had_booted:
            worker.log(logging.ERROR, explain_exit(status))
        if self.is_stopping:
            self._record_drain(worker, finished=worker.outcome is not None and not killed)
            return

        cause = "crash" if died else worker.retiring or killed or "crash"
        if not (had_booted or worker.retiring):
            cause = "boot"
            self._on_failed_boot(worker, status)
        elif not (died or killed):
            worker.log(logging.INFO, f"has retired ({cause})")
        for key in worker.queues:
            self._totals.count(Series(catalogue.RESTARTS, key, cause))
        if not worker.retiring:
            served_for = monotonic() - worker.ready_at if had_booted else None
            slot.fill_at = monotonic() + slot.restarts.delay(served_for)

    def _on_failed_boot(self, worker: WorkerHandle, status: int) -> None:
        said = worker.outcome
        cause = (
            said.cause if isinstance(said, messages.BootFailed) else f"it {explain_exit(status)}"
        )
        may_be_chance = (
            status < 0 and not said and worker.slot.restarts.failed_boots + 1 < _FIRST_BOOT_TRIES
        )
        if worker.slot.has_booted or may_be_chance:
            worker.log(logging.ERROR, f"failed to boot, and will be tried again: {cause}")
            if worker.slot.has_booted and not worker.outage:
                for order in news_of_failed_boot(worker, cause):
                    self._release(order)
        elif not self.first_boot_failure:
            name = worker.slot.workload.name
            self.first_boot_failure = f"the worker of {name!r} failed to boot: {cause}"

    def _record_drain(self, worker: WorkerHandle, *, finished: bool) -> None:
        self.anyone_was_cut_short |= not finished
        if worker.closing_since is not None:
            took = Histogram.of([monotonic() - worker.closing_since])
            for key in worker.queues:
                outcome = "clean" if finished else "killed"
                self._totals.observe(Series(catalogue.DRAIN, key, outcome), took)
