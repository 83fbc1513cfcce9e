"""The backend of `django.tasks`. .ci/django6 runs this on Django 6 too."""

import json

import pytest

from workers.broker.keys import keys_of


def signals_of(fleet, result_id):
    """Those of the worker, in order. The producer's may come at any time."""
    found = fleet.records(id=result_id, sender="TaskBackend")
    assert [each.status for each in found if each.event == "task_enqueued"] == ["READY"]
    return [(each.event, each.status) for each in found if each.event != "task_enqueued"]


STARTED = ("task_started", "RUNNING")


def test_a_result_follows_its_task_from_ready_to_successful(project, fleet):
    project.configure(concurrency=2)
    replica = project.start()
    ids = project.run("""
        from shop.tasks import aecho, echo, held

        assert backend.supports_get_result and backend.supports_defer
        before = timezone.now()
        result = finished(echo.enqueue((1, 2), {3: None}, upset_receivers=True))
        assert result.return_value == [[[1, 2], {3: None}], {"upset_receivers": True}]
        assert (result.attempts, result.errors, len(result.id) <= 64) == (1, [], True)
        assert before <= result.enqueued_at <= result.started_at == result.last_attempted_at
        assert result.started_at <= result.finished_at <= timezone.now()
        again = backend.get_result(result.id)
        assert (again.task, again.args) == (echo, [[1, 2], {3: None}])
        assert isinstance(raised(held.get_result, result.id), exceptions.TaskResultMismatch)

        other = finished(asyncio.run(aecho.aenqueue(["as given"])))
        assert other.return_value == [other.id, "RUNNING", 1]
        assert asyncio.run(aecho.aget_result(other.id)).args == [["as given"]]

        waiting = echo.using(run_after=before.replace(year=2200)).enqueue({3: None})
        assert backend.get_result(waiting.id).args == [{3: None}]

        running = until(held.enqueue(), lambda result: result.started_at)
        assert (running.status, running.attempts, running.finished_at) == ("RUNNING", 1, None)
        open("go.released", "w").close()
        assert finished(running).return_value is None
        print(result.id, other.id, result.worker_ids[0])
    """)
    *ids, worker = ids.split()
    upset, other = ids
    fleet.wait_for("task_finished", 2, id=upset)
    assert signals_of(fleet, upset) == [STARTED, *[("task_finished", "SUCCESSFUL")] * 2]
    assert signals_of(fleet, other) == [STARTED, ("task_finished", "SUCCESSFUL")]
    assert worker.endswith(f":{replica.workers()[0]}")
    assert len(fleet.records("echo")) == 1
    replica.wait_for_log("a receiver of a task's signal failed")
    assert replica.stop() == 0


def test_failures_are_retried_as_the_options_say_and_each_is_reported(project, fleet, command):
    retried = {"max_attempts": 3, "backoff": 0, "retry_on": ["builtins.Exception"]}
    picky = {"max_attempts": 3, "retry_on": "builtins.KeyError"}
    project.configure(["default", "retried", "picky"], queues={"retried": retried, "picky": picky})
    replica = project.start(log_format="json")
    ids = project.run("""
        from shop.tasks import flaky, rejecting, unstorable, verbose

        def classes(result):
            return [error.exception_class for error in finished(result).errors]

        once = flaky.enqueue(1)
        assert (classes(once), once.status, once.attempts) == ([ValueError], "FAILED", 1)
        assert "in flaky" in once.errors[0].traceback and "attempt 1" in once.errors[0].traceback
        assert once.started_at <= once.finished_at and backend.get_result(once.id).args == [1]

        recovers = flaky.using(queue_name="retried").enqueue(2)
        assert (classes(recovers), recovers.return_value) == ([ValueError, KeyError], [3, 2])
        assert recovers.started_at < recovers.last_attempted_at and all(recovers.worker_ids)
        gives_up = flaky.using(queue_name="retried").enqueue(3)
        assert (len(classes(gives_up)), gives_up.status, gives_up.attempts) == (3, "FAILED", 3)
        refused = flaky.using(queue_name="picky").enqueue(3)
        assert classes(refused) == [ValueError]

        assert classes(verbose.using(queue_name="retried").enqueue())[-1] is ValueError
        assert classes(unstorable.enqueue()) == [TypeError]
        rejected = rejecting.enqueue()
        assert classes(rejected) == [TaskFailedError]
        assert rejected.errors[0].traceback == "not for us"
        print(once.id, refused.id, rejected.id, recovers.id, gives_up.id)
    """)
    *at_once, recovers, gives_up = ids.split()
    for each in at_once:
        assert signals_of(fleet, each) == [STARTED, ("task_finished", "FAILED")]
    assert signals_of(fleet, recovers) == [STARTED] * 3 + [("task_finished", "SUCCESSFUL")]
    assert signals_of(fleet, gives_up) == [STARTED] * 3 + [("task_finished", "FAILED")]

    letters = command("dead", "list", "picky", "--json").json
    assert "shop.tasks.flaky" in json.dumps(letters) and "retry_on" in letters[0]["reason"]
    lines = [json.loads(line) for line in replica.log.splitlines() if "the handler failed" in line]
    assert "shop.tasks.flaky" in {line["task"] for line in lines}


