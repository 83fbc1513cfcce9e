"""Tells the threads and coroutines that wait for messages when those have ended.

A process has one listener for each queue that it waits on, with one thread and one connection.
A waiter registers the listener's name, and the message's ending adds its id to that name's stream.
"""

import os
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress

from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.core.errors import WorkqueueError
from workers.redis.connection import Connection

_BLOCK = 1.0
_PAUSE_AFTER_FAULT = 0.5


class Listener:
    def __init__(self, queue: Pooled) -> None:
        self.name = secrets.token_hex(8)
        self._address = queue.address
        self._stream = f"{queue.keys.prefix}waiter:{self.name}"
        self._lock = threading.Lock()  # guards the fields below
        self._notices: defaultdict[str, dict[object, Future[None]]] = defaultdict(dict)
        self._is_running = False

    @contextmanager
    def watching(self, message_id: str) -> Iterator[Callable[[], Future[None]]]:
        """Yields a function that makes a future for the next notice of this message."""
        waiter = object()

        def next_notice() -> Future[None]:
            notice: Future[None] = Future()
            with self._lock:
                if waiter in self._notices.get(message_id, ()):  # unless it has been cancelled
                    self._notices[message_id][waiter] = notice
            return notice

        with self._lock:
            if not self._is_running:
                threading.Thread(target=self._run, name="workqueue-results", daemon=True).start()
                self._is_running = True
            self._notices[message_id][waiter] = Future()
        try:
            yield next_notice
        finally:
            with self._lock:
                del self._notices[message_id][waiter]
                if not self._notices[message_id]:
                    del self._notices[message_id]

    def _run(self) -> None:
        with closing(Connection(self._address, "wq-results")) as connection:
            after = b"0"
            while self._is_needed():
                command = ("XREAD", "BLOCK", int(_BLOCK * 1000), "STREAMS", self._stream, after)
                try:
                    reply = connection.call(command, _BLOCK)
                except WorkqueueError:  # the waiters read the state for themselves meanwhile
                    time.sleep(_PAUSE_AFTER_FAULT)
                    continue
                for after, (_, message_id) in reply[0][1] if reply else ():  # noqa: B007
                    self._notify(text_of(message_id))
                with suppress(WorkqueueError):
                    if reply:
                        connection.call(
                            ("XDEL", self._stream, *(entry for entry, _ in reply[0][1]))
                        )

    def _is_needed(self) -> bool:
        with self._lock:
            self._is_running = bool(self._notices)
            return self._is_running

    def _notify(self, message_id: str) -> None:
        with self._lock:
            for notice in self._notices.get(message_id, {}).values():
                if not notice.done():
                    notice.set_result(None)


_listeners: dict[object, Listener] = {}


def listener_for(queue: Pooled) -> Listener:
    """By process id, since a forked child has none of its parent's threads."""
    key = os.getpid(), queue.address, queue.keys
    return _listeners.get(key) or _listeners.setdefault(key, Listener(queue))
