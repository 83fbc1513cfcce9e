"""What a producer does after its commit. Whatever goes wrong is left to the relays."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from workers.broker.enqueue.spool import batched
from workers.core.clock import monotonic
from workers.core.errors import RedisUnavailableError
from workers.features.outbox.rounds import Locate, Offload, Round
from workers.features.outbox.rows import SEVERAL_LANES
from workers.features.outbox.table import Head, Table
from workers.redis.address import Address

log = logging.getLogger(__name__)

_OWN_AT_ONCE, _MOST_AHEAD = 500, 200
_SLOW, _REST, _BETWEEN_WARNINGS = 1.0, 30.0, 60.0

_resting_until: dict[Address, float] = {}
_warned_at = -math.inf


def send_committed(table: Table, own: Sequence[Head], locate: Locate, offload: Offload) -> None:
    """Some of the `own` rows may have been rolled back, and are then not found."""
    round = Round(table, locate, offload, _unless_it_hangs)
    try:
        for share in batched(own, lambda _: 0, _OWN_AT_ONCE):
            round.send(_with_those_ahead(table, share))
        failure: object = round.failure
    except Exception as error:
        failure = error
    if failure:
        _warn(failure)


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


@contextmanager
def _unless_it_hangs(server: Address) -> Iterator[None]:
    """A server that hangs must not make every request of the app wait."""
    began = monotonic()
    if began < _resting_until.get(server, -math.inf):
        raise RedisUnavailableError(f"Redis at {server} has just failed to answer")
    try:
        yield
    except RedisUnavailableError:
        if monotonic() - began > _SLOW:
            _resting_until[server] = monotonic() + _REST
        raise


def _warn(failure: object) -> None:
    global _warned_at
    if monotonic() > _warned_at + _BETWEEN_WARNINGS:
        _warned_at = monotonic()
        log.warning("a committed message stays in the outbox, for a replica to send: %s", failure)
