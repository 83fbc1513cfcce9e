"""What waits in the outboxes that the app declares."""

from functools import partial
from typing import Any, NamedTuple

from workers.core.clock import monotonic
from workers.core.text import counted
from workers.core.units import format_duration
from workers.features.outbox.table import Backlog, Table, declared, text_of_failure
from workers.telemetry.readings import Reader

_FRESH_FOR, _PATIENCE = 4.0, 5.0
# A relay has had several turns by then.
_OVERDUE_AFTER = 30.0


class Reading(NamedTuple):
    backlogs: list[Backlog]
    error: str | None = None


class Outboxes:
    """It reads on threads, so that a database that hangs keeps no report from being made."""

    def __init__(self) -> None:
        self._readers: dict[str, Reader[Reading | None]] = {}

    def read(self) -> dict[str, Reading]:
        """By name. Only the first call waits."""
        new = {name: Reader(partial(_read, name)) for name in declared if name not in self._readers}
        self._readers |= new
        threads = {name: reader.refresh(_FRESH_FOR) for name, reader in self._readers.items()}
        for name, reader in self._readers.items():
            if name in new:
                threads[name].join(max(0, reader.began + _PATIENCE - monotonic()))
            if threads[name].is_alive() and monotonic() >= reader.began + _PATIENCE:
                reader.latest = Reading([], "the database does not answer")
        return {name: latest for name, each in self._readers.items() if (latest := each.latest)}


def _read(name: str) -> Reading | None:
    try:
        backlogs = declared[name].visit(Table.backlogs)
    except Exception as error:
        return Reading([], text_of_failure(error))
    return None if backlogs is None else Reading(backlogs)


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
