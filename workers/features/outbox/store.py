"""Stores each row's message in Redis once, however many send it. marks.lua says how."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from workers.broker.enqueue.outgoing import Outgoing
from workers.broker.enqueue.spool import batched
from workers.broker.keys import keys_of
from workers.broker.pooled import Pooled
from workers.broker.scripts import Script
from workers.core.clock import monotonic
from workers.core.envelope import Terms
from workers.core.errors import RedisUnavailableError, WorkqueueError
from workers.core.units import to_millis
from workers.features.joins.store import MEMBERS_PER_CALL, JoinPlan, StartJoin
from workers.features.outbox.rows import Row, now
from workers.redis.address import Address
from workers.redis.refusals import explain

T = TypeVar("T")

_TIME_TO_SEND, _KEEP_CONFIRMED = 30_000, 60_000
_TOKENS_PER_CALL = 500


class Now(Script[int], file="now.lua"):
    """Returns the time."""


class Send(Script[list[int | Exception] | None], file="send.lua"):
    """Store the message of each row: its token, fields, terms and lanes.

    Returns for each a 1, its refusal, or 0 if it is behind a refused one. Returns nothing after the
    deadline.
    """

    rows: Sequence[tuple[str, Sequence[bytes], Terms, Sequence[str]]]
    deadline: int


class SendJoin(Script[int | None], file="send_join.lua"):
    """Store a part of a join. Returns the number of the next member to send, or -1 if it is whole.

    Returns nothing after the deadline.
    """

    plan: Mapping[str, object]
    deadline: int


class Confirm(Script[None], file="confirm.lua"):
    """These rows are deleted, so their marks can go `after` a while."""

    tokens: Sequence[str]
    after: int


class OutboxStore(Pooled):
    """For one queue's rows, as they were read from the moment `seen_at` on."""

    def __init__(self, address: Address, key: str, seen_at: float) -> None:
        super().__init__(address, keys_of(key))
        time = self.run(Now())
        self._deadline = time - to_millis(monotonic() - seen_at) + _TIME_TO_SEND
        # Rounded, so that the time which a reply takes cannot reorder two delayed messages.
        self._skew = round(time - now(), -3)

    def send(self, rows: Sequence[Row]) -> list[bool | WorkqueueError]:
        """For each, whether it is stored, or why it was refused."""
        listed = [
            (row.token, row.parcels[0].envelope.fields, self._terms(row), [*map(str, row.lanes)])
            for row in rows
        ]
        return [
            explain(self.address, each) if isinstance(each, Exception) else bool(each)
            for each in self._in_time(Send(rows=listed, deadline=self._deadline))
        ]

    def send_join(self, row: Row) -> None:
        outgoing = [Outgoing(keys_of(queue.key), envelope) for queue, envelope in row.parcels]
        members, (then, *otherwise) = outgoing[: -row.callbacks], outgoing[-row.callbacks :]
        plan, first = JoinPlan(members, then, otherwise[0] if otherwise else None), 0
        while first >= 0:
            rest = members[first : first + MEMBERS_PER_CALL]
            part = next(batched(rest, lambda each: each.envelope.size), [])
            described = plan.described(row.token, first, first + len(part))
            first = self._in_time(SendJoin(plan=described, deadline=self._deadline))
        while self.run(StartJoin(id=row.token)):
            pass

    def confirm(self, tokens: Sequence[str]) -> None:
        for share in batched(tokens, len, _TOKENS_PER_CALL):
            self.run(Confirm(tokens=share, after=_KEEP_CONFIRMED))

    def _in_time(self, script: Script[T | None]) -> T:
        if (reply := self.store(script)) is None:
            raise RedisUnavailableError(f"Redis at {self.address} got these rows too late")
        return reply

    def _terms(self, row: Row) -> Terms:
        """A delay and an expiry count from the enqueue, however long the row has waited."""
        terms, began = dict(row.parcels[0].envelope.terms), row.created_at + self._skew
        if "debounce" not in terms:
            if "delay" in terms:
                terms["at"] = began + terms.pop("delay") + 1
            if "expires_in" in terms:
                terms["expires_at"] = max(terms.get("at", began), began) + terms.pop("expires_in")
        return terms
