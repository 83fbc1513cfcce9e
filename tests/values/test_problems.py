"""A validation error says where and what, and quotes nothing of the payload."""

import json
from typing import Annotated, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, Field, RootModel, create_model, model_validator

from tests.support import wait_until
from workers import InvalidMessageError, Queue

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
    "a zone": (ZoneInfo, SECRET, "invalid timezone"),
    "a validator's error": (Annotated[str, AfterValidator(int)], SECRET, "invalid literal"),
    "a model's": (Checked, {"email": SECRET}, "no user has the email"),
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


LOOKED_UP = Annotated[str, AfterValidator({}.__getitem__)], SECRET, "KeyError"


@pytest.mark.parametrize(("kind", "value", "expected"), [*CASES.values(), LOOKED_UP])
def test_a_workers_log(client, work, caplog, kind, value, expected):
    queue = Queue("jobs", create_model("Message", field=(kind, ...)))
    queue.consumer()(lambda message: None)
    client.xadd("jobs", {"data": json.dumps({"field": value})})

    work(queue)

    (text,) = wait_until(lambda: [each for each in caplog.messages if "fails validation" in each])
    assert expected in text
    assert is_discreet(text)
