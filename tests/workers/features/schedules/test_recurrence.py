from datetime import datetime
from importlib import resources
from zoneinfo import TZPATH, ZoneInfo, reset_tzpath

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from workers.features.schedules.rules import read_rule, to_rule

DAY = 86_400_000


def millis(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


def ticks(cron, start, count, tz="Europe/Rome"):
    rule, moment, found = to_rule(cron, None, tz), millis(start), []
    for _ in range(count):
        moment = rule.after(moment)
        found.append(datetime.fromtimestamp(moment / 1000, ZoneInfo(tz)).strftime("%d %H:%M%z"))
    return found


def test_a_time_that_the_clocks_skip_fires_when_the_gap_ends():
    assert ticks("30 2 * * *", "2026-03-28T00:00+01:00", 3) == [
        "28 02:30+0100",
        "29 03:00+0200",
        "30 02:30+0200",
    ]


def test_a_time_that_the_clocks_repeat_fires_once():
    assert ticks("30 2 * * *", "2026-10-25T00:00+02:00", 2) == ["25 02:30+0200", "26 02:30+0100"]


def test_a_replica_that_starts_in_the_repeated_hour_does_not_fire_it_again():
    assert ticks("30 2 * * *", "2026-10-25T02:10+01:00", 1) == ["26 02:30+0100"]


def test_an_hourly_rule_keeps_its_pace_through_both_changes():
    assert ticks("30 * * * *", "2026-03-29T01:00+01:00", 2) == ["29 01:30+0100", "29 03:30+0200"]
    assert ticks("30 * * * *", "2026-10-25T02:00+02:00", 2) == ["25 02:30+0200", "25 02:30+0100"]


@given(
    cron=st.sampled_from(["30 2 * * *", "*/20 * * * *", "0 0 * * *", "0 * * * *", "15 1-3 * * *"]),
    tz=st.sampled_from(["UTC", "Europe/Rome", "America/Santiago", "Asia/Kolkata"]),
    change=st.sampled_from(["2026-03-29", "2026-04-05", "2026-09-06", "2026-10-25"]),
    offset=st.integers(-DAY // 4, DAY // 4),
    share=st.floats(0, 1),
)
@example(cron="30 2 * * *", tz="Europe/Rome", change="2026-10-25", offset=DAY // 20, share=0)
def test_replicas_agree_on_the_next_tick_whenever_they_ask(cron, tz, change, offset, share):
    rule, moment = to_rule(cron, None, tz), millis(f"{change}T00:00Z") + offset
    tick = rule.after(moment)
    assert tick > moment
    assert rule.after(moment + int((tick - 1 - moment) * share)) == tick


@given(period=st.integers(10, 40 * DAY), moment=st.integers(0, 30_000 * DAY))
def test_every_counts_from_the_epoch(period, moment):
    tick = to_rule(None, f"{period}ms", "UTC").after(moment)
    assert tick % period == 0
    assert moment < tick <= moment + period


def test_a_zone_that_is_installed_later_is_found(tmp_path, request):
    request.addfinalizer(lambda: reset_tzpath(TZPATH))
    reset_tzpath([tmp_path])
    with pytest.raises(ValueError, match="no time zone 'Atlantis'"):
        read_rule("0 8 * * * Atlantis")

    (tmp_path / "Atlantis").write_bytes((resources.files("tzdata.zoneinfo") / "UTC").read_bytes())

    assert read_rule("0 8 * * * Atlantis").after(0) == DAY // 3


def test_spelling_does_not_make_another_rule():
    assert to_rule(" 0  0 * * MON\r\n", None, "europe/rome ").after(0) == millis(
        "1970-01-05T00:00+01:00"
    )
    assert str(to_rule("@Daily", None, "UTC")) == str(to_rule("0 0  * * *", None, "UTC"))


@pytest.mark.parametrize(
    ("cron", "every", "tz", "complaint"),
    [
        (None, None, "UTC", "one of cron= and every="),
        ("* * * * *", "1s", "UTC", "one of cron= and every="),
        ("* * *", None, "UTC", "wrong number of fields"),
        ("61 * * * *", None, "UTC", "bad minute"),
        ("0 0 30 2 *", None, "UTC", "bad day-of-month"),
        ("0 0 */20 2 mon#2", None, "UTC", "no date matches"),
        ("1," * 9999 + "1 * * * *", None, "UTC", "over 500 characters"),
        ("* * * * *", None, "Europe/Roma", "such as 'Europe/Rome'"),
        ("* * * * *", None, "Europe", "not a time zone"),
        ("* * * * *", None, "", "not a time zone"),
        (None, 0, "UTC", "at least 10ms"),
        (None, "often", "UTC", "not a duration"),
        (None, "1d", "Europe/Rome", "use cron="),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_rule_is_refused_with_its_cause(cron, every, tz, complaint):
    with pytest.raises(ValueError, match=complaint):
        to_rule(cron, every, tz)


@given(st.lists(st.text("0123456789*/,-#LW", min_size=1, max_size=4), min_size=5, max_size=6))
def test_any_text_is_a_rule_that_ticks_or_a_clear_error(fields):
    try:
        rule = to_rule(" ".join(fields), None, "UTC")
    except ValueError as error:
        assert "is not a cron rule" in str(error)
    else:
        assert rule.after(DAY) > DAY


@pytest.mark.parametrize(("every", "text"), [("15m", "15m"), ("1h30m", "90m"), (1.5, "1500ms")])
def test_a_period_is_shown_exactly_in_its_largest_unit(every, text):
    assert str(to_rule(None, every, "UTC")) == f"every {text}"


@pytest.mark.parametrize(("nickname", "same"), [("@midnight", "@daily"), ("@Annually", "@yearly")])
def test_crons_other_nicknames_are_the_same_rules(nickname, same):
    assert to_rule(nickname, None, "UTC") == to_rule(same, None, "UTC")
