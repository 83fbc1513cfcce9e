"""The life of a job, with the consumers in this process."""

import asyncio
import threading
from datetime import timedelta

import pytest

from tests.support import free_port, stays, wait_until
from tests.workers.jobs.scripted import PENDING, PROCESSING, Scripted, is_drained
from workers import Worker
from workers.broker.leases import LeaseStore
from workers.jobs import Report, UnknownJobError

WHOLE_LIFE = ["launch", "on_complete", "cleanup"]
STOPPED_LIFE = ["launch", "cancel", "on_complete", "cleanup"]


def free_cluster_port():
    """A node also listens 10,000 above its port."""
    return next(port for port in iter(free_port, None) if port < 55_000)


def test_a_job_is_launched_checked_and_closed(manage, run, client):
    checks = [Report.processing({"step": 1}), Report.processing(), Report.succeeded([1, "é"])]
    backend = Scripted(check=checks)
    builds = run(manage(backend))
    job_id = builds.submit({"image": "shop"})

    state = builds.wait(job_id, timeout=30)
    wait_until(lambda: is_drained(client))

    assert (state.status, state.result, state.progress) == ("succeeded", [1, "é"], {"step": 1})
    assert state.submitted_at <= state.started_at <= state.finished_at
    assert state.finished_at - state.started_at >= timedelta(milliseconds=100)
    assert backend.steps() == WHOLE_LIFE
    assert {(job.id, job.spec["image"]) for _, job in backend.calls} == {(job_id, "shop")}


@pytest.mark.parametrize("report", [Report.succeeded(7), Report.failed("no such image")])
def test_a_launch_that_is_final_is_stored_and_then_closed(manage, run, client, report):
    seen = []
    backend = Scripted(
        launch=[report], on_complete=[lambda job: seen.append(builds.get(job.id).status)]
    )
    builds = run(manage(backend))

    state = builds.wait(builds.submit({}), timeout=30)
    wait_until(lambda: is_drained(client))

    assert (state.status, state.result, state.error) == (report.status, report.result, report.error)
    assert [name for name, _ in backend.calls] == WHOLE_LIFE
    assert seen == [report.status]


@pytest.mark.parametrize("method", ["launch", "check"])
@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (ConnectionError("database is gone"), "ConnectionError: database is gone"),
        (None, "must return a Report, not NoneType"),
        (Report.succeeded(object()), "must be fit for JSON"),
    ],
)
def test_a_raise_is_recorded_and_never_final(manage, run, method, fault, error):
    backend = Scripted(**{method: [fault, fault, Report.succeeded(1)]})
    builds = run(manage(backend))

    state = builds.wait(builds.submit({}), timeout=30)

    before = [job.state for name, job in backend.calls if name == method]
    assert [each.error_streak for each in before] == [0, 1, 2]
    assert error in before[-1].error
    assert (state.status, state.error, state.error_streak) == ("succeeded", None, 0)


def test_a_raise_while_closing_resumes_there_and_keeps_the_verdict(manage, run, client):
    backend = Scripted(
        check=[Report.failed("bad build")],
        on_complete=[OSError("no mail"), None],
        cleanup=[OSError("busy"), None],
    )
    builds = run(manage(backend))
    job_id = builds.submit({})
    wait_until(lambda: is_drained(client))

    assert backend.steps() == ["launch", "on_complete", "on_complete", "cleanup", "cleanup"]
    assert backend.calls[-1][1].state.cleanup_error == "OSError: busy"
    state = builds.get(job_id)
    assert (state.status, state.error, state.cleanup_error) == ("failed", "bad build", None)


def test_unknown_is_believed_only_after_the_grace(manage, run):
    builds = run(manage(Scripted(check=[Report.unknown()]), unknown_grace="400ms"))
    state = builds.wait(builds.submit({}), timeout=30)
    assert (state.status, state.error) == ("failed", "the backend cannot find the job")
    assert state.finished_at - state.started_at >= timedelta(milliseconds=400)


