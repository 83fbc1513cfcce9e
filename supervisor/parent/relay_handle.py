"""The supervisor's side of its relay: keeps one running, if the app declares an outbox."""

import logging
import math

from supervisor import relay
from supervisor.ipc import messages
from supervisor.ipc.children import Child, explain_exit
from supervisor.parent.restarts import RestartPolicy
from supervisor.plan import Plan
from workers.core.clock import monotonic
from workers.core.units import format_duration
from workers.features.outbox.table import declared
from workers.telemetry.metrics import Gauges

log = logging.getLogger(__name__)


class RelayHandle:
    def __init__(self, plan: Plan, method: str) -> None:
        self.child: Child | None = None
        self.gauges: Gauges = {}
        self.has_looked = not declared
        self.heard_at = self._started_at = 0.0
        self._arguments = method, "relay", relay.main, plan
        self._start_at = 0.0 if declared else math.inf
        self._restarts = RestartPolicy()
        # A driver may wait for ever on a connection whose host has gone.
        self._longest_silence = plan.settings.boot_timeout

    def stop(self) -> None:
        self._start_at = math.inf
        if self.child:
            self.child.kill()

    def check(self) -> None:
        if self.child is None:
            if monotonic() >= self._start_at:
                self.child = Child(*self._arguments)
                self.heard_at = self._started_at = monotonic()
            return
        for report in self.child.channel.receive():
            if isinstance(report, messages.Relayed):
                self.gauges, self.heard_at = report.gauges, monotonic() - report.silence
                self.has_looked |= report.has_looked
        if (status := self.child.reap()) is not None:
            self._replace(self.child, status)
        elif monotonic() - self.heard_at > self._longest_silence:
            self.child.kill()

    def _replace(self, child: Child, status: int) -> None:
        child.channel.close()
        self.child, self.gauges, self.has_looked = None, {}, True
        if self._start_at == math.inf:
            return
        has_hung = monotonic() - self.heard_at > self._longest_silence
        hang = f"has had no answer for {format_duration(self._longest_silence)}"
        log.error(
            "the outbox's relay %s, and is replaced", hang if has_hung else explain_exit(status)
        )
        has_served = self.heard_at > self._started_at
        served_for = monotonic() - self._started_at if has_served else None
        self._start_at = monotonic() + self._restarts.delay(served_for)
