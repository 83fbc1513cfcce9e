"""Follows one message of a task: its state, its result, and cancelling it."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Generic, TypeVar, cast

from workers.api import stand_in
from workers.api.client import Client
from workers.core.clock import monotonic, pause
from workers.core.errors import ConfigurationError, InvalidMessageError, RedisUnavailableError
from workers.core.interrupts import checkpoint
from workers.core.units import Duration, to_seconds
from workers.declarations.task_spec import TaskSpec
from workers.features.results.own_waits import waiting_on
from workers.features.results.state import TaskFailedError, TaskState, UnknownMessageError
from workers.features.results.store import Record
from workers.features.results.waiters import listener_for

Result = TypeVar("Result")

# An ending notifies its waiters. This is for one that could not, such as an XDEL from outside.
_BETWEEN_READS = 5.0
_BETWEEN_READS_IN_AN_OUTAGE = 0.5
# How soon a handler that waits meets its soft timeout.
_ALERTNESS = 0.1
_UNFINISHED = ("pending", "processing")


class TaskHandle(Generic[Result]):
    """Follows one call of a task. `task.handle(id)` makes it again in any process."""

    def __init__(self, client: Client[Any], task: TaskSpec, id: str) -> None:
        self.id = str(id)
        """The message's id."""
        self._client = client
        self._task = task
        self._stand_in = stand_in.current  # so that a test can still read it afterwards

    def __repr__(self) -> str:
        return f"<TaskHandle {self.id} of {self._task.name}>"

    def state(self) -> TaskState:
        """Read the message's status, progress and failures.

        Raises:
            UnknownMessageError: The id is not this task's, or it has ended and is not kept.
        """
        return self._read().state

    def result(self, timeout: Duration | None = None) -> Result:
        """Wait for the task to end, and return its result as the declared type.

        The ack wakes it. A process's waiters on one queue share a thread and a connection, and wait
        through an outage that begins after their first read.

        In a task, a wait for the same queue keeps its slot, so it is refused if no slot or place
        under `max_running` would be left, or if it would block the event loop. It can still hang on
        a thread that has no `current_lease()`, behind its own ordered partition, or if replicas or
        queues wait for each other. Use a `Join` instead.

        Raises:
            TaskFailedError: It has ended without a result. That includes a raise after
                `lease.ack()`, unless the return type allows None.
            TimeoutError: The time is up, and the task goes on. A silent Redis can add 5 s.
            UnknownMessageError: The id is not this task's, or its result is no longer kept.
            InvalidMessageError: The stored result does not fit the return type.
            ConfigurationError: The task has no `keep_result`, or the wait is refused.
        """
        if self._stand_in:
            return self._result_at_once()
        with self._waiting(timeout, blocks_thread=True) as waiting:
            while not (record := waiting.read()):
                _wait_for(waiting.notified, waiting.pause())
        return self._result_in(record)

    def cancel(self, *, force: bool = False) -> bool:
        """Cancel it, as a queue's `cancel(id, running=True)` does.

        Returns False if it had ended, was cancelled already or is parked.

        Args:
            force: Also stop a `def` task that is running, even one that was cancelled before.
        """
        task, client = self._task, self._client
        if self._stand_in:
            return self._stand_in.cancel(client, self.id, running=True)
        keep = task.overrides.get("keep_result")
        group = client.options.consumer_group
        return client.producer.cancel(
            group, self.id, running=True, force=force, task=task.name, keep=keep
        )

    async def astate(self) -> TaskState:
        """The same as `state`, for async code."""
        return await (self._stand_in or self._client).offload(self.state)

    async def aresult(self, timeout: Duration | None = None) -> Result:
        """The same as `result`, for async code."""
        if self._stand_in:
            return self._result_at_once()
        with self._waiting(timeout, blocks_thread=False) as waiting:
            while not (record := await self._client.producer.offload(waiting.read)):
                await pause(waiting.pause(), until=waiting.notified)
        return self._result_in(record)

    async def acancel(self, *, force: bool = False) -> bool:
        """The same as `cancel`, for async code."""
        return await (self._stand_in or self._client).offload(lambda: self.cancel(force=force))

    def _read(self, waiter: str | None = None) -> Record:
        checkpoint()
        record = self._client.read(self.id, self._stand_in, waiter=waiter)
        if record is None or record.task != self._task.name:
            raise UnknownMessageError(
                f"{self._task.name} has no message {self.id!r:.80}: it was never enqueued as this "
                "task, or it has ended and keep_result is not set or has passed, or Redis was full"
            )
        return record

    def _require_keep_result(self) -> None:
        if not self._task.overrides.get("keep_result"):
            raise ConfigurationError(
                f"task {self._task.name!r} keeps no result: declare it with keep_result="
            )

    def _result_at_once(self) -> Result:
        self._require_keep_result()
        if (record := self._read()).state.status in _UNFINISHED:
            raise TimeoutError(f"{self!r} has not ended, and in this test no worker will run it")
        return self._result_in(record)

    @contextmanager
    def _waiting(self, timeout: Duration | None, *, blocks_thread: bool) -> Iterator["_Waiting"]:
        self._require_keep_result()
        deadline = monotonic() + (math.inf if timeout is None else to_seconds(timeout))
        producer = self._client.producer
        listener, queue = listener_for(producer), (producer.address, producer.keys.stream)
        slot = waiting_on(queue, f"{self._task.name} {self.id}", blocks_thread=blocks_thread)
        with listener.watching(self.id) as next_notice, ExitStack() as stack:
            read = partial(self._read, listener.name)
            yield _Waiting(self, read, next_notice, deadline, lambda: stack.enter_context(slot))

    def _result_in(self, record: Record) -> Result:
        state = record.state
        if state.status != "succeeded":
            cause = f": {state.error}" if state.error else ""
            raise TaskFailedError(f"{self._task.name} {self.id} is {state.status}{cause}", state)
        decode = self._task.result_codec.decode
        if record.result is not None:
            return cast(Result, decode(record.result))
        try:
            return cast(Result, decode(b"null"))
        except InvalidMessageError:
            text = f"{self._task.name} {self.id} acked its message and then returned no result"
            raise TaskFailedError(text, state) from None


