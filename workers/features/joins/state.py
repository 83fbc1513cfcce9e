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
    """`results()` gives the members' return values in their order, read as if untyped.

    It gives None for those that failed, have not ended, or are no tasks.
    """

    total: int
    succeeded: int
    failed: int
    status: JoinStatus = "open"
    results: Callable[[], Iterator[Any]] = field(
        default=lambda: iter(()), repr=False, compare=False
    )

    async def aresults(self) -> AsyncIterator[Any]:
        results = self.results()
        while some := await asyncio.to_thread(lambda: list(islice(results, _RESULTS_AT_ONCE))):
            for result in some:
                yield result
