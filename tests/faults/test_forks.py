"""Processes that a handler starts."""

import os
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from tests.faults.scenes import consume, messages, numbered, wait_until_empty
from tests.support import is_alive, stays, wait_until
from workers.jobs import JobManager

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can trace such children")

START_A_SUBPROCESS = """
    if lease.delivery == 1:
        child = subprocess.Popen(["/bin/sleep", "60"], start_new_session=True, env={})
        record("child", child=child.pid, message=message)
        hold()
        os._exit(1)
    import psutil
    record("retry", running=[each.pid for each in psutil.process_iter() if runs(each)])
"""
RUNS = """
    def runs(process):
        with contextlib.suppress(Exception):
            return process.name() == "sleep" and process.status() != "zombie"
"""


@pytest.fixture(autouse=True)
def _no_child_is_left(fleet):
    yield
    for started in fleet.records("child"):
        with suppress(psutil.NoSuchProcess):
            child = psutil.Process(started.child)
            if child.name() == "sleep" and child.create_time() < started.time + 1:
                child.kill()


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_forked_child_ends_where_it_leaves_the_handler(fleet, queue, kind):
    consume(
        fleet,
        """
        if not message.isdigit():
            if (child := os.fork()) == 0:
                if message == "return":
                    return
                raise OSError if message == "raise" else SystemExit(int(message[-1]))
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            record("reaped", message=message, status=status)
        """,
        kind=kind,
    )
    statuses = {"exit 0": 0, "exit 3": 3, "raise": 1, "return": 0}
    sent = [*numbered(100), *statuses, *numbered(100, "9")]
    queue.enqueue_many(sent)
    fleet.start()

    wait_until_empty(queue)

    assert {each.message: each.status for each in fleet.records("reaped")} == statuses
    assert messages(fleet.records("start")) == sorted(sent)
    assert len({run.pid for run in fleet.records("start")}) == 1


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_terminate_ends_a_child_and_not_its_worker(fleet, queue, kind):
    consume(
        fleet,
        """
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[5])
        child.start()
        time.sleep(0.1 if message == "0" else 0)
        child.terminate()
        child.join()
        record("reaped", status=child.exitcode)
        """,
        kind=kind,
        before="import multiprocessing",
    )
    queue.enqueue_many(numbered(10))
    replica = fleet.start()

    reaped = fleet.wait_for("reaped", 10)

    assert {each.status for each in reaped} == {-signal.SIGTERM}
    stays(lambda: replica.workers() == [reaped[0].pid], 0.3)


@on_linux
@pytest.mark.parametrize("end", ["crash", "kill", "timeout"])
def test_a_dead_workers_subprocess_is_killed_before_the_retry(fleet, queue, end):
    options = "timeout='500ms', backoff='10ms'" if end == "timeout" else ""
    consume(fleet, START_A_SUBPROCESS, options, before=RUNS)
    queue.enqueue("m")
    fleet.start()
    (started,) = fleet.wait_for("child")

    if end == "crash":
        fleet.release()
    elif end == "kill":
        os.kill(started.pid, signal.SIGKILL)

    assert started.child not in fleet.wait_for("retry")[0].running


@on_linux
def test_a_living_workers_subprocess_is_left_alone(fleet, queue):
    consume(fleet, START_A_SUBPROCESS, "processes=2", before=RUNS)
    queue.enqueue_many(["a", "b"])
    fleet.start()
    doomed, spared = fleet.wait_for("child", 2)

    os.kill(doomed.pid, signal.SIGKILL)

    assert {doomed.child, spared.child} & {*fleet.wait_for("retry")[0].running} == {spared.child}


def test_a_local_job_outlives_the_worker_that_launched_it(fleet):
    fleet.write_app("""
        from workers.jobs import JobManager, LocalProcesses

        WAIT = "for _ in $(seq 1000); do [ -e ../../go.released ] && exit; sleep 0.05; done; exit 1"
        backend = LocalProcesses({"wait": ["sh", "-c", WAIT]}, "work")
        JobManager(dict, backend, name="builds", check_interval="50ms")
    """)
    builds = JobManager(dict, name="builds")
    job_id = builds.submit({"type": "wait"})
    replica = fleet.start()
    wait_until(lambda: builds.get(job_id).status == "processing")
    killed = replica.wait_for_workers(2)

    for pid in killed:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, killed)) and len(replica.workers()) == 2)
    fleet.release()

    assert builds.wait(job_id, timeout=30).status == "succeeded"
