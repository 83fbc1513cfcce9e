"""A value that is not read back as it is encoded fares just as it would in the full check."""

import math
from datetime import UTC, date, datetime, timedelta, timezone
from enum import Enum, StrEnum
from random import Random
from typing import Annotated, Any, Literal, NotRequired
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    StringConstraints,
    create_model,
)
from typing_extensions import TypedDict

from tests.workers.core.values.samples import NOON, exact, nested
from workers import InvalidMessageError
from workers.core.codec import Codec
from workers.core.values import round_trip
from workers.declarations.task_spec import TaskSpec


class Colour(StrEnum):
    RED = "red"


class Size(Enum):
    SMALL = "s"


class Point(Enum):
    ORIGIN = (0, 0)


class Tree(BaseModel):
    children: list["Tree"] = []


def tree(depth):
    return Tree(children=[tree(depth - 1)]) if depth else Tree()


NUMBERS = [0, 1, -7, 2**63, -(2**200), 10**5000]
FLOATS = [0.0, -0.0, 0.1, 1e16, 5e-324, 1.7976931348623157e308, math.inf, math.nan]
TEXTS = ["", "a", " A ", 'é"\0\U0001f600', "\ud800", "1", "2030-01-02"]
MOMENTS = [
    *(datetime.min, datetime.max.replace(tzinfo=UTC), datetime(2030, 1, 2, fold=1), NOON),
    *(NOON.astimezone(UTC), NOON.astimezone(timezone(timedelta(hours=1, seconds=1)))),
]
PLAIN = [None, True, *NUMBERS, *FLOATS, *TEXTS, {"a": [1.0]}, {"\ud800": 1}, nested(1, 250)]
STRAYS = [*PLAIN, *MOMENTS, Colour.RED, Size.SMALL, UUID(int=1), b"a", (1,), {1}, {1: 1}, [], {}]
# Each type, with values that are meant for it.
LEAVES = [
    *[(str, [" A "])] * 8,  # which a config can change
    *((int, NUMBERS), (float, FLOATS), (str, TEXTS), (bool, [True]), (type(None), [None])),
    *((UUID, [UUID(int=1)]), (date, [date.min, NOON]), (datetime, MOMENTS)),
    *((Any, PLAIN), (dict, [{"a": 1}]), (list, [[1]]), (int | str, [1, "1"])),
    *((Colour, [Colour.RED]), (Size, [Size.SMALL]), (Point, [Point.ORIGIN])),
    *((Literal["a", "red"], ["a", Colour.RED]), (Literal[1], [1, True, 1.0])),
    (Tree, [tree(0), tree(3), tree(120)]),
    (AwareDatetime, MOMENTS),
    (Annotated[int, Field(gt=0)], NUMBERS),
    (Annotated[str, Field(max_length=1, pattern="a")], TEXTS),
    (Annotated[list[int], Field(max_length=0)], [[], [1]]),
    (Annotated[str, StringConstraints(to_lower=True)], TEXTS),
    (Annotated[str, AfterValidator(repr)], ["a"]),
    (Annotated[str, PlainSerializer(repr)], ["a"]),
]
CONFIGS = [
    *[{}] * 6,
    *({"extra": rule} for rule in ("allow", "ignore", "forbid")),
    *({"str_strip_whitespace": True}, {"str_max_length": 1}, {"use_enum_values": True}),
]
FIELDS = [*[{}] * 12, {"exclude": True}, {"serialization_alias": "other"}]


def any_type(dice, depth):
    """A type, and a function that makes a value for it, which now and then does not fit."""
    if depth and dice.random() < 0.8:
        kind, make = dice.choice([a_holder, a_model, a_typed_dict])(dice, depth - 1)
    else:
        kind, values = dice.choice(LEAVES)
        make = lambda: dice.choice(values)  # noqa: E731
    return kind, lambda: dice.choice(STRAYS) if dice.random() < 0.07 else make()


