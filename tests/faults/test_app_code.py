"""Wherever a worker calls the app's code or formats its objects, that may raise or hang."""

import re
from itertools import pairwise

import pytest

from tests.faults.scenes import consume, dead_letters, numbered, wait_until_empty
from tests.support import is_alive, wait_until
from tests.support.hostile import HOSTILE
from tests.support.misbehaving import TOOLS, both_kinds, warns_of, with_tools
from workers.testing import drain

TRACED = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
trace.set_tracer_provider(TracerProvider())
"""
VALIDATED = """
from typing import Annotated
from pydantic import AfterValidator

def check(message):
    {check}
    return message

@Queue("q", Annotated[str, AfterValidator(check)]).consumer({options})
def handle(message):
    record("done", message=message)
"""


@both_kinds
@pytest.mark.parametrize("tracing", ["", TRACED], ids=["untraced", "traced"])
def test_a_hostile_exception_is_an_ordinary_failure(fleet, server, queue, kind, tracing):
    body = "if message in HOSTILE: raise HOSTILE[message]()"
    consume(fleet, body, "max_attempts=2, backoff='10ms'", kind, with_tools(tracing))
    queue.enqueue_many([*HOSTILE, "next"])
    replica = fleet.start()

    wait_until_empty(queue)

    letters = {letter.data.decode(): letter for letter in dead_letters(server.url)}
    assert letters.keys() == HOSTILE.keys()
    for name, letter in letters.items():
        assert (letter.failures, letter.crashes) == (2, 0)
        assert name in letter.error
        assert "in handle" in letter.error
        replica.wait_for_log(name)
    assert {run.pid for run in fleet.records("start")} == {fleet.records("done")[0].pid}


@pytest.mark.parametrize("name", HOSTILE)
def test_drain_raises_the_hostile_exception_itself(queue, name, caplog):
    caplog.set_level("CRITICAL", "workers")  # pytest cannot report a record that is not UTF-8
    error, raised = HOSTILE[name](), None

    @queue.consumer()
    def handle(message):
        raise error

    queue.enqueue("m")
    try:
        drain(queue)
    except Exception as caught:
        raised = caught

    assert id(raised) == id(error), type(raised)


def test_a_hostile_exception_from_a_validator_makes_the_message_invalid(fleet, server, queue):
    check = "if message in HOSTILE: raise HOSTILE[message]()"
    fleet.write_app(TOOLS + VALIDATED.format(check=check, options="visibility_timeout='500ms'"))
    queue.enqueue_many([f'"{message}"' for message in (*HOSTILE, "next")])
    fleet.start(invalid_timeout="10ms")

    wait_until_empty(queue)

    assert [letter.crashes for letter in dead_letters(server.url)] == [0] * len(HOSTILE)
    assert [run.message for run in fleet.records("done")] == ["next"]


@pytest.mark.parametrize("name", ["NoNotes", "NoBool"])
def test_a_hostile_exception_from_a_lifespan_fails_the_boot_by_name(fleet, name):
    consume(fleet, options="lifespan=enter", before=with_tools(f"def enter(): raise {name}()"))

    replica = fleet.start()

    assert replica.wait() == 2
    assert re.search(f"failed to boot.*{name}", replica.log, re.DOTALL)


@both_kinds
def test_timeout_ends_a_hang_in_an_exceptions_text(fleet, server, queue, kind):
    consume(
        fleet,
        "if message == 'stuck': raise Endless",
        "timeout='300ms', max_attempts=1",
        kind,
        before="class Endless(Exception): __str__ = lambda self: hold()",
    )
    queue.enqueue_many(["stuck", "next"])
    fleet.start(drain_timeout="500ms")

    wait_until_empty(queue)

    assert [(each.data, each.failures) for each in dead_letters(server.url)] == [(b"stuck", 1)]
    assert [run.message for run in fleet.records("done")] == ["next"]


def test_timeout_ends_a_hang_in_a_validator(fleet, server, queue):
    options = "timeout='300ms', max_attempts=1"
    fleet.write_app(VALIDATED.format(check="if message == 'stuck': hold()", options=options))
    queue.enqueue_many(['"stuck"', '"next"'])
    fleet.start(drain_timeout="500ms")

    wait_until_empty(queue)

    assert [letter.data for letter in dead_letters(server.url)] == [b'"stuck"']
    assert [run.message for run in fleet.records("done")] == ["next"]


@both_kinds
def test_a_backoff_that_raises_or_hangs_gives_the_visibility_timeout(fleet, queue, kind):
    backoff = """
        def backoff(failures):
            if failures == 4:
                hold()
            raise [SystemExit, asyncio.CancelledError, NoNotes][failures - 1]()
    """
    body, options = "if lease.failures < 4: raise ValueError", "visibility_timeout='400ms'"
    consume(fleet, body, f"backoff=backoff, {options}", kind, with_tools(backoff))
    queue.enqueue("m")
    fleet.start()

    wait_until_empty(queue)

    runs = fleet.records("start")
    assert [run.failures for run in runs] == [0, 1, 2, 3, 4]
    assert all(later.clock - earlier.clock >= 0.4 for earlier, later in pairwise(runs))


def test_a_worker_that_can_start_no_more_threads_uses_those_it_has(fleet, queue):
    # No address space holds such a stack.
    consume(fleet, "threading.stack_size(2**60); time.sleep(0.02)", "concurrency=8")
    queue.enqueue("first")
    replica = fleet.start()
    (first,) = fleet.wait_for("done")

    queue.enqueue_many(numbered(20))

    wait_until_empty(queue)
    assert [run.pid for run in fleet.records("done")] == [first.pid] * 21
    wait_until(lambda: warns_of(replica, "thread"))
    assert replica.stop() == 0
    assert "reconnecting" not in replica.log


@pytest.mark.parametrize("emit", ["hold()", "raise SystemExit"])
def test_a_broken_logging_handler_stops_nothing(fleet, server, queue, emit):
    handler = f"""
        import logging

        class Broken(logging.Handler):
            def emit(self, entry):
                if released("break"):
                    {emit}

        logging.getLogger().addHandler(Broken())
    """
    body, options = "if message == 'bad': raise ValueError", "max_attempts=2, backoff='10ms'"
    consume(fleet, body, options, before=handler)
    queue.enqueue("first")
    replica = fleet.start()
    fleet.wait_for("done")
    fleet.release("break")

    queue.enqueue_many(["bad", "next"])

    wait_until_empty(queue)
    assert [(each.failures, each.crashes) for each in dead_letters(server.url)] == [(2, 0)]
    assert replica.stop() == 0


def test_an_error_that_escapes_a_thread_of_the_worker_ends_it(fleet, queue):
    consume(
        fleet,
        """
        if lease.delivery == 1:
            spared = threading.current_thread(), threading.main_thread()
            for thread in threading.enumerate():
                if thread not in spared and "log" not in thread.name:
                    raise_in(ctypes.c_ulong(thread.ident), ctypes.py_object(Unforeseen))
            hold()
        """,
        "visibility_timeout='10m'",
        before="""
        import ctypes
        raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
        class Unforeseen(BaseException): ...
        """,
    )
    queue.enqueue("m")
    replica = fleet.start(drain_timeout="300ms")

    first, _ = fleet.wait_for("start", 2)

    assert not is_alive(first.pid)
    replica.wait_for_log("Unforeseen")
    wait_until_empty(queue)
