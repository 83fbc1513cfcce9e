"""A task under a decorator is enqueued as it is called."""

import functools
import inspect
import socket

import pytest
from asgiref.sync import async_to_sync, sync_to_async

from tests.support.tasks import stored
from workers import ConfigurationError, InvalidMessageError
from workers.testing import drain

SESSION = "session"


def in_front(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(SESSION, *args, **kwargs)

    return wrapper


def in_its_args(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        args = (SESSION, *args)
        return function(*args, **kwargs)

    return wrapper


def spelled_out(function):
    @functools.wraps(function)
    def wrapper(order, note=""):
        return function(SESSION, order, note)

    return wrapper


def half_spelled_out(function):
    @functools.wraps(function)
    def wrapper(order, *args, **kwargs):
        return function(SESSION, order, *args, **kwargs)

    return wrapper


def only_by_position(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(SESSION, *args)

    return wrapper


def stated(function):
    wrapper = functools.wraps(function)(
        lambda *a, **k: functools.partial(function, SESSION)(*a, **k)
    )
    wrapper.__signature__ = inspect.signature(functools.partial(function, SESSION))
    return wrapper


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def as_a_keyword(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return function(*args, session=SESSION, **kwargs)

    return wrapper


def in_its_kwargs(function, name="session"):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        kwargs[name] = SESSION
        return function(*args, **kwargs)

    return wrapper


def unless_given(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        kwargs.setdefault("session", SESSION)
        return function(*args, **kwargs)

    return wrapper


def first(session: socket.socket, order: int, note: str = ""):
    return [session, order, note]


def untyped(session, order: int, note=""):
    return [session, order, note]


def last(order: int, note: str = "", *, session: socket.socket):
    return [session, order, note]


LEADING = in_front, in_its_args, spelled_out, half_spelled_out, only_by_position, stated
DECORATED = {
    **{f"{by.__name__} {of.__name__}": by(of) for by in LEADING for of in (first, untyped)},
    **{by.__name__: by(last) for by in (as_a_keyword, in_its_kwargs, unless_given)},
    "among others": passing_on(in_front(passing_on(untyped))),
}


@pytest.mark.parametrize("case", DECORATED)
def test_what_a_decorator_supplies_is_no_argument(declare, client, case):
    tasks = declare()
    task = tasks.task(DECORATED[case])

    handles = task.enqueue(7), task.enqueue(8, "gift")
    assert [each["args"] for each in stored(client)] == [{"order": 7}, {"order": 8, "note": "gift"}]
    with pytest.raises(InvalidMessageError, match="order"):
        task.enqueue("seven")
    drain(tasks)

    assert [each.result(0) for each in handles] == [[SESSION, 7, ""], [SESSION, 8, "gift"]]


def test_what_it_supplies_only_as_a_default_can_be_given(declare):
    tasks = declare()
    task = tasks.task(unless_given(untyped))

    handles = task.enqueue(order=7), task.enqueue(order=8, session="mine")
    drain(tasks)

    assert [each.result(0)[0] for each in handles] == [SESSION, "mine"]


def test_a_decorator_that_supplies_nothing_leaves_every_argument_required(declare):
    with pytest.raises(InvalidMessageError, match="order"):
        declare().task(passing_on(untyped)).enqueue("mine")


@pytest.mark.parametrize("decorator", [as_a_keyword, in_its_kwargs])
def test_what_follows_an_argument_that_is_supplied_by_name_goes_by_name(declare, decorator):
    tasks = declare()
    task = tasks.task(decorator(first))

    with pytest.raises(InvalidMessageError, match="positional"):
        task.enqueue(7)
    handle = task.enqueue(order=7)
    drain(tasks)

    assert handle.result(0) == [SESSION, 7, ""]


def ship(order: int, note: str = "", *, rush: bool = False): ...


def spied_on(function, calls):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        calls.append((args, kwargs))

    return wrapper


def test_a_wrapper_is_called_as_its_task_was_enqueued(declare):
    tasks, seen = declare(), []
    task = tasks.task(spied_on(ship, seen))
    calls = [((1,), {}), ((2, "a"), {"rush": True}), ((3,), {"note": "b"}), ((), {"order": 4})]

    for args, kwargs in calls:
        task.prepare(*args, **kwargs).enqueue()
    drain(tasks)

    assert seen == calls


@pytest.mark.parametrize(
    ("hints", "expected"),
    [
        ({}, ((), {"order": 1, "rush": True})),
        ({"wq1.hints": '{"positional":-1}'}, ((), {"order": 1, "rush": True})),
        ({"wq1.hints": '{"positional":9}'}, ((1,), {"rush": True})),
    ],
)
def test_another_programs_call_goes_by_name_as_far_as_it_does_not_say(
    declare, client, hints, expected
):
    tasks, seen = declare(), []
    tasks.task(spied_on(ship, seen))

    client.xadd(tasks.key, {"data": '{"task":"ship","args":{"order":1,"rush":true}}', **hints})
    drain(tasks)

    assert seen == [expected]


def test_a_plain_functions_message_does_not_say_how_it_was_called(declare, client):
    tasks = declare()

    tasks.task(ship).enqueue(1, "gift")

    assert "positional" not in str(client.xrange(tasks.key))


def test_singledispatch_dispatches(declare):
    @functools.singledispatch
    def kind_of(value: int | str):
        return "text"

    kind_of.register(int, lambda value: "number")
    tasks = declare()
    task = tasks.task(kind_of)

    handles = task.enqueue(1), task.using(delay="1h").enqueue("a")
    drain(tasks, skip_delays=True)

    assert [each.result(0) for each in handles] == ["number", "text"]


async def double(number: "int") -> int:
    return number * 2


@pytest.mark.parametrize(
    "decorate",
    [
        async_to_sync,
        lambda function: passing_on(async_to_sync(function)),
        lambda function: sync_to_async(async_to_sync(function)),
    ],
)
def test_a_task_under_asgirefs_adapters_runs(declare, decorate):
    tasks = declare()
    task = tasks.task(decorate(double))

    handle = task.enqueue("4")
    drain(tasks)

    assert (task.name, handle.result(0)) == ("double", 8)


def test_a_callable_with_no_name_or_no_signature_is_told_so(declare):
    with pytest.raises(ConfigurationError, match="has no __name__: give the task a name="):
        declare().task(functools.partial(ship, 1))
    with pytest.raises(ConfigurationError, match="has no signature"):
        declare().task(min)
