"""Declaring tasks, and what their arguments become on the wire."""

import asyncio
import pickle
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from tests.support.tasks import double, send, stored
from workers import ConfigurationError, InvalidMessageError, Lease, TaskQueue, Worker
from workers.testing import drain


class Order(BaseModel):
    id: int
    placed: datetime


@dataclass
class Parcel:
    key: UUID
    weights: tuple[float, ...]


def invoice(order: Annotated[int, Field(gt=0)], copy_to: str | None = None, *, note=None): ...
def of_any_sockets(*peers: socket.socket): ...
def of_a_socket(peer: socket.socket): ...
def of_a_function(then: Callable[[], None]): ...
def of_an_unknown_name(order: "Missing"): ...  # noqa: F821
def giving_a_socket() -> socket.socket: ...
def generating():
    yield


def test_a_task_is_named_after_its_function_unless_told_and_needs_no_redis():
    tasks = TaskQueue("jobs")

    assert tasks.task(double).name == "double"
    assert tasks.task()(invoice).name == "invoice"
    assert tasks.task(name="billing.double")(double).name == "billing.double"
    with pytest.raises(ConfigurationError, match="double"):
        tasks.task(name="double")(invoice)


def test_calling_a_task_runs_it_here(declare, client):
    tasks = declare()

    @tasks.task
    async def halve(number: int) -> int:
        """Rounds down."""
        return number // 2

    assert tasks.task(double)(number=4) == 8
    assert asyncio.run(halve(5)) == 2
    assert (halve.__name__, halve.__doc__) == ("halve", "Rounds down.")
    assert client.keys() == []


@pytest.mark.parametrize(
    "function",
    [of_any_sockets, of_a_socket, of_a_function, giving_a_socket, generating],
)
def test_what_cannot_travel_is_refused_when_it_is_declared(function):
    with pytest.raises(ConfigurationError, match=function.__name__):
        TaskQueue("jobs", keep_result="1h").task(function)


def method(self, number: int): ...
def with_a_field(size: int = Field(5, gt=0)): ...
def with_a_lease(lease: Lease): ...
def with_an_iterable(numbers: Iterable[int]): ...


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (method, "declare a function"),
        (with_a_field, "Annotated"),
        (with_a_lease, "current_lease"),
        (with_an_iterable, "cannot travel"),
    ],
)
def test_a_signature_that_would_fail_later_is_refused_with_the_fix(function, advice):
    with pytest.raises(ConfigurationError, match=advice):
        TaskQueue("jobs").task(function)


def test_a_task_is_pickled_by_name_as_a_process_pool_needs(app):
    shop = app("""
        @TaskQueue("jobs").task
        def square(number: int): ...
    """)

    assert pickle.loads(pickle.dumps(shop.square)) is shop.square


@pytest.mark.parametrize("option", ["dedup", "debounce"])
def test_each_task_has_keys_of_its_own(declare, option):
    tasks = declare()
    pairs = [("mail", "user:7"), ("index", "user:7"), ("mail:user", "7")]
    handles = [
        tasks.task(name=name)(double).using(**{option: key}).enqueue(1) for name, key in pairs
    ]

    drain(tasks)

    assert [handle.result(0) for handle in handles] == [2, 2, 2]


def test_an_annotation_that_names_nothing_is_refused_by_that_name(declare):
    with pytest.raises(ConfigurationError, match="Missing"):
        declare().task(of_an_unknown_name).enqueue(1)


