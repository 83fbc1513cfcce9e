"""`Supervisor`: the three verbs of `Worker`, over processes."""

import os
import signal
import sys
import textwrap

import pytest

from tests.support import is_alive, stays, wait_until

APP = """
    jobs, other = Queue("jobs", int), Queue("other", int)

    @contextlib.contextmanager
    def lifespan():
        if released("outage"):
            raise OSError("the database is away")
        record("open")
        yield
        record("close")

    @jobs.consumer(processes=2, lifespan=lifespan)
    def handle(message):
        record("start", message=message)
        hold()

    other.consumer()(lambda message: record("other"))
"""


@pytest.fixture
def run_program(fleet):
    """Runs a program of a user's own, which finds the app's queue as `jobs`."""

    def start(body):
        fleet.write_app(APP)
        head = "from app import *\nfrom supervisor import Supervisor\nif __name__ == '__main__':"
        body = textwrap.indent(textwrap.dedent(body), "    ")
        fleet.write_app(head + body, name="program", prelude="")
        return fleet.launch([sys.executable, "program.py"], app=None)

    return start


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_with_runs_the_given_queues_and_stops_them(run_program, fleet, queue, client, method):
    fleet.settings["start_method"] = method
    fleet.release()
    queue.enqueue_many(range(5))
    client.xadd("other", {"data": 1})

    program = run_program("""
        with Supervisor(jobs):
            record("started")
            while jobs.length():
                time.sleep(0.02)
        record("left")
    """)

    assert program.wait() == 0
    events = [each.event for each in fleet.records() if each.event != "start"]
    assert events == ["open", "open", "started", "close", "close", "left"]
    assert sorted(each.message for each in fleet.records("start")) == list(range(5))
    assert program.pid not in {each.pid for each in fleet.records("start")}


def test_await_quiescent_stops_claiming_and_waits_for_work_in_hand(run_program, fleet, queue):
    queue.enqueue(1)
    program = run_program("""
        fleet = Supervisor(jobs)
        fleet.start()
        hold("drain")
        record("early", quiet=fleet.await_quiescent(1))
        record("late", quiet=fleet.await_quiescent(30), closed=fleet.close())
    """)
    (start,) = fleet.wait_for("start")

    fleet.release("drain")

    assert fleet.wait_for("early")[0].quiet is False
    assert is_alive(start.pid)
    queue.enqueue(2)
    fleet.release()
    assert program.wait() == 0
    assert len(fleet.records("late", quiet=True, closed=True)) == 1
    assert (len(fleet.records("start")), queue.length()) == (1, 1)


def test_past_its_deadline_close_kills_releases_and_is_false(run_program, fleet, queue, admin):
    queue.enqueue(1)
    program = run_program("""
        fleet = Supervisor(jobs)
        fleet.start()
        hold("drain")
        record("closed", first=fleet.close(0.5), second=fleet.close(3600))
        hold("end")
    """)
    fleet.wait_for("start")

    fleet.release("drain")

    (closed,) = fleet.wait_for("closed")
    assert (closed.first, closed.second) == (False, False)
    assert (program.workers(), admin.stats().ready) == ([], 1)


def test_a_dead_worker_is_replaced_while_the_program_does_other_things(run_program, fleet):
    program = run_program("""
        with Supervisor(jobs):
            record("started")
            hold()
    """)
    fleet.wait_for("started")

    os.kill(program.workers()[0], signal.SIGKILL)

    fleet.wait_for("open", 3)
    fleet.release()
    assert program.wait() == 0


@pytest.mark.quick
def test_a_failed_boot_is_raised_from_start(run_program, fleet):
    fleet.release("outage")

    program = run_program("""
        from workers import ConfigurationError
        try:
            Supervisor(jobs).start()
        except ConfigurationError as error:
            record("raised", text=str(error))
    """)

    assert program.wait() == 0
    assert "the database is away" in fleet.records("raised")[0].text


def test_a_program_that_forgets_to_close_leaves_no_process(run_program, fleet):
    program = run_program("""
        Supervisor(jobs).start()
    """)

    assert program.wait() == 0

    wait_until(lambda: not program.processes())
    assert len(fleet.records("close")) == 2


def test_app_alone_runs_every_consumer_that_it_declares(fleet, client):
    fleet.write_app(APP)
    client.xadd("other", {"data": 1})
    program = textwrap.dedent("""
        from probe import hold
        from supervisor import Supervisor
        with Supervisor(app="app"):
            hold()
    """)

    replica = fleet.launch([sys.executable, "-c", program], app=None)

    fleet.wait_for("other")
    fleet.wait_for("open", 2)
    fleet.release()
    assert replica.wait() == 0


def test_a_burst_waits_for_every_worker_to_boot(fleet, queue):
    fleet.write_app("""
        jobs = Queue("jobs", int)

        @contextlib.contextmanager
        def lifespan():
            try:
                os.mkdir("first")
            except FileExistsError:
                hold()
                jobs.enqueue(7)
            yield

        jobs.consumer(processes=2, lifespan=lifespan)(lambda message: record("done"))
    """)
    replica = fleet.start("--burst")
    replica.wait_for_log("is ready")

    stays(lambda: "stopping" not in replica.log, 1)
    fleet.release()

    assert replica.wait() == 0
    assert fleet.records("done")
