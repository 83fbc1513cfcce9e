"""Hints may come from anyone."""

import json
import re
import sys
from datetime import datetime
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, JsonValue, PositiveInt

from tests.workers.core.values.samples import exact
from workers import InvalidMessageError, Queue
from workers.core.codec import Codec
from workers.core.values.carried import CARRIED
from workers.testing import drain


class Options(BaseModel, frozen=True):
    anything: Any = "2030-01-02"


class Event(BaseModel):
    text: str
    texts: dict[str, list[str]]
    plain: JsonValue
    at: datetime
    anything: Any
    options: Options = Options()


DATA = json.dumps(
    {
        "text": "2030-01-02",
        "texts": {"1": ["1"]},
        "plain": ["1"],
        "at": "0001-01-01T00:00:00+14:00",
        "anything": {"1": ["sNaN", ["1"], {"1": "1"}], "01": "12:00+01:00"},
    }
)
STEPS = st.sampled_from([*Event.model_fields, "0", "1", "2", "01", "-1"])
LEAVES = {
    "type": st.sampled_from([*CARRIED, "os.system"]),
    "zone": st.sampled_from(["Europe/Rome", "../../etc/passwd", ""]),
    "flags": st.integers(),
    "fold": st.booleans(),
    "set": st.lists(STEPS, max_size=2),
    "unset": st.lists(STEPS, max_size=2),
}
HINTS = st.recursive(
    st.fixed_dictionaries({}, optional=LEAVES),
    lambda of: st.fixed_dictionaries(
        {}, optional={**LEAVES, "each": of, "keys": of, "parts": st.dictionaries(STEPS, of)}
    ),
    max_leaves=8,
)


@settings(max_examples=120)
@given(HINTS)
def test_no_hint_changes_a_declared_type_or_a_default(hint):
    codec, plain = Codec(Event), Event.model_validate_json(DATA)
    try:
        event = codec.receive(DATA.encode(), json.dumps({"each": hint}).encode())
    except InvalidMessageError as error:
        assert "does not know" in str(error)
        return

    assert exact([event.text, event.texts, event.plain]) == exact(
        [plain.text, plain.texts, plain.plain]
    )
    assert (type(event.at), len(event.anything)) == (datetime, 2)
    assert exact(Event.model_fields["options"].default) == exact(Options())


@pytest.mark.parametrize(
    "hints",
    [
        b"\xff",
        b"[]",
        b'{"parts":7}',
        b'{"each":' * 50_000,
        b'{"each":' * 400 + b"{}" + b"}" * 400,
        b'{"each":{"type":"planted.Thing"}}',
        b'{"each":{"type":"uuid"}}',
        b'{"parts":{"99":{"type":"date"}},"later":true}',
    ],
    ids=lambda hints: repr(hints[:32]),
)
def test_a_message_with_hints_that_do_not_fit_runs_as_its_data(client, hints):
    queue, seen = Queue("jobs", list), []
    queue.consumer()(lambda message: seen.append(message))
    client.xadd("jobs", {"data": '["2030-01-02"]', "wq1.hints": hints})

    drain(queue)

    assert seen == [["2030-01-02"]]


def test_no_hint_makes_a_key_that_its_type_would_refuse():
    codec = Codec(dict[PositiveInt | str, int])

    assert codec.receive(b'{"-1":1}', b'{"keys":{"each":{"type":"int"}}}') == {"-1": 1}


def test_no_hint_makes_a_pattern_print_itself(capsys):
    assert Codec(re.Pattern).receive(b'"a"', b'{"flags":%d}' % re.DEBUG) == re.compile("a")
    assert capsys.readouterr().out == ""


def test_a_zones_name_is_never_imported_or_opened():
    codec, asked = Codec(datetime), []
    codec.receive(b'"2030-01-02T00:00:00Z"', b'{"zone":"UTC"}')

    class Spy:
        def find_spec(self, name, *_):
            asked.append(name)

    sys.meta_path.insert(0, spy := Spy())
    try:
        moment = codec.receive(b'"2030-01-02T00:00:00Z"', b'{"zone":"Planted/Zone"}')
    finally:
        sys.meta_path.remove(spy)

    assert (moment.isoformat(), asked) == ("2030-01-02T00:00:00+00:00", [])
