"""Users' text in a key's name, on hosts that hash a key by its last braces."""

import re

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from workers import Queue
from workers.broker.keys import keys_of
from workers.broker.producer import Producer
from workers.features.schedules.scripts import AdoptRule, ReadSchedule
from workers.jobs.store import JobStore
from workers.redis.address import parse_address
from workers.testing import drain

TEXTS = st.lists(st.text("{}%7BDa:", min_size=1, max_size=5), min_size=1, max_size=6, unique=True)


def last_tags(client):
    return {re.fullmatch(rb".*\{(.*)\}.*", key)[1] for key in client.keys("{*")}


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(TEXTS)
@example(["{a}", "%7Ba%7D", "{%7B", "{{"])
def test_each_text_has_its_own_key_in_the_queues_slot(redis_url, client, texts):
    client.flushall()
    address = parse_address(redis_url)
    producer = Producer(address, keys_of("q"))
    jobs = JobStore(address, "{q}:pending", "{q}:processing", "workqueue")
    for since, text in enumerate(texts, start=1):
        producer.run(AdoptRule(name=text, rule="rule", since=since, keep=60_000, definition={}))
        jobs.submit(text, (b"data", b"{}"), 60, None)

    assert last_tags(client) == {b"q"}
    for since, text in enumerate(texts, start=1):
        assert producer.run(ReadSchedule(name=text, rule="rule"))[2] == since
        assert jobs.recorded(text).id == text


def test_a_dedup_key_with_braces_outlives_its_message_in_the_queues_slot(client):
    queue = Queue("q", int)
    queue.consumer()(lambda message: None)
    first = queue.enqueue(1, dedup="{a}", dedup_for="1h")
    drain(queue)

    assert queue.enqueue(2, dedup="{a}", dedup_for="1h") == first
    assert last_tags(client) == {b"q"}


def test_keys_that_were_stored_unescaped_still_count(redis_url, client):
    client.set("{q}:wq1:dedup:{a}", "1-1")
    client.hset("{q}:wq1:schedule:{a}", mapping={"rule": "rule", "since": 5, "tick": 7})
    producer = Producer(parse_address(redis_url), keys_of("q"))

    assert Queue("q", int).enqueue(1, dedup="{a}") == "1-1"
    assert tuple(producer.run(ReadSchedule(name="{a}", rule="rule"))[1:3]) == (7, 5)