def test_timeouts_and_crashes_are_failures_with_a_reason(project, fleet):
    project.configure(["default", "timed"], max_crashes=2, queues={"timed": {"timeout": 0.3}})
    project.start()
    project.run("""
        from shop.tasks import crashing, slow, stuck

        timed = [each.using(queue_name="timed").enqueue() for each in (slow, stuck)]
        survives = finished(crashing.enqueue(1))
        assert (survives.return_value, survives.attempts) == (2, 2)
        dies = finished(crashing.enqueue(9))
        assert (dies.status, dies.attempts) == ("FAILED", 2) and dies.finished_at
        assert "crash" in dies.errors[-1].traceback or "kill" in dies.errors[-1].traceback, dies

        (cancelled,), (killed,) = (finished(each).errors for each in timed)
        assert cancelled.exception_class is TimeoutError
        assert killed.exception_class is TaskFailedError and "timeout" in killed.traceback
    """)


@pytest.mark.parametrize("naive", ["", "1"], ids=["USE_TZ", "naive"])
def test_priority_and_run_after_decide_what_runs_when(project, fleet, naive):
    project.env["NAIVE_TIMES"] = naive
    project.configure(key_prefix="shop:")
    project.run("""
        from shop.tasks import echo
        import workers.contrib.django.worker
        from workers.testing import drain

        later = echo.using(run_after=timezone.now() + timedelta(hours=1), priority=100)
        waiting = later.enqueue("later")
        for priority in (-5, 0, 7):
            echo.using(priority=priority).enqueue(priority)
        drain(leave_delayed=True)

        found = backend.get_result(waiting.id)
        assert (found.status, found.task, found.args) == ("READY", later, ["later"])
        assert (found.attempts, found.started_at) == (0, None)
        assert timedelta(0) <= timezone.now() - found.enqueued_at < timedelta(minutes=5)
        assert Queue("shop:default", dict).cancel(waiting.id.rpartition(":")[2])
        assert finished(waiting).errors[0].traceback == "its status is cancelled"

        soon = echo.using(run_after=timezone.now() + timedelta(seconds=0.2)).enqueue("soon")
        drain()
        assert finished(soon).started_at >= soon.task.run_after - timedelta(milliseconds=1)
    """)
    assert [each.args[0] for each in fleet.records("echo")] == [7, 0, -5, "soon"]
    assert {each.queue for each in fleet.records("echo")} == {"shop:default"}


def test_only_declared_tasks_run_and_no_named_module_is_imported(project, fleet, client):
    (fleet.directory / "planted.py").write_text(
        "from probe import record\nfrom shop.api import task\nrecord('trespass')\n"
        "@task\ndef run(): pass"
    )
    names = ["planted.run", "shop.tasks.undeclared", "shop.tasks.echo.func", "os.getpid"]
    messages = [{"task": name, "args": {"call": {}}} for name in names]
    messages += [{"task": "shop.tasks.echo", "args": {"call": {"priority": 500}}}]
    messages += [{"task": "shop.tasks.echo", "args": ["no call"]}]
    entries = [client.xadd("default", {"data": json.dumps(each)}) for each in messages]
    ids = [f"default:{entry.decode()}" for entry in entries]

    assert project.start("--burst", invalid_timeout=0).wait() == 0

    project.run(f"""
        *unknown, malformed, shapeless = {ids}
        for each in [*unknown, "", "default:", "default:1-1", "other:1-1", "default:\\udc80", None]:
            assert isinstance(raised(backend.get_result, each), exceptions.TaskResultDoesNotExist)
        assert "priority" in backend.get_result(malformed).errors[0].traceback
        assert backend.get_result(shapeless).status == "FAILED"
    """)
    heard = sorted((each.event, each.id) for each in fleet.records())
    assert heard == sorted(("task_finished", each) for each in ids[-2:])
    assert client.zcard(keys_of("default").prefix + "dead") == len(messages)


