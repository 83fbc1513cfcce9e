"""Messages that have ended and are kept, in `messages show` and `messages list`."""

import time

import pytest

from tests.support import wait_until
from tests.support.tasks import double, leftovers, status
from workers import ConfigurationError, TaskQueue, Worker
from workers.testing import drain

INDEX = "{jobs}:wq1:results:succeeded"


def test_one_that_has_succeeded_is_shown_with_its_result_and_times(declare, command):
    tasks = declare()

    @tasks.task(name="report")
    def report(text: str) -> dict:
        time.sleep(0.05)
        return {"pages": 2**60 + 1}

    handle = report.using(id="report-{7}", partition="eu").enqueue("x" * 1000)
    drain(tasks)

    shown = command("messages", "show", "jobs", handle.id, "--json").json
    assert (shown["state"], shown["result"]) == ("succeeded", {"pages": 2**60 + 1})
    assert (shown["task"], shown["partition"], len(shown["data"])) == ("report", "eu", 256)
    assert shown["queued_at"] <= shown["ended_at"] - 0.045
    assert shown["started_at"] <= shown["ended_at"] - 0.045
    assert shown["kept_until"] == pytest.approx(shown["ended_at"] + 3600, abs=5)
    assert "of which 256 are kept" in command("messages", "show", "jobs", handle.id).out
    assert "its state is succeeded" in command("messages", "list", "jobs", "--match", handle.id).out
    assert "its state is succeeded" in command("messages", "cancel", "jobs", handle.id).err


def test_one_that_was_cancelled_while_it_ran_is_shown_with_its_start(declare, command):
    tasks = declare()

    @tasks.task(name="report")
    def report() -> None:
        time.sleep(0.05)
        handle.cancel()

    handle = report.enqueue()
    drain(tasks)

    shown = command("messages", "show", "jobs", handle.id, "--json").json
    assert shown["state"] == "cancelled"
    assert shown["started_at"] <= shown["ended_at"] - 0.045


def test_no_half_of_a_character_is_kept_and_no_count_is_made_up(declare, command):
    tasks = declare()
    echo = tasks.task(name="echo")(lambda text: None)
    handles = [echo.enqueue("a" * letters + "😀" * 100) for letters in range(4)]
    drain(tasks)

    for handle in handles:
        shown = command("messages", "show", "jobs", handle.id, "--json").json
        assert shown["data"].endswith("😀")
        assert 252 < len(shown["data"].encode()) <= 256
        assert (shown["deliveries"], shown["crashes"]) == (None, None)


def test_each_state_is_listed_newest_first_under_the_filters(declare, listed):
    tasks = declare()
    twice, greet = tasks.task(double), tasks.task(name="greet")(lambda name: f"hello {name[::-1]}")
    doubled = [twice.enqueue(number).id for number in range(250)]
    drain(tasks)
    ada = greet.using(partition="eu").enqueue("ada@example.com")
    dropped, late = twice.enqueue(1), twice.using(expires="1ms").enqueue(2)
    dropped.cancel()
    time.sleep(0.01)
    drain(tasks)

    def kept(state, *filters):
        return listed("messages", "jobs", "--state", state, *filters)

    assert kept("succeeded") == [ada.id, *reversed(doubled)]
    assert (kept("cancelled"), kept("expired")) == ([dropped.id], [late.id])
    for filters in "--task greet", "--partition eu", "--match ADA@", "--match elpmaxe":
        assert kept("succeeded", *filters.split()) == [ada.id]
    assert kept("succeeded", "--match", doubled[-1]) == [doubled[-1]]
    assert kept("cancelled", "--match", ada.id) == []


def test_a_queue_that_keeps_nothing_has_no_index(declare, client, command):
    tasks = declare(keep_result=None)
    handle = tasks.task(double).enqueue(1)
    drain(tasks)

    assert leftovers(client) == []
    with pytest.raises(ConfigurationError, match="Only keep_result keeps"):
        command("messages", "show", "jobs", handle.id)


def test_the_index_is_bounded_sheds_what_has_lapsed_and_lasts_for_the_longest(
    declare, client, listed
):
    tasks = declare()
    brief = tasks.task(name="brief", keep_result="1ms")(double)
    lasting = tasks.task(name="lasting")(double)
    client.zadd(INDEX, {"lapsed": 1, "lapsed too": 2})
    kept = lasting.enqueue(1)
    drain(tasks)
    assert client.zrange(INDEX, 0, -1) == [kept.id.encode()]

    gone = brief.enqueue(1)
    drain(tasks)
    wait_until(lambda: status(gone) is None)
    assert listed("messages", "jobs", "--state", "succeeded") == [kept.id]
    assert 3_000_000 < client.pttl(INDEX) <= 3_600_000

    client.eval("for n = 1, 100050 do redis.call('ZADD', KEYS[1], n, n) end", 1, INDEX)
    lasting.enqueue(2)
    drain(tasks)
    assert 99_990 < client.zcard(INDEX) <= 100_000


def test_an_index_that_redis_refuses_holds_up_no_ending(declare, client):
    tasks = declare()
    client.set(INDEX, "another program's")
    handle = tasks.task(double).enqueue(21)

    with Worker(tasks):
        assert handle.result(30) == 42


def test_what_an_earlier_release_kept_is_found_by_its_id(client, command, listed):
    client.set("{jobs}:wq1:result:1-1", '["succeeded","double",1,false]\n42', ex=60)

    shown = command("messages", "show", "jobs", "1-1", "--json").json

    assert (shown["result"], shown["failures"], shown["ended_at"]) == (42, 1, None)
    assert listed("messages", "jobs", "--state", "succeeded", "--match", "1-1") == ["1-1"]


def test_they_are_listed_on_a_cluster(cluster, listed):
    url = f"redis+cluster://127.0.0.1:{cluster.masters[0].port}"
    tasks = TaskQueue("jobs", url=url, keep_result="1h")
    handle = tasks.task(double).using(id="a}{b").enqueue(1)
    with Worker(tasks):
        handle.result(30)

    assert listed("messages", "jobs", "--state", "succeeded", url=url) == [handle.id]
