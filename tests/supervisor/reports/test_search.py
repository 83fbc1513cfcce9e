"""Searches and orders, while the lists change under them."""

from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from supervisor.reports.lists import Filter, Letters, Messages
from supervisor.reports.progress import carry_out
from supervisor.reports.search import Search
from tests.compat import dump
from tests.compat.releases import FIRST_RELEASE
from tests.support.letters import dead_ids
from tests.support.waiting import PATIENCE
from workers import Join, Queue, Worker

LATER = datetime(2100, 1, 1, tzinfo=UTC)


@pytest.fixture
def orders(redis_url):
    return Queue("orders", bytes)


def searched(lister, **wanted):
    search = Search(lister, Filter(**wanted))
    while not search.is_complete:
        search.advance()
    return search


def order(search, action):
    return carry_out(search.act(action, 0, search.total), "done")


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([{}, {"at": LATER}, {"partition": "eu"}]), st.booleans(), st.randoms())
def test_a_scan_meets_each_lasting_message_once(
    client, orders, orders_admin, options, is_named, random
):
    client.flushall()
    ids = orders.enqueue_many([b""] * 450, **options)
    wanted = Filter(partition=options.get("partition") if is_named else None)
    search, removed = Search(Messages(orders_admin), wanted), set()
    while not search.is_complete:
        search.advance()
        last_found = search.selection(search.total - 1, search.total)
        removed |= (some := {*last_found, *random.sample(ids, 20)})
        list(orders_admin.act_on_messages("delete", dict.fromkeys(some)))

    found = search.selection(0, search.total)
    assert len(found) == search.total
    assert set(ids) - removed <= found.keys()


@pytest.mark.parametrize("options", [{}, {"delay": "1h"}, {"partition": "eu"}])
def test_an_order_reaches_no_later_arrival(orders, orders_admin, options, wait_until):
    orders.enqueue_many([b"early"] * 300, **options)
    search = Search(Messages(orders_admin), Filter())
    search.advance()
    began = orders_admin.stats().at
    wait_until(lambda: orders_admin.stats().at > began + 0.002)
    later = orders.enqueue_many([b"late"] * 3, **options)
    while not search.is_complete:
        search.advance()

    assert order(search, "delete") == {"done": 300}
    assert order(search, "delete") == {"gone": 300}
    assert searched(Messages(orders_admin)).selection(0, 9).keys() == set(later)


@pytest.mark.parametrize(
    ("lister", "options", "again", "action"),
    [
        (Messages, {"backoff": "1h"}, "run", "delete"),
        (Letters, {"max_attempts": 1}, "retry", "purge"),
    ],
)
def test_an_order_spares_what_has_failed_in_another_way(
    orders, orders_admin, wait_until, lister, options, again, action
):
    errors = [KeyError, ValueError, ValueError]

    @orders.consumer(**options)
    def fail(payload):
        raise errors.pop()

    anew, _ = orders.enqueue_many([b"", b""])

    def wait_for_failures(count):
        wait_until(lambda: sum(orders_admin.stats().totals.values()) == count)

    with Worker(orders):
        wait_for_failures(2)
        shown = searched(lister(orders_admin))
        list(lister(orders_admin).act(again, {anew: None}))
        wait_for_failures(3)

    assert order(shown, action) == {"done": 1, "changed": 1}
    assert list(searched(lister(orders_admin)).selection(0, 9)) == [anew]


def test_an_order_reaches_what_keeps_failing_in_the_same_way(
    orders, orders_admin, wait_until, work, go, monkeypatch
):
    """The head is in the middle of an attempt, and must still be parked first."""
    attempts, messages = [], Messages(orders_admin)
    act = orders_admin.act_on_messages

    @orders.consumer(backoff="1h", ordered=True)
    def fail(payload):
        attempts.append(payload)
        if len(attempts) == 3:
            go.wait(PATIENCE)
        raise ValueError

    def act_and_let_it_fail(action, selection):
        yield from act(action, selection)
        go.set()

    ids = orders.enqueue_many([b"head", b"next"], partition="eu")
    work(orders)
    wait_until(lambda: orders_admin.stats().failing)
    shown = searched(messages)
    wait_until(lambda: list(act("run", {ids[0]: None})) and len(attempts) == 3)
    orders_admin.set_paused(True)
    monkeypatch.setattr("supervisor.reports.lists._PATIENCE", PATIENCE)
    monkeypatch.setattr(orders_admin, "act_on_messages", act_and_let_it_fail)

    assert order(shown, "park") == {"done": 2}
    assert dead_ids(orders_admin) == ids[::-1]


def test_a_successor_is_not_run_beside_the_message_that_it_waits_for(incident_shop, orders_admin):
    fleet, orders = incident_shop(), Queue("orders", dict)
    orders.enqueue({"customer": "ada", "does": "hold"}, debounce="ada")
    fleet.start()
    fleet.wait_for("start")
    orders.enqueue({"customer": "ada"}, debounce="ada")

    assert order(searched(Messages(orders_admin)), "run") == {"running": 1, "successor": 1}
    assert orders_admin.stats().delayed == 1


@pytest.mark.parametrize("options", [{}, {"delay": "1h"}, {"partition": "eu"}])
def test_a_step_reads_little_of_large_messages_and_still_finds_their_ends(
    orders, orders_admin, options
):
    *_, last = orders.enqueue_many([b"x" * 300_000 + b"%d." % n for n in range(20)], **options)
    search = Search(Messages(orders_admin), Filter(match="x19."))

    search.advance()

    assert 0 < search.examined <= 8
    assert list(searched(Messages(orders_admin), match="x19.").selection(0, 9)) == [last]


def test_text_is_found_in_any_case_where_json_has_escaped_it(orders, orders_admin):
    orders.enqueue(rb'{"name": "Zo\u00eb \"\u00c9mile\" \ud83d\ude00", "half": "\ud83d"}')

    for text in "zoë", "ZOË", '"émile" \N{GRINNING FACE}', r"zo\u00eb":
        assert searched(Messages(orders_admin), match=text).total == 1, text


def test_the_first_release_s_failures_get_a_cause_from_their_text(client, orders_admin):
    dump.restore(client, dump.read(FIRST_RELEASE)["keys"])

    letters = [each["cause"] for each in searched(Letters(orders_admin)).causes.commonest()]
    failing = [
        each["cause"]
        for each in searched(Messages(orders_admin), state="failing").causes.commonest()
    ]

    assert letters[1:] == ["ValueError in app.handle", "no such café"]
    assert failing == ["ValueError in app.handle"]


def test_deleting_a_join_s_last_member_enqueues_its_callback(orders, orders_admin):
    Join(
        [orders.prepare(b"member")],
        then=orders.prepare(b"then"),
        otherwise=orders.prepare(b"otherwise"),
    ).enqueue()

    assert order(searched(Messages(orders_admin)), "delete") == {"done": 1}
    assert searched(Messages(orders_admin), match="otherwise").total == 1
