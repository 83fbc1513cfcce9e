"""Celery's tasks in `messages` and `dead`, which have neither its app nor its serializers."""

import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from supervisor.reports.lists import Filter
from supervisor.reports.lookup import messages_in
from supervisor.reports.search import Search
from tests.support import wait_until
from workers import ConfigurationError
from workers.broker.inspect.admin import Admin
from workers.redis.address import parse_address

KEY = "celery:celery"


class Telltale:
    """Makes a folder in the process that unpickles it."""

    def __reduce__(self):
        return os.mkdir, ("unpickled",)

    def __repr__(self):
        return "<telltale>"


def test_tasks_go_by_their_own_ids_wherever_they_wait(proj, fleet, command, client):
    later = proj.send("add", 4, 5, countdown=3600)
    running = proj.send("held")
    proj.start(visibility_timeout="5s")
    fleet.wait_for("held")
    pickled = proj.send("add", Telltale(), serializer="pickle")
    unwanted, last = proj.send("add", 1, 2), proj.app.send_task("total", (), {"numbers": [3]})

    rows = {row["celery"]["id"]: row for row in command("messages", "list", KEY, "--json").json}
    assert rows.keys() == {each.id for each in (later, running, pickled, unwanted, last)}
    assert (rows[running.id]["state"], rows[last.id]["task"]) == ("running", "total")
    assert rows[last.id]["celery"]["kwargs"] == "{'numbers': [3]}"
    assert "<telltale>" in command("messages", "show", KEY, pickled.id).out

    assert command("messages", "park", KEY, pickled.id).status == 0
    assert pickled.id in command("dead", "list", KEY, "--match", "telltale").out
    with pytest.raises(ConfigurationError, match="it has been parked"):
        command("messages", "show", KEY, pickled.id)
    assert command("messages", "run", KEY, later.id).status == 0
    assert command("messages", "cancel", KEY, unwanted.id).status == 0
    assert f"on_end call (cancelled) for {unwanted.id}" in command("messages", "list", KEY).out
    assert command("messages", "cancel", KEY, running.id, "--force").status == 0

    assert (later.get(30), last.get(30)) == (9, 3)
    wait_until(lambda: (unwanted.state, running.state) == ("REVOKED", "REVOKED"))
    assert [each.numbers for each in fleet.records("add")] == [[4, 5]]
    assert not os.path.exists("unpickled") and not client.exists("celery")


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, 150), min_size=1, max_size=5))
def test_a_scan_meets_each_lasting_task_once_while_a_list_moves(client, redis_url, taken):
    def envelopes(numbers):
        return [json.dumps({"headers": {"task": "add", "id": f"t{each}"}}) for each in numbers]

    client.flushall()
    client.set(f"{{{KEY}}}:wq1:celery:lists", '["celery"]')
    client.lpush("celery", *envelopes(range(600)))
    messages = messages_in(Admin(parse_address(redis_url), KEY, "workqueue"))
    search = Search(messages, Filter())
    while not search.is_complete:
        search.advance()
        if search.total and taken:
            client.ltrim("celery", 0, -taken.pop() - 1)
    lasting = client.llen("celery")

    assert len(search.selection(0, search.total)) == search.total
    outcomes = [outcome for _, outcome in search.act("delete", 0, search.total)]
    assert (outcomes.count("done"), client.llen("celery")) == (lasting, 0)
