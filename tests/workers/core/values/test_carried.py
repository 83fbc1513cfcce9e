"""What JSON loses is carried, and what cannot be is refused by its field."""

import json
import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum, StrEnum
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, RootModel, SecretStr, create_model
from typing_extensions import TypedDict

from tests.workers.core.values.samples import MIXED, NOON, PATCH, ROME, Patch, exact, nested
from workers import InvalidMessageError, Queue, TaskQueue
from workers.core.codec import Codec
from workers.testing import RecordingLease

T = TypeVar("T")
pytestmark = pytest.mark.filterwarnings("error")


class Colour(StrEnum):
    RED = "red"


class Box(BaseModel, Generic[T]):
    content: T


class Tag(BaseModel, frozen=True):
    name: str
    colour: str = Field("red", alias="Colour")


class Loose(BaseModel, extra="allow", validate_assignment=True):
    id: int = 0


class Tree(BaseModel):
    value: Any = None
    children: list["Tree"] = []


class Row(TypedDict):
    at: Annotated[datetime, Field(alias="At")]
    note: NotRequired[Any]


class Pair(NamedTuple):
    left: Any
    right: datetime


@dataclass(frozen=True)
class Frozen:
    value: Any


class Kind(Enum):
    LEAF = "leaf"
    NODE = "node"
    VAT = Decimal("0.19")
    POINT = (1, 2)


class Leaf(BaseModel):
    kind: Literal[Kind.LEAF] = Kind.LEAF
    at: datetime = NOON
    child: "Leaf | Branch | None" = None


class Branch(BaseModel):
    kind: Literal[Kind.NODE] = Kind.NODE
    child: Annotated["Leaf | Branch", Field(discriminator="kind")]


class Unvalidated(BaseModel, use_enum_values=True):
    kind: Kind = Kind.LEAF
    count: int = None
    tags: list[str] = []


def filled_in_place():
    model = Unvalidated()
    model.tags.append("fragile")
    return model


def arrival(kind, value):
    """As a follow-up, which is encoded and decoded as any message is."""
    lease = RecordingLease()
    lease.enqueue_on_ack(Queue("q", kind), value)
    return lease.follow_ups[0][1]


CARRIED = {
    "unset fields": (Patch, Patch(name="Ada")),
    "a field set to its default": (Patch, Patch(email=None)),
    "all at once": (list[Patch | None], [PATCH, None, Patch()]),
    "the second of a repeated hour": (datetime, datetime(2026, 10, 25, 2, 30, tzinfo=ROME, fold=1)),
    "an hour that is skipped": (datetime, datetime(2026, 3, 29, 2, 30, tzinfo=ROME)),
    "an offset with seconds": (datetime, datetime(1800, 1, 1, tzinfo=ROME)),
    "a time with a zone": (time, time(9, tzinfo=ROME)),
    "zones in keys and sets": (dict[datetime, set[datetime]], {NOON: {NOON, datetime.now(UTC)}}),
    "a bare dict": (dict, MIXED),
    "a bare list": (list, [MIXED, "2030-01-02", b"text"]),
    "a bare set": (set, {UUID(int=1), 1, "2030-01-02", date(2030, 1, 3)}),
    "keys of other types": (Any, {UUID(int=1): 1, date(2030, 1, 2): 2, -3: 3, "4": 4}),
    "sets of tuples": (Any, {(1, 2), (2, 1), (NOON, (3,)), frozenset({"a", date(2030, 1, 2)})}),
    "great depth": (Any, nested(NOON, 190)),
    "models in a set": (set[Tag], {Tag(name="a"), Tag(name="b", Colour="red")}),
    "extra fields": (Loose, Loose(seen=NOON)),
    "a generic model": (Box[dict], Box[dict](content=MIXED)),
    "a root model": (RootModel[dict], RootModel[dict](MIXED)),
    "a recursive model": (Tree, Tree(children=[Tree(value=NOON)])),
    "a named tuple": (Pair, Pair(UUID(int=1), NOON)),
    "a frozen dataclass": (Frozen, Frozen(MIXED)),
    "a union": (int | list[str] | dict, MIXED),
    "a pattern's flags": (Box[re.Pattern], Box[re.Pattern](content=re.compile("a", re.I | re.S))),
    "each kind of Sequence": (list[Sequence[datetime]], [(NOON,), [NOON], deque([NOON]), ()]),
    "one in a model": (Box[Sequence], Box[Sequence](content=(1, NOON))),
    "defaults that are not valid": (dict[str, list[Unvalidated]], {"a": [filled_in_place()]}),
    "one beside a value": (RootModel[Unvalidated], RootModel[Unvalidated](Unvalidated(count=1))),
    "an Enum's members as tags": (Branch, Branch(child=Branch(child=Leaf(at=NOON)))),
    "an Enum of other values": (dict[Kind, set[Kind]], {Kind.LEAF: {Kind.VAT, Kind.POINT}}),
    "a Literal's numbers as keys": (dict[Literal[1, 2], int], {1: 1}),
    "numbers and text as keys": (dict[int | str, int], {1: 1, "2": 2}),
    "other containers": (OrderedDict[str, tuple[Any, str]], OrderedDict(a=(NOON, "2030-01-02"))),
}


