"""The supervisor's side of its sidecar: keeps one running, and no order to it is lost."""

import math
import socket
from dataclasses import replace

from supervisor.ipc import messages
from supervisor.ipc.children import Child
from supervisor.parent.service_handle import ServiceHandle
from supervisor.plan import Plan
from supervisor.sidecar import process
from workers.telemetry.metrics import Totals

# It answers every state that it is sent. A silent one would release and renew for nobody.
_LONGEST_SILENCE = 10.0


class SidecarHandle(ServiceHandle):
    def __init__(self, plan: Plan, method: str, listener: socket.socket | None) -> None:
        timeout = plan.settings.boot_timeout
        super().__init__("the sidecar", boot_timeout=timeout, longest_silence=_LONGEST_SILENCE)
        self.unconfirmed: dict[tuple[str, str], messages.Release] = {}
        self._arguments = method, "sidecar", process.main, plan, listener
        self._totals = Totals.zeros(plan.consumers())
        self._has_totals = False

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

    def _start(self) -> None:
        self.child = Child(*self._arguments, self._started_at > 0)
        self._has_totals = False
        for order in self.unconfirmed.values():
            self.send(order)
