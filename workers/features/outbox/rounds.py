"""Sends rows in their order, and then deletes them.

Any number of senders may have the same rows. Each sends a row only when all before it in its lane
are known to be stored, so together they keep the order too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TypeAlias

from workers.broker.enqueue.spool import batched
from workers.core.clock import monotonic
from workers.core.errors import (
    RedisFullError,
    RedisRefusedError,
    RedisUnavailableError,
    WorkqueueError,
)
from workers.features.outbox.rows import SEVERAL_LANES, Destination, Row
from workers.features.outbox.store import OutboxStore
from workers.features.outbox.table import Head, Table
from workers.redis.address import Address

Locate: TypeAlias = Callable[[Destination], Address]
# Calls a function that waits for Redis. Async code does that on another thread.
Offload: TypeAlias = Callable[[Callable[[], None]], None]
# Entered around each use of a server, which it may refuse by raising.
Guard: TypeAlias = Callable[[Address], AbstractContextManager[object]]

# Below any server's limit on a request, so that a row which passes that limit goes alone.
_ROWS_PER_CALL, _BYTES_PER_CALL = 100, 512 * 1024


class Round:
    """One go at some rows. What fails in it is not tried again in it."""

    def __init__(
        self,
        table: Table,
        locate: Locate,
        offload: Offload = lambda call: call(),
        guard: Guard = nullcontext,
    ) -> None:
        self.sent = self.deleted = 0
        self.held_lanes: set[int] = set()
        self.failed_queues: dict[str, WorkqueueError] = {}
        self._refusal: str | None = None  # the latest
        self._table, self._locate, self._offload, self._guard = table, locate, offload, guard

    @property
    def failure(self) -> str | None:
        """Why some rows have stayed."""
        return next(map(str, self.failed_queues.values()), self._refusal)

    def send(self, heads: Sequence[Head]) -> None:
        """No row may be given before those that are ahead of it in its lane."""
        for share in batched(heads, lambda head: head.size):
            batch = _Batch(self, self._locate, self._guard)
            batch.take(share, self._table.read([head.token for head in share]))
            self._offload(batch.send)
            if sent := [head for head in share if head.token in batch.sent]:
                self.sent += len(sent)
                self.deleted += self._table.delete(sent)
                self._offload(batch.confirm)
            refused = defaultdict[str, list[Head]](list)
            for head in share:
                if refusal := batch.refusals.get(head.token):
                    refused[refusal].append(head)
            for refusal, its_heads in refused.items():
                self._refusal = refusal
                self._table.note_refusal(its_heads, refusal)


class _Batch:
    """Redis's part of a round, for the rows that are in memory at once."""

    def __init__(self, round: Round, locate: Locate, guard: Guard) -> None:
        self.sent: dict[str, Destination] = {}
        self.refusals: dict[str, str] = {}
        self._held, self._failed = round.held_lanes, round.failed_queues
        self._locate, self._guard = locate, guard
        self._seen_at = monotonic()
        self._rows: list[Row | Head] = []  # a head stands for a row that cannot be read
        self._stores: dict[Destination, OutboxStore] = {}

    def take(self, heads: Sequence[Head], found: dict[str, tuple[int, bytes]]) -> None:
        for head in heads:
            try:
                if head.token in found:
                    self._rows.append(Row.read(head.token, *found[head.token]))
            except ValueError as error:
                self._rows.append(head)
                self.refusals[head.token] = str(error)

    def send(self) -> None:
        """A lane lies in one queue, so between two joins each queue's rows can go together."""
        by_queue = defaultdict[Destination, list[Row]](list)
        for row in self._rows:
            if isinstance(row, Row) and not row.callbacks:
                by_queue[row.queue].append(row)
                continue
            self._send_messages(by_queue)
            if isinstance(row, Row):
                self._send_join(row)
            elif row.lane not in (None, SEVERAL_LANES):
                self._held.add(row.lane)
        self._send_messages(by_queue)

    def confirm(self) -> None:
        for queue in set(self.sent.values()):
            with (
                suppress(WorkqueueError),
                self._store_for(queue) as store,
            ):  # marks then last longer
                store.confirm([token for token, its in self.sent.items() if its == queue])

    def _send_messages(self, by_queue: dict[Destination, list[Row]]) -> None:
        while by_queue:
            queue, rows = by_queue.popitem()
            for share in batched(rows, _size_of, _ROWS_PER_CALL, _BYTES_PER_CALL):
                if share := list(filter(self._may_go, share)):
                    with self._sending(share, WorkqueueError), self._store_for(queue) as store:
                        for row, outcome in zip(share, store.send(share), strict=True):
                            self._note(row, outcome)

    def _send_join(self, row: Row) -> None:
        if self._may_go(row):
            with self._sending([row], RedisUnavailableError), self._store_for(row.queue) as store:
                store.send_join(row)
                self._note(row, outcome=True)

    def _may_go(self, row: Row) -> bool:
        if self._held.isdisjoint(row.lanes) and not any(
            queue.key in self._failed for queue, _ in row.parcels
        ):
            return True
        self._held |= row.lanes
        return False

    @contextmanager
    def _sending(self, rows: list[Row], of_the_queue: type[WorkqueueError]) -> Iterator[None]:
        """`of_the_queue` are the errors that its other rows would meet too."""
        try:
            yield
        except WorkqueueError as error:
            if isinstance(error, of_the_queue) and not isinstance(error, RedisRefusedError):
                self._failed[rows[0].queue.key] = error
            for row in rows:
                self._note(row, error)

    def _note(self, row: Row, outcome: bool | WorkqueueError) -> None:
        if outcome is True:
            self.sent[row.token] = row.queue
            return
        self._held |= row.lanes
        if isinstance(outcome, RedisUnavailableError | RedisFullError):
            self._failed[row.queue.key] = outcome
        if outcome and not isinstance(outcome, RedisUnavailableError):
            self.refusals[row.token] = str(outcome)

    @contextmanager
    def _store_for(self, queue: Destination) -> Iterator[OutboxStore]:
        store = self._stores.get(queue)
        address = store.address if store else self._locate(queue)
        with self._guard(address):
            self._stores[queue] = store or OutboxStore(address, queue.key, self._seen_at)
            yield self._stores[queue]


def _size_of(row: Row) -> int:
    return row.parcels[0].envelope.size
