"""A message arrives as it was sent, or `enqueue` refuses it."""

from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, computed_field, create_model

from workers import InvalidMessageError, Queue
from workers.testing import RecordingLease, drain

NOW = datetime(2030, 1, 1, tzinfo=UTC)


class Aliased(BaseModel):
    dry_run: bool = Field(False, serialization_alias="dryRun")


class Excluded(BaseModel):
    token: str = Field("", exclude=True)


class Scaled(BaseModel):
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Ambiguous(BaseModel):
    moment: datetime | str


class Charge(BaseModel):
    amount: int


class Refund(BaseModel):
    amount: int


@dataclass
class Debit:
    amount: int


@dataclass
class Credit:
    amount: int


CHANGED = {
    "an alias": (Aliased, Aliased(dry_run=True), ["dry_run"]),
    "an excluded field": (Excluded, Excluded(token="hunter2"), ["token"]),
    "a validator": (Scaled, Scaled(cents=5), ["cents"]),
    "a time or a text": (Ambiguous, Ambiguous(moment=NOW.isoformat()), ["moment"]),
    "a key that becomes text": (dict[float | str, bool], {1.5: True}, ["float", "str"]),
    "keys that become one": (dict, {1: "a", "1": "b"}, ["lose items"]),
    "twin models": (Charge | Refund, Refund(amount=5), ["Refund", "Charge"]),
    "twin dataclasses": (Debit | Credit, Credit(5), ["Credit", "Debit"]),
}


def within(outer):
    return outer, lambda value: outer(inner=value)


PLACES = {
    "alone": lambda kind: (kind, lambda value: value),
    "in a list": lambda kind: (list[kind], lambda value: [value]),
    "in a dict": lambda kind: (dict[str, kind], lambda value: {"key": value}),
    "in a model": lambda kind: within(create_model("Outer", inner=(kind | None, None))),
    "in a dataclass": lambda kind: within(make_dataclass("Outer", [("inner", kind)])),
}


def arrivals(queue):
    arrived = []
    queue.consumer()(lambda message: arrived.append(message))
    drain(queue)
    return arrived


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("change", CHANGED)
def test_what_would_arrive_changed_is_refused_by_name(client, change, place):
    kind, value, names = CHANGED[change]
    kind, wrap = PLACES[place](kind)

    with pytest.raises(InvalidMessageError) as refusal:
        Queue("q", kind).enqueue(wrap(value))

    assert all(name in str(refusal.value) for name in names), refusal.value
    assert "hunter2" not in str(refusal.value)
    assert client.keys() == []


def test_every_way_of_sending_checks_every_message(client):
    queue, sound, changed = Queue("q", Charge | Refund), Charge(amount=1), Refund(amount=1)
    queue.enqueue(sound)

    for send in (
        lambda: queue.enqueue(changed, delay="1h"),
        lambda: queue.enqueue_many([sound, changed]),
        lambda: queue.schedule("nightly", changed, every="24h"),
        lambda: RecordingLease().enqueue_on_ack(queue, changed),
    ):
        with pytest.raises(Exception, match=r"Refund.*Charge|Charge.*Refund"):
            send()

    assert (client.keys(), queue.length()) == ([b"q"], 1)


def test_the_same_types_are_accepted_where_nothing_changes(redis_url):
    for number, (kind, value) in enumerate(
        [
            (Aliased, Aliased()),
            (Excluded, Excluded()),
            (Scaled, Scaled(cents=0)),
            (Ambiguous, Ambiguous(moment="soon")),
            (Charge | Refund, Charge(amount=5)),
        ]
    ):
        queue = Queue(f"q{number}", kind)
        queue.enqueue(value)
        assert arrivals(queue) == [value]


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Thorough(BaseModel):
    user_name: Annotated[str, AfterValidator(str.strip)] = Field(alias="userName")
    id: UUID = Field(default_factory=uuid4)
    _cache: object = PrivateAttr(default_factory=object)

    @computed_field
    @property
    def length(self) -> int:
        return len(self.user_name)


FINITE = st.floats(allow_nan=False, allow_infinity=False)
SIMPLE = [
    *((kind, st.from_type(kind)) for kind in (bool, int, date, UUID, Colour)),
    (str, st.text()),
    (float, FINITE | st.integers(-1000, 1000)),
    (bytes, st.text().map(str.encode)),
    (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    (datetime, st.datetimes(timezones=st.sampled_from([None, UTC]))),
    (timedelta, st.timedeltas(timedelta(days=-9999), timedelta(days=9999))),
    (int | str, st.integers() | st.text()),
    (set[int], st.sets(st.integers())),
    (dict[int, str], st.dictionaries(st.integers(), st.text())),
    (Cat | Dog, st.sampled_from([Cat(), Dog()])),
    (Debit, st.builds(Debit, st.integers())),
    (Thorough, st.text().map(lambda name: Thorough(userName=name))),
]


def holders(kind, values):
    """Types that hold `kind`, each with a strategy for its values."""
    model = create_model("Model", field=(kind, ...))
    record = make_dataclass("Record", [("field", kind)])
    return [
        (kind | None, st.none() | values),
        (list[kind], st.lists(values, max_size=3)),
        (tuple[kind, int], st.tuples(values, st.integers())),
        (dict[str, kind], st.dictionaries(st.text(), values, max_size=3)),
        (model, values.map(lambda value: model(field=value))),
        (record, values.map(record)),
    ]


def test_ordinary_models_are_never_refused(redis_url):
    @settings(max_examples=150)
    @given(st.data())
    def check(data):
        kind, values = data.draw(st.sampled_from(SIMPLE))
        for choice in data.draw(st.lists(st.integers(0, 5), max_size=3)):
            kind, values = holders(kind, values)[choice]
        message = create_model("Message", field=(kind, ...))

        assert Queue("q", message).enqueue(message(field=data.draw(values)))

    check()