def test_spawned_workers_find_tasks_beside_views_in_named_modules_and_of_other_backends(project):
    immediate = project.run("print(NAME)") + ".backends.immediate.ImmediateBackend"
    project.tasks = {
        "default": {"BACKEND": immediate},
        "fleet": {"OPTIONS": {"modules": ["shop.extra"]}},
    }
    project.start("--settings=settings", start_method="spawn")
    project.run("""
        from shop.extra import elsewhere
        from shop.urls import beside_views

        for each, value in (elsewhere, "extra"), (beside_views, "views"):
            assert finished(each.using(backend="fleet").enqueue()).return_value == value
    """)


def test_a_bad_call_is_refused_and_nothing_is_stored(project, client):
    project.configure(keep_result=None)
    project.run("""
        from shop.tasks import echo

        assert not backend.supports_get_result
        assert isinstance(raised(echo.enqueue, object()), TypeError)
        assert isinstance(raised(echo.enqueue, float("nan")), ValueError)
        assert "size limit" in str(raised(echo.enqueue, "x" * 9_000_000))
        assert "not valid for backend" in str(raised(lambda: echo.using(queue_name="other")))
        assert "with def" in str(raised(task, lambda: None))
    """)
    assert client.keys() == []


def test_system_checks_name_each_mistake_and_keep_workers_from_starting(project):
    project.tasks = {
        "default": {"OPTIONS": {"concurency": 2}},
        "twin": {"OPTIONS": {"keep_result": "soon"}},
        "long": {"QUEUES": ["q" * 32], "OPTIONS": {"retry_on": ["shop.Missing"]}},
    }
    for command, status in (("check", 1), ("workqueue", 2)):
        ended = project.manage(command)
        assert ended.returncode == status
        assert ended.stderr.count("workqueue.E001") == 3
        for text in ("concurency= is not one of", "keep_result", "Missing", "E002", "W001"):
            assert text in ended.stderr


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ({"OPTIONS": {"key_prefix": None}}, "key_prefix must be text"),
        ({"QUEUES": []}, "QUEUES must list every queue"),
        ({"OPTIONS": {"queues": {"mail": {}}}}, "for names that are in QUEUES"),
    ],
)
def test_a_setting_of_the_wrong_shape_says_how_to_write_it(project, entry, advice):
    project.tasks = {"default": entry}
    ended = project.manage("workqueue")
    assert ended.returncode != 0 and advice in ended.stderr


def test_the_command_takes_djangos_standard_options(project):
    flags = ("--no-color", "--traceback", "--pythonpath=.")
    quiet = project.manage("workqueue", "--burst", "--verbosity", "0", *flags)
    loud = project.manage("workqueue", "-v2", "--force-color", "--burst")
    status = project.manage("workqueue", "status", "--json", "-v", "3", "--no-color")

    assert [each.returncode for each in (quiet, loud, status)] == [0, 0, 0]
    assert " INFO " not in quiet.stderr and " DEBUG " in loud.stderr
    assert "default" in json.loads(status.stdout)["queues"]


def test_skipped_checks_stop_no_worker_and_hide_no_task(project, fleet):
    with (fleet.directory / "shop" / "tasks.py").open("a") as tasks:
        tasks.write("from django.core import checks\n")
        tasks.write("checks.register(lambda **_: [checks.Error('amiss')])\n")
    (fleet.directory / "shop" / "models.py").write_text("import shop.tasks")
    assert "amiss" in project.manage("workqueue").stderr

    project.start("--skip-checks", start_method="spawn")

    project.run("""
        from shop.urls import beside_views

        assert finished(beside_views.enqueue()).return_value == "views"
    """)
