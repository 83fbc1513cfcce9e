"""A user's mistakes are type errors, and correct code has none."""

import pytest

from tests.support.type_checkers import CHECKERS, expect_only_the_wrong_lines_rejected

QUEUES = """
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import assert_type

from pydantic import BaseModel

from supervisor import Supervisor
from workers import Decision, Lease, Queue, Worker

class Order(BaseModel):
    id: int

class Pool:
    def has_room(self) -> bool:
        return True

@contextmanager
def pool() -> Iterator[Pool]:
    yield Pool()

@asynccontextmanager
async def async_pool() -> AsyncIterator[Pool]:
    yield Pool()

orders = Queue("orders", Order)
assert_type(orders, Queue[Order])
assert_type(Queue("numbers", list[int]), Queue[list[int]])
assert_type(orders.enqueue(Order(id=1)), str)
assert_type(orders.enqueue_many([Order(id=1)]), list[str])
orders.enqueue("an order")  # wrong
orders.enqueue_many([1])  # wrong

async def produce() -> None:
    assert_type(await orders.aenqueue(Order(id=1)), str)
    await orders.aenqueue(1)  # wrong

@orders.consumer()
def bare(order: Order) -> None: ...

@orders.consumer(concurrency=8, visibility_timeout="2m")
def with_lease(order: Order, lease: Lease) -> Decision:
    return Decision.ACK

@orders.consumer(lifespan=pool, ready=Pool.has_room)
def with_pool(order: Order, lease: Lease[Pool]) -> bool:
    return assert_type(lease.resources, Pool).has_room()

@orders.consumer(lifespan=async_pool, ready=lambda: True)
async def with_async_pool(order: Order, lease: Lease[Pool]) -> Decision:
    return Decision.RETRY

def call_in_a_unit_test(lease: Lease) -> None:
    assert_type(with_lease(Order(id=1), lease), Decision)
    bare("an order")  # wrong

@orders.consumer()  # wrong
def of_another_message(order: str) -> None: ...

@orders.consumer()  # wrong
def with_another_answer(order: Order) -> str:
    return "done"

@orders.consumer(lifespan=pool)  # wrong
def with_other_resources(order: Order, lease: Lease[str]) -> None: ...

with Worker(orders) as worker, Supervisor(orders) as fleet:
    assert_type(worker.await_quiescent(5), bool)
    assert_type(fleet.close(), bool)
    fleet.close(timeout=[])  # wrong
"""

TASKS = """
from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, assert_type

from workers import (
    Lease, Prepared, Queue, Task, TaskFailedError, TaskHandle, TaskQueue, TaskState, Worker,
    Ending, Limit, aenqueue_all, current_lease, enqueue_all,
)
from workers.jobs import JobManager
from workers.testing import RecordingLease, drain

@dataclass
class Receipt:
    total: int

@contextmanager
def hook(message: Any, lease: Lease) -> Iterator[None]:
    yield

@asynccontextmanager
async def async_hook(message: Any, lease: Lease) -> AsyncIterator[None]:
    yield

tasks = TaskQueue("default", concurrency=8, keep_result="1h", around=[hook, async_hook])
TaskQueue("default", concurency=8)  # wrong
numbers = Queue("numbers", int)
numbers.consumer(around=[hook])

@tasks.task(max_attempts=5, timeout=None, retry_on=(OSError, KeyError))
def invoice(order: int, copy_to: str | None = None, *, delay: bool = False) -> Receipt:
    current_lease().progress({"page": 1})
    assert_type(current_lease().task, str | None)
    assert_type(current_lease().cancelled, bool)
    assert_type(current_lease().headers["tenant"], str)
    return Receipt(order)

@tasks.task
async def fetch(url: str) -> bytes:
    return b""

@tasks.task(name="count")
async def count() -> int:
    return 1

@tasks.task
def bare(number: int) -> str:
    return ""

async def record(ending: Ending) -> None:
    assert_type(ending.args, dict[str, Any])
    ending.outcome  # wrong

@tasks.task(on_end=record, limit=Limit("api", rate="1/s"), max_running=2, priority=1)
def ocr(path: str, *pages: int, **options: bool) -> None: ...

ocr.using(id="a").enqueue("p", 1, 2, deskew=True)
ocr.enqueue("p", "1")  # wrong
ocr.enqueue("p", deskew="yes")  # wrong
ocr.using(id=7)  # wrong
tasks.task(on_end=bare)  # wrong

assert_type(invoice(7), Receipt)
assert_type(invoice.enqueue(7, copy_to="ops", delay=True), TaskHandle[Receipt])
assert_type(invoice.using(delay="10m").using(dedup="k").enqueue(7).result(timeout=30), Receipt)
assert_type(invoice.handle("1-1").result(), Receipt)
assert_type(invoice.handle("1-1").state(), TaskState)
assert_type(invoice.handle("1-1").cancel(), bool)
assert_type(fetch.enqueue("/").result(), bytes)
assert_type(count.using(headers={"a": "b"}).enqueue().result(), int)
assert_type(bare.enqueue(1).result(), str)
invoice("seven")  # wrong
invoice.enqueue("seven")  # wrong
invoice.enqueue()  # wrong
invoice.enqueue(7, colour="red")  # wrong
invoice.enqueue(7, "ops", True)  # wrong
invoice.using(delay="10m").enqueue("seven")  # wrong
invoice.using(dealy="10m")  # wrong
fetch.enqueue(1)  # wrong
bare.enqueue("one")  # wrong
assert_type(bare.name, str)

prepared: Prepared = invoice.using(delay=1).prepare(7)
assert_type(prepared.enqueue(), str)
assert_type(enqueue_all([prepared, fetch.prepare("/"), numbers.prepare(1, delay=1)]), list[str])
current_lease().enqueue_on_ack(prepared)
current_lease().enqueue_on_ack(numbers, 1, headers={"a": "b"})
tasks.schedule("nightly", prepared, cron="@daily")
invoice.prepare("seven")  # wrong
invoice.using(delay=1).prepare("seven")  # wrong
numbers.prepare("one")  # wrong
current_lease().enqueue_on_ack(numbers, "one")  # wrong
enqueue_all([1])  # wrong

async def produce(error: TaskFailedError) -> None:
    assert_type(await fetch("/"), bytes)
    assert_type(await (await fetch.aenqueue("/")).aresult(), bytes)
    assert_type(await (await invoice.using(delay=1).aenqueue(7)).astate(), TaskState)
    assert_type(await aenqueue_all([prepared]), list[str])
    assert_type(error.state, TaskState)
    await fetch.aenqueue(1)  # wrong

annotated: Task[[int], str] = bare
mistaken: Task[[str], str] = bare  # wrong
with Worker(tasks), RecordingLease(task="invoice") as lease:
    assert_type(lease, RecordingLease)
    drain(tasks, numbers, skip_delays=True)

JobManager(int, name="untyped").submit(1)
assert_type(JobManager(int, name="typed", result=Receipt).wait("id").result, Receipt)
JobManager(int, name="typed", result=Receipt).submit("one")  # wrong
"""


@pytest.mark.slow
@pytest.mark.parametrize("checker", CHECKERS)
def test_exactly_the_wrong_lines_are_rejected(checker):
    expect_only_the_wrong_lines_rejected(checker, {"queues.py": QUEUES, "tasks.py": TASKS})
