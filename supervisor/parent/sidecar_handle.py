"""The supervisor's side of its sidecar: keeps one running, and no order to it is lost."""

import logging
import math
import socket
from dataclasses import replace

from supervisor.ipc import messages
from supervisor.ipc.children import Child, explain_exit
from supervisor.parent.restarts import RestartPolicy
from supervisor.plan import Plan
from supervisor.sidecar import process
from workers.core.clock import monotonic
from workers.telemetry.metrics import Totals

log = logging.getLogger(__name__)

# It answers every state that it is sent. A silent one would release and renew for nobody.
_LONGEST_SILENCE = 10.0


class SidecarHandle:
    def __init__(self, plan: Plan, method: str, listener: socket.socket | None) -> None:
        self.child: Child | None = None
        self.unconfirmed: dict[tuple[str, str], messages.Release] = {}
        self.heard_at = 0.0
        self._arguments = method, "sidecar", process.main, plan, listener
        self._totals = Totals.zeros(plan.consumers())
        self._has_totals = False
        self._restarts = RestartPolicy()
        self._start_at = self._started_at = 0.0
        self._has_spoken = False
        self._boot_timeout = plan.settings.boot_timeout

    @property
    def has_timeouts_to_count(self) -> bool:
        return any(order.requests or order.timed_out for order in self.unconfirmed.values())

    def release(self, order: messages.Release) -> None:
        self.unconfirmed[order.worker, order.queue] = order
        self.send(order)

    def send_state(self, state: messages.ReplicaState) -> None:
        """Its totals are those since the last state. A new sidecar is sent all instead."""
        self._totals.add(state.totals)
        self.send(state if self._has_totals else replace(state, totals=self._totals))
        self._has_totals = True

    def send(self, message: object) -> None:
        if self.child:
            self.child.channel.send(message)

    def close(self, deadline: float) -> None:
        self._start_at = math.inf
        self.send(messages.Close(deadline))

    def check(self) -> list[object]:
        """Returns its reports."""
        if self.child is None:
            if monotonic() >= self._start_at:
                self._start()
            return []
        status, reports = self.child.reap(), self.child.channel.receive()
        if reports:
            self.heard_at, self._has_spoken = monotonic(), True
        if status is not None:
            self.child.channel.close()
            self.child = None
            if self._start_at != math.inf:
                log.error("the sidecar %s, and is replaced", explain_exit(status))
                served_for = monotonic() - self._started_at if self._has_spoken else None
                self._start_at = monotonic() + self._restarts.delay(served_for)
        elif monotonic() - self.heard_at > (
            _LONGEST_SILENCE if self._has_spoken else self._boot_timeout
        ):
            self.child.kill()
        return reports

    def _start(self) -> None:
        self.child = Child(*self._arguments, self._started_at > 0)
        self.heard_at = self._started_at = monotonic()
        self._has_spoken = self._has_totals = False
        for order in self.unconfirmed.values():
            self.send(order)
