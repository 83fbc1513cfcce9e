"""Retrying or purging all dead letters, while more arrive or Redis fails."""

import re
from contextlib import closing

import httpx
import pytest

from tests.faults.scenes import numbered, wait_until_empty
from tests.support import free_port
from tests.support.proxy import Proxy
from workers import Worker

DEAD = "{q}:wq1:dead"
COUNT = 1000

both_actions = pytest.mark.parametrize("action", ["retry", "purge"])


@pytest.fixture
def park(queue):
    queue.consumer()(lambda message, lease: lease.reject("no good"))

    def park(count):
        ids = queue.enqueue_many(numbered(count))
        with Worker(queue):
            wait_until_empty(queue)
        return ids

    return park


@pytest.fixture
def clear_all(fleet, server, db, park):
    """Run `dead ACTION q --all`, and call `meanwhile` once it has cleared its first letters."""

    def clear_all(action, meanwhile):
        park(COUNT)
        to_do = [meanwhile]

        def between_steps(reply):
            if to_do and db.zcard(DEAD) < COUNT:
                to_do.pop()()
            return reply

        with closing(Proxy(server.port, between_steps)) as proxy:
            return fleet.run("dead", action, "q", "--all", redis_url=proxy.url)

    return clear_all


@both_actions
def test_letters_parked_after_the_order_stay(db, park, clear_all, action):
    later = set()

    def another_operator_clears_the_rest_and_more_arrive():
        db.delete(DEAD, f"{DEAD}:fields", f"{DEAD}:notes")
        park(50)
        later.update(db.zrange(DEAD, 0, -1))

    done = clear_all(action, another_operator_clears_the_rest_and_more_arrive)

    assert done.returncode == 0, done.stderr
    assert len(later) >= 50
    assert set(db.zrange(DEAD, 0, -1)) == later


@both_actions
def test_an_order_that_stops_partway_says_how_far_it_got(db, clear_all, action):
    done = clear_all(action, lambda: db.execute_command("ACL SETUSER default -@scripting"))

    cleared = COUNT - db.zcard(DEAD)
    assert 0 < cleared < COUNT
    assert done.returncode != 0
    assert re.search(rf"\b{cleared}\b", done.stderr)
    assert "Traceback" not in done.stderr


@both_actions
def test_the_console_clears_only_what_it_counted(fleet, db, park, action):
    park(3)
    port = free_port()
    fleet.start("web", env={"PORT": port}, web_password="pw").wait_for_log("the console is at")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}/api", trust_env=False, timeout=30) as http:
        http.auth = "me", "pw"
        search = http.post("/search", json={"queue": "q", "kind": "dead"}).json()
        shown = http.get("/results", params=search | {"advance": True}).json()
        later = park(2)

        order = search | {"action": action, "start": 0, "stop": shown["total"]}
        replies = [http.post("/order/found", json=order).json() for _ in range(2)]

    assert [reply.get("done", 0) for reply in replies] == [shown["total"], 0] == [3, 0]
    assert {each.decode() for each in db.zrange(DEAD, 0, -1)} == set(later)
