"""A validation error says where and what, and a worker's log of it quotes nothing."""

import json
from typing import Annotated, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ByteSize,
    Field,
    RootModel,
    create_model,
    model_validator,
)
from pydantic_core import PydanticCustomError

from tests.support import wait_until
from workers import InvalidMessageError, Queue, TaskQueue

SECRET = "ada@example.com"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel, extra="forbid"):
    kind: Literal["dog"]


class Checked(BaseModel):
    email: str

    @model_validator(mode="after")
    def is_known(self):
        raise ValueError(f"no user has the email {self.email.upper()}")


def posing_as_pydantic(text):
    raise PydanticCustomError("string_type", f"not {text[:3]}")


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
CASES = {
    "a key": (dict[str, int], {SECRET: "x"}, "field[...]: Input should be a valid integer"),
    "a bad key": (dict[int, int], {SECRET: 1}, "field[...]: Input should be a valid integer"),
    "a number as a key": (dict[int, list[int]], {4242: [1, "x"]}, "field[...].1: Input"),
    "a key in a union": (list[int] | dict[int, int], {4242: "x"}, "valid integer"),
    "a key in a root": (RootModel[dict[str, Cat]], {SECRET: {}}, "field[...].kind: Field required"),
    "a tag": (Pet, {"kind": SECRET}, "'cat', 'dog'"),
    "a member": (list[Pet], [{"kind": "cat", "lives": SECRET}], "field.0.lives: Input"),
    "an extra key": (Dog, {"kind": "dog", SECRET: 1}, "field[...]: Extra inputs"),
    "a character": (UUID, "@" * 32, "valid UUID"),
}
# What the sender is told, and what is logged.
QUOTING = {
    "a zone": (ZoneInfo, SECRET, "invalid timezone", "zoneinfo_str"),
    "a size": (ByteSize, "1ada", "byte unit: ada", "byte_size_unit"),
    "a validator's": (Annotated[str, AfterValidator(int)], SECRET, SECRET, "value_error"),
    "a model's": (Checked, {"email": SECRET}, SECRET.upper(), "value_error"),
    "a custom one": (
        Annotated[str, AfterValidator(posing_as_pydantic)],
        SECRET,
        "not ada",
        "string_type",
    ),
}


def is_discreet(text):
    return not any(word in text.lower() for word in ("ada", "example", "4242", "`@`"))


@pytest.mark.parametrize("case", CASES)
def test_enqueue(redis_url, case):
    kind, value, expected = CASES[case]

    with pytest.raises(InvalidMessageError) as refusal:
        Queue("jobs", create_model("Message", field=(kind, ...))).enqueue({"field": value})

    assert expected in str(refusal.value)
    assert is_discreet(str(refusal.value))


@pytest.mark.parametrize("case", QUOTING)
def test_the_sender_gets_a_validators_own_text(redis_url, case):
    kind, value, told, _ = QUOTING[case]

    with pytest.raises(InvalidMessageError, match=f"field: .*{told}"):
        Queue("jobs", create_model("Message", field=(kind, ...))).enqueue({"field": value})


LOOKED_UP = Annotated[str, AfterValidator({}.__getitem__)], SECRET, SECRET, "KeyError"


@pytest.mark.parametrize(("kind", "value", "told", "logged"), [*QUOTING.values(), LOOKED_UP])
def test_that_text_is_stored_and_never_logged(
    client, work, caplog, monkeypatch, kind, value, told, logged
):
    monkeypatch.setenv("WORKQUEUE_INVALID_TIMEOUT", "50ms")
    tasks = TaskQueue("jobs")

    @tasks.task
    def ship(field: kind): ...

    call = json.dumps({"task": "ship", "args": {"field": value}})
    handle = ship.handle(client.xadd("jobs", {"data": call}).decode())

    work(tasks)

    wait_until(lambda: any("parked" in each for each in caplog.messages))
    assert logged in caplog.text
    assert is_discreet(" ".join(caplog.messages))
    assert told in handle.state().error


@pytest.mark.parametrize(("kind", "value", "expected"), CASES.values())
def test_a_workers_log(client, work, caplog, kind, value, expected):
    queue = Queue("jobs", create_model("Message", field=(kind, ...)))
    queue.consumer()(lambda message: None)
    client.xadd("jobs", {"data": json.dumps({"field": value})})

    work(queue)

    (text,) = wait_until(lambda: [each for each in caplog.messages if "fails validation" in each])
    assert expected in text
    assert is_discreet(text)
