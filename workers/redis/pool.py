"""Connections that a process shares among its threads, for all that is not a worker's own.

Each server has a small pool, and callers wait their turn for a connection. Nothing runs in the
background: idle connections are closed by a later call, to any server.
"""

import asyncio
import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from workers.core.clock import monotonic
from workers.core.errors import RedisUnavailableError
from workers.core.units import format_duration
from workers.redis.address import Address
from workers.redis.async_calls import PRODUCER, AsyncCalls, Step
from workers.redis.connection import LONGEST_IDLE, TIMEOUT, Connection
from workers.redis.scripts import Command

T = TypeVar("T")
_Server: TypeAlias = tuple[Address, int | None]

MAX_CONNECTIONS = 8
MAX_THREADS = 4
_LONGEST_WAIT = TIMEOUT
_LONGEST_SPARE = 10.0


class Guard(Protocol):
    @property
    def is_due(self) -> bool:
        """Whether `check` has anything to do."""

    def check(self, connection: Connection, command: Command) -> None:
        """Raise if the server is no place for the message that this command stores."""


def pool_for(server: _Server, guard: Callable[[], Guard]) -> "Pool":
    pools = _pools_of_this_process()
    pools.trim()
    return pools.get(server) or pools.setdefault(server, Pool(server[0], guard()))


def close_idle(address: Address) -> None:
    """Let go of a single server that is gone for good."""
    if pool := _pools_of_this_process().pop((address, None), None):
        pool.close()


class Pool:
    """One server's connections, and the threads on which async code uses them."""

    def __init__(self, address: Address, guard: Guard) -> None:
        self.limit = MAX_CONNECTIONS
        self.address = address
        self._threads = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="workqueue-call")
        # Apart from the others, so that no enqueue waits behind the app's code or a long batch.
        self._senders = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="workqueue-send")
        self._of_thread = threading.local()
        self._failing_since: float | None = None
        self._guard = guard
        # Reentrant, since a signal handler may enqueue. It guards the fields below.
        self._lock = threading.RLock()
        self._size = 0
        self._idle: list[Connection] = []  # the last was used last
        self._waiting: deque[Future[Connection]] = deque()

    def round_trip(self, send: Step) -> list[Any]:
        connection = self._borrow()
        began_at, has_failed = monotonic(), True
        try:
            replies = send(connection)
            has_failed = any(isinstance(each, RedisUnavailableError) for each in replies)
            return replies
        finally:
            self.note(began_at, has_failed=has_failed)
            self._give_back(connection)

    def attempt(self, commands: Sequence[Command]) -> list[Any]:
        return self.round_trip(lambda connection: connection.attempt(commands))

    def enqueue(self, commands: Sequence[Command]) -> list[Any]:
        return self.round_trip(lambda connection: self.checked_enqueue(connection, commands))

    def is_check_due(self) -> bool:
        return self._guard.is_due

    def checked_enqueue(self, connection: Connection, commands: Sequence[Command]) -> list[Any]:
        self._guard.check(connection, commands[0])
        return connection.enqueue(commands)

    def async_calls(self) -> AsyncCalls:
        """Those of the running event loop."""
        loop = asyncio.get_running_loop()
        calls: AsyncCalls | None = getattr(self._of_thread, "calls", None)
        if not calls or calls.loop is not loop:
            calls = self._of_thread.calls = AsyncCalls(self, loop)
        return calls

    def offload(self, call: Callable[[], T]) -> asyncio.Future[T]:
        """A call that has begun runs to its end, so a cancelled task abandons no reply."""
        in_context = partial(contextvars.copy_context().run, call)
        return self._on_a_thread(self._threads, in_context, monotonic())

    def aside(self, call: Callable[[], T], queued_at: float) -> asyncio.Future[T]:
        """Like `offload`, for a step of an enqueue."""
        return self._on_a_thread(self._senders, call, queued_at)

    def note(self, began_at: float, *, has_failed: bool) -> None:
        """How a round trip went."""
        self._failing_since = (self._failing_since or began_at) if has_failed else None

    def is_overdue(self, queued_at: float) -> bool:
        """A long queue is worked off while the server answers, and dropped when it does not."""
        since = self._failing_since
        return since is not None and monotonic() - max(since, queued_at) > _LONGEST_WAIT

    def no_turn(self) -> RedisUnavailableError:
        return RedisUnavailableError(
            f"Redis at {self.address} is not available: this call waited "
            f"{format_duration(_LONGEST_WAIT)} behind earlier ones, and was not sent"
        )

    def trim(self, now: float) -> None:
        """Close what a burst left over. One connection stays for longer, for the next call."""
        with self._lock:
            for connection in self._idle:
                longest = LONGEST_IDLE if connection is self._idle[-1] else _LONGEST_SPARE
                if now - connection.used_at > longest:
                    connection.close()

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        self._senders.shutdown(wait=False)
        with self._lock:
            for connection in self._idle:
                connection.close()

    def _on_a_thread(
        self, threads: Executor, call: Callable[[], T], queued_at: float
    ) -> asyncio.Future[T]:
        outcome: Future[T] = Future()
        once = threading.Lock()  # a `submit` that raises may still have queued its work

        def run() -> None:
            if once.acquire(blocking=False) and outcome.set_running_or_notify_cancel():
                try:
                    if self.is_overdue(queued_at):
                        raise self.no_turn()
                    outcome.set_result(call())
                except BaseException as error:
                    outcome.set_exception(error)

        try:
            threads.submit(run)
        except RuntimeError:  # no thread can be started, as when Python is exiting
            run()
        return asyncio.wrap_future(outcome)

    def _borrow(self) -> Connection:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            if self._size < self.limit:
                self._size += 1
                return Connection(self.address, PRODUCER)
            turn: Future[Connection] = Future()
            self._waiting.append(turn)
        try:
            return turn.result(_LONGEST_WAIT)
        except BaseException as error:
            if not turn.cancel():  # it came just too late
                self._give_back(turn.result())
            if isinstance(error, TimeoutError):
                raise self.no_turn() from None
            raise

    def _give_back(self, connection: Connection) -> None:
        """The longest waiter is handed it, so that a busy thread cannot take it again first."""
        with self._lock:
            while self._waiting:
                turn = self._waiting.popleft()
                if turn.set_running_or_notify_cancel():
                    turn.set_result(connection)
                    return
            self._idle.append(connection)


class _Pools(dict[_Server, Pool]):
    _trim_at = 0.0

    def trim(self) -> None:
        now = monotonic()
        if now > self._trim_at:
            self._trim_at = now + _LONGEST_SPARE / 10
            for pool in self.copy().values():
                pool.trim(now)


_by_process: dict[int, _Pools] = {}
os.register_at_fork(after_in_child=_by_process.clear)


def _pools_of_this_process() -> _Pools:
    """A child must not use its parent's sockets, locks or threads, and uWSGI runs no fork hook."""
    try:
        return _by_process[os.getpid()]
    except KeyError:
        return _by_process.setdefault(os.getpid(), _Pools())
