"""Stores, reads and cancels joins. joins.lua describes their keys."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from workers.broker.enqueue.outgoing import Outgoing
from workers.broker.enqueue.spool import batched
from workers.broker.keys import QueueKeys
from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.broker.scripts import Script
from workers.broker.settle.cancelling import outwait_start
from workers.core.clock import monotonic
from workers.core.codec import Codec
from workers.core.errors import RedisUnavailableError, ReplyLostError, WorkqueueError
from workers.features.joins.state import JoinState
from workers.features.results.state import UnknownMessageError
from workers.redis.address import Address

MEMBERS_PER_CALL = 200
_JOINS_PER_CALL = 20
_RESULTS = Codec[Any](Any)


class StoreJoin(Script[int], file="join_store.lua"):
    """Store a part of a join, as plans.lua describes it. Once it is whole, start the first members.

    Returns whether members are left to start, or -1 if the earlier parts have expired.
    """

    plan: Mapping[str, object]


class StartJoin(Script[int], file="join_start.lua"):
    """Start more members. Returns whether any are left."""

    id: str


class ReadJoins(Script[list[list[Any] | None]], file="join_read.lua"):
    """Returns for each known join its status, total, succeeded and failed, when it was made,
    whether it was cancelled, and up to `sample` messages that it awaits.
    """

    ids: Sequence[str]
    sample: int


class ReadResults(Script[list[bytes] | None], file="join_results.lua"):
    """Returns as many results from number `first` on as fit, or nothing if the join is gone."""

    id: str
    first: int
    total: int


class CancelJoin(Script[tuple[bytes, int] | None], file="join_cancel.lua"):
    """Cancel a join, and its members from a `cursor` on.

    Returns the next cursor and whether any are left, or nothing if it had ended or was cancelled.
    """

    id: str
    cursor: bytes | None = None


class JoinPlan(NamedTuple):
    members: Sequence[Outgoing]
    then: Outgoing
    otherwise: Outgoing | None

    @property
    def home(self) -> QueueKeys:
        """The queue whose workers watch over it, and beside which its keys lie."""
        return (self.members[0] if self.members else self.then).keys

    @property
    def messages(self) -> list[Outgoing]:
        return [*self.members, self.then, *filter(None, [self.otherwise])]

    def described(
        self, join_id: str | None = None, first: int = 0, last: int | None = None
    ) -> dict[str, object]:
        """A range of the members, as plans.lua takes it."""
        callbacks = {"then": self.then, "otherwise": self.otherwise} if first == 0 else {}
        return {
            "id": join_id or _new_id(),
            "home": self.home.described(),
            "total": len(self.members),
            "first": first,
            "members": [member.described() for member in self.members[first:last]],
            **{name: each.described() for name, each in callbacks.items() if each},
        }


class Awaited(NamedTuple):
    """A member that has not ended or, once all have, the callback."""

    queue: str
    id: str
    state: str


class JoinRecord(NamedTuple):
    id: str
    state: JoinState
    made_at: float | None
    waits_for: list[Awaited]
    is_cancelled: bool = False  # it stays open until its running members have stopped


class JoinStore(Pooled):
    """The joins whose home is this queue."""

    def add(self, plan: JoinPlan) -> str:
        join_id, first = _new_id(), 0
        chunks = batched(plan.members, lambda each: each.envelope.size, MEMBERS_PER_CALL)
        for size in list(map(len, chunks)) or [0]:
            has_more = self._store(plan, join_id, first, first + size)
            first += size
        with suppress(WorkqueueError):  # it is stored whole, so a sweep will start the rest
            while has_more:
                has_more = self.run(StartJoin(id=join_id))
        return join_id

    def read(self, ids: Sequence[str], sample: int = 0) -> list[JoinRecord]:
        """Those of these joins that are known, each with a `sample` of what it waits for."""
        records = []
        for join_id, row in zip(ids, self.run(ReadJoins(ids=ids, sample=sample)), strict=True):
            if row:
                status, total, succeeded, failed, made_at, cancelled, waits_for = row
                results = partial(self.results, join_id, int(total))
                state = JoinState(int(total), int(succeeded), int(failed), status.decode(), results)
                awaited = [Awaited(*map(text_of, each)) for each in waits_for]
                made_at = made_at and float(made_at) / 1000
                records.append(JoinRecord(join_id, state, made_at, awaited, bool(cancelled)))
        return records

    def count(self) -> int:
        return int(self.call(("ZCARD", self.keys.prefix + "joins")))

    def unfinished(self, sample: int, offset: int = 0) -> Iterator[JoinRecord]:
        """The oldest first. One whose callback has not ended counts as unfinished."""
        for start in count(offset, _JOINS_PER_CALL):
            ids = self.call(
                ("ZRANGE", self.keys.prefix + "joins", start, start + _JOINS_PER_CALL - 1)
            )
            if not ids:
                return
            yield from self.read(list(map(text_of, ids)), sample)

    def results(self, join_id: str, total: int) -> Iterator[Any]:
        done = 0
        while done < total:
            if not (page := self.run(ReadResults(id=join_id, first=done, total=total))):
                raise UnknownMessageError(
                    f"the results of join {join_id} are gone: they last until its callback ends"
                )
            done += len(page)
            yield from map(_RESULTS.decode, page)

    def cancel(self, join_id: str) -> bool:
        asked_at = monotonic()
        if not (reply := self.run(CancelJoin(id=join_id))):
            return False
        while reply and reply[1]:
            reply = self.run(CancelJoin(id=join_id, cursor=reply[0]))
        outwait_start(asked_at)
        return True

    def _store(self, plan: JoinPlan, join_id: str, first: int, last: int) -> int:
        """Returns whether the join is whole and has members left to start."""
        try:
            outcome = self.store(StoreJoin(plan=plan.described(join_id, first, last)))
        except WorkqueueError as error:
            may_run = isinstance(error, ReplyLostError) and last == len(plan.members)
            error.add_note(f"Join {join_id} {'may' if may_run else 'will not'} run.")
            if not isinstance(error, RedisUnavailableError):
                with suppress(WorkqueueError):  # or else it expires
                    self.cancel(join_id)  # its first parts may be what has filled Redis
            raise
        if outcome < 0:
            raise RedisUnavailableError(
                f"join {join_id} was cancelled or expired while being stored: it will not run"
            )
        return outcome


def _new_id() -> str:
    return uuid.uuid4().hex


def state_in(address: Address, field: bytes) -> JoinState | None:
    """What a callback's own entry says of its join."""
    try:
        join = json.loads(field)
        results = partial(
            JoinStore(address, QueueKeys(**join["home"])).results, join["id"], join["total"]
        )
        return JoinState(join["total"], join["succeeded"], join["failed"], join["status"], results)
    except (ValueError, TypeError, KeyError):  # someone else wrote it
        return None
