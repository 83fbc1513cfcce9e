"""Messages that are checked now and enqueued later."""

import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider

from tests.support import stays, wait_until
from tests.support.tasks import broken, double, status, stored
from workers import (
    ConfigurationError,
    InvalidMessageError,
    Prepared,
    Queue,
    aenqueue_all,
    current_lease,
    enqueue_all,
)
from workers.testing import drain


def test_a_message_is_checked_when_it_is_prepared(client):
    mail = Queue("mail", int)

    assert isinstance(mail.prepare(1), Prepared)
    with pytest.raises(InvalidMessageError):
        mail.prepare("one")
    with pytest.raises(ValueError, match="soon"):
        mail.prepare(1, delay="soon")
    assert client.keys() == []


def test_a_prepared_message_is_immutable_and_reusable(declare):
    tasks, numbers, headers = declare(), [1], {"tenant": "7"}

    @tasks.task
    def echo(numbers: list[int]) -> tuple[list[int], str]:
        return numbers, current_lease().headers["tenant"]

    prepared = echo.using(headers=headers).prepare(numbers)
    numbers.append(2)
    headers["tenant"] = "8"
    ids = {prepared.enqueue(), prepared.enqueue(), asyncio.run(prepared.aenqueue())}
    drain(tasks)

    assert [echo.handle(each).result(0) for each in ids] == [([1], "7")] * 3
    with pytest.raises((AttributeError, TypeError)):
        prepared.delay = 1


def test_the_due_time_and_the_trace_are_taken_at_each_enqueue(client):
    mail, tracer = Queue("mail", int), TracerProvider().get_tracer("shop")
    with tracer.start_as_current_span("preparing"):
        now, later = mail.prepare(1), mail.prepare(2, delay="1h")

    def millis():
        seconds, micros = client.time()
        return seconds * 1000 + micros // 1000

    prepared_at = millis()
    wait_until(lambda: millis() > prepared_at + 10)
    assert client.zscore("{mail}:wq1:delayed", later.enqueue()) > prepared_at + 3_600_010

    now.enqueue()
    with tracer.start_as_current_span("sending") as span:
        now.enqueue()
        enqueue_all([now])
    plain, *traced = (fields.get(b"traceparent") for _, fields in client.xrange("mail"))
    assert plain is None
    assert [int(each.split(b"-")[1], 16) for each in traced] == [span.context.trace_id] * 2


def test_using_can_be_chained_and_changes_no_other_handle(declare, client):
    task = declare().task(double)
    later = task.using(delay="1h")
    once = later.using(dedup="k")

    ids = [each.enqueue(1).id for each in (once, once, later, later.using(delay=0), task)]

    assert ids[0] == ids[1]
    assert (len(set(ids)), client.xlen("jobs"), client.zcard("{jobs}:wq1:delayed")) == (4, 2, 2)
    with pytest.raises((TypeError, ValueError), match="dealy"):
        task.using(dealy="1h").enqueue(1)


@pytest.mark.parametrize(
    "send", [enqueue_all, lambda each: asyncio.run(aenqueue_all(each))], ids=["sync", "async"]
)
def test_enqueue_all_takes_any_mix_and_returns_the_ids_in_order(declare, client, start_redis, send):
    other = start_redis()
    task, mail, far = declare().task(double), Queue("mail", int), Queue("far", int, url=other.url)
    once = mail.prepare(2, dedup="k")
    mix = [task.prepare(1), once, far.prepare(3), task.using(delay="1h").prepare(4), once]

    ids = send(iter([*mix, *map(mail.prepare, range(2500))]))

    assert [status(task.handle(ids[at])) for at in (0, 3)] == ["pending"] * 2
    assert [entry.decode() for entry, _ in client.xrange("mail")] == ids[4:]
    assert stored(client, "mail") == [2, *range(2500)]
    assert (ids[1], ids[2].encode()) == (ids[4], other.client().xrange("far")[0][0])
    assert send([]) == []


def test_enqueue_all_names_what_is_not_prepared(client):
    with pytest.raises((TypeError, InvalidMessageError), match=r"(?i)prepare"):
        enqueue_all([7])


def test_prepared_follow_ups_go_with_the_ack_alone(declare, client, flavoured_task):
    tasks, mail = declare(max_attempts=2), Queue("mail", int)
    then = tasks.task(double).using(delay="1h", dedup="k")

    @tasks.task
    @flavoured_task
    def first():
        current_lease().enqueue_on_ack(mail.prepare(current_lease().failures))
        current_lease().enqueue_on_ack(then.prepare(21))
        if not current_lease().failures:
            broken()

    first.enqueue()
    drain(tasks, raise_errors=False, leave_delayed=True)
    follow_up = then.enqueue(0)
    drain(tasks, skip_delays=True)

    assert (stored(client, "mail"), follow_up.result(0)) == ([1], 42)


def test_a_schedule_enqueues_its_prepared_task_at_each_tick(declare, work, leases):
    tasks = declare()

    @tasks.task
    def tick(number: int) -> int:
        leases.append(current_lease())
        return number

    tasks.schedule("often", tick.using(headers={"by": "clock"}).prepare(7), every="20ms")
    work(tasks)
    wait_until(lambda: len(leases) > 2)

    first, second, *_ = leases
    assert (first.id != second.id, first.headers) == (True, {"by": "clock"})
    assert tick.handle(first.id).result(5) == 7


def test_a_schedule_keeps_the_options_of_its_prepared_task(declare, client, work):
    tasks = declare()
    prepared = tasks.task(double).using(delay="1h", dedup="k").prepare(1)
    tasks.schedule("often", prepared, every="20ms")

    work(tasks)

    wait_until(lambda: client.zcard("{jobs}:wq1:delayed"))
    stays(lambda: (client.zcard("{jobs}:wq1:delayed"), tasks.length()) == (1, 0), 0.1)


def test_a_schedule_refuses_another_queues_message(declare):
    with pytest.raises(ConfigurationError, match="often"):
        declare().schedule("often", Queue("mail", int).prepare(1), every="1m")
