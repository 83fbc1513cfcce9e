"""Reading a payload into Lua is slow, so scripts that need none read none, and others few."""

from contextlib import contextmanager, suppress

import pytest

from tests.faults.scenes import GROUP, admin
from tests.support import wait_until
from workers import InvalidMessageError, Join, Queue, Worker, enqueue_all
from workers.broker.leases import LeaseStore
from workers.declarations.options import FleetSettings
from workers.redis.address import parse_address
from workers.redis.connection import Connection
from workers.redis.pipelining import run

LARGE = "x" * 600_000


@contextmanager
def watching(db):
    """Yields a list that then has the payload reads of each script, as the commands' words."""
    scripts = []
    with db.monitor() as monitor:
        yield scripts
        db.echo("the end")
        while (words := monitor.next_command()["command"].split(maxsplit=2))[0] != "ECHO":
            if words[0] == "EVALSHA":
                scripts.append([])
            elif words[0] == "XRANGE" or (words[0] == "HGET" and words[1].endswith(":fields")):
                scripts[-1].append(words)


def sweep(server, db):
    db.delete("{q}:wq1:swept")
    options = FleetSettings().for_queue("q")
    store = LeaseStore(Connection(parse_address(server.url), "test"), "q", options, "wq:test")
    run(store.connection, store.sweeping(0))


@pytest.fixture
def waiting(queue, server):
    """Ordered heads that wait for a retry, and unread entries, with records of every kind."""
    queue.consumer(ordered=True)(lambda message, lease: lease.retry_after("1h"))
    queue.enqueue("head", partition="a", dedup="a")
    queue.enqueue("head", partition="b", debounce="b")
    with Worker(queue):
        wait_until(lambda: admin(server.url).stats().delayed == 2)
    queue.enqueue("unread", dedup="c")
    Join([queue.prepare("member")], then=queue.prepare("then")).enqueue()


def snapshot(db):
    pending = db.xpending_range("q", GROUP, "-", "+", 10)
    rows = [(row["message_id"], row["consumer"], row["times_delivered"]) for row in pending]
    last = db.xinfo_groups("q")[0]["last-delivered-id"]
    return rows, last, sorted(set(db.keys()) - {b"{q}:wq1:swept"})


@pytest.mark.usefixtures("waiting")
def test_a_sweep_reads_no_payload_and_changes_nothing_that_is_there(server, db):
    before = snapshot(db)

    with watching(db) as scripts:
        sweep(server, db)

    assert scripts and not any(scripts)
    assert snapshot(db) == before


@pytest.mark.usefixtures("waiting")
def test_it_still_finds_what_was_deleted(server, db):
    db.xtrim("q", maxlen=0, approximate=False)

    sweep(server, db)
    sweep(server, db)

    left = {key.decode().removeprefix("{q}:wq1:") for key in db.keys("*")}
    assert not left & {"places", "dedup", "debounce", "moved", "joins"}
    assert not db.xpending("q", GROUP)["pending"]


@pytest.mark.parametrize("options", [{}, {"partition": "a", "priority": 3}, {"delay": "1h"}])
def test_a_large_debounced_message_is_replaced_unread(queue, server, db, options):
    queue.enqueue(LARGE, debounce="row", **options)

    with watching(db) as scripts:
        newer = queue.enqueue("small", debounce="row")

    assert scripts and not any(scripts)
    assert queue.cancel(newer)
    assert set(db.keys()) <= {b"q"}


def test_duplicates_of_large_messages_read_only_the_first_few(queue, db):
    db.xgroup_create("q", GROUP, mkstream=True)
    originals = [queue.enqueue(LARGE, dedup=str(number)) for number in range(6)]

    with watching(db) as scripts:
        ids = enqueue_all(queue.prepare("again", dedup=str(number)) for number in range(6))

    assert ids == originals
    assert max(map(len, scripts)) == 2


def test_a_join_of_large_members_is_cancelled_in_short_steps(queue, db):
    join = Join([queue.prepare(LARGE) for _ in range(6)], then=queue.prepare("then")).enqueue()

    with watching(db) as scripts:
        assert join.cancel()

    assert (queue.length(), join.state().status) == (0, "cancelled")
    assert max(sum(words[0] == "XRANGE" for words in script) for script in scripts) <= 3


@pytest.mark.parametrize(
    ("message", "options", "most"),
    [("", {}, 40_000), ("", {"debounce": "row"}, 4000), ("x" * 6_000_000, {}, 2)],
    ids=["plain", "with options", "large"],
)
def test_one_ack_takes_only_so_many_follow_ups(queue, server, message, options, most):
    follow_up, taken = Queue("mail", str, url=server.url).prepare(message, **options), []

    @queue.consumer()
    def handle(message, lease):
        with suppress(InvalidMessageError):
            for _ in range(most + 1):
                taken.append(lease.enqueue_on_ack(follow_up))

    queue.enqueue("parent")
    with Worker(queue):
        wait_until(lambda: not queue.length())

    assert len(taken) == most


def test_one_ack_reaches_only_so_many_queues(queue, server):
    taken = []

    @queue.consumer()
    def handle(message, lease):
        with suppress(InvalidMessageError):
            for number in range(1001):
                taken.append(lease.enqueue_on_ack(Queue(f"to-{number}", str, url=server.url), ""))

    queue.enqueue("parent")
    with Worker(queue):
        wait_until(lambda: not queue.length())

    assert len(taken) == 1000
