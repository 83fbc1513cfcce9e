"""Work that a replica does once, beside its workers. Each runs on a thread of the sidecar."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from workers.telemetry.metrics import Totals


@dataclass(frozen=True)
class Replica:
    """What a companion knows of the replica that it serves."""

    is_resumed: bool  # an earlier sidecar has run the companion, and died
    stopping: threading.Event  # the replica drains
    closing: threading.Event  # its workers are gone, so the companion must return at once
    is_ready: Callable[[], bool]
    workers: Callable[[], dict[str, int]]  # their process ids, by their names
    totals: Callable[[], Totals]


Companion: TypeAlias = Callable[[Replica], None]

declared: dict[str, Companion] = {}  # by name