@pytest.mark.parametrize("case", CARRIED)
def test_it_arrives_as_it_was_sent(case, caplog):
    kind, value = CARRIED[case]
    before = exact(value)

    assert exact(arrival(kind, value)) == exact(value) == before
    assert caplog.records == []


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (Any, (1, (NOON,)), [1, [NOON]]),
        (Row, {"At": NOON, "note": {1}}, {"at": NOON, "note": {1}}),
        (int, numpy.int64(5), 5),
        (float, numpy.float32(0.5), 0.5),
        (Any, numpy.float64(0.1), 0.1),
        (int | float, numpy.int64(3), 3),
        (int | bool, numpy.True_, True),
        (list[int], numpy.array([2**62 + 1]), [2**62 + 1]),
        (
            dict[int, set[int]],
            {numpy.int64(2**62 + 1): {numpy.uint64(2**63)}},
            {2**62 + 1: {2**63}},
        ),
        (Box[int], {"content": numpy.int64(2**62 + 1)}, Box[int](content=2**62 + 1)),
        (date, datetime(2030, 1, 2), date(2030, 1, 2)),
        (float, 3, 3.0),
        (int, "5", 5),
        (Patch, {"at": NOON}, Patch(at=NOON)),
        (Box, Box[int](content=1), Box(content=1)),
        (dict, defaultdict(list, a=[NOON]), {"a": [NOON]}),
        (Annotated[float, AfterValidator(lambda number: min(number, 1.0))], 500, 1.0),
    ],
)
def test_a_conversion_that_loses_nothing_is_accepted(kind, value, expected):
    assert exact(arrival(kind, value)) == exact(expected)


class Defaults(BaseModel, use_enum_values=True):
    path: Path = "out"
    colour: Colour = Colour.RED
    price: float = 0
    tags: list[str] = ()


def test_defaults_arrive_as_their_declared_types():
    assert dict(arrival(Defaults, Defaults())) == {
        "path": Path("out"),
        "colour": "red",
        "price": 0.0,
        "tags": [],
    }


def test_a_deque_is_carried():
    assert exact(list(arrival(deque, deque([NOON])))) == exact([NOON])


class Signup(Patch):
    plan: str = "free"


class Revalidated(BaseModel, revalidate_instances="always"):
    id: int


class Renamed(BaseModel, extra="allow"):
    count: int = Field(0, serialization_alias="N")


class Private(BaseModel):
    _token: str = ""


class Seasonal(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=1 + (3 < moment.month < 11))

    def dst(self, moment): ...


def with_a_token():
    model = Private()
    model._token = "hunter2"
    return model


def with_a_wrong_assignment():
    model = Patch()
    model.name = 7
    return model


