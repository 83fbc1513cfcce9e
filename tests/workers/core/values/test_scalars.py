"""Numbers, booleans and None are not read back as they are encoded, unless that could fail."""

from typing import Annotated, Any, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, Json

from workers import InvalidMessageError
from workers.core.codec import Codec

TYPES = [
    Any,
    int | None,
    float | int,
    bool | int,
    str | int | None,
    Literal[0, 1] | None,
    Json[int],
]


@given(st.sampled_from(TYPES), st.none() | st.booleans() | st.integers() | st.just("7"))
def test_what_is_accepted_arrives_and_is_written_the_same_again(kind, value):
    codec = Codec(kind)
    try:
        payload = codec.encode(value)
    except InvalidMessageError:
        return

    assert codec._dump(codec.decode(payload)) == payload


def test_a_number_that_a_validator_would_change_again_is_refused():
    with pytest.raises(InvalidMessageError):
        Codec(Annotated[int, AfterValidator(lambda number: number + 1)]).encode(1)


def test_a_number_that_is_too_long_to_be_read_is_refused():
    with pytest.raises(InvalidMessageError):
        Codec(int).encode(10**5000)
