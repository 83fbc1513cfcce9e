"""A dead letter's partition, join, headers and steps."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.reports import contents
from workers import Join, Queue
from workers.broker.inspect.messages import Message
from workers.testing import drain


@pytest.mark.parametrize("size", [10, 100_000])
def test_they_are_shown_and_searched(redis_url, command, listed, size):
    jobs = Queue("jobs", str)

    @jobs.consumer(max_attempts=1)
    def ship(text, lease):
        if lease.partition:
            lease.step("reserve-stock", lambda: 1)
        raise ValueError

    member = jobs.prepare("x" * size, partition="Eu-West", headers={"tenant": 'Zoë "7"'})
    join = Join([member], then=jobs.prepare("then")).enqueue()
    other = jobs.enqueue("other")
    drain(jobs, raise_errors=False)

    (letter,) = command("dead", "list", "jobs", "--partition", "Eu-West", "--json").json
    assert (letter["headers"], letter["steps"]) == ({"tenant": 'Zoë "7"'}, ["reserve-stock"])
    assert (letter["join"]["id"], letter["join"]["role"]) == (join.id, "member")
    for text in "eu-west", 'tenant: zoë "7"', join.id, "reserve-st":
        assert listed("dead", "jobs", "--match", text) == [letter["id"]]
    shown = command("dead", "show", "jobs", letter["id"]).out
    assert all(text in shown for text in ("Eu-West", join.id, 'tenant: Zoë "7"', "reserve-stock"))
    assert "Eu-West" in command("dead", "list", "jobs").out

    assert "purged 0" in command("dead", "purge", "jobs", "--all", "--partition", "eu").out
    assert "retried 1" in command("dead", "retry", "jobs", "--all", "--partition", "Eu-West").out
    assert listed("dead", "jobs") == [other]


def test_a_list_does_not_read_large_letters_for_their_partitions(redis_url, command, admin):
    Queue("jobs", str).enqueue_many(["x" * 600_000] * 4, partition="eu")
    command("messages", "park", "jobs", "--all")

    step = admin.scan_dead(None, whole=False)

    assert ([each.partition for each in step.found], step.cursor) == (["eu"] * 4, None)


_VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["args", "id", ""]), inner),
    max_leaves=6,
)
_TEXTS = st.text() | st.builds(
    lambda value, cut: json.dumps(value)[:cut], _VALUES, st.integers(0, 60)
)
_NAMES = st.sampled_from(["envelope", "wq1.headers", "wq1.ended", "ended.data", "ended.id"])


@given(_TEXTS.map(str.encode) | st.binary(), st.dictionaries(_NAMES, _TEXTS))
def test_whatever_a_producer_wrote_can_be_shown(data, fields):
    message = Message("1-1", "ready", data, len(data), fields)

    assert json.dumps([contents.particulars(message), contents.gist(message)])
    assert contents.known_id(message) == "1-1" or "envelope" in fields
    assert contents.payload_text(message) in contents.searchable(message)