def test_the_grace_is_counted_across_workers(manage):
    backend = Scripted(check=[Report.unknown()])
    builds = manage(backend, unknown_grace="300ms", check_interval="1s")
    pending, processing = builds.queues
    job_id = builds.submit({})
    with Worker(pending), Worker(processing):
        wait_until(lambda: backend.ids("check"))
    with Worker(processing):
        assert builds.wait(job_id, timeout=30).status == "failed"
    assert len(backend.ids("check")) == 2


def test_being_found_starts_the_grace_anew(manage, run):
    flicker = [Report.unknown(), Report.processing()] * 3
    builds = run(manage(Scripted(check=[*flicker, Report.succeeded()]), unknown_grace="1ms"))
    assert builds.wait(builds.submit({}), timeout=30).status == "succeeded"


@pytest.mark.parametrize(
    ("of_manager", "spec", "of_submit"),
    [
        ("300ms", {}, None),
        ("1h", {"maxDuration": "300000000"}, None),
        ("1h", {"max_duration": "1h"}, 0.3),
    ],
)
def test_max_duration_ends_a_job_between_checks(manage, run, client, of_manager, spec, of_submit):
    backend = Scripted()
    builds = run(manage(backend, max_duration=of_manager, check_interval="1h"))

    state = builds.wait(builds.submit(spec, max_duration=of_submit), timeout=30)
    wait_until(lambda: is_drained(client))

    assert (state.status, state.error) == ("failed", "it ran past its max_duration")
    assert state.finished_at - state.started_at >= timedelta(milliseconds=300)
    assert backend.steps() == STOPPED_LIFE


def test_max_duration_ends_a_launch_that_keeps_raising(manage, run):
    builds = run(manage(Scripted(launch=[OSError("no quota")]), max_duration="300ms"))
    state = builds.wait(builds.submit({}), timeout=30)
    assert state.error == "it ran past its max_duration; the last error was OSError: no quota"


def test_a_cancelled_pending_job_never_reaches_the_backend(manage, run, client):
    backend = Scripted(launch=[Report.succeeded()])
    builds = manage(backend)
    builds.submit({"id": "a"})
    assert builds.cancel("a")
    assert client.xlen(PENDING) == 0

    run(builds).wait(builds.submit({"id": "b"}), timeout=30)

    assert builds.get("a").status == "cancelled"
    assert {job.id for _, job in backend.calls} == {"b"}


def test_a_cancel_after_the_claim_still_stops_the_launch(manage, run, client):
    backend = Scripted()
    builds = manage(backend, visibility_timeout="300ms", poll_interval="50ms")
    builds.submit({"id": "a"})
    client.xgroup_create(PENDING, "workqueue", "0")
    client.xreadgroup("workqueue", "another", {PENDING: ">"})
    assert builds.cancel("a")

    run(builds)
    wait_until(lambda: is_drained(client))

    assert backend.calls == []
    assert client.pttl(f"{PENDING}::wq1:job:a") > 0


@pytest.mark.parametrize("report", [Report.processing(), Report.succeeded(1)])
def test_a_cancel_during_the_launch_wins_and_stops_the_work(manage, run, client, report):
    backend = Scripted(launch=[lambda job: builds.cancel(job.id) and report])
    builds = run(manage(backend))
    job_id = builds.submit({})
    wait_until(lambda: is_drained(client))

    assert (builds.get(job_id).status, builds.get(job_id).result) == ("cancelled", None)
    assert backend.steps() == STOPPED_LIFE


def test_a_cancel_does_not_wait_for_the_next_check(manage, run, client):
    backend = Scripted()
    builds = run(manage(backend, check_interval="1h"))
    job_id = builds.submit({})
    wait_until(lambda: client.zcard(f"{PROCESSING}::wq1:retries"))

    assert manage().cancel(job_id)
    wait_until(lambda: is_drained(client))

    assert backend.steps() == STOPPED_LIFE
    assert not builds.cancel(job_id)


def test_a_full_system_claims_nothing_and_fills_freed_places_in_order(manage, run, client):
    backend = Scripted()
    builds = manage(backend, max_running=2)
    ids = [builds.submit({"id": name}) for name in "abcde"]
    run(builds)
    wait_until(lambda: client.xlen(PROCESSING) == 2)
    stays(lambda: client.xpending(PENDING, "workqueue")["pending"] == 0, 0.3)
    assert sorted(backend.ids("launch")) == ["a", "b"]

    for ended, following in zip(ids, ids[2:], strict=False):
        backend.done.add(ended)
        wait_until(lambda following=following: backend.ids("launch")[-1] == following)
    assert backend.ids("launch")[2:] == ["c", "d", "e"]