def _wait_for(notice: Future[None], seconds: float) -> None:
    until = monotonic() + seconds
    while (left := until - monotonic()) > 0 and not wait([notice], min(left, _ALERTNESS)).done:
        checkpoint()


class _Waiting:
    """The part of waiting for a result that threads and coroutines share."""

    def __init__(
        self,
        handle: TaskHandle[Any],
        read: Callable[[], Record],
        next_notice: Callable[[], Future[None]],
        deadline: float,
        on_first_pause: Callable[[], None],
    ) -> None:
        self._handle = handle
        self._read = read
        self._next_notice = next_notice
        self._deadline = deadline
        self._on_first_pause = on_first_pause
        self._has_read = self._has_paused = False
        self._outage: RedisUnavailableError | None = None

    def read(self) -> Record | None:
        """The record once it is final. An outage that begins during the wait is waited out."""
        self.notified = self._next_notice()  # before the read, so that no ending falls between
        try:
            record = self._read()
        except RedisUnavailableError as error:
            if not self._has_read:
                raise
            self._outage = error
            return None
        self._has_read, self._outage = True, None
        return None if record.state.status in _UNFINISHED else record

    def pause(self) -> float:
        left = self._deadline - monotonic()
        if left <= 0:
            text = f"{self._handle!r} has not ended in time, and goes on"
            raise TimeoutError(text) from self._outage
        if not self._has_paused:
            self._has_paused = True
            self._on_first_pause()
        return min(left, _BETWEEN_READS_IN_AN_OUTAGE if self._outage else _BETWEEN_READS)
