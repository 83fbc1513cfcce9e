"""What can be known of a join."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, TypeAlias

JoinStatus: TypeAlias = Literal["storing", "open", "succeeded", "failed", "cancelled"]

JOIN_FIELD, JOINED_FIELD = b"wq1.join", b"wq1.joined"  # of a member, and of a callback

_RESULTS_AT_ONCE = 20  # few, since each may be megabytes


@dataclass(frozen=True)
class JoinState:
    """What is known of a join, in `lease.join` or from its handle."""

    total: int
    """How many members it has."""
    succeeded: int
    """How many were acknowledged."""
    failed: int
    """How many have ended in any other way."""
    status: JoinStatus = "open"
    """`succeeded`, `failed` or `cancelled`. A handle also sees `open`."""
    results: Callable[[], Iterator[Any]] = field(
        default=lambda: iter(()), repr=False, compare=False
    )
    """Iterates over the members' return values, in the members' order, read as if untyped.

    It gives None for those that failed, have not ended, or are no tasks. They are read from Redis a
    page at a time, and kept until the callback ends, through its retries and any time that it is
    parked. After that it raises `UnknownMessageError`.
    """

    async def aresults(self) -> AsyncIterator[Any]:
        """The same as `results`, for `async for`."""
        results = self.results()
        while some := await asyncio.to_thread(lambda: list(islice(results, _RESULTS_AT_ONCE))):
            for result in some:
                yield result
