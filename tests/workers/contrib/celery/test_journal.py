"""What is noted in Redis of each run."""

import math
from types import SimpleNamespace

from tests.support.wire import GROUP
from workers import RedisUnavailableError
from workers.contrib.celery.journal import Journal
from workers.redis.address import parse_address
from workers.redis.connection import Connection


def run_of(entry):
    message, options = SimpleNamespace(entry=entry), SimpleNamespace(consumer_group=GROUP)
    return SimpleNamespace(queue="celery:celery", message=message, options=options)


def test_an_ending_is_noted_though_the_mark_that_carried_it_was_not_sent(redis_url, monkeypatch):
    monkeypatch.setattr("workers.contrib.celery.journal._BETWEEN_CONFIRMATIONS", math.inf)
    journal, first, second = Journal(parse_address(redis_url), None), run_of(b"1-0"), run_of(b"2-0")
    journal.requeued(first)
    journal.ended(first, "done")
    send = Connection.send

    def fail_once(*_):
        monkeypatch.setattr(Connection, "send", send)
        raise RedisUnavailableError

    monkeypatch.setattr(Connection, "send", fail_once)
    journal.started(second)

    assert [journal.past_of(each).stage for each in (first, second)] == ["done", "started"]
    journal.close()
