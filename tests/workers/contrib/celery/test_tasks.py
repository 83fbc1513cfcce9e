"""A task behaves as under Celery's own worker."""

import json
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest
from celery import chain, chord
from celery.exceptions import SoftTimeLimitExceeded, TaskRevokedError, TimeLimitExceeded

from tests.support import wait_until
from tests.support.waiting import PATIENCE

KEY = "celery:celery"


@pytest.mark.quick
@pytest.mark.parametrize("pool", ["prefork", "threads", "solo"])
def test_calls_chains_and_chords_run(proj, fleet, client, pool):
    waiting = proj.send("add", 1, 2)
    replica = proj.start("-c", "2", "-P", pool)

    assert waiting.get(PATIENCE) == 3
    assert chain(proj.sig("add", 1), proj.sig("add", 2), proj.sig("add", 3))().get(PATIENCE) == 6
    assert chord([proj.sig("add", n) for n in range(5)], proj.sig("total"))().get(PATIENCE) == 10
    assert (len(replica.workers()), replica.stop()) == (2 if pool == "prefork" else 1, 0)
    assert client.xlen(KEY) == 0
    assert not client.keys("*celery:run:*")


def test_its_classes_hooks_retries_and_signals_are_used(proj, fleet):
    proj.write("""
        from celery.worker.request import Request

        class Noting(Request):
            def on_accepted(self, *args, **kwargs):
                record("step", name="accepted")
                super().on_accepted(*args, **kwargs)

        class Base(Task):
            Request = Noting
            def __call__(self, *args):
                record("step", name="called")
                return super().__call__(*args)
            def on_retry(self, *_):
                record("step", name="on_retry")
            def on_success(self, *_):
                record("step", name="on_success")

        retrying = {"autoretry_for": [KeyError], "default_retry_delay": 0.2}

        @app.task(name="flaky", base=Base, bind=True, **retrying)
        def flaky(self):
            self.update_state(state="WORKING")
            return {2: self.request.hostname}[self.request.retries + 1]

        for name in (
            "celeryd_init worker_init celeryd_after_setup worker_process_init worker_ready "
            "worker_shutting_down worker_process_shutdown worker_shutdown "
            "task_received task_postrun"
        ).split():
            getattr(signals, name).connect(lambda n=name, **_: record("signal", name=n), weak=False)
    """)
    replica = proj.start("-n", "one@here")

    assert proj.send("flaky").get(PATIENCE) == "one@here"
    fleet.wait_for("signal", name="worker_ready")
    assert replica.stop() == 0

    steps = "accepted called on_retry accepted called on_success"
    assert [each.name for each in fleet.records("step")] == steps.split()
    signals = [each.name for each in fleet.records("signal")]
    assert signals[:4] == [
        "celeryd_init",
        "worker_init",
        "celeryd_after_setup",
        "worker_process_init",
    ]
    assert (len(signals), len(set(signals)), signals[-1]) == (12, 10, "worker_shutdown")


def test_a_failure_is_celerys_and_a_dead_letter_that_can_be_sent_again(
    proj, fleet, command, listed
):
    proj.write("""
        @app.task(name="needy")
        def needy(name):
            return open(name).read()
    """)
    proj.start()
    result = proj.send("needy", "order-7", link_error=proj.sig("errback"))

    with pytest.raises(FileNotFoundError):
        result.get(PATIENCE)
    (letter,) = wait_until(lambda: listed("dead", KEY))
    found = command("dead", "list", KEY, "--task", "needy", "--match", result.id).out
    shown = command("dead", "show", KEY, letter).out
    (fleet.directory / "order-7").write_text("there")
    command("dead", "retry", KEY, "--all")

    assert "FileNotFoundError" in found
    assert "in needy" in shown
    assert "order-7" in shown
    wait_until(lambda: proj.app.AsyncResult(result.id).result == "there")
    assert [len(fleet.records(each)) for each in ("errback", "task_failure")] == [1, 1]


def test_a_countdown_waits_in_redis_and_is_never_early(proj, fleet, client):
    proj.start_and_wait()
    due = datetime.now(UTC) + timedelta(seconds=1)
    far, soon = due.replace(2200, 2, 28), []
    for zone in UTC, timezone(-timedelta(hours=9, minutes=30)):
        proj.send("add", 2, eta=far.astimezone(zone))
        soon.append(proj.send("add", 1, eta=due.astimezone(zone)))

    assert [each.get(PATIENCE) for each in soon] == [1, 1]

    delayed = client.zrange(f"{{{KEY}}}:wq1:delayed", 0, -1, withscores=True)
    assert [score for _, score in delayed] == pytest.approx([far.timestamp() * 1000] * 2, abs=1)
    assert min(each.time for each in fleet.records("add")) >= due.timestamp()


def test_what_has_expired_is_revoked(proj, fleet):
    result = proj.send("add", 1, expires=0.001)
    proj.start()

    with pytest.raises(TaskRevokedError):
        result.get(PATIENCE)
    assert fleet.wait_for("task_revoked")[0].expired


def test_priorities_routes_and_a_prefix_are_followed(proj, fleet, client):
    proj.write(broker_transport_options={"global_keyprefix": "app:"})
    for priority in 9, 0, 5:
        proj.send("add", priority, queue="mail", priority=priority)
    proj.send("add", 100, queue="other")

    assert proj.run("-c", "1", "-Q", "mail,spare,other", "-X", "other", "--burst").returncode == 0

    assert [each.numbers for each in fleet.records("add")] == [[0], [5], [9]]
    assert (client.llen("app:other"), client.type("app:celery:mail")) == (1, b"stream")


