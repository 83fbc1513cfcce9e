"""Work that shares a round trip, and work that is done while Redis is busy."""

import asyncio
import itertools
import sys
import time
from collections import defaultdict
from contextlib import closing

import pytest

from tests.support import wait_until
from tests.support.proxy import Proxy
from workers import (
    Queue,
    ReplyLostError,
    TaskQueue,
    Worker,
    WorkqueueError,
    current_lease,
    enqueue_all,
)
from workers.broker.inspect.admin import FindWrongType
from workers.broker.keys import keys_of
from workers.engine.dispatch.round_trips import RoundTrips
from workers.engine.source.batching import MOST_AHEAD
from workers.redis.address import parse_address
from workers.redis.connection import Connection, unless_refused
from workers.redis.pipelining import InFlight, Request
from workers.redis.transport import Transport


@pytest.fixture
def connection(redis_url):
    return Connection(parse_address(redis_url), "test")


@pytest.fixture
def traffic(monkeypatch):
    """On each connection, the names of the commands in each request, and None for each reading."""
    seen, send, receive = defaultdict(list), Transport.send, Transport.receive

    def record_send(self, commands):
        seen[self].append([command[0] for command in commands])
        send(self, commands)

    def record_receive(self, *limits):
        seen[self].append(None)
        return receive(self, *limits)

    monkeypatch.setattr(Transport, "send", record_send)
    monkeypatch.setattr(Transport, "receive", record_receive)
    return seen


def asking(command, answers):
    answers += unless_refused((yield Request([command])))


def test_the_caller_works_between_the_request_and_its_reply(connection, client):
    answers = []
    waiting = InFlight(connection, asking(("BLPOP", "list", 0), answers))
    wait_until(lambda: client.info("clients")["blocked_clients"] == 1)
    client.rpush("list", "from meanwhile")
    waiting.finish()

    assert answers == [[b"list", b"from meanwhile"]]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_each_request_gets_its_own_replies_whenever_it_asks(connection, order):
    answers = []
    requests = [InFlight(connection, asking(("INCR", "count"), answers)) for _ in order]
    requests[order[0]].finish()
    assert connection.call(("INCR", "count")) == 4
    for number in order:
        requests[number].finish()

    assert answers == [number + 1 for number in order]


def test_a_refusal_is_raised_only_after_the_others_have_their_replies(connection):
    answers = []
    exchanges = [asking(("NO-SUCH-COMMAND",), answers), asking(("ECHO", "claimed"), answers)]

    with pytest.raises(WorkqueueError):
        InFlight(connection, *exchanges).finish()

    assert answers == [b"claimed"]


def test_a_script_is_loaded_and_sent_again_while_another_request_is_in_flight(connection, client):
    client.script_flush()
    answers = []
    first = InFlight(connection, asking(FindWrongType().on(keys_of("q")), answers))
    second = InFlight(connection, asking(("INCR", "count"), answers))
    first.finish()
    second.finish()

    assert answers == [None, 1]


def test_a_lost_connection_fails_all_that_is_in_flight_and_nothing_later(connection, client):
    own_id = connection.call(("CLIENT", "ID"))
    requests = [InFlight(connection, asking(("BLPOP", "list", 0), [])) for _ in range(2)]
    client.client_kill_filter(_id=own_id)

    for request in requests:
        with pytest.raises(ReplyLostError):
            request.finish()
    assert connection.call(("INCR", "count")) == 1


def test_a_backlog_is_claimed_while_the_last_settlements_are_still_in_flight(queue, work, traffic):
    queue.consumer()(lambda number: None)
    queue.enqueue_many(range(20_000))

    work(queue)
    wait_until(lambda: queue.length() == 0)

    events = max(traffic.values(), key=len)
    unanswered = itertools.accumulate(1 if event else -1 for event in events)
    sent = {(event[0], count) for event, count in zip(events, unanswered, strict=True) if event}
    # With a third in flight, Redis would hold back the claim's reply until it had settled.
    # Settlements begin with their figures. A poll, or the closing of a tally, is a script.
    overlapping = {each for each in sent if each[1] > 1} - {("EVALSHA", 2)}
    assert overlapping == {("XREADGROUP", 2), ("HSET", 2)}


def test_replies_lost_in_the_middle_of_a_backlog_lose_and_repeat_nothing(start_redis, caplog):
    server, count, seen = start_redis(), 20_000, []
    direct = Queue("q", int, url=server.url)
    direct.enqueue_many(range(count))

    with closing(Proxy(server.port)) as proxy:
        queue = Queue("q", int, url=proxy.url)

        @queue.consumer()
        def handle(number):
            seen.append(number)
            if number % 5000 == 2500:
                proxy.lose_reply()

        with Worker(queue):
            wait_until(lambda: direct.length() == 0)

    assert sorted(seen) == list(range(count))
    assert "not available" in caplog.text or "no reply" in caplog.text
    assert "lease lost" not in caplog.text


def test_a_settlement_that_is_refused_lets_no_batch_pass_another(queue, work, client, caplog):
    count, seen, taken_key = 20_000, [], keys_of(queue.key).prefix + "failing"

    @queue.consumer(backoff="1h")
    def handle(number):
        seen.append(number)
        if number == count // 2:
            client.set(taken_key, "of the wrong type")
            raise ValueError

    queue.enqueue_many(range(count))
    work(queue)
    wait_until(lambda: "refuses to put" in caplog.text)
    client.delete(taken_key)
    wait_until(lambda: len(seen) >= count)

    assert seen == list(range(count))