def test_a_freed_place_does_not_wait_for_the_next_look(manage, run):
    builds = manage(Scripted(check=[Report.processing(), Report.succeeded()]), max_running=1)
    ids = [builds.submit({}) for _ in range(45)]
    # Unwoken, a worker looks once a second.
    assert run(builds).wait(ids[-1], timeout=30).status == "succeeded"


def test_checks_that_free_no_place_wake_nobody(manage, run, monkeypatch):
    backend, woken, settling = Scripted(), [], LeaseStore.settling

    def record(store, plain, requests, wake=()):
        woken.extend(wake if requests and not plain else ())
        return settling(store, plain, requests, wake)

    builds = manage(backend, max_running=1)
    builds.submit({"id": "a"})
    run(builds)
    wait_until(lambda: backend.ids("check"))
    monkeypatch.setattr(LeaseStore, "settling", record)
    wait_until(lambda: len(backend.ids("check")) > 4)

    assert woken == []


def test_a_launch_that_raised_keeps_its_place(manage, run):
    backend = Scripted(launch=[TimeoutError("it may have started")])
    builds = manage(backend, max_running=1)
    builds.submit({"id": "a"})
    builds.submit({"id": "b"})
    run(builds)
    wait_until(lambda: len(backend.calls) >= 3)
    assert set(backend.ids("launch")) == {"a"}


def test_a_named_manager_runs_on_cluster(manage, run, start_redis):
    server = start_redis("--cluster-enabled", "yes", port=free_cluster_port())
    with server.client() as node:
        node.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
        wait_until(lambda: node.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
    backend = Scripted(check=[Report.processing(), Report.succeeded(1)])
    builds = run(manage(backend, max_running=1, url=f"redis+cluster://127.0.0.1:{server.port}"))
    ids = [builds.submit({}) for _ in range(2)]
    assert [builds.wait(job_id, timeout=30).result for job_id in ids] == [1, 1]


def test_an_id_names_one_job_until_its_state_expires(manage, run, client):
    backend = Scripted()
    builds = run(manage(backend, keep_for="1s"))
    assert [builds.submit({"id": 41}) for _ in range(2)] == ["41", "41"]
    wait_until(lambda: backend.ids("check"))
    builds.submit({"id": 41})
    assert client.pttl(f"{PENDING}::wq1:job:41") == -1

    backend.done.add("41")
    builds.wait("41", timeout=30)
    builds.submit({"id": 41})
    wait_until(lambda: not client.keys("*wq1:job*"))
    assert backend.ids("launch") == ["41"]
    with pytest.raises(UnknownJobError, match="ended more than 1s ago"):
        builds.get("41")

    builds.wait(builds.submit({"id": 41}), timeout=30)
    assert backend.ids("launch") == ["41", "41"]


def test_def_and_async_methods_mix_and_the_async_twins_work(manage, run):
    threads, completed = {}, []

    class Mixed:
        def launch(self, job):
            threads["launch"] = threading.current_thread()
            return Report.succeeded(1) if job.spec["quick"] else Report.processing()

        async def check(self, job):
            await asyncio.sleep(0)
            return Report.processing()

        async def on_complete(self, job, state):
            threads.setdefault("loop", threading.current_thread())
            completed.append(state.status)

    async def use(builds):
        quick = await builds.await_(await builds.asubmit({"quick": True}), timeout=30)
        slow = await builds.asubmit({"quick": False})
        while (await builds.aget(slow)).status != "processing":
            await asyncio.sleep(0.01)
        with pytest.raises(TimeoutError):
            await builds.await_(slow, timeout="20ms")
        return quick.result, await builds.acancel(slow)

    assert asyncio.run(use(run(manage(Mixed())))) == (1, True)
    wait_until(lambda: sorted(completed) == ["cancelled", "succeeded"])
    assert threads["launch"] is not threads["loop"]
