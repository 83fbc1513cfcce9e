"""The move from Celery's worker, and back."""

import re

import pytest

from tests.support import wait_until


def test_both_kinds_of_worker_share_a_queue(proj, fleet):
    proj.write('task("slow", lambda n: record("slow", n=n) or time.sleep(0.05))')
    theirs = proj.start_celerys_own("-P", "solo", "-l", "info")
    theirs.wait_for_log("ready.")
    proj.start_and_wait()

    for number in range(40):
        proj.send("slow", number)

    runs = fleet.wait_for("slow", 40)
    assert sorted(each.n for each in runs) == [*range(40)]
    assert len({each.replica for each in runs}) == 2


def test_what_a_killed_celery_worker_had_taken_runs(proj, fleet, client):
    proj.write(broker_transport_options={"visibility_timeout": 2})
    theirs = proj.start_celerys_own("-P", "threads", "-c", "1", "-l", "info")
    theirs.wait_for_log("ready.")
    proj.send("add", 1, countdown=2)
    wait_until(lambda: client.hlen("unacked"))
    theirs.kill()

    proj.start()

    assert [each.numbers for each in fleet.wait_for("add")] == [[1]]
    assert client.hlen("unacked") == 0


def test_hand_back_returns_all_that_waits_as_it_was(proj, fleet, client):
    proj.write(task_annotations={"total": {"rate_limit": "1/h"}})
    for number in range(120):
        proj.send("add", number, countdown=3600, priority=9 * (number % 2))
    for number in range(4):
        proj.send("total", [number])
    proj.send("unknown")
    lists = ["celery", "celery\x06\x169"]
    sent = [client.lrange(each, 0, -1) for each in lists]
    replica = proj.start()
    wait_until(lambda: not client.exists(*lists))
    fleet.wait_for("total")
    assert "still has workers" in proj.run("--hand-back").stderr
    replica.stop()

    handed = proj.run("--hand-back")

    del sent[0][4]  # the one that has run
    assert (handed.returncode, "124 returned" in handed.stdout) == (0, True)
    assert [sorted(client.lrange(each, 0, -1)) for each in lists] == list(map(sorted, sent))
    assert client.lrange(lists[1], 0, -1) == sent[1]
    assert client.xlen("celery:celery") == 0


_WRONG_BEFORE_SETUP = """
    from celery.bootsteps import Step
    app.steps["worker"].add(type("Own", (Step,), {}))
    app.conf.broker_url = "memory://"
"""
_WRONG_AFTER_SETUP = """
    from kombu.common import Broadcast
    app.conf.task_queues = [Broadcast("all")]
"""


@pytest.mark.parametrize(
    ("source", "flags", "causes"),
    [
        (
            _WRONG_BEFORE_SETUP,
            ["-P", "gevent", "-B", "--autoscale", "4,1"],
            ["not Redis", "bootstep Own", "-P threads", "celery beat", "fixed -c"],
        ),
        (_WRONG_AFTER_SETUP, [], ["broadcast"]),
    ],
    ids=["before setup", "after setup"],
)
def test_what_would_be_wrong_is_refused(proj, source, flags, causes):
    proj.write(source)

    checked, started = proj.run("--check", *flags), proj.run(*flags)

    assert (checked.returncode, started.returncode) == (1, 2), checked.stderr
    for cause in causes:
        assert re.search(f"(?m)^wrong: .*{cause}", checked.stdout)
        assert cause in started.stderr


def test_what_differs_is_named_and_does_not_stop_it(proj):
    assert proj.run("--check").stdout.startswith("Nothing")
    proj.write(worker_prefetch_multiplier=1, task_annotations={"add": {"rate_limit": "1/s"}})

    checked, ran = proj.run("--check", "-O", "fair"), proj.run("-c", "1", "--burst", "-O", "fair")

    assert (checked.returncode, ran.returncode) == (0, 0)
    for name in "worker_prefetch_multiplier", "rate_limit of add", "-O":
        assert name in checked.stdout
        assert name in ran.stderr


def test_a_missing_app_is_explained(fleet):
    assert "-A proj" in fleet.run("celery").stderr
    assert "no module 'nowhere'" in fleet.run("celery", "-A", "nowhere").stderr