BIG = 2**53 + 1
REFUSED = {
    "a rounded integer": (float, numpy.int64(BIG), "same number"),
    "an array of them": (list[float], numpy.array([BIG]), "same number"),
    "a set of them": (set[float], {numpy.int64(BIG)}, "same number"),
    "one in a dict for a model": (Box[float], {"content": BIG}, "content.*same number"),
    "a dict that looks like a model": (Patch | dict, {"name": "Ada"}, "the Patch that it looks"),
    "an aware midnight as a date": (date, NOON.replace(hour=0), r"zone: send its \.date"),
    "a path that looks like text": (str | Path, Path("/a"), "Path.*str.*looks alike"),
    "an undeclared NumPy number": (Any, numpy.int64(1), r"numpy.int64.*\.item"),
    "an undeclared NumPy float": (Any, numpy.float32(1), r"numpy.float32.*\.item"),
    "an undeclared NumPy bool": (list, [numpy.True_], r"numpy.bool.*\.item"),
    "an undeclared array": (Any, numpy.array([1]), r"\.tolist"),
    "infinity as a float": (float, float("inf"), "JSON cannot hold inf"),
    "an alias only for reading": (
        create_model("Read", count=(int, Field(validation_alias="N"))),
        {"N": 1},
        "alias= rather than validation_alias=",
    ),
    "an alias only for writing, which would become an extra": (
        Renamed,
        Renamed(count=1),
        "count would arrive with another value",
    ),
    "an integer as a float": (float, BIG, "same number"),
    "a decimal as a float": (float, Decimal("0.1"), "same number"),
    "a key that a model drops": (Patch, {"name": "Ada", "hunter2": 1}, "does not declare"),
    "a key that a TypedDict drops": (Row, {"At": NOON, "hunter2": 1}, "does not declare"),
    "keys that validate as one": (dict[int, int], {1: 1, "1": 2}, "lose items"),
    "a subclass": (Patch, Signup(plan="paid"), "Signup.*Patch"),
    "one that is validated again": (
        Revalidated,
        create_model("More", __base__=Revalidated, plan=(str, ""))(id=1),
        "More.*Revalidated",
    ),
    "a dataclass's": (Frozen, make_dataclass("More", [], bases=(Frozen,), frozen=True)(1), "More"),
    "a private attribute": (Private, with_a_token(), "_token"),
    "an assignment of another type": (Patch, with_a_wrong_assignment(), "name"),
    "a zone with no name": (datetime, NOON.replace(tzinfo=Seasonal()), "ZoneInfo"),
    "an undeclared model": (dict, {"hunter2": Patch()}, "Patch.*declare"),
    "an undeclared Enum": (Any, Colour.RED, "Colour.*declare"),
    "an undeclared secret": (Any, SecretStr("hunter2"), "secret"),
    "a tuple as a key": (dict, {(1, 2): 3}, "tuple"),
    "an object": (list, [object()], "object"),
    "binary data": (Any, b"\xff", "UTF-8"),
    "infinity": (Any, [float("inf")], "inf"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_would_change_is_refused_by_its_field(case, client):
    kind, value, cause = REFUSED[case]

    @TaskQueue("jobs").task
    def ship(parcel: kind): ...

    with pytest.raises(InvalidMessageError, match=f"(?=.*args.parcel)(?=.*{cause})") as refusal:
        ship.enqueue(value)
    assert "hunter2" not in str(refusal.value)
    assert client.keys() == []


ZONES = st.sampled_from(
    [None, UTC, timezone(timedelta(hours=-3.5)), ROME, ZoneInfo("Australia/Lord_Howe")]
)
TEXT = st.text('a1"\0é') | st.sampled_from(["2030-01-02", "each", "type"])
HASHABLE = st.one_of(
    *(TEXT, st.integers(), st.dates(), st.uuids(), st.timedeltas()),
    *(st.datetimes(timezones=ZONES), st.times(timezones=ZONES)),
    st.decimals(allow_nan=False),
)
VALUES = st.recursive(
    HASHABLE | st.none() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False),
    lambda of: (
        st.lists(of, max_size=4)
        | st.dictionaries(st.text("ab"), of, max_size=4)
        | st.dictionaries(st.text("ab") | st.integers(), of, max_size=4)
        | st.sets(HASHABLE | st.tuples(HASHABLE) | st.frozensets(HASHABLE, max_size=2), max_size=4)
    ),
    max_leaves=12,
)
HOLDERS = [
    (Codec(Any), lambda value: value),
    (Codec(Tree), lambda value: Tree(children=[Tree(), Tree(value=value)])),
    (Codec(dict[str, Frozen]), lambda value: {"key": Frozen(value)}),
]


@settings(max_examples=200)
@given(VALUES, st.sampled_from(HOLDERS))
def test_nested_values_arrive_exactly_and_their_data_is_plain_json(value, holder):
    codec, hold = holder

    data, hints = codec.split(codec.encode(hold(value)))

    assert exact(codec.receive(data, hints)) == exact(hold(value))
    assert json.loads(data) == json.loads(codec._adapter.dump_json(hold(value)))