def test_no_more_than_one_buffer_has_run_and_is_not_acknowledged(queue, work, client):
    """This is what a SIGKILL would repeat."""
    count, started, unacknowledged = 30_000, itertools.count(1), []

    @queue.consumer()
    def handle(message):
        if (number := next(started)) % 997 == 0:
            unacknowledged.append(number - (count - client.xlen(queue.key)))

    queue.enqueue_many(range(count))
    work(queue)
    wait_until(lambda: queue.length() == 0)

    assert 1 < max(unacknowledged) <= MOST_AHEAD + 1


@pytest.mark.parametrize("concurrency", [1, 800])
def test_a_worker_never_holds_as_many_as_upstash_refuses(queue, work, client, concurrency):
    held = []

    @queue.consumer(concurrency=concurrency)
    async def handle(number):
        if number % 97 == 0:
            held.append(client.xpending(queue.key, "workqueue")["pending"])

    queue.enqueue_many(range(30_000))
    work(queue)
    wait_until(lambda: queue.length() == 0)

    assert 1 < max(held) < 1000


def test_one_bad_follow_up_in_a_batch_fails_only_its_own_message(work, client, dead_letters):
    source, good, bad = Queue("jobs", int), Queue("good", int), Queue("bad", int)
    client.set("bad", "not a stream")

    @source.consumer(max_attempts=1)
    def handle(number, lease):
        lease.enqueue_on_ack(good, number)
        if number == 400:
            lease.enqueue_on_ack(bad, number)

    source.enqueue_many(range(500))
    work(source)
    wait_until(lambda: source.length() == 0)

    followed = sorted(int(fields[b"data"]) for _, fields in client.xrange("good"))
    assert followed == [*range(400), *range(401, 500)]
    assert [letter.data for letter in dead_letters()] == [b"400"]


def test_each_message_of_a_mixed_batch_ends_with_what_is_its_own(work, client):
    tasks, after = TaskQueue("tasks"), Queue("after", bytes)

    @tasks.task(name="kept", keep_result="1m")
    def kept(number: int) -> str:
        return f"{number}" * (2000 if number % 50 == 0 else 1)

    @tasks.task(name="followed")
    def followed(number: int) -> None:
        lease = current_lease()
        if number % 3 == 0 and lease.delivery == 1:
            return lease.retry_after(0)
        return lease.enqueue_on_ack(after, b"\xff%d" % number)

    options = itertools.cycle([{}, {"delay": "1ms"}, {"dedup": None}, {"partition": "a"}, {}])
    calls = [
        (kept if number % 2 else followed).using(**each).prepare(number // 2)
        for number, chosen in zip(range(600), options, strict=False)
        for each in [{"dedup": str(number)} if "dedup" in chosen else chosen]
    ]
    ids = enqueue_all(calls)
    work(tasks)
    wait_until(lambda: client.xlen("after") == 300 and tasks.length() == 0)

    assert [kept.handle(id).result(10) for id in ids[1::2]] == list(map(kept, range(300)))
    assert {fields[b"data"] for _, fields in client.xrange("after")} == {
        b"\xff%d" % number for number in range(300)
    }
    assert not client.exists(*(f"{{tasks}}:wq1:{name}" for name in ("dedup", "moved", "retries")))


def test_async_handlers_that_never_wait_leave_the_loop_time_for_other_work(queue, work):
    seen, turns = [], []

    @queue.consumer()
    async def handle(number):
        seen.append(number)
        if number == 3000:
            asyncio.get_running_loop().call_soon(lambda: turns.append(len(seen)))
            time.sleep(0.002)

    queue.enqueue_many(range(4000))
    work(queue)
    wait_until(lambda: len(seen) == 4000)

    assert (seen, turns) == (list(range(4000)), [3001])


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs Python 3.12 for eager tasks")
def test_an_app_may_install_the_eager_task_factory(queue, work):
    seen = []

    @queue.consumer()
    async def handle(number):
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        seen.append(number)
        if number % 700 == 0:
            await asyncio.sleep(0)

    queue.enqueue_many(range(5000))
    work(queue)

    wait_until(lambda: seen == list(range(5000)))


def test_a_claim_does_not_overtake_what_is_being_given_back(queue, work):
    seen = []

    @queue.consumer()
    def handle(number):
        seen.append(number)
        time.sleep(0.004 if 2000 <= number < 2100 else 0)  # so the buffer outwaits its patience

    queue.enqueue_many(range(4000))
    work(queue)
    wait_until(lambda: len(seen) == 4000)

    assert seen == list(range(4000))


def test_a_refusal_late_in_an_ack_repeats_no_follow_up(queue, work, client, dead_letters):
    after = Queue("after", int)
    queue.consumer(max_attempts=1)(lambda number, lease: lease.enqueue_on_ack(after, number))
    client.set("{jobs}:wq1:steps", "of the wrong type")
    queue.enqueue(1)

    work(queue)
    wait_until(lambda: client.exists("{jobs}:wq1:dead"))

    assert client.xlen("after") == 0


def test_an_error_beside_a_claim_in_flight_is_not_taken_for_an_outage(queue, monkeypatch, caplog):
    """A worker that went on would renew, for ever, the leases whose acks it had been reading."""

    def break_down(trips):
        trips._connection.close()  # as any error in the middle of a read does
        raise MemoryError

    monkeypatch.setattr(RoundTrips, "_let_lanes_run", break_down)
    queue.consumer()(lambda number: None)
    queue.enqueue_many(range(20_000))

    with Worker(queue):
        wait_until(lambda: "its dispatcher failed" in caplog.text or not queue.length())

    assert "its dispatcher failed" in caplog.text
