"""Beside producers and consumers that know only the streams."""

import pytest

from tests.support import stays, wait_until
from tests.workers.jobs.scripted import Scripted, is_drained
from workers.jobs import Report

PENDING, PROCESSING = KEYS = "jobs-pending/v2", "jobs-queue/v1"
GROUP = "wave-message-stream"
ENTRY = (
    b'{"creationTime":"2026-08-19T17:05:50.123456789Z","entryKey":"img-41","id":"5be1c07a9d22",'
    b'"maxDuration":"900000000000","operationName":"bd-41-1","type":"Build",'
    b'"workDir":"/scratch/bd-41-1"}'
)


@pytest.fixture
def backend():
    return Scripted()


@pytest.fixture
def jobs(manage, backend):
    options = {"max_running": 1, "visibility_timeout": "1s", "poll_interval": "50ms"}
    return manage(backend, name=None, **options)


def test_an_entry_left_pending_runs_and_moves_intact(jobs, backend, run, client):
    fields = {b"origin": b"\xff\x00", b"data": ENTRY}
    client.xadd(PENDING, fields)
    client.xgroup_create(PENDING, GROUP, "0")
    client.xreadgroup(GROUP, "gone", {PENDING: ">"})
    assert jobs.get("5be1c07a9d22").status == "pending"

    run(jobs)
    ((_, moved),) = wait_until(lambda: client.xrange(PROCESSING))
    backend.done.add("5be1c07a9d22")

    assert moved == fields
    assert backend.calls[0][1].time_left == 900
    assert jobs.wait("5be1c07a9d22", timeout=30).status == "succeeded"


def test_what_submit_writes_is_plain(jobs, client):
    jobs.submit({"id": "a", "n": 1})
    made_up = jobs.submit({"n": 2})
    assert [fields for _, fields in client.xrange(PENDING)] == [
        {b"data": b'{"id":"a","n":1}'},
        {b"data": b'{"n":2}', b"wq1.job": made_up.encode()},
    ]


def test_an_entry_without_an_id_keeps_one_across_the_move(jobs, backend, run, client):
    job_id = client.xadd(PENDING, {"data": "{}"}).decode()
    backend.done.add(job_id)
    assert run(jobs).wait(job_id, timeout=30).result == job_id


def test_a_plain_consumers_job_takes_a_place_and_is_watched(jobs, backend, run, client):
    client.xadd(PROCESSING, {"data": ENTRY})
    jobs.submit({"id": "next"})
    run(jobs)
    wait_until(lambda: backend.ids("check"))
    stays(lambda: not backend.ids("launch"), 0.3)

    backend.done.add("5be1c07a9d22")
    wait_until(lambda: backend.ids("launch") == ["next"])
    assert backend.ids("cleanup") == ["5be1c07a9d22"]


@pytest.mark.parametrize(
    ("key", "steps"), [(PENDING, []), (PROCESSING, ["cancel", "on_complete", "cleanup"])]
)
def test_a_job_with_no_record_can_be_cancelled(jobs, backend, run, client, key, steps):
    fillers = [client.xadd(key, {"data": "{}"}) for _ in range(250)]
    client.xadd(key, {"data": ENTRY})
    assert jobs.cancel("5be1c07a9d22")
    client.xdel(key, *fillers)

    run(jobs)
    wait_until(lambda: is_drained(client, KEYS))

    assert backend.steps() == steps
    assert jobs.get("5be1c07a9d22").status == "cancelled"


def test_a_job_cancelled_while_a_plain_consumer_launches_it_is_stopped(jobs, backend, run, client):
    jobs.submit({"id": "a"})
    client.xgroup_create(PENDING, GROUP, "0")
    ((_, ((entry, fields),)),) = client.xreadgroup(GROUP, "plain", {PENDING: ">"})
    jobs.cancel("a")
    client.xadd(PROCESSING, fields)
    client.xack(PENDING, GROUP, entry)
    client.xdel(PENDING, entry)

    run(jobs)
    wait_until(lambda: is_drained(client, KEYS))
    assert backend.steps() == ["cancel", "on_complete", "cleanup"]


def test_a_job_queued_twice_runs_once(manage, run, client):
    backend = Scripted(check=[Report.processing(), Report.succeeded()])
    for _ in range(3):
        client.xadd(PENDING, {"data": ENTRY})
    run(manage(backend, name=None))
    wait_until(lambda: client.xlen(PENDING) == 0 and client.xlen(PROCESSING) == 0)
    assert backend.steps() == ["launch", "on_complete", "cleanup"]


def test_a_job_whose_entry_was_deleted_can_be_submitted_again(jobs, client):
    jobs.submit({"id": "a"})
    client.delete(PENDING)
    jobs.submit({"id": "a"})
    assert client.xlen(PENDING) == 1


def test_of_two_payloads_the_first_names_the_job(manage, run, client):
    manager = manage(Scripted(check=[Report.succeeded()]), name=None)
    client.execute_command("XADD", PENDING, "*", "data", ENTRY, "data", '{"id":"other"}')
    run(manager)
    wait_until(lambda: is_drained(client, KEYS))
    assert manager.get("5be1c07a9d22").status == "succeeded"
