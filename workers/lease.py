"""What a handler is given, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum
from typing import Any, Generic, Unpack

from typing_extensions import TypeVar

from workers.client import BaseQueue, client_of, traced
from workers.core import settlement
from workers.core.envelope import EnqueueOptions, Envelope, to_terms
from workers.core.settlement import Settlement
from workers.core.units import Duration, to_seconds

M = TypeVar("M")
Resources_co = TypeVar("Resources_co", covariant=True, default=Any)


class Decision(Enum):
    ACK = "ack"
    """Done: delete the message."""
    RETRY = "retry"
    """Not yet: it comes back after the visibility timeout, and no failure is counted."""
    DEFERRED = "deferred"
    """Keep the lease, and its slot, until some thread or task of this process settles it."""


class Lease(ABC, Generic[Resources_co]):
    """The right to work on one delivery of a message.

    The first settlement wins, from any thread or task. Later ones do nothing and never raise, and
    none blocks. One made while the handler still runs takes effect when the handler returns.
    """

    @property
    @abstractmethod
    def id(self) -> str:
        """The message's id, as `enqueue` returned it."""

    @property
    @abstractmethod
    def queue(self) -> str:
        """The queue's key."""

    @property
    @abstractmethod
    def delivery(self) -> int:
        """1 at first and higher at each later delivery: a fencing token."""

    @property
    @abstractmethod
    def failures(self) -> int:
        """How many earlier runs raised or timed out."""

    @property
    @abstractmethod
    def lost(self) -> bool:
        """Whether another worker has, or by now may have, this message."""

    @property
    @abstractmethod
    def stopping(self) -> bool:
        """Whether this worker is shutting down, and would like the handler to finish."""

    @property
    @abstractmethod
    def resources(self) -> Resources_co:
        """What the consumer's lifespan yielded."""

    def ack(self) -> None:
        """Delete the message."""
        self._settle(lambda: settlement.ACK)

    @abstractmethod
    def retry(self) -> None:
        """Have the message come back after the visibility timeout. No failure is counted."""

    def retry_after(self, delay: Duration) -> None:
        """Have the message come back after `delay`. It holds no slot meanwhile."""
        self._settle(lambda: settlement.retry(to_seconds(delay)))

    def reject(self, reason: str) -> None:
        """Park the message among the queue's dead letters."""
        self._settle(lambda: settlement.park(str(reason)))

    @abstractmethod
    def bind_liveness(self, probe: Callable[[], bool]) -> None:
        """Keep a deferred lease past `max_lease_age` for as long as `probe()` is true."""

    def enqueue_on_ack(
        self, queue: BaseQueue[M], message: M, **options: Unpack[EnqueueOptions]
    ) -> None:
        """Enqueue a message in the same atomic step as this lease's ack: both, or neither."""
        self._follow_with(queue, traced(client_of(queue).prepare(message, to_terms(options))))

    @abstractmethod
    def _settle(self, make: Callable[[], Settlement]) -> None:
        """Call `make` only if this is the first settlement, since later ones must not raise."""

    @abstractmethod
    def _follow_with(self, queue: BaseQueue[Any], envelope: Envelope) -> None: ...

    def __repr__(self) -> str:
        return f"<Lease {self.id} of {self.queue}, delivery {self.delivery}>"
