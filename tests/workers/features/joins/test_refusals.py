"""Redis refuses, or is lost, partway through a join."""

import pytest

from tests.support import stays, wait_until
from tests.support.proxy import Proxy
from tests.support.tasks import leftovers
from tests.workers.features.joins.scenes import Scene, before_script, ends_clean
from workers import (
    JoinState,
    Queue,
    RedisFullError,
    RedisUnavailableError,
    ReplyLostError,
    WorkqueueError,
    current_lease,
)
from workers.testing import drain

ALL_OF_500 = [("then", 500, 0, list(range(0, 5000, 10)))]


@pytest.fixture
def server(start_redis):
    return start_redis()


@pytest.fixture
def fill(server):
    return lambda: server.client().config_set("maxmemory", 1)


def test_a_join_that_fills_redis_is_removed_at_once(server, fill, go, monkeypatch):
    before_script(monkeypatch, "StoreJoin", 2, fill)
    with pytest.raises(RedisFullError, match="will not run"):
        Scene(go, url=server.url).join(*range(500)).enqueue()
    assert server.client().keys() == []


def test_a_join_that_is_stored_whole_completes_on_a_full_redis(server, fill, go, work, monkeypatch):
    scene, client = Scene(go, url=server.url), server.client()
    before_script(monkeypatch, "StartJoin", 1, fill)
    scene.join(*range(500)).enqueue()
    assert client.xlen("jobs") == 200

    work(scene.tasks)

    ends_clean(client)
    assert scene.calls == ALL_OF_500


@pytest.mark.parametrize("key", ["pages", "merges", "{jobs}:wq1:joins"])
def test_a_key_of_the_wrong_type_refuses_the_whole_join(redis_url, go, client, key):
    client.set(key, "text")
    join = Scene(go, callbacks="merges").join(*range(300), Queue("pages", int).prepare(1))
    with pytest.raises(WorkqueueError, match=r"(?s)holds a string.*will not run"):
        join.enqueue()
    assert client.keys() == [key.encode()]


def test_a_join_whose_first_member_cannot_start_yet_is_not_said_to_be_lost(
    scene, client, work, monkeypatch
):
    pages = Queue("pages", int)
    pages.consumer(poll_interval="50ms")(lambda page: None)
    before_script(monkeypatch, "StoreJoin", 2, lambda: client.set("pages", "text"))
    scene.join(pages.prepare(1), *range(300)).enqueue()

    client.delete("pages")
    work(pages), work(scene.tasks)

    assert wait_until(lambda: scene.calls)[0][:3] == ("then", 301, 0)


@pytest.mark.parametrize("lose", ["expiry", "eviction"])
def test_a_join_that_loses_its_first_part_is_never_completed(scene, client, monkeypatch, lose):
    pattern = {"expiry": "*:join:*", "eviction": "*:staged"}[lose]
    before_script(monkeypatch, "StoreJoin", 2, lambda: client.delete(*client.keys(pattern)))
    with pytest.raises(RedisUnavailableError, match="will not run"):
        scene.join(*range(300)).enqueue()
    assert not client.exists("jobs")


def test_a_lost_reply_to_the_last_write_says_that_the_join_may_run(server, go):
    proxy = Proxy(server.port)
    try:
        join = Scene(go, url=proxy.url).join(1)
        join.enqueue()
        proxy.lose_reply()
        with pytest.raises(ReplyLostError, match="may run"):
            join.enqueue()
    finally:
        proxy.close()
    assert server.client().xlen("jobs") == 2


def test_the_last_member_is_not_acked_while_the_callback_cannot_be_stored(
    redis_url, go, client, work
):
    scene = Scene(go, callbacks="merges", max_attempts=None, backoff="20ms")
    handle = scene.join(1, 2).enqueue()
    client.set("merges", "text")
    work(scene.tasks)
    wait_until(lambda: scene.started.count(2) > 1)
    assert handle.state() == JoinState(2, 1, 0, "open")

    client.delete("merges")
    work(scene.callbacks)

    wait_until(lambda: scene.calls)
    ends_clean(client, "merges")
    assert scene.calls == [("then", 2, 0, [10, 20])]


def test_the_sweep_does_not_lose_a_callback_that_cannot_be_stored_yet(redis_url, go, client, work):
    scene = Scene(go, callbacks="merges")
    handle = scene.join(1, 2, 3).enqueue()
    client.set("merges", "text")
    client.xtrim("jobs", 0, approximate=False)
    work(scene.tasks)
    wait_until(lambda: handle.state().failed >= 2)
    stays(lambda: handle.state().status == "open", 0.1)

    client.delete("merges")
    work(scene.callbacks)

    assert wait_until(lambda: scene.calls) == [("otherwise", 0, 3, [None] * 3)]


def test_an_ack_whose_join_is_refused_stores_none_of_it(scene, client, admin):
    @scene.tasks.task
    def split() -> None:
        current_lease().enqueue_on_ack(scene.join(1, Queue("pages", int).prepare(2)))

    client.set("pages", "text")
    handle = split.enqueue()
    drain(scene.tasks, raise_errors=False)

    assert "pages holds a string" in handle.state().error
    assert scene.started == [key for key in leftovers(client) if b"join" in key] == []
