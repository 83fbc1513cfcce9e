"""The supervisor's side of its relay: keeps one running, if the app declares an outbox."""

import math

from supervisor import relay
from supervisor.ipc import messages
from supervisor.ipc.children import Child
from supervisor.parent.service_handle import ServiceHandle
from supervisor.plan import Plan
from workers.core.clock import monotonic
from workers.features.outbox.table import declared
from workers.telemetry.metrics import Gauges


class RelayHandle(ServiceHandle):
    def __init__(self, plan: Plan, method: str) -> None:
        # A driver may wait for ever on a connection whose host has gone.
        timeout = plan.settings.boot_timeout
        super().__init__("the outbox's relay", boot_timeout=timeout, longest_silence=timeout)
        self.gauges: Gauges = {}
        self.has_looked = not declared
        self._arguments = method, "relay", relay.main, plan
        self._start_at = 0.0 if declared else math.inf

    def stop(self) -> None:
        self._start_at = math.inf
        if self.child:
            self.child.kill()

    def _start(self) -> None:
        self.child = Child(*self._arguments)

    def _hear(self, reports: list[object]) -> None:
        for report in reports:
            if isinstance(report, messages.Relayed):
                self.gauges, self.heard_at = report.gauges, monotonic() - report.silence
                self.has_looked |= report.has_looked

    def _replace(self, status: int) -> None:
        self.gauges, self.has_looked = {}, True
        super()._replace(status)
