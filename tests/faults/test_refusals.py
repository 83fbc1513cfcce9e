"""Redis refuses one write of several, for an ACL or for a key of the wrong type."""

import pytest

from tests.faults.scenes import consume, dead_letters, messages, wait_until_empty
from tests.support import stays, wait_until
from workers import Queue, Worker, WorkqueueError

OWN_KEYS = ("~q", "~{q}:*")


def spoil(db, key):
    """None of the keys tried here is meant to be a list."""
    db.rpush(key, "of another program")


def contents(db, pattern="*"):
    return {key: db.dump(key) for key in db.keys(pattern)}


def run_with_follow_ups(url):
    """Run "parent" and "other" to their ends, and return the runs."""
    queue, mail, runs = Queue("q", str, url=url), Queue("mail", str, url=url), []

    @queue.consumer(max_attempts=2, backoff="10ms")
    def handle(message, lease):
        runs.append(message)
        if message == "parent":
            lease.enqueue_on_ack(queue, "sibling")
            lease.enqueue_on_ack(mail, "now")
            lease.enqueue_on_ack(mail, "soon", delay="1s")
            lease.enqueue_on_ack(mail, "later", delay="7d", dedup="k")

    queue.enqueue_many(["parent", "other"])
    with Worker(queue):
        wait_until_empty(queue)
    return sorted(runs)


def assert_parent_failed(url, runs, naming):
    assert runs == ["other", "parent", "parent"]
    (letter,) = dead_letters(url)
    assert (letter.data, letter.failures) == (b"parent", 2)
    assert naming in letter.error


@pytest.mark.parametrize(
    "allowed",
    [(), ("~mail",), ("~{mail}:*",), ("~mail", "~{mail}:wq1:", "~{mail}:wq1:delayed*")],
    ids=["nothing", "the stream", "all but the stream", "all but dedup"],
)
def test_a_follow_up_that_the_acl_forbids_fails_its_message(server, db, allowed):
    db.execute_command("ACL", "SETUSER", "app", "on", ">secret", "+@all", *OWN_KEYS, *allowed)

    runs = run_with_follow_ups(server.url.replace("//", "//app:secret@"))

    assert db.keys("*mail*") == []
    assert_parent_failed(server.url, runs, naming="mail")


@pytest.mark.parametrize(
    "key",
    [
        "mail",
        *(f"{{mail}}:wq1:{each}" for each in ("delayed", "delayed:fields", "dedup", "dedup:k")),
    ],
)
def test_a_follow_up_to_a_key_of_the_wrong_type_fails_its_message(server, db, key):
    spoil(db, key)
    before = contents(db, "*mail*")

    runs = run_with_follow_ups(server.url)

    assert contents(db, "*mail*") == before
    assert_parent_failed(server.url, runs, naming=key)


def test_a_follow_up_to_a_stream_with_no_ids_left_fails_its_message(server, db):
    db.xadd("mail", {"data": "last"}, f"{2**64 - 1}-{2**64 - 1}")
    queue, mail, receipts = (Queue(key, str, url=server.url) for key in ("q", "mail", "receipts"))

    @queue.consumer(max_attempts=1)
    def handle(message, lease):
        lease.enqueue_on_ack(mail if message == "refused" else receipts, message)

    queue.enqueue_many(["before", "refused", "after"])
    with Worker(queue):
        wait_until_empty(queue)

    (letter,) = dead_letters(server.url)
    assert letter.data == b"refused"
    assert "exhausted" in letter.error
    assert (db.xlen("mail"), db.xlen("receipts")) == (1, 2)