def a_holder(dice, depth):
    kind, make = any_type(dice, depth)
    key, keys = dice.choice([(str, TEXTS), (Any, ["a", 1]), (int, [1, "1"]), (Colour, ["red"])])
    return dice.choice(
        [
            (list[kind], lambda: [make() for _ in range(dice.randrange(4))]),
            (dict[key, kind], lambda: {dice.choice(keys): make()}),
            (kind | None if kind is not type(None) else kind, lambda: dice.choice([None, make()])),
        ]
    )


def a_model(dice, depth):
    (first, make_first), (second, make_second) = any_type(dice, depth), any_type(dice, 0)
    default = dice.choice([{}, {"default": make_second()}, {"default_factory": list}])
    model = create_model(
        "Model",
        __config__=ConfigDict(dice.choice(CONFIGS)),
        a=(first, ...),
        b=(second, Field(**default, **dice.choice(FIELDS))),
    )
    subclass = create_model("More", __base__=model)

    def make():
        fields = some_of(dice, {"a": make_first(), "b": make_second()})
        fields_set = dice.choice([None] * 8 + [set(), {"a", "b"}])
        return dice.choice([model] * 15 + [subclass]).model_construct(fields_set, **fields)

    return model, lambda: make() if dice.random() < 0.9 else make().__dict__


def a_typed_dict(dice, depth):
    (first, make_first), (second, make_second) = any_type(dice, depth), any_type(dice, 0)
    second = dice.choice([second, NotRequired[second], Annotated[second, Field(default=None)]])
    kind = TypedDict("Row", {"a": first, "b": second})  # noqa: UP013
    return kind, lambda: some_of(dice, {"a": make_first(), "b": make_second()})


def some_of(dice, fields):
    names = dice.choice([*["ab"] * 8, "a", "a", "a", "b", "ba", "abc"])
    return {name: fields.get(name, 1) for name in names}


def codec_of_a_task(kind):
    def run(value: kind = None): ...

    return TaskSpec("run", run, {}, {}).codec


def outcome(codec, value):
    try:
        return codec.encode_apart(value)
    except InvalidMessageError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("as_task", [False, True], ids=["message", "call"])
@pytest.mark.slow
def test_an_exact_value_is_written_as_the_full_check_writes_it(as_task):
    dice, shortened, refused = Random(1), 0, 0
    for _ in range(300):
        kind, make = any_type(dice, dice.randrange(4))
        quick, full = (codec_of_a_task(kind) if as_task else Codec(kind) for _ in range(2))
        full._is_exact = lambda value: False
        for _ in range(20):
            value = {"task": "run", "args": {"value": make()}} if as_task else make()

            written = outcome(quick, value)

            assert written == outcome(full, value), kind
            refused += isinstance(written, str)
            if quick.is_json and quick._is_exact(value):
                shortened += 1
                assert not isinstance(written, str)
    assert min(shortened, refused) > 500


class Line(BaseModel):
    sku: str = Field(min_length=1)
    price: float


class Order(BaseModel):
    id: UUID
    at: datetime
    colour: Colour
    lines: list[Line]
    gift: Line | None = None
    details: dict = {}


def test_an_ordinary_model_is_not_read_back(monkeypatch):
    monkeypatch.delattr(round_trip, "check")
    fields = {"id": UUID(int=1), "at": NOON.astimezone(UTC), "colour": Colour.RED}
    order = Order(**fields, lines=[Line(sku="a", price=0.1)], details={"tags": ["b"]})
    codec = Codec(Order)

    assert exact(codec.decode(codec.encode(order))) == exact(order)


class Early(BaseModel):
    later: "Later"


EARLY = Codec(Early)


class Later(BaseModel):
    number: int


def test_a_type_may_name_a_class_that_is_defined_after_its_queue():
    assert EARLY.encode({"later": {"number": 1}}) == b'{"later":{"number":1}}'
