"""What can be known of a join."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

JoinStatus: TypeAlias = Literal["storing", "open", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True)
class JoinState:
    """`results()` gives the members' return values in their order, as plain JSON.

    It gives None for those that failed, have not ended, or are no tasks.
    """

    total: int
    succeeded: int
    failed: int
    status: JoinStatus = "open"
    results: Callable[[], Iterator[Any]] = field(
        default=lambda: iter(()), repr=False, compare=False
    )
