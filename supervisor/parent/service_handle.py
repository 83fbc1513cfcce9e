"""What the handles of the sidecar and the relay share."""

import logging
import math
from abc import ABC, abstractmethod

from supervisor.ipc.children import Child, explain_exit
from supervisor.parent.awake import awake
from supervisor.parent.restarts import RestartPolicy
from workers.core.clock import monotonic
from workers.core.units import format_duration

log = logging.getLogger(__name__)


class ServiceHandle(ABC):
    """Keeps one child running. It is replaced when it exits, or has been silent for too long."""

    def __init__(self, subject: str, *, boot_timeout: float, longest_silence: float) -> None:
        self.child: Child | None = None
        self.heard_at = self._start_at = self._started_at = 0.0
        self._subject = subject
        self._boot_timeout, self._longest_silence = boot_timeout, longest_silence
        self._restarts = RestartPolicy()
        self._has_spoken = False
        self._hang: str | None = None  # why it was killed

    def check(self) -> list[object]:
        """Returns its reports."""
        if self.child is None:
            if monotonic() >= self._start_at:
                self._start()
                self.heard_at = self._started_at = monotonic()
                self._has_spoken, self._hang = False, None
            return []
        status, reports = self.child.reap(), self.child.channel.receive()
        if reports:
            self.heard_at, self._has_spoken = monotonic(), True
            self._hear(reports)
        limit = self._longest_silence if self._has_spoken else self._boot_timeout
        if status is not None:
            self.child.channel.close()
            self.child = None
            self._replace(status)
        elif awake.since(self.heard_at) > limit:
            self._hang = f"has had no answer for {format_duration(limit)}"
            self.child.kill()
        return reports

    @abstractmethod
    def _start(self) -> None:
        """Set `child`."""

    def _hear(self, reports: list[object]) -> None:  # noqa: B027
        """Before its silence is judged."""

    def _replace(self, status: int) -> None:
        if self._start_at != math.inf:
            log.error("%s %s, and is replaced", self._subject, self._hang or explain_exit(status))
            served_for = monotonic() - self._started_at if self._has_spoken else None
            self._start_at = monotonic() + self._restarts.delay(served_for)
