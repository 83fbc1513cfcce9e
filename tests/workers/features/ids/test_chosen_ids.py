"""The caller chooses a message's id."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.tasks import broken, double, leftovers, status
from workers import ConfigurationError, InvalidMessageError, Join, Queue, current_lease, enqueue_all
from workers.testing import drain

ODD = ["charge-7", "1-1", "{a}:*b?", "é " * 100, "--all", "end-1-1"]


@pytest.mark.parametrize("options", [{}, {"delay": "1h"}, {"partition": "p"}, {"priority": 3}])
def test_it_is_stored_once_and_goes_by_that_id(redis_url, client, options):
    jobs, seen = Queue("jobs", int), []
    jobs.consumer()(lambda number, lease: seen.append((number, lease.id)))

    ids = [jobs.enqueue(number, id=chosen, **options) for number in (1, 2) for chosen in ODD]
    drain(skip_delays=True)

    assert (ids, seen, leftovers(client)) == (ODD * 2, [(1, chosen) for chosen in ODD], [])


def test_of_many_producers_one_wins(redis_url):
    jobs = Queue("jobs", int)

    with ThreadPoolExecutor(8) as threads:
        ids = set(threads.map(lambda number: jobs.enqueue(number, id=str(number % 5)), range(200)))

    assert (len(ids), jobs.length()) == (5, 5)


def test_it_is_taken_while_kept_or_parked_and_free_after_any_other_ending(declare):
    tasks = declare(max_attempts=1)
    kept, parked = tasks.task(double), tasks.task(keep_result=None)(broken)
    forgotten = tasks.task(name="forgotten", keep_result=None)(double)
    calls = [
        kept.using(id="kept").prepare(1),
        parked.using(id="parked").prepare(),
        forgotten.using(id="forgotten").prepare(1),
    ]
    enqueue_all(calls)
    drain(raise_errors=False)

    assert enqueue_all(calls) == ["kept", "parked", "forgotten"]

    assert tasks.length() == 1
    assert kept.using(id="kept").enqueue(50).result(0) == 2
    assert status(forgotten.handle("forgotten")) == "pending"


def test_another_tasks_id_is_refused_while_that_is_live_kept_or_parked(declare):
    tasks = declare(max_attempts=1)
    other = tasks.task(name="other")(double)
    tasks.task(double).using(id="kept").enqueue(1), tasks.task(broken).using(id="parked").enqueue()

    for _ in "before", "after":
        for chosen in "kept", "parked":
            with pytest.raises(InvalidMessageError, match="another task"):
                other.using(id=chosen).enqueue(1)
        drain(raise_errors=False)


def test_handles_cancel_and_the_commands_take_it(declare, command, ask):
    tasks = declare()
    task = tasks.task(double)
    for chosen in "a", "b":
        task.using(id=chosen).enqueue(1)

    assert tasks.cancel("a")
    assert command("messages", "park", "jobs", "b").status == 0
    assert command("dead", "retry", "jobs", "b").status == 0
    call = json.dumps({"task": "double", "args": {"number": 4}})
    for _ in range(2):
        ask("enqueue", "jobs", call, "--id", "c")
    assert tasks.length() == 2
    drain()

    assert [status(task.handle(each)) for each in "abc"] == ["cancelled", *["succeeded"] * 2]


def test_those_that_are_due_together_keep_the_order_of_their_enqueue(redis_url):
    jobs, seen = Queue("jobs", int), []
    jobs.consumer(ordered=True)(lambda number: seen.append(number))
    at = datetime.now(UTC) + timedelta(hours=1)
    for number in range(300):
        jobs.enqueue(number, id=f"event-{number}", at=at, partition="p")

    drain(skip_delays=True)

    assert seen == [*range(300)]


@pytest.mark.parametrize("chosen", ["", "x" * 201, "a\nb", "\udc80", 7, b"a"])
def test_a_bad_one_is_refused(redis_url, chosen):
    with pytest.raises(ValueError, match="1 to 200 printable"):
        Queue("jobs", int).enqueue(1, id=chosen)


def test_it_is_refused_where_it_would_silently_drop_a_message(declare):
    tasks = declare()
    call = tasks.task(double).using(id="one").prepare(1)

    @tasks.task
    def again():
        current_lease().enqueue_on_ack(again.using(id="again").prepare())

    with pytest.raises(ConfigurationError, match="id="):
        Join([call], then=again.prepare())
    with pytest.raises(ConfigurationError, match="id="):
        tasks.schedule("nightly", call, every="1h")
    with pytest.raises(TypeError, match="id="):
        Queue("other", int).enqueue_many([1, 2], id="one")
    again.using(id="again").enqueue()
    with pytest.raises(ValueError, match="its own message"):
        drain()
