"""What a batch leaves behind when Redis refuses only part of it."""

import re
from contextlib import contextmanager
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.figures import admin_of
from tests.support.servers import connect
from tests.support.waiting import PATIENCE
from workers import ConfigurationError, Queue, ReplyLostError, WorkqueueError, enqueue_all
from workers.features.partitions.admin import flatten
from workers.redis.transport import Refusal, Transport
from workers.testing import drain

TOTAL = 450
REFUSALS = [
    "NOSCRIPT No matching script. Please use EVAL.",
    "LOADING Redis is loading the dataset in memory",
    "OOM command not allowed when used memory > 'maxmemory'.",
    "READONLY You can't write against a read only replica.",
    "MOVED 1 127.0.0.1:1",
    "ASK 1 127.0.0.1:1",
    "TRYAGAIN Multiple keys request during rehashing of slot",
    "BUSY Redis is busy running a script.",
]
WAYS = {
    "enqueue_many": lambda queue, **options: queue.enqueue_many(range(TOTAL), **options),
    "enqueue_all": lambda queue, **options: enqueue_all(
        queue.prepare(number, **options) for number in range(TOTAL)
    ),
}


@contextmanager
def replacing(place, answer):
    """The write at this place gets its reply from `answer(send)`. All others reach Redis."""
    send, receive, writes, replies = Transport.send, Transport.receive, [], {}

    def ask(transport, command):
        send(transport, [command])
        return receive(transport, 1)[0]

    def one_by_one(transport, commands):
        own = replies[transport] = []
        for command in commands:
            pass_on = partial(ask, transport, command)
            is_write = command[0] in ("EVALSHA", "XADD")
            writes.extend([command] * is_write)
            own.append(answer(pass_on) if is_write and len(writes) == place + 1 else pass_on())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Transport, "send", one_by_one)
        patch.setattr(Transport, "receive", lambda transport, *_: replies.pop(transport))
        yield
    assert len(writes) > place


def refusing(place, text):
    return replacing(place, lambda _: Refusal(text))


def handled(queue):
    seen = []
    queue.consumer(ordered=True)(lambda number: seen.append(number))
    drain(queue, skip_delays=True, timeout=PATIENCE)
    return seen


@pytest.fixture
def stored(redis_url, client):
    """Gives what waits in `q`, in the order of its arrival. To run it all would take far longer."""

    def stored():
        flatten(admin_of(redis_url, "q"))
        return [int(fields[b"data"]) for _, fields in client.xrange("q")]

    return stored


def loaded(**options):
    """A queue whose script Redis already has, so that a test alone decides what is refused."""
    Queue("other", int).enqueue(0, **options)
    return Queue("q", int)


@pytest.mark.parametrize("way", WAYS)
def test_a_script_that_another_client_loads_midway_keeps_the_order(client, way):
    queue = Queue("q", int)
    client.script_flush()

    def then_load(send):
        reply = send()
        assert reply.code == "NOSCRIPT"
        Queue("other", int).enqueue(0, partition="a")
        return reply

    with replacing(0, then_load):
        ids = WAYS[way](queue, partition="a")

    assert (len(set(ids)), handled(queue)) == (TOTAL, list(range(TOTAL)))


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("text", REFUSALS, ids=lambda text: text.split()[0])
def test_a_partition_gets_the_first_messages_and_the_caller_their_number(stored, text, place):
    queue, told = loaded(partition="a"), TOTAL

    with refusing(place, text):
        try:
            WAYS["enqueue_all"](queue, partition="a")
        except WorkqueueError as error:
            told = int(error.__notes__[0].split()[0])

    assert stored() == list(range(told))
    assert (told == TOTAL) == (not text.startswith(("OOM", "MOVED", "BUSY")))


def test_the_last_message_of_a_debounce_key_is_the_one_that_stays(redis_url):
    queue = loaded(debounce="k")

    with refusing(0, REFUSALS[0]):
        WAYS["enqueue_all"](queue, debounce="k")

    assert handled(queue) == [TOTAL - 1]


@pytest.mark.parametrize("way", WAYS)
def test_the_caller_is_told_which_plain_messages_were_stored(client, way):
    with refusing(7, REFUSALS[1]), pytest.raises(WorkqueueError) as raised:
        WAYS[way](Queue("q", int))

    assert [int(fields[b"data"]) for _, fields in client.xrange("q")] == [*range(7), *range(8, 450)]
    assert re.fullmatch(r"449 .* positions 0 to 6, 8 to 449\.", raised.value.__notes__[0])


def test_a_lost_reply_ends_the_batch_and_what_came_before_is_counted(stored):
    queue = loaded(partition="a")

    def lose(send):
        send()
        raise TimeoutError

    with replacing(1, lose), pytest.raises(ReplyLostError) as raised:
        WAYS["enqueue_many"](queue, partition="a")

    assert raised.value.__notes__[0].startswith("200 of 450 ")
    assert stored() == list(range(400))


def test_a_refusal_within_a_script_stops_it_there(client):
    queue, other = Queue("q", int), Queue("other", int)
    client.hset("{q}:wq1:dedup:k", "not", "a string")
    first, last = (queue.prepare(number, partition="a") for number in (0, 2))

    with pytest.raises(ConfigurationError, match="WRONGTYPE") as raised:
        enqueue_all([first, queue.prepare(1, partition="a", dedup="k"), last, other.prepare(3)])

    assert raised.value.__notes__[0].endswith("positions 0, 3.")
    assert (handled(queue), other.length()) == ([0], 1)


def test_no_command_is_too_long_for_a_host_or_for_other_clients(redis_url, monkeypatch):
    queue, sent, send = loaded(partition="a"), [], Transport.send

    def record(transport, commands):
        sent.extend(commands)
        send(transport, commands)

    monkeypatch.setattr(Transport, "send", record)
    Queue("large", str).enqueue_many(["x" * 100_000] * 30, partition="a")
    monkeypatch.setattr("workers.telemetry.propagation.inject", lambda: (b"name", b"value") * 20)
    queue.enqueue_many(range(TOTAL), partition="a")

    assert max(map(len, sent)) < 4000
    assert max(sum(len(each) for each in command[3:]) for command in sent) < 1_200_000
    assert (queue.length(), Queue("large", str).length()) == (TOTAL, 30)


_KEY = st.sampled_from("ab")
_OPTIONS = st.sampled_from(["dedup", "debounce"]).flatmap(
    lambda kind: st.fixed_dictionaries(
        {}, optional={kind: _KEY, "partition": _KEY, "priority": st.just(1), "delay": st.just("1h")}
    )
)


@settings(max_examples=60)
@given(mix=st.lists(_OPTIONS, max_size=12))
def test_a_batch_stores_what_single_calls_would(shared_redis_url, mix):
    def outcome(enqueue):
        with connect(shared_redis_url) as client:
            client.flushall()
            queue = Queue("q", int, url=shared_redis_url)
            ids = enqueue([queue.prepare(number, **each) for number, each in enumerate(mix)])
            places = [
                [entry for entry, _ in client.xrange("q")],
                client.zrange("{q}:wq1:backlog", 0, -1),
                sorted(client.zrange("{q}:wq1:delayed", 0, -1)),
            ]
            numbers = [[ids.index(each.decode()) for each in place] for place in places]
            return list(map(ids.index, ids)), numbers, client.zrange("{q}:wq1:turns", 0, -1)

    assert outcome(enqueue_all) == outcome(lambda batch: [each.enqueue() for each in batch])
