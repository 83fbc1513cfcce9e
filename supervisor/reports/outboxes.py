"""What waits in the outboxes that the app declares."""

import threading
from typing import Any, NamedTuple

from workers.core.clock import monotonic
from workers.core.text import counted
from workers.core.units import format_duration
from workers.features.outbox.table import Backlog, Table, declared, text_of_failure

_FRESH_FOR, _PATIENCE = 4.0, 5.0
# A relay has had several turns by then.
_OVERDUE_AFTER = 30.0


class Reading(NamedTuple):
    backlogs: list[Backlog]
    error: str | None = None


class Outboxes:
    """It reads on threads, so that a database that hangs keeps no report from being made."""

    def __init__(self) -> None:
        self._readings: dict[str, Reading | None] = {}
        self._readers: dict[str, tuple[threading.Thread, float]] = {}

    def read(self) -> dict[str, Reading]:
        """By name. Only the first call waits."""
        for name in declared:
            reader, began = self._readers.get(name, (None, 0.0))
            if not reader or (not reader.is_alive() and monotonic() > began + _FRESH_FOR):
                reader = threading.Thread(target=self._refresh, args=[name], daemon=True)
                self._readers[name] = reader, monotonic()
                reader.start()
        for name, (reader, began) in self._readers.items():
            if name not in self._readings:
                reader.join(max(0, began + _PATIENCE - monotonic()))
            if reader.is_alive() and monotonic() >= began + _PATIENCE:
                self._readings[name] = Reading([], "the database does not answer")
        return {name: each for name, each in self._readings.copy().items() if each is not None}

    def _refresh(self, name: str) -> None:
        try:
            backlogs = declared[name].visit(Table.backlogs)
            self._readings[name] = None if backlogs is None else Reading(backlogs)
        except Exception as error:
            self._readings[name] = Reading([], text_of_failure(error))


def described_backlog(outbox: str, backlog: Backlog) -> dict[str, Any]:
    fields = {name: value for name, value in backlog._asdict().items() if name != "last_id"}
    return fields | {"outbox": outbox, "trouble": trouble_with(backlog)}


def trouble_with(backlog: Backlog) -> str | None:
    """As the rest of a sentence about its queue."""
    waiting = f"has {counted(backlog.rows, 'message')} in the outbox"
    if backlog.refused:
        return f"{waiting}, of which {backlog.refused:,} cannot be sent: {backlog.error}"
    if backlog.oldest_age > _OVERDUE_AFTER:
        return (
            f"{waiting}, the oldest for {format_duration(backlog.oldest_age)}: see that a replica "
            "runs with the app, and what it logs"
        )
    return None
