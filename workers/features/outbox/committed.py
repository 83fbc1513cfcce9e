"""What a producer does after its commit. Whatever goes wrong is left to the relays."""

import logging
import math
from collections.abc import Sequence

from workers.broker.enqueue.spool import batched
from workers.core.clock import monotonic
from workers.features.outbox.rounds import Locate, Offload, Round
from workers.features.outbox.rows import SEVERAL_LANES
from workers.features.outbox.table import Head, Table

log = logging.getLogger(__name__)

_OWN_AT_ONCE, _MOST_AHEAD = 500, 200
_SLOW, _REST, _BETWEEN_WARNINGS = 1.0, 30.0, 60.0

_resting_until = _warned_at = -math.inf


def send_committed(table: Table, own: Sequence[Head], locate: Locate, offload: Offload) -> None:
    """Some of the `own` rows may have been rolled back, and are then not found."""
    began = monotonic()
    if began < _resting_until:
        return
    round = Round(table, locate, offload)
    try:
        for share in batched(own, lambda _: 0, _OWN_AT_ONCE):
            began = monotonic()
            round.send(_with_those_ahead(table, share))
            if round.failed_queues and monotonic() - began > _SLOW:
                break
        failure: object = next(iter(round.failed_queues.values()), round.refusal)
    except Exception as error:
        failure = error
    if failure:
        _leave_to_the_relays(failure, monotonic() - began)


def _with_those_ahead(table: Table, own: list[Head]) -> list[Head]:
    """Rows behind a long backlog stay, since the app is waiting."""
    free = [head for head in own if head.lane is None]
    if not (lanes := {head.lane for head in own if head.lane is not None}):
        return free
    through, most = max(own).id, len(own) + _MOST_AHEAD
    found = table.in_lanes(lanes, through, most)
    if SEVERAL_LANES not in lanes and any(head.lane == SEVERAL_LANES for head in found):
        found = table.in_lanes([SEVERAL_LANES], through, most)
    return free if len(found) == most else sorted(free + found)


def _leave_to_the_relays(failure: object, took: float) -> None:
    """A server that hangs must not make every request of the app wait."""
    global _resting_until, _warned_at
    if took > _SLOW:
        _resting_until = monotonic() + _REST
    if monotonic() > _warned_at + _BETWEEN_WARNINGS:
        _warned_at = monotonic()
        log.warning("a committed message stays in the outbox, for a replica to send: %s", failure)
