"""A task under a decorator is enqueued as it is called."""

import functools
import inspect
import socket

import pytest

from tests.tasks.scenes import stored
from workers import InvalidMessageError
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
