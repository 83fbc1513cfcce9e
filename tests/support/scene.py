"""One queue or task queue of named messages, with a consumer that the test steers."""

import inspect
import threading
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import NamedTuple

import pytest

from tests.support import stays, wait_until
from tests.support.letters import clear_dead
from tests.support.waiting import PATIENCE
from workers import Lease, Queue, TaskQueue, Worker, current_lease
from workers.broker.inspect.admin import Admin
from workers.broker.keys import keys_of
from workers.redis.address import parse_address
from workers.testing import drain

KEY, GROUP = "q", "workqueue"
PREFIX = keys_of(KEY).prefix
# How long a test watches for a start that must not come. A wrong one takes a few milliseconds.
_WATCH = 0.05
_NOT_ABOUT_MESSAGES = (
    "totals",
    "deaths",
    "swept",
    "workers",
    "bell:",
    "result:",
    "results:",
    "direct:allowed",
    "limited",
    "figures:",
)


def fail(lease):
    raise ConnectionError("the endpoint is down")


def retry_in(delay):
    return lambda lease: lease.retry_after(delay)


def reject(lease):
    lease.reject("no such endpoint")


def leftovers(client):
    """What Redis still holds of the queue's messages."""
    names = {key.decode(errors="replace").removeprefix(PREFIX) for key in client.keys("*")} - {KEY}
    names = {name for name in names if not name.startswith(_NOT_ABOUT_MESSAGES)}
    if client.xlen(KEY):
        names.add("entries in the stream")
    if client.exists(KEY) and any(group["pending"] for group in client.xinfo_groups(KEY)):
        names.add("pending entries")
    return names


def eventually(read, expected):
    """Like `wait_until`, but a failure shows what was read last."""
    __tracebackhide__ = True
    with suppress(pytest.fail.Exception):
        wait_until(lambda: read() == expected)
        return
    assert read() == expected


class Held(NamedTuple):
    lease: Lease
    ending: SimpleQueue


class Scene:
    """`started` names each run so far. Within `holding()`, a run lasts until `end` is called."""

    def __init__(self, kind, url, client, handler=None, **options):
        self.kind, self.client = kind, client
        self.admin = Admin(parse_address(url), KEY, GROUP)
        self.started = []
        self._held = {}
        self._holds = False
        self._lock = threading.Lock()
        self._handler = handler

        def handle(name: str) -> None:
            self._run(name, current_lease())

        async def handle_async(name: str) -> None:
            self.started.append(name)
            await handler(name, current_lease())

        function = handle_async if inspect.iscoroutinefunction(handler) else handle
        options = {"backoff": 0, **options}
        if kind == "task":
            self.queue = TaskQueue(KEY, url=url, keep_result="1h", **options)
            self.task = self.queue.task(function)
        else:
            self.queue = Queue(KEY, str, url=url)
            self.queue.consumer(**options)(function)

    def put(self, name, **options):
        if self.kind == "task":
            return self.task.using(**options).enqueue(name).id
        return self.queue.enqueue(name, **options)

    def prepare(self, name, **options):
        if self.kind == "task":
            return self.task.using(**options).prepare(name)
        return self.queue.prepare(name, **options)

    def fill(self, names, **options):
        """Enqueue "a1 a2 b1", each in the partition of its first letter. Returns ids by name."""
        return {name: self.put(name, partition=name[0], **options) for name in names.split()}

    def drain(self, **options):
        drain(self.queue, **{"timeout": PATIENCE, "raise_errors": False, **options})
        return self.started

    @contextmanager
    def holding(self):
        self._holds = True
        with Worker(self.queue) as worker:
            try:
                yield worker
            finally:
                worker.await_quiescent(0)
                self.let_go()

    def let_go(self):
        """End every run, and hold no more."""
        with self._lock:
            self._holds = False
        for name in list(self._held):
            self.end(name)

    def expect(self, names=""):
        """Wait until exactly these are running, and see that it stays so."""
        __tracebackhide__ = True
        expected = set(names.split())
        eventually(lambda: set(self._held), expected)
        stays(lambda: set(self._held) == expected, _WATCH)

    def lease(self, name):
        return wait_until(lambda: self._held.get(name), what=f"{name} runs").lease

    def end(self, name, how=None):
        """End the run, with an ack unless `how(lease)` does something else."""
        self.lease(name)
        self._held.pop(name).ending.put(how)

    def counts(self):
        """Ready, running and delayed."""
        return self.admin.stats()[1:4]

    def expect_counts(self, ready=0, running=0, delayed=0):
        __tracebackhide__ = True
        eventually(self.counts, (ready, running, delayed))

    def expect_status(self, message_id, status):
        """Only a task's message has a state."""
        __tracebackhide__ = True
        if self.kind == "task":
            eventually(lambda: self.task.handle(message_id).state().status, status)

    def expect_nothing_left(self):
        __tracebackhide__ = True
        # The mark of overtaken entries is removed by the next poll, of whichever worker.
        eventually(lambda: leftovers(self.client) - {"skipped"}, set())

    def skip(self, seconds):
        """Make delayed messages and retries due that much sooner."""
        self.admin.advance(seconds * 1000)

    def send_back(self, message_id):
        wait_until(lambda: clear_dead(self.admin, "retry", [message_id]))

    def now(self):
        seconds, microseconds = self.client.time()
        return seconds + microseconds / 1e6

    def outwait(self, seconds):
        """Return once Redis's clock has gone that far."""
        until = self.now() + seconds
        wait_until(lambda: self.now() > until)

    def _run(self, name, lease):
        self.started.append(name)
        if self._handler:
            self._handler(name, lease)
        with self._lock:
            if not self._holds:
                return
            held = self._held[name] = Held(lease, SimpleQueue())
        if how := held.ending.get(timeout=2 * PATIENCE):
            how(lease)
