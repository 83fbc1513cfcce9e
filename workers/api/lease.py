"""What a handler is given, and what it answers."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from functools import cached_property
from typing import Any, Generic, Unpack, cast, overload

from typing_extensions import TypeVar

from workers.api.client import BaseQueue, client_of, traced
from workers.api.join import Join
from workers.api.prepared import Prepared, parts_of
from workers.core import settlement
from workers.core.callables import is_async
from workers.core.codec import Codec, progress_as_json
from workers.core.current import running_lease
from workers.core.envelope import Envelope
from workers.core.errors import InvalidMessageError
from workers.core.settlement import Settlement
from workers.core.text import plain
from workers.core.units import Duration, to_seconds
from workers.features.joins.state import JoinState
from workers.features.options import EnqueueOptions, to_metadata
from workers.features.steps import run as steps
from workers.features.steps.run import StepsOfRun

_NO_MESSAGE: Any = object()
T = TypeVar("T")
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

    @property
    def task(self) -> str | None:
        """The task's name, or None on a queue with one handler."""
        return None

    @property
    def partition(self) -> str | None:
        """What `enqueue` was given as `partition`."""
        return None

    @cached_property
    def headers(self) -> Mapping[str, str]:
        """What `enqueue` was given as `headers`."""
        return {}

    @property
    def cancelled(self) -> bool:
        """Whether the message has been cancelled. How it is then settled makes no difference."""
        return False

    @property
    def join(self) -> JoinState | None:
        """In a join's `then` or `otherwise`, its counts and its members' `results()`."""
        return None

    def step(self, name: str, function: Callable[[], T]) -> T:
        """Run the function and store its value, unless an earlier delivery has stored this name."""
        name = steps.checked_name(name)
        if is_async(function):
            raise TypeError(f"the step {name!r} is async: write `await lease.astep(...)`")
        with self._stepping(name, function) as codec:
            if (stored := self._exchange_step(name, None)) is None:
                self._yield_to_drain()
                with self._steps.running(name):
                    stored = self._exchange_step(name, codec.encode(function()))
            return cast(T, codec.decode(stored or b""))

    async def astep(self, name: str, function: Callable[[], Awaitable[T]]) -> T:
        name = steps.checked_name(name)
        with self._stepping(name, function) as codec:
            if (stored := await asyncio.to_thread(self._exchange_step, name, None)) is None:
                try:
                    self._yield_to_drain()
                except steps.Draining:
                    await self._steps.let_others_finish()
                    raise
                with self._steps.running(name):
                    made = function()
                    value = codec.encode(await made if inspect.isawaitable(made) else made)
                    stored = await asyncio.to_thread(self._exchange_step, name, value)
            return cast(T, codec.decode(stored or b""))

    def progress(self, value: object) -> None:
        """Publish any JSON value as the message's progress. It never blocks."""
        self._set_progress(progress_as_json(value))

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
        self._settle(lambda: settlement.park(plain(reason)))

    @abstractmethod
    def bind_liveness(self, probe: Callable[[], bool]) -> None:
        """Keep a deferred lease past `max_lease_age` for as long as `probe()` is true."""

    @overload
    def enqueue_on_ack(self, prepared: Prepared | Join, /) -> None: ...
    @overload
    def enqueue_on_ack(
        self, queue: BaseQueue[M], message: M, **options: Unpack[EnqueueOptions]
    ) -> None: ...

    def enqueue_on_ack(self, queue: Any, message: Any = _NO_MESSAGE, **options: Any) -> None:
        """Enqueue a message in the same atomic step as this lease's ack: both, or neither."""
        steps.refuse_follow_ups_in_a_step()
        if message is _NO_MESSAGE and not options:
            if isinstance(queue, Join):
                self._follow_with_join(queue)
                return
            queue, envelope = parts_of(queue)
        elif isinstance(queue, BaseQueue):
            envelope = client_of(queue).envelope(message, to_metadata(options))
        else:
            raise TypeError("give a queue and a message, or a prepared message and nothing else")
        self._follow_with(queue, traced(envelope))

    @property
    def _steps(self) -> StepsOfRun:
        run: StepsOfRun = vars(self).setdefault("_steps_of_run", StepsOfRun())
        return run

    @contextmanager
    def _stepping(self, name: str, function: Callable[[], object]) -> Iterator[Codec[Any]]:
        codec = steps.codec_for(function)
        self._steps.use(name)
        try:
            yield codec
        except BaseException as error:
            self._steps.used.discard(name)  # it is not stored, so the handler may try it again
            if isinstance(error, InvalidMessageError):
                error.add_note(f"In the step {name!r}. If its type has changed, rename it.")
            elif isinstance(error, steps.Draining | steps.LeaseLostError):
                self._settle(lambda: settlement.RELEASE)  # even if the handler catches it
            raise

    def _yield_to_drain(self) -> None:
        if self.stopping:
            raise steps.Draining

    # These three are not abstract, so that an app's subclass need not define them.

    def _set_progress(self, encoded: bytes) -> None:
        """Keep it until it can be sent."""

    def _exchange_step(self, name: str, value: bytes | None) -> bytes | None:
        """The step's stored value. If it has none, `value` is stored."""
        return value

    def _follow_with_join(self, join: Join) -> None:
        raise NotImplementedError

    @abstractmethod
    def _settle(self, make: Callable[[], Settlement]) -> None:
        """Call `make` only if this is the first settlement, since later ones must not raise."""

    @abstractmethod
    def _follow_with(self, queue: BaseQueue[Any], envelope: Envelope) -> None: ...

    def __repr__(self) -> str:
        return f"<Lease {self.id} of {self.queue}, delivery {self.delivery}>"


def current_lease() -> Lease[Any]:
    """The lease of the message that is running, in a handler or task and in all that it calls."""
    lease: Lease[Any] | None = running_lease.get()
    if lease is None:
        raise LookupError(
            "no message is running here: call it from a handler or task, or in a test "
            "within `with RecordingLease():`"
        )
    return lease
