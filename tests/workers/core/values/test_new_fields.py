"""A worker does not run a message of ours without a field that its own model lacks."""

from dataclasses import make_dataclass
from itertools import count
from typing import NotRequired

import pytest
from pydantic import AliasChoices, ConfigDict, Field, create_model
from typing_extensions import TypedDict

from tests.support import wait_until
from tests.support.tasks import send
from tests.workers.core.values.samples import exact
from workers import InvalidMessageError, Queue, TaskQueue
from workers.core.codec import Codec
from workers.declarations import registry
from workers.testing import drain

Old = create_model("Order", id=(int, ...))
New = create_model("Order", id=(int, ...), gift=(int | None, None))
KINDS = {
    "a model": (Old, New),
    "a required field": (Old, create_model("Order", id=(int, ...), gift=(int, ...))),
    "a dataclass": (
        make_dataclass("Order", [("id", int)]),
        make_dataclass("Order", [("id", int), ("gift", int | None, None)]),
    ),
    "a TypedDict": (
        TypedDict("Order", {"id": int}),
        TypedDict("Order", {"id": int, "gift": NotRequired[int]}),
    ),
}


def release(kind):
    """The task `ship` as a process of its own would declare it, and the orders that it runs."""
    registry._consumers.clear()
    tasks, seen = TaskQueue("jobs", keep_result="1h", max_attempts=1), []

    @tasks.task
    def ship(orders: dict[str, list[kind]]) -> None:
        seen.extend(orders["ada"])

    return tasks, ship, seen


@pytest.mark.parametrize("kind", KINDS)
def test_an_older_worker_leaves_a_new_field_to_a_newer_one(kind, work):
    old, new = KINDS[kind]
    handle = release(new)[1].enqueue({"ada": [new(id=1, gift=7)]})
    tasks, _, seen = release(old)

    worker = work(tasks)
    error = wait_until(lambda: handle.state().error)
    worker.close()

    assert "args.orders[...][0].gift" in error
    assert (seen, handle.state().status, handle.state().failures) == ([], "pending", 0)
    tasks, _, seen = release(new)
    drain(tasks, skip_delays=True)
    assert seen == [new(id=1, gift=7)]


@pytest.mark.parametrize("kind", ["a model", "a dataclass", "a TypedDict"])
def test_it_runs_a_message_that_does_not_use_the_field_and_one_of_another_language(kind, client):
    old, new = KINDS[kind]
    release(new)[1].enqueue({"ada": [new(id=1)]})
    send(client, "ship", orders={"ada": [{"id": 2, "gift": 7}]})
    tasks, _, seen = release(old)

    drain(tasks)

    assert seen == [old(id=1), old(id=2)]


@pytest.mark.parametrize(
    "kind",
    [
        create_model("Order", id=(int, ...), __config__=ConfigDict(extra="ignore")),
        create_model("Order", id=(int, ...), __config__=ConfigDict(extra="allow")),
        create_model("Order", present=(int, Field(validation_alias=AliasChoices("gift"))), id=int),
        dict,
    ],
)
def test_a_consumer_that_takes_the_field_or_means_to_ignore_it_runs(kind, redis_url):
    Queue("jobs", New).enqueue(New(id=1, gift=7))
    queue, seen = Queue("jobs", kind), []
    queue.consumer()(lambda order: seen.append(dict(order)["id"]))

    drain(queue)

    assert seen == [1]


@pytest.mark.parametrize("default", [[], Field(default_factory=list)])
def test_a_new_field_that_is_filled_in_place_counts_though_it_stays_unset(default):
    tagged = create_model("Order", id=(int, ...), tags=(list[str], default))
    order, codec = tagged(id=1), Codec(tagged)
    assert Codec(Old).receive(*codec.split(codec.encode(order))) == Old(id=1)

    order.tags.append("fragile")
    sent = codec.split(codec.encode(order))

    with pytest.raises(InvalidMessageError, match="has the field 'tags'"):
        Codec(Old).receive(*sent)
    assert exact(codec.receive(*sent)) == exact(order)


def test_a_default_that_a_function_makes_counts_and_the_function_is_not_called_again():
    numbers = count()
    numbered = create_model("Order", id=int, at=(int, Field(default_factory=numbers.__next__)))
    codec = Codec(numbered)

    with pytest.raises(InvalidMessageError, match="has the field 'at'"):
        Codec(Old).receive(*codec.split(codec.encode(numbered(id=1))))
    assert next(numbers) == 1


@pytest.mark.parametrize("gift", [(int, 7), (int, ...)])
def test_a_model_that_forbids_extras_waits_for_any_new_field(gift):
    new = create_model("Order", id=int, gift=gift)
    old = create_model("Order", id=int, __config__=ConfigDict(extra="forbid"))
    codec, order = Codec(new), new(id=1, gift=7) if gift[1] is ... else new(id=1)

    with pytest.raises(InvalidMessageError, match="Extra inputs"):
        Codec(old).receive(*codec.split(codec.encode(order)))


def test_an_older_consumer_waits_too(client, work):
    Queue("jobs", New).enqueue(New(id=1, gift=7))
    queue, seen = Queue("jobs", Old), []
    queue.consumer()(lambda order: seen.append(order))

    work(queue)

    wait_until(lambda: client.zcard("{jobs}:wq1:retries"))
    assert seen == []
    with pytest.raises(InvalidMessageError, match="does not declare"):
        queue.enqueue({"id": 1, "gift": 7})
