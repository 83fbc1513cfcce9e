"""How a worker settles its leases."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

from workers.broker.scripts import Script
from workers.broker.settle.requests import SettleRequest, in_shares
from workers.broker.worker_store import WorkerStore, in_chunks
from workers.core.errors import RedisRefusedError
from workers.core.settlement import ACK
from workers.core.units import to_millis
from workers.redis.connection import unless_refused
from workers.redis.pipelining import Exchange, Request, run
from workers.redis.scripts import Command

# "done", "parked", "cancelled", "refused" if the lease is not the worker's, "no_room" for an ack
# that must wait for memory, or why it was not parked and waits. A list has what Redis refused.
Result: TypeAlias = bytes | list[bytes]


class Settle(Script[tuple[list[tuple[int, Result]], int]], file="settle.lua"):
    """Settle leases in any way, each only if the worker still owns that delivery.

    Each list has an item for each `SettleRequest`. Returns the position and the result of each that
    is not just done, and whether the worker should poll next.
    """

    worker: str
    entries: Sequence[bytes]
    counts: Sequence[int]
    maps: Sequence[Mapping[bytes, bytes]]
    sizes: Sequence[int]
    tasks: Sequence[str | Literal[False]]
    keeps: Sequence[int | Literal[False]]
    results: Sequence[bytes]
    summaries: Sequence[bytes]
    details: Mapping[int, Mapping[str, object]]  # by position, from 1
    error_parts: Mapping[str, str]
    visibility: int
    invalid_timeout: int


class Ack(Script[tuple[list[bytes], list[bytes], int]], file="ack.lua"):
    """The shortcut for first deliveries that have nothing stored beside them.

    Returns those that the worker no longer owns, those that it leaves to `Settle` since they were
    cancelled, and whether the worker should poll next.
    """

    worker: str
    entries: Sequence[bytes]


class Settled(NamedTuple):
    """Of the plain acks, those that were not carried out; and each request's result."""

    refused: set[bytes]
    left: set[bytes]  # to be sent as requests: they were cancelled, or Redis refused the script
    results: list[Result]
    should_poll: bool  # messages wait that a plain read would not see


class Settling(WorkerStore):
    def settle(self, requests: Sequence[SettleRequest]) -> list[Result]:
        return run(self.connection, self.settling([], requests)).results

    def settling(
        self,
        plain: Sequence[bytes],
        requests: Sequence[SettleRequest],
        then: Sequence[Command] = (),
    ) -> Exchange[Settled]:
        """Acknowledge the `plain` entries, settle the rest, and `then` send those commands."""
        chunks, shares = list(in_chunks(plain)), list(in_shares(requests))
        commands = [self._command(Ack(worker=self._worker, entries=some)) for some in chunks]
        commands += map(self._settle_command, shares)
        replies = yield Request([*commands, *then])
        if RedisRefusedError in map(type, replies):
            self._sift(replies, chunks, shares)
        unless_refused(replies)
        of_acks, of_requests = replies[: len(chunks)], replies[len(chunks) : len(commands)]
        return Settled(
            {entry for refused, _, _ in of_acks for entry in refused},
            {entry for _, left, _ in of_acks for entry in left},
            list(chain.from_iterable(map(_results_of, shares, of_requests))),
            bool(commands and replies[len(commands) - 1][-1]),
        )

    def _settle_command(self, share: Sequence[SettleRequest]) -> Command:
        error_parts: dict[str, str] = {}
        settle = Settle(
            worker=self._worker,
            entries=[each.entry for each in share],
            counts=[each.delivery_count for each in share],
            maps=[each.own for each in share],
            sizes=[each.size for each in share],
            tasks=[each.task or False for each in share],
            keeps=[each.keep if each.task else False for each in share],
            results=[each.result for each in share],
            summaries=[each.summary for each in share],
            details={
                at: each.details(error_parts)
                for at, each in enumerate(share, 1)
                if each.settlement is not ACK or each.on_ack or each.facts
            },
            error_parts=error_parts,
            visibility=to_millis(self._options.visibility_timeout),
            invalid_timeout=to_millis(self._options.invalid_timeout),
        )
        return self._command(settle)

    def _sift(
        self,
        replies: list[Any],
        chunks: list[Sequence[bytes]],
        shares: list[Sequence[SettleRequest]],
    ) -> None:
        """Redis has refused a whole script, as for its size. Find whose settlement is to blame.

        To send it again would fail again, and would hold up every other lease in it for ever. So
        each refusal is replaced by what its script would have returned.
        """
        self._raise_if_all_is_refused()
        for at, entries in enumerate(chunks):
            if isinstance(replies[at], RedisRefusedError):
                replies[at] = [[], entries, 0]
        for at, share in enumerate(shares, len(chunks)):
            if isinstance(replies[at], RedisRefusedError):
                replies[at] = [list(enumerate(map(self._settle_alone, share))), 1]

    def _settle_alone(self, request: SettleRequest) -> Result:
        """A refusal is the message's own only if its ack stores something."""
        (reply,) = self.connection.attempt([self._settle_command([request])])
        stores = request.stores and request.settlement.action == "ack"
        if stores and isinstance(reply, RedisRefusedError):
            self._raise_if_all_is_refused()
            return [str(reply).encode()]
        return _results_of([request], unless_refused([reply])[0])[0]

    def _raise_if_all_is_refused(self) -> None:
        self._run(Ack(worker=self._worker, entries=[]))


def _results_of(share: Sequence[SettleRequest], reply: Sequence[Any]) -> list[Result]:
    results: list[Result] = [b"done"] * len(share)
    for at, result in reply[0]:
        results[at] = result
    return results
