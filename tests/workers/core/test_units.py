from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.core.units import format_duration, to_millis, to_rate, to_seconds


@given(st.integers(0, 999), st.integers(0, 59), st.integers(0, 59))
def test_every_way_to_write_a_duration_agrees(hours, minutes, seconds):
    total = hours * 3600 + minutes * 60 + seconds
    forms = (
        total,
        f"{total}",
        f"{total * 1000}ms",
        f"{hours}h{minutes}m{seconds}s",
        f" {hours} H {minutes} Min {seconds} S ",
        f"PT{hours}H{minutes}M{seconds}S",
        timedelta(seconds=total),
        format_duration(total),
    )

    assert {to_millis(to_seconds(form)) for form in forms} == {total * 1000}


@given(st.text("0123456789.,-+ehmsdPTinfa ", max_size=12) | st.text() | st.floats())
def test_anything_is_a_finite_duration_or_refused(value):
    with suppress(ValueError):
        assert 0 <= to_seconds(value) < 4e9


@pytest.mark.parametrize(
    "value", ["", "-1s", "1,5s", "1h30", "5 parsecs", "nan", "inf", True, None]
)
def test_what_is_no_duration_is_refused(value):
    with pytest.raises(ValueError, match="is not a duration"):
        to_seconds(value)


@given(st.floats(0, 1e6))
def test_milliseconds_are_never_early(seconds):
    assert -1e-6 <= to_millis(seconds) - seconds * 1000 < 1


@given(st.integers(1, 10**6), st.integers(1, 99), st.sampled_from([("s", 1), ("m", 60)]))
def test_a_rate_is_starts_in_an_interval(starts, amount, unit):
    name, seconds = unit

    assert to_rate(f"{starts}/{name}") == (starts, seconds)
    assert to_rate(f" {starts} / {amount}{name} ") == (starts, amount * seconds)


@pytest.mark.parametrize("text", ["100", "0/s", "-1/s", "1.5/s", "1/0s", "/s", "1/fortnight"])
def test_what_is_no_rate_is_refused(text):
    with pytest.raises(ValueError, match="is not a rate"):
        to_rate(text)
