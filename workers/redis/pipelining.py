"""Lets unrelated pieces of work share one round trip.

An *exchange* is a generator. It yields one `Request`, or none if it has nothing to send, and is
given the replies. An error takes the place of each reply that was refused or lost.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from workers.core.errors import WorkqueueError
from workers.redis.connection import Connection, Sent
from workers.redis.scripts import Command

T = TypeVar("T")


class Request(NamedTuple):
    commands: Sequence[Command]
    blocks_for: float = 0
    max_reply: int | None = None


Exchange: TypeAlias = Generator[Request, list[Any], T]


def run(connection: Connection, exchange: Exchange[T]) -> T:
    try:
        request = next(exchange)
        replies = _receive(connection, _send(connection, [request]))
        exchange.send([next(replies) for _ in request.commands])
    except StopIteration as ended:
        return cast(T, ended.value)
    raise AssertionError("an exchange makes one request at most")


class InFlight:
    """Exchanges that are sent together as this is made. Redis serves them in order."""

    def __init__(self, connection: Connection, *exchanges: Exchange[None]) -> None:
        self._connection = connection
        self._requests = {each: request for each in exchanges if (request := next(each, None))}
        self._sent = _send(connection, [*self._requests.values()]) if self._requests else None

    def finish(self) -> None:
        """Give each its replies, even if one before it raises. A second call does nothing."""
        if self._sent is None:
            return
        replies, errors, self._sent = _receive(self._connection, self._sent), [], None
        for exchange, request in self._requests.items():
            try:
                with suppress(StopIteration):
                    exchange.send([next(replies) for _ in request.commands])
            except WorkqueueError as error:
                errors.append(error)
        if errors:
            raise errors[0]


def _send(connection: Connection, requests: Sequence[Request]) -> Sent | WorkqueueError:
    commands = [command for request in requests for command in request.commands]
    blocks_for = sum(request.blocks_for for request in requests)
    max_reply = max(request.max_reply or 0 for request in requests) or None
    try:
        return connection.send(commands, blocks_for, max_reply)
    except WorkqueueError as error:
        return error


def _receive(connection: Connection, sent: Sent | WorkqueueError) -> Iterator[Any]:
    try:
        return iter(connection.receive(sent)) if isinstance(sent, Sent) else repeat(sent)
    except WorkqueueError as error:
        return repeat(error)
