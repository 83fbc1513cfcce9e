"""What a worker tells operators of how it is doing, so that `status` need not guess."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from workers.core.clock import monotonic
from workers.core.units import to_millis
from workers.declarations.options import QueueOptions

log = logging.getLogger(__name__)

_SETTLEMENTS_KEPT = 8
# A lack of room is logged again only after none for this long.
_QUIET = 60.0
# A limit lets a message through now and then, and still holds back the rest.
_LIMIT_LASTS = 2.0
# A gate that takes this long to answer is as good as closed.
_GATE_PATIENCE = 1.0
_PARTITION_LIMITS = ("ordered", "partition_max_running", "partition_rate")


class SlowRun(NamedTuple):
    id: str
    started_at: float


class Condition:
    """Each field has one writer. The heartbeat reads them all."""

    def __init__(self, options: QueueOptions, on_held_back: Callable[[], None]) -> None:
        self.slowest: SlowRun | None = None  # the watchdog
        self._options = options
        self._on_held_back = on_held_back
        self._checked: object = (None, None)  # the watchdog
        self._no_room_at = -math.inf  # any thread
        self._gate_closed_from = math.inf  # the dispatcher, like the rest
        self._limit: tuple[str | None, float] = None, 0
        self._settled = defaultdict[str, deque[float]](lambda: deque(maxlen=_SETTLEMENTS_KEPT))

    @property
    def may_change(self) -> bool:
        """Whether the mere passing of time could change what it has to tell."""
        return self._gate_closed_from < math.inf or self._checked != (None, None)

    def gate_asked(self) -> None:
        self._gate_closed_from = min(self._gate_closed_from, monotonic() + _GATE_PATIENCE)
        self._on_held_back()

    def gate_answered(self, is_open: bool) -> None:
        self._gate_closed_from = math.inf if is_open else 0

    def limited_by(self, limit: str) -> None:
        self._limit = limit, monotonic() + _LIMIT_LASTS
        self._on_held_back()

    def found_no_room(self, log_fields: dict[str, str]) -> None:
        before, self._no_room_at = self._no_room_at, monotonic()
        self._on_held_back()
        if self._no_room_at > before + _QUIET:
            log.warning(
                "Redis is out of memory (maxmemory), so results, follow-ups and steps wait for "
                "room: purge dead letters, or give it more memory",
                extra=log_fields,
            )

    def settled(self, outcome: str, count: int) -> None:
        self._settled[outcome].extend([monotonic()] * min(count, _SETTLEMENTS_KEPT))

    def has_changed(self) -> bool:
        """Since the watchdog last asked, in a way that should be published at once."""
        before, self._checked = self._checked, (self.slowest, self._held_back_by())
        return before != self._checked

    def record(self) -> dict[str, object]:
        """Its part of the worker's record. Ages are in seconds."""
        now, slow, options = monotonic(), self.slowest, self._options
        record: dict[str, object] = {
            "held_back_by": self._held_back_by(),
            "partition_limit": " or ".join(n for n in _PARTITION_LIMITS if getattr(options, n)),
            "slow": slow
            and {
                "id": slow.id,
                "age": now - slow.started_at,
                "after": to_millis(options.warn_timeout),
            },
            "settled": {
                outcome: [round(now - at, 3) for at in times.copy()]
                for outcome, times in self._settled.copy().items()
            },
        }
        return {name: value for name, value in record.items() if value}

    def _held_back_by(self) -> str | None:
        limit, until = self._limit
        if monotonic() < self._no_room_at + _LIMIT_LASTS:
            return "maxmemory"
        if monotonic() >= self._gate_closed_from:
            return "gate"
        return limit if monotonic() < until else None