@pytest.mark.parametrize(
    "option",
    [
        {"max_attempts": 0},
        {"timeout": "soon"},
        {"backoff": "soon"},
        {"keep_result": "soon"},
        {"retry_on": ["KeyError"]},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    (name,) = option
    with pytest.raises(ConfigurationError, match=name):
        TaskQueue("jobs").task(**option)(double)
    with pytest.raises(ConfigurationError, match=name):
        TaskQueue("other", **option)


@pytest.mark.parametrize(("of_queue", "of_task"), [({"timeout": 5}, {}), ({}, {"timeout": 5})])
def test_a_worker_refuses_a_sync_tasks_timeout_by_the_tasks_name(declare, of_queue, of_task):
    tasks = declare(**of_queue)
    tasks.task(**of_task)(double)

    with pytest.raises(ConfigurationError, match="double"):
        Worker(tasks)


def test_data_holds_the_name_and_only_what_was_passed(declare, client):
    task = declare().task(invoice)

    handle = task.enqueue(7, copy_to="ops")
    task.enqueue(8)
    task.enqueue(9, None)

    assert client.xrange("jobs")[0][0].decode() == handle.id
    assert stored(client) == [
        {"task": "invoice", "args": {"order": 7, "copy_to": "ops"}},
        {"task": "invoice", "args": {"order": 8}},
        {"task": "invoice", "args": {"order": 9, "copy_to": None}},
    ]


@pytest.mark.parametrize(
    ("arguments", "keywords", "cause"),
    [
        ((), {}, "order"),
        (("seven",), {}, "order"),
        ((0,), {}, "order"),
        ((7,), {"order": 7}, "order"),
        ((7,), {"colour": "red"}, "colour"),
        ((7,), {"delay": "1m"}, "delay"),
        ((7, "ops", "note"), {}, "positional"),
        ((7,), {"note": object()}, "note"),
        ((7,), {"note": Parcel(uuid4(), ())}, "note"),
        ((7,), {"note": float("nan")}, "(?i)note|nan"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_stored(declare, client, arguments, keywords, cause):
    task = declare().task(invoice)

    for call in (task.enqueue, task.using(delay="1m").enqueue, task.prepare):
        with pytest.raises(InvalidMessageError, match=cause):
            call(*arguments, **keywords)
    assert client.keys() == []


def test_arguments_and_results_keep_their_types(declare, flavoured_task):
    tasks, seen = declare(), []
    order, parcel = Order(id=1, placed=datetime.now(UTC)), Parcel(uuid4(), (0.5, 2.0))

    @tasks.task
    @flavoured_task
    def ship(order: Order, /, key: UUID, tries: int = 3, *, at: datetime, to: Parcel) -> Parcel:
        seen.append((order, key, tries, at, to))
        return to

    handle = ship.enqueue(order, parcel.key, at=order.placed, to=parcel)
    drain(tasks)

    assert seen == [(order, parcel.key, 3, order.placed, parcel)]
    assert handle.result(0) == parcel


def test_annotations_may_be_postponed(app):
    source = """
        from datetime import date
        from pydantic import BaseModel
        from workers import TaskQueue

        class Day(BaseModel):
            on: date

        @TaskQueue("jobs", keep_result="1h").task
        def wrap(on: date) -> Day:
            assert isinstance(on, date)
            return Day(on=on)
    """
    module = app(source, prelude="from __future__ import annotations\n")
    day = module.Day(on="2030-01-02")

    handle = module.wrap.enqueue(day.on)
    drain()

    assert handle.result(0) == day


def test_arguments_may_have_the_names_of_options_and_of_model_members(declare):
    tasks = declare()

    @tasks.task
    def echo(self: int, delay: int, headers: int, task: int, model_config: int, _own: int) -> list:
        return [self, delay, headers, task, model_config, _own]

    named = {"self": 1, "delay": 2, "headers": 3, "task": 4, "model_config": 5, "_own": 6}
    handles = [
        echo.enqueue(**named),
        echo.using(delay="1ms", headers={"a": "b"}).enqueue(**named),
        asyncio.run(echo.aenqueue(**named)),
        echo.handle(echo.prepare(**named).enqueue()),
    ]
    drain(tasks)

    assert [each.result(0) for each in handles] == [echo(**named)] * 4


def test_an_argument_without_an_annotation_arrives_as_the_same_json(declare, work):
    tasks = declare()
    echo = tasks.task(name="echo")(lambda value: value)
    work(tasks)
    text = st.text('a"\\\n\0{é🧦')
    plain = st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | text

    @settings(max_examples=40)
    @given(st.recursive(plain, lambda of: st.lists(of) | st.dictionaries(text, of)))
    def check(value):
        assert repr(echo.enqueue(value).result(30)) == repr(value)

    check()


def test_any_language_can_enqueue_and_the_workers_keep_result_applies(declare, client):
    tasks = declare()
    handle = tasks.task(double).handle(send(client, "double", number=21))
    assert handle.state().status == "pending"

    drain(tasks)

    assert handle.result(0) == 42


def test_a_task_queue_takes_its_own_server_and_group(start_redis, client):
    server = start_redis()
    tasks = TaskQueue("jobs", url=server.url, group="billing", keep_result="1h")
    handle = tasks.task(double).enqueue(2)

    drain(tasks)

    assert handle.result(0) == 4
    assert [group["name"] for group in server.client().xinfo_groups("jobs")] == [b"billing"]
    assert client.keys() == []
