"""Lets unrelated pieces of work share one round trip.

An *exchange* is a generator. It yields one `Request`, or none if it has nothing to send, and is
given the replies. An error takes the place of each reply that was refused or lost.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from workers.core.errors import WorkqueueError
from workers.store.connection import Connection
from workers.store.scripts import Command

T = TypeVar("T")


class Request(NamedTuple):
    commands: Sequence[Command]
    blocks_for: float = 0
    max_reply: int | None = None


Exchange: TypeAlias = Generator[Request, list[Any], T]


def run(connection: Connection, exchange: Exchange[T]) -> T:
    try:
        exchange.send(_replies(connection, [next(exchange)], None))
    except StopIteration as ended:
        return cast(T, ended.value)
    raise AssertionError("an exchange makes one request at most")


def run_together(
    connection: Connection,
    exchanges: Sequence[Exchange[None]],
    meanwhile: Callable[[], None] | None = None,
) -> None:
    """Redis serves them in order. Each gets its replies, even if one before it has raised."""
    requests = {each: request for each in exchanges if (request := next(each, None))}
    if not requests:
        return
    replies, errors = iter(_replies(connection, [*requests.values()], meanwhile)), []
    for exchange, request in requests.items():
        try:
            with suppress(StopIteration):
                exchange.send([next(replies) for _ in request.commands])
        except WorkqueueError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _replies(
    connection: Connection, requests: Sequence[Request], meanwhile: Callable[[], None] | None
) -> list[Any]:
    commands = [command for request in requests for command in request.commands]
    blocks_for = sum(request.blocks_for for request in requests)
    max_reply = max(request.max_reply or 0 for request in requests) or None
    try:
        return connection.attempt(commands, blocks_for, max_reply=max_reply, meanwhile=meanwhile)
    except WorkqueueError as error:
        return [error] * len(commands)
