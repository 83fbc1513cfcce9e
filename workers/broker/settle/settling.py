"""How a worker settles its leases."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from workers.broker.keys import keys_of
from workers.broker.scripts import Script
from workers.broker.settle.requests import SettleRequest, Share, in_shares
from workers.broker.worker_store import WorkerStore, in_chunks
from workers.core.errors import RedisRefusedError
from workers.core.units import to_millis
from workers.redis.connection import unless_refused
from workers.redis.pipelining import Exchange, Request, run
from workers.redis.scripts import Command

# "done", "parked", "cancelled", "refused" if the lease is not the worker's, "no_room" for an ack
# that must wait for memory, or why it was not parked and waits. A list has what Redis refused.
Result: TypeAlias = bytes | list[bytes]


class Settle(Script[tuple[list[Result], int]], file="settle.lua"):
    """Settle leases in any way, each only if the worker still owns that delivery.

    Returns each one's result, and whether the worker should poll next.
    """

    worker: str
    leases: Sequence[Mapping[str, object]]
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


class WakeAll(Script[None], file="wake_all.lua"):
    """Make every worker of the queue poll."""


class Settled(NamedTuple):
    """Of the plain acks, those that were not carried out; and each request's result."""

    refused: set[bytes]
    left: set[
        bytes
    ]  # to be sent as requests, since they were cancelled or Redis refused the script
    results: list[Result]
    should_poll: bool  # messages wait that a plain read would not see


class Settling(WorkerStore):
    def settle(self, requests: Sequence[SettleRequest]) -> list[Result]:
        return run(self.connection, self.settling([], requests)).results

    def settling(
        self, plain: Sequence[bytes], requests: Sequence[SettleRequest], wake: Sequence[str] = ()
    ) -> Exchange[Settled]:
        """Acknowledge the `plain` entries, settle the rest, and `wake` those queues' workers."""
        chunks, shares = list(in_chunks(plain)), list(in_shares(requests))
        commands = [self._command(Ack(worker=self._worker, entries=some)) for some in chunks]
        commands += map(self._settle_command, shares)
        replies = yield Request([*commands, *(WakeAll().on(keys_of(key)) for key in wake)])
        if RedisRefusedError in map(type, replies):
            self._sift(replies, chunks, shares)
        unless_refused(replies)
        of_acks, of_requests = replies[: len(chunks)], replies[len(chunks) : len(commands)]
        return Settled(
            {entry for refused, _, _ in of_acks for entry in refused},
            {entry for _, left, _ in of_acks for entry in left},
            [result for results, _ in of_requests for result in results],
            bool(commands and replies[len(commands) - 1][-1]),
        )

    def _settle_command(self, share: Share) -> Command:
        settle = Settle(
            worker=self._worker,
            leases=share.described,
            error_parts=share.error_parts,
            visibility=to_millis(self._options.visibility_timeout),
            invalid_timeout=to_millis(self._options.invalid_timeout),
        )
        return self._command(settle)

    def _sift(self, replies: list[Any], chunks: list[Sequence[bytes]], shares: list[Share]) -> None:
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
                replies[at] = [list(map(self._settle_alone, share.requests)), 1]

    def _settle_alone(self, request: SettleRequest) -> Result:
        """A refusal is the message's own only if its ack stores something."""
        (reply,) = self.connection.attempt(list(map(self._settle_command, in_shares([request]))))
        stores = request.on_ack and request.settlement.action == "ack"
        if stores and isinstance(reply, RedisRefusedError):
            self._raise_if_all_is_refused()
            return [str(reply).encode()]
        result: Result = unless_refused([reply])[0][0][0]
        return result

    def _raise_if_all_is_refused(self) -> None:
        self._run(Ack(worker=self._worker, entries=[]))
