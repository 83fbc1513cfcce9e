"""What a worker tells operators of how it is doing, so that `status` need not guess."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from workers.core.clock import monotonic
from workers.declarations.options import QueueOptions

log = logging.getLogger(__name__)

_SETTLEMENTS_KEPT = 8
_STUCK_PUBLISHED = 10
_LIMITS_PUBLISHED = 30
# A lack of room is logged again only after none for this long.
_QUIET = 60.0
# A limit lets a message through now and then, and still holds back the rest.
_LIMIT_LASTS = 2.0
# A gate that takes this long to answer is as good as closed.
_GATE_PATIENCE = 1.0
_NOTHING_TO_TELL = (), None, None
_PARTITION_LIMITS = ("ordered", "partition_max_running", "partition_rate")


class StuckRun(NamedTuple):
    id: str
    task: str | None
    started_at: float
    quiet_since: float
    subject: str


class Condition:
    """Each field has one writer. The heartbeat reads them all."""

    def __init__(self, options: QueueOptions, on_held_back: Callable[[], None]) -> None:
        self.stuck: tuple[StuckRun, ...] = ()  # the watchdog
        self.gate_error: str | None = None  # whoever asked it last
        self._options = options
        self._on_held_back = on_held_back
        self._checked: object = _NOTHING_TO_TELL  # the watchdog
        self._no_room_at = -math.inf  # any thread
        self._gate_closed_from = math.inf  # the dispatcher, like the rest
        self._limit: tuple[str | None, float] = None, 0
        self._settled = defaultdict[str, deque[float]](lambda: deque(maxlen=_SETTLEMENTS_KEPT))

    @property
    def may_change(self) -> bool:
        """Whether the mere passing of time could change what it has to tell."""
        return self._gate_closed_from < math.inf or self._checked != _NOTHING_TO_TELL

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
        before, self._checked = (
            self._checked,
            (self.stuck, self._held_back_by(), self._gate_fault()),
        )
        return before != self._checked

    def record(self) -> dict[str, object]:
        """Its part of the worker's record. Ages are in seconds."""
        now, stuck, options = monotonic(), self.stuck, self._options
        limits = options.task_limits.settings.items() if options.task_limits else ()
        record: dict[str, object] = {
            "held_back_by": self._held_back_by(),
            "partition_limit": " or ".join(n for n in _PARTITION_LIMITS if getattr(options, n)),
            "gate_error": self.gate_error,
            "task_limits": dict(islice(limits, _LIMITS_PUBLISHED)),
            "warn_timeout": options.warn_timeout,
            "stuck_slots": len(stuck),
            "stuck": [
                {
                    "id": run.id,
                    "task": run.task,
                    "subject": run.subject or None,
                    "age": now - run.started_at,
                    "quiet_for": now - run.quiet_since,
                }
                for run in stuck[:_STUCK_PUBLISHED]
            ],
            "settled": {
                outcome: [round(now - at, 3) for at in times.copy()]
                for outcome, times in self._settled.copy().items()
            },
        }
        return {name: value for name, value in record.items() if value}

    def _gate_fault(self) -> str | None:
        """The error's type alone, since its text may differ each time."""
        return self.gate_error and self.gate_error.partition(":")[0]

    def _held_back_by(self) -> str | None:
        limit, until = self._limit
        if monotonic() < self._no_room_at + _LIMIT_LASTS:
            return "maxmemory"
        if monotonic() >= self._gate_closed_from:
            return "gate"
        return limit if monotonic() < until else None