@pytest.mark.parametrize("key", ["{mail}:wq1:workers", "{q}:wq1:moved", "{q}:wq1:notes"])
def test_no_other_key_can_part_an_ack_from_its_follow_ups(fleet, queue, db, key):
    consume(
        fleet,
        """
        lease.enqueue_on_ack(Queue("mail", str), "soon", delay="1s")
        lease.enqueue_on_ack(Queue("mail", str), "now")
        """,
        "backoff='50ms', visibility_timeout=1",
    )
    queue.enqueue("held")
    fleet.start()
    fleet.wait_for("start")
    spoil(db, key)
    fleet.release()
    fleet.wait_for("done")

    def lengths():
        return db.pipeline().xlen("q").xlen("mail").zcard("{mail}:wq1:delayed").execute()

    stays(lambda: lengths() in ([1, 0, 0], [0, 1, 1]), 0.4)
    db.delete(key)
    wait_until(lambda: lengths() == [0, 1, 1])


@pytest.mark.parametrize("name", ["dead", "dead:fields", "dead:notes"])
def test_a_message_that_cannot_be_parked_waits_and_others_go_on(server, queue, db, name):
    key, runs = f"{{q}}:wq1:{name}", []

    @queue.consumer(visibility_timeout="400ms", backoff="50ms")
    def handle(message, lease):
        runs.append(message)
        if message == "bad":
            lease.reject("no good")

    spoil(db, key)
    queue.enqueue_many(["bad", "good"])
    with Worker(queue):
        wait_until(lambda: runs.count("bad") >= 2 and queue.length() == 1)
        assert db.keys("{q}:wq1:dead*") == [key.encode()]
        db.delete(key)
        wait_until_empty(queue)

    assert runs.count("good") == 1
    assert [letter.data for letter in dead_letters(server.url)] == [b"bad"]


def test_a_wrong_type_at_the_totals_stops_nothing(fleet, server, queue, db):
    consume(
        fleet,
        "if message == 'bad': raise ValueError",
        "max_attempts=2, backoff='10ms', visibility_timeout='10m'",
    )
    spoil(db, "{q}:wq1:totals")
    queue.enqueue_many(["a", "bad", "b"])
    replica = fleet.start()

    wait_until_empty(queue)

    assert replica.stop() == 0
    assert messages(fleet.records("start")) == ["a", "b", "bad", "bad"]
    assert [letter.failures for letter in dead_letters(server.url)] == [2]
    assert "reconnecting" not in replica.log


def test_a_wrong_type_at_moved_never_doubles_a_delayed_message(fleet, queue, db):
    consume(fleet)
    replica = fleet.start()
    replica.wait_for_log("is ready")
    spoil(db, "{q}:wq1:moved")

    queue.enqueue("m", delay="50ms")

    stays(lambda: queue.length() <= 1, 1)
    db.delete("{q}:wq1:moved")
    fleet.wait_for("done")
    wait_until_empty(queue)
    assert len(fleet.records("start")) == 1


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("name", ["delayed", "delayed:fields", "dedup", "dedup:k"])
def test_a_refused_enqueue_stores_nothing(queue, db, name, alone):
    options = {"delay": "1h", "dedup": "k"}
    if alone:
        options = {option: value for option, value in options.items() if name.startswith(option)}
    spoil(db, f"{{q}}:wq1:{name}")
    before = contents(db)

    with pytest.raises(WorkqueueError):
        queue.enqueue("m", **options)

    assert contents(db) == before


@pytest.mark.parametrize("name", ["retries", "notes", "dedup"])
def test_a_cancel_that_raises_has_deleted_nothing(queue, db, name):
    message_id = queue.enqueue("m", dedup="k")
    db.delete(f"{{q}}:wq1:{name}")
    spoil(db, f"{{q}}:wq1:{name}")

    try:
        cancelled = queue.cancel(message_id)
    except WorkqueueError:
        cancelled = False

    assert queue.length() == (0 if cancelled else 1)


def test_a_letter_is_sent_back_or_stays_but_never_both(fleet, queue, db):
    queue.consumer()(lambda message, lease: lease.reject("no good"))
    queue.enqueue("m")
    with Worker(queue):
        wait_until_empty(queue)
    spoil(db, "{q}:wq1:moved")

    fleet.run("dead", "retry", "q", "--all")

    assert queue.length() + db.zcard("{q}:wq1:dead") == 1
