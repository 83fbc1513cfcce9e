"""Standard error is a full pipe that nobody reads."""

import os
import signal
import sys
from contextlib import suppress

import pytest

from tests.faults.scenes import consume, dead_letters, numbered, wait_until_empty
from tests.support import is_alive

BODY = """
    if message.startswith("bad"):
        raise ValueError(message)
    if message == "stuck" and lease.delivery == 1:
        hold()
"""


@pytest.fixture(
    params=["", "import logging; logging.basicConfig(level='INFO')"], ids=["ours", "basicConfig"]
)
def start_unread(request, fleet, queue):
    """`start_unread(options)` gives a serving replica whose next line of log will block."""
    os.mkfifo(fleet.directory / "stderr")
    pipe = os.open(fleet.directory / "stderr", os.O_RDWR | os.O_NONBLOCK)

    def start(options="", **settings):
        consume(fleet, BODY, options, before=request.param)
        queue.enqueue("first")
        command = ["sh", "-c", 'exec "$0" -m supervisor 2>stderr', sys.executable]
        replica = fleet.launch(command, {"PYTHONUNBUFFERED": None}, **settings)
        wait_until_empty(queue)
        for size in (4096, 1):
            with suppress(BlockingIOError):
                while True:
                    os.write(pipe, b"." * size)
        return replica

    yield start
    os.close(pipe)


def test_sigterm_drains_and_keeps_its_deadline(fleet, queue, start_unread):
    replica = start_unread(drain_timeout="300ms")
    queue.enqueue("stuck")
    fleet.wait_for("start", message="stuck")

    replica.stop()

    assert replica.processes() == []
    fleet.start()
    fleet.wait_for("done", message="stuck", failures=0)


def test_a_write_is_ended_even_if_the_first_alarm_misses_it(fleet):
    program = """if True:
        import contextlib, signal
        from supervisor.ipc.output import TimedWriter

        def write():
            with contextlib.suppress(BaseException):
                signal.pause()
            signal.pause()

        assert not TimedWriter()(write)
    """
    assert fleet.launch([sys.executable, "-c", program]).wait() == 0


def test_timeout_ends_a_handler(fleet, queue, start_unread):
    start_unread("timeout='300ms', backoff='10ms'")

    queue.enqueue("stuck")

    first, second = fleet.wait_for("start", 2, message="stuck")
    assert not is_alive(first.pid)
    assert second.failures == 1


def test_a_killed_worker_is_replaced(fleet, queue, start_unread):
    start_unread("visibility_timeout='10m'")
    queue.enqueue("stuck")

    os.kill(fleet.wait_for("start", message="stuck")[0].pid, signal.SIGKILL)

    fleet.wait_for("done", message="stuck")


def test_failing_messages_are_retried_and_parked(server, queue, start_unread):
    replica = start_unread("max_attempts=3, backoff='10ms'", drain_timeout="1s")

    queue.enqueue_many(numbered(50, "bad"))

    wait_until_empty(queue)
    assert [letter.failures for letter in dead_letters(server.url)] == [3] * 50
    assert replica.stop() == 0
