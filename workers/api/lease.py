"""What a handler is given."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Generic, Unpack, overload

from typing_extensions import TypeVar

from workers.api.client import BaseQueue, client_of, traced
from workers.api.join import Join
from workers.api.prepared import Prepared, parts_of
from workers.core import settlement
from workers.core.codec import progress_as_json
from workers.core.current import running_lease
from workers.core.envelope import Envelope
from workers.core.settlement import Settlement
from workers.core.text import plain
from workers.core.units import Duration, to_seconds
from workers.features.joins.state import JoinState
from workers.features.options import EnqueueOptions, to_metadata
from workers.features.steps.run import Steps, refuse_follow_ups_in_a_step

_NO_MESSAGE: Any = object()
T = TypeVar("T")
M = TypeVar("M")
Resources_co = TypeVar("Resources_co", covariant=True, default=Any)


class Lease(ABC, Generic[Resources_co]):
    """A worker's hold on one delivery of a message. `Lease[Pool]` types its `resources`.

    The first settlement wins, from any thread or task. Later ones do nothing and never raise, and
    none blocks. One made while the handler still runs takes effect when the handler ends.
    """

    headers: Mapping[str, str]
    """What `enqueue` was given as `headers`."""

    @property
    @abstractmethod
    def id(self) -> str:
        """The message's id, as `enqueue` returned it. It outlasts delays and the dead letters."""

    @property
    @abstractmethod
    def queue(self) -> str:
        """The queue's key."""

    @property
    @abstractmethod
    def delivery(self) -> int:
        """1 at first and higher at each later delivery, so it can serve as a fencing token."""

    @property
    @abstractmethod
    def failures(self) -> int:
        """How many earlier runs raised or timed out."""

    @property
    @abstractmethod
    def last_attempt(self) -> bool:
        """Whether a failure of this run would use up `max_attempts`."""

    @property
    @abstractmethod
    def lost(self) -> bool:
        """Whether another worker has, or by now may have, this message.

        It is true once Redis has refused a renewal, or none is known to have succeeded for a
        visibility timeout. The worker still tries to settle the message.
        """

    @property
    @abstractmethod
    def stopping(self) -> bool:
        """Whether this worker is shutting down, and would like the handler to finish."""

    @property
    @abstractmethod
    def resources(self) -> Resources_co:
        """What the consumer's lifespan yielded."""

    @property
    @abstractmethod
    def task(self) -> str | None:
        """The task's name, or None on a queue with one handler."""

    @property
    @abstractmethod
    def partition(self) -> str | None:
        """What `enqueue` was given as `partition`."""

    @property
    @abstractmethod
    def cancelled(self) -> bool:
        """Whether the message has been cancelled. How it is then settled makes no difference."""

    @property
    @abstractmethod
    def join(self) -> JoinState | None:
        """In a join's `then` or `otherwise`, its counts and its members' `results()`."""

    def step(self, name: str, function: Callable[[], T]) -> T:
        """Run the function and store its value, unless an earlier delivery has stored this name.

        The value is read back by the function's return annotation, which `functools.partial` keeps,
        and the first run gets it that way too. A step takes two round trips, or one when it is
        replayed, and waits while Redis is down.

        In a draining worker, a step that has not run gives the message back, by raising a
        `BaseException`. `finally` blocks run, but no new step in them. A worker that is only being
        recycled goes on with its steps, as does a handler that has settled its lease.

        Args:
            name: 1 to 200 characters, used once in a run unless the step raised. A message may have
                10,000 steps.
            function: It takes no arguments, and must not call `enqueue_on_ack`.

        Raises:
            LeaseLostError: Another worker may have the message. No failure is counted.
        """
        return self._steps.run(name, function)

    async def astep(self, name: str, function: Callable[[], Awaitable[T]]) -> T:
        """The same as `step`, for async code. It awaits what the function returns.

        Steps may run side by side under `asyncio.gather`, but not with `return_exceptions`, which
        would swallow the exception that gives the message back.
        """
        return await self._steps.arun(name, function)

    def progress(self, value: object) -> None:
        """Publish how far the run has come, for `state().progress`. It never waits for Redis.

        The latest value is sent about twice a second, and when the run ends.

        Raises:
            TypeError: pydantic cannot write it as JSON.
            ValueError: It has over 64 KiB.
        """
        self._set_progress(progress_as_json(value))

    def ack(self) -> None:
        """Acknowledge the message, which deletes it. A raise after this is only logged."""
        self._settle(lambda: settlement.ACK)

    @abstractmethod
    def retry(self) -> None:
        """Have the message come back after the visibility timeout. No failure is counted."""

    def retry_after(self, delay: Duration) -> None:
        """Have the message come back after `delay`. It waits in Redis, and holds no slot.

        It starts no earlier, and within 100 ms if a slot is free. No failure is counted, unless the
        handler then raises.
        """
        self._settle(lambda: settlement.retry(to_seconds(delay)))

    def reject(self, reason: str) -> None:
        """Park the message among the dead letters, with any traceback that follows."""
        self._settle(lambda: settlement.park(plain(reason)))

    @abstractmethod
    def bind_liveness(self, probe: Callable[[], bool]) -> None:
        """Keep a deferred lease past `max_lease_age` for as long as `probe()` is true.

        A probe that raises counts as false. One that hangs has its worker replaced after
        `stall_timeout`.
        """

    @overload
    def enqueue_on_ack(self, prepared: Prepared | Join, /) -> None: ...
    @overload
    def enqueue_on_ack(
        self, queue: BaseQueue[M], message: M, **options: Unpack[EnqueueOptions]
    ) -> None: ...

    def enqueue_on_ack(self, queue: Any, message: Any = _NO_MESSAGE, **options: Any) -> None:
        """Enqueue a follow-up in the same atomic step as this lease's ack: both, or neither.

        Give it a prepared message, a `Join`, or a queue and a message with any enqueue options.
        Call it before you settle the lease. If Redis refuses one follow-up, none is stored and the
        run counts as a failure.

        One run may have 40,000 follow-ups, of 16 MiB in all, for up to 1,000 queues. One with a
        delay, an expiry, a partition, a priority or a key counts as ten. Its joins share that: they
        may have 10,000 members, or 4,000 with such options.

        Raises:
            InvalidMessageError: The message is invalid, or past those limits.
            ConfigurationError: Its queue is on another server, or in another Cluster slot.
        """
        refuse_follow_ups_in_a_step()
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
    def _steps(self) -> Steps:
        """Made on first use, which may come from two threads at once."""
        give_back = partial(self._settle, lambda: settlement.RELEASE)
        new = Steps(self._exchange_step, self._must_yield, give_back)
        steps: Steps = vars(self).setdefault("_steps_of_run", new)
        return steps

    @abstractmethod
    def _exchange_step(self, name: str, value: bytes | None) -> bytes | None:
        """The step's stored value. If it has none, `value` is stored."""

    @abstractmethod
    def _must_yield(self) -> bool:
        """Whether the message is to go back rather than begin another step."""

    @abstractmethod
    def _set_progress(self, encoded: bytes) -> None:
        """Keep it until it can be sent."""

    @abstractmethod
    def _settle(self, make: Callable[[], Settlement]) -> None:
        """Call `make` only if this is the first settlement, since later ones must not raise."""

    @abstractmethod
    def _follow_with(self, queue: BaseQueue[Any], envelope: Envelope) -> None: ...

    @abstractmethod
    def _follow_with_join(self, join: Join) -> None: ...

    def __repr__(self) -> str:
        return f"<Lease {self.id} of {self.queue}, delivery {self.delivery}>"


def current_lease() -> Lease[Any]:
    """The lease of the message that is running, in a handler or task and in all that it calls.

    It is a context variable, so asyncio tasks and `asyncio.to_thread` inherit it. To a thread of
    your own, pass the lease itself.

    Raises:
        LookupError: No message is running here.
    """
    if (running := running_lease.get()) is None:
        raise LookupError(
            "no message is running here: call it from a handler or task, or in a test "
            "within `with RecordingLease():`"
        )
    lease: Lease[Any] = running if isinstance(running, Lease) else running.lease
    return lease
