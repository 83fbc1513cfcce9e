"""A lease for calling a handler directly, with no Redis."""

import json
import threading
from collections.abc import Callable, Mapping
from contextvars import Token
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

from workers.api.client import BaseQueue, client_of
from workers.api.join import Join
from workers.api.lease import Lease
from workers.core.codec import UndeclaredCodec
from workers.core.current import running_lease
from workers.core.envelope import Envelope
from workers.core.settlement import Settlement
from workers.features.joins.state import JoinState
from workers.features.steps.run import LeaseLostError

_STEPS = UndeclaredCodec("step's value")
_Verb: TypeAlias = Literal["ack", "retry", "reject"]
_VERBS: dict[str, _Verb] = {"ack": "ack", "wait": "retry", "release": "retry", "park": "reject"}


@dataclass(kw_only=True, eq=False)
class RecordingLease(Lease[Any]):
    """A lease to call a handler with, which needs no Redis and records what is done with it.

    Give what the handler should find as keyword arguments, or assign it later: `id`, `queue`,
    `task`, `partition`, `headers`, `delivery`, `failures`, `last_attempt`, `lost`, `stopping`,
    `cancelled`, `resources`, `join` and `steps`. Inside `with`, `current_lease()` returns it.

    For a join's callback, pass `join=JoinState(2, 2, 0, results=lambda: iter(["a", "b"]))`.
    """

    id: str = "0-1"
    queue: str = "test"
    delivery: int = 1
    failures: int = 0
    last_attempt: bool = False
    lost: bool = False
    stopping: bool = False
    resources: Any = None
    task: str | None = None
    partition: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    cancelled: bool = False
    join: JoinState | None = None
    steps: dict[str, Any] = field(default_factory=dict)
    """The steps that are done, with their values as if untyped. Those given are not run again."""

    settled: _Verb | None = field(default=None, init=False)
    """The first settlement: `"ack"`, `"retry"` or `"reject"`. A returned `Decision` is none."""
    delay: float | None = field(default=None, init=False)
    """The seconds given to `retry_after`."""
    reason: str | None = field(default=None, init=False)
    """The text given to `reject`."""
    follow_ups: list[tuple[BaseQueue[Any], Any]] = field(default_factory=list, init=False)
    """The queues and messages that an ack would enqueue. A retry or a reject empties it.

    A task's message is `{"task": name, "args": {...}}`.
    """
    probe: Callable[[], bool] | None = field(default=None, init=False)
    """The function given to `bind_liveness`."""
    joins: list[Join] = field(default_factory=list, init=False)
    """The joins that an ack would enqueue."""
    progress_values: list[Any] = field(default_factory=list, init=False)
    """What `progress` was given, as it would be read back."""

    def __post_init__(self) -> None:
        self._change = threading.Condition()
        self._tokens: list[Token[Any]] = []

    def __enter__(self) -> Self:
        """Make this what `current_lease()` returns."""
        self._tokens.append(running_lease.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        running_lease.reset(self._tokens.pop())

    def wait(self, timeout: float = 5) -> _Verb:
        """Wait for another thread to settle this lease, and return how it did.

        Raises:
            TimeoutError: None did within `timeout` seconds.
        """
        with self._change:
            if verb := self._change.wait_for(lambda: self.settled, timeout):
                return verb
        raise TimeoutError(f"the lease was not settled within {timeout:g}s")

    def retry(self) -> None:
        with self._change:
            self._record("retry")

    def bind_liveness(self, probe: Callable[[], bool]) -> None:
        self.probe = probe

    def _set_progress(self, encoded: bytes) -> None:
        self.progress_values.append(json.loads(encoded))

    def _must_yield(self) -> bool:
        return self.stopping

    def _exchange_step(self, name: str, value: bytes | None) -> bytes | None:
        if self.lost:
            raise LeaseLostError(f"the lease is lost, so step {name!r} is not stored")
        if value is not None:
            self.steps[name] = _STEPS.decode(value)
            return value
        return _STEPS.encode(self.steps[name]) if name in self.steps else None

    def _settle(self, make: Callable[[], Settlement]) -> None:
        with self._change:
            if not self.settled:
                made = make()
                self.delay = made.delay if made.action == "wait" else None
                self.reason = made.reason
                self._record(_VERBS[made.action])

    def _record(self, verb: _Verb) -> None:
        self.settled = self.settled or verb
        if self.settled != "ack":
            self.follow_ups.clear()
            self.joins.clear()
        self._change.notify_all()

    def _follow_with(self, queue: BaseQueue[Any], envelope: Envelope) -> None:
        message = client_of(queue).spec.codec.receive(envelope.payload, envelope.hints)
        self._add(self.follow_ups, (queue, message))

    def _follow_with_join(self, join: Join) -> None:
        self._add(self.joins, join)

    def _add(self, recorded: list[Any], item: object) -> None:
        with self._change:
            if self.settled:
                raise RuntimeError("the lease is already settled: enqueue_on_ack must come first")
            recorded.append(item)