@pytest.mark.parametrize("where", ["task", "call", "flag"])
def test_time_limits(proj, fleet, where):
    limits = {"soft_time_limit": 0.3, "time_limit": 1}
    proj.write(f"""
        @app.task(name="slow", **{limits if where == "task" else {}})
        def slow(is_stubborn):
            try:
                time.sleep(60)
            except SoftTimeLimitExceeded:
                if not is_stubborn:
                    raise
                time.sleep(60)
    """)
    proj.start(*["--soft-time-limit", "0.3", "--time-limit", "1"] * (where == "flag"))
    options = {"link_error": proj.sig("errback"), **(limits if where == "call" else {})}

    with pytest.raises(SoftTimeLimitExceeded):
        proj.send("slow", False, **options).get(PATIENCE)
    with pytest.raises(TimeLimitExceeded):
        proj.send("slow", True, **options).get(PATIENCE)

    errors = [each.error for each in fleet.wait_for("errback", 2)]
    assert errors == ["SoftTimeLimitExceeded", "TimeLimitExceeded"]
    assert proj.send("add", 1).get(PATIENCE) == 1


@pytest.mark.alone
def test_a_rate_limit_spaces_its_task_and_holds_up_no_other(proj, fleet):
    proj.write(task_annotations={"total": {"rate_limit": "5/s"}})
    for _ in range(4):
        proj.send("total", [])
    proj.send("add", 1)
    proj.start()

    starts = [each.time for each in fleet.wait_for("total", 4)]

    assert starts[-1] - starts[0] > 0.58
    assert fleet.records("add")[0].time < starts[-1]


def test_max_tasks_per_child_is_exact_and_adds_no_concurrency(proj, fleet):
    proj.write('task("slow", lambda: record("begins") or time.sleep(0.3) or record("ends"))')
    for _ in range(4):
        proj.send("slow")
    proj.start("--max-tasks-per-child", "2")

    pids = [each.pid for each in fleet.wait_for("ends", 4)]

    assert [pids.count(each) for each in dict.fromkeys(pids)] == [2, 2]
    assert [each.event for each in fleet.records()] == ["begins", "ends"] * 4


def test_a_late_task_may_go_back_and_one_that_exits_is_lost(proj, fleet):
    proj.write("""
        @app.task(name="shy", acks_late=True)
        def shy():
            if not os.path.exists("seen"):
                open("seen", "w").close()
                raise Reject("not yet", requeue=True)
            return "now"

        task("leaving", lambda: sys.exit(3))
    """)
    proj.start()

    assert proj.send("shy").get(PATIENCE) == "now"
    assert type(proj.send("leaving").get(PATIENCE, propagate=False)).__name__ == "WorkerLostError"


def test_every_form_of_message_that_the_app_accepts_runs(proj):
    accepted = {"accept_content": ["pickle", "json"]}
    proj.write(**accepted)
    proj.start(env={"C_FORCE_ROOT": "1"})

    for form in {"task_protocol": 1}, {"task_serializer": "pickle"}, {"task_compression": "zlib"}:
        proj.produce_with(**accepted, **form)
        assert proj.send("add", 1, 2, countdown=0.1).get(PATIENCE) == 3


def test_what_cannot_be_decoded_is_parked_whole(proj, fleet, client):
    client.lpush("celery", b"\xffnot JSON", b'{"headers": 7}')
    proj.send("add", 1, serializer="pickle")
    sent = client.lrange("celery", 0, -1)

    assert proj.run("-c", "1", "--burst").returncode == 0

    stored = b"".join(client.hvals(f"{{{KEY}}}:wq1:dead:fields"))
    assert [each in stored for each in sent] == [True] * 3
    assert fleet.records("add") == []


def test_an_unknown_task_waits_for_a_newer_release(proj, fleet):
    result = proj.send("newer")
    old = proj.start(visibility_timeout=1)
    old.wait_for_log("no task is named")
    old.stop()

    proj.write('task("newer", lambda: 7)')
    proj.start()

    assert proj.app.AsyncResult(result.id).get(PATIENCE) == 7


def test_one_that_never_gets_it_fails_as_not_registered(proj):
    proj.start(invalid_timeout=0)

    assert type(proj.send("gone").get(PATIENCE, propagate=False)).__name__ == "NotRegistered"


def test_dead_letters_are_bounded(proj, fleet, client):
    proj.write('task("failing", lambda *_: 1 / 0, ignore_result=True)')
    for _ in range(12):
        proj.send("failing", "x" * (6 << 20), ignore_result=True)

    assert proj.run("-c", "1", "--burst").returncode == 0

    assert client.zcard(f"{{{KEY}}}:wq1:dead") == 8


def test_native_tasks_run_beside_them_and_status_counts_the_lists(proj, fleet):
    proj.write("""
        from workers import TaskQueue
        native = TaskQueue("native").task(name="native")(lambda: record("native"))
        task("bridge", lambda: native.enqueue().id)
    """)
    proj.start()
    proj.send("bridge")
    fleet.wait_for("native")
    proj.send("held")
    fleet.wait_for("held")
    time.sleep(0.2)  # for anything that was claimed ahead to go back

    for _ in range(50):
        proj.send("add")

    queue = json.loads(fleet.run("status", KEY, "--json").stdout)["queues"][KEY]
    assert (queue["ready"], queue["running"]) == (50, 1)
    assert proj.app.control.purge() >= 45
