"""The Redis that the hosts share, which can go down and whose clock can step."""

import os
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support import RedisServer
from tests.support.clock import SteppedClock

# With these Redis hands each write to the kernel before it answers, so a SIGKILL loses nothing.
_APPEND_ONLY = ("--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-min-size", "4mb")


class Server:
    def __init__(self, folder, journal, stack):
        self.up = threading.Lock()
        """It does not go down while this is held."""
        self.clock = None
        self._journal = journal
        with suppress(pytest.skip.Exception):
            stack.enter_context((clock := SteppedClock(folder)).installed())
            self.clock = clock
            # Reading the offset at every call would make Redis nine times as slow.
            del os.environ["FAKETIME_NO_CACHE"]
            os.environ["FAKETIME_CACHE_DURATION"] = "0"
        self.redis = RedisServer(folder / "redis", *_APPEND_ONLY).start()
        stack.callback(self._end, self.redis.kill)

    @contextmanager
    def down(self, dice):
        with self.up:
            since = time.monotonic()
            self._end(dice.choice((self.redis.kill, self.redis.stop)))
            yield
            self.redis.start()
            self._journal.write("outage", scope="", since=since)

    def step_clock(self, seconds):
        since = time.monotonic()
        self.clock.step(seconds)
        time.sleep(1)  # Redis reads the offset once a second
        self._journal.write("clock", step=seconds, since=since)

    def _end(self, how):
        how()
        # After a kill, libfaketime's shared memory stays behind.
        for name in Path("/dev/shm").glob(f"*faketime_*_{self.redis.process.pid}"):
            name.unlink(missing_ok=True)
