"""A user's mistakes are type errors, and correct code has none."""

import pytest

from tests.support.type_checkers import CHECKERS, expect_only_the_wrong_lines_rejected

PROGRAM = """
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


@pytest.mark.slow
@pytest.mark.parametrize("checker", CHECKERS)
def test_exactly_the_wrong_lines_are_rejected(checker):
    expect_only_the_wrong_lines_rejected(checker, PROGRAM)
