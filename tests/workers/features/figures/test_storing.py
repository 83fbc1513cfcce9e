"""What Redis keeps of the figures, and for how long."""

import math
from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.figures import admin_of, counts_of, rows_of, runs, store_past
from workers import RedisUnavailableError
from workers.features.figures.figures import MOST_TASKS, OTHERS, Figures, pack, unpack
from workers.features.figures.history import read_history
from workers.features.figures.tally import Close, Tally
from workers.features.figures.timeouts import Add
from workers.redis import pipelining
from workers.redis.connection import Connection

HOUR, DAY = 3600, 86400
batches = st.lists(
    st.lists(st.floats(0, 30 * DAY), min_size=1, max_size=20), min_size=1, max_size=5
)


def figures_of(times):
    figures = Figures(succeeded=len(times))
    figures.observe(times)
    return figures


@given(batches, st.sampled_from([50, 95]))
def test_a_percentile_is_within_five_percent_however_the_runs_were_split(batches, percent):
    total = Figures()
    for times in batches:
        total.add(Figures.of_row(unpack(pack({"a": figures_of(times)}))["a"]))
    times = sorted(time for each in batches for time in each)

    exact = times[math.ceil(len(times) * percent / 100) - 1]

    assert total.percentile(percent) == pytest.approx(exact, rel=0.045, abs=0.0001)
    assert (total.longest, sum(total.buckets.values())) == (times[-1], len(times))


def test_redis_adds_figures_as_python_does(client, admin):
    @given(batches)
    def check(batches):
        client.flushall()
        expected, stored = Figures(), Figures()
        for figures in map(figures_of, batches):
            admin.run(Add(tally=pack({"{é} %": figures})))
            expected.add(figures)
        for period in read_history(admin, HOUR).by_task["{é} %"].values():
            stored.add(period)

        assert stored.seconds == pytest.approx(expected.seconds)
        stored.seconds = expected.seconds
        assert stored == expected

    check()


@pytest.mark.parametrize("closed", [True, False])
def test_a_span_has_what_ended_within_it(admin, closed):
    for ago, count in {0: 1, 600: 2, 2 * HOUR: 4, 3 * DAY: 8, 8 * DAY: 16}.items():
        store_past(admin, ago, {"a": runs(count)}, closed=closed)

    spans = 60, HOUR, 3 * HOUR, DAY, 7 * DAY

    assert [rows_of(admin, span)["a"]["succeeded"] for span in spans] == [1, 3, 7, 7, 15]


@pytest.mark.parametrize(("is_taken_for_dead", "counted"), [(True, 5), (False, 6)])
def test_a_long_outage_counts_nothing_twice(client, admin, monkeypatch, is_taken_for_dead, counted):
    tally, now = Tally("jobs", "wq:cut:1", visibility_timeout=30), client.time()[0]
    monkeypatch.setattr("workers.features.figures.tally.monotonic", lambda: now)

    def count(successes):
        tally.begin_batch(0)
        tally.of("a").count("succeeded", successes)

    with closing(Connection(admin.address, "test")) as connection:
        count(5)
        pipelining.run(connection, tally.storing())
        count(1)
        next(storing := tally.storing())
        with suppress(StopIteration):
            storing.send([RedisUnavailableError("cut off")])
        now += 60
        if is_taken_for_dead:
            ((name, stored),) = client.hgetall("{jobs}:wq1:figures:open").items()
            admin.run(Close(name=name, tally=stored))
        pipelining.run(connection, tally.storing())

    assert counts_of(admin) == {"a": {"succeeded": counted}}


def test_every_period_ends_when_no_span_can_reach_it(client, admin):
    store_past(admin, 0, {"a": runs(1)})
    store_past(admin, 3 * DAY, {"a": runs(1)})
    store_past(admin, 8 * DAY, {"a": runs(1)})

    lives = sorted(map(client.ttl, client.keys()))

    for life, span, step in zip(
        lives, [HOUR, DAY, 4 * DAY, 7 * DAY], [60, 900, HOUR, HOUR], strict=True
    ):
        assert span - 30 <= life <= span + step


def test_names_past_the_most_are_counted_together_and_a_long_history_is_read_whole(client, admin):
    for ago in range(0, 6 * HOUR, HOUR):
        store_past(admin, ago, {f"task {n}": runs(1) for n in range(MOST_TASKS)})
    store_past(admin, 3 * HOUR, {"task 0": runs(1), "late": runs(2), OTHERS: runs(failed=1)})
    store_past(admin, 0, {"task 1": runs(10)}, closed=False)

    counts = counts_of(admin, 7 * DAY)

    assert max(map(client.hlen, client.keys())) == MOST_TASKS + 1
    assert counts.pop(OTHERS) == {"succeeded": 2, "failed": 1}
    assert (counts.pop("task 0"), counts.pop("task 1")) == ({"succeeded": 7}, {"succeeded": 16})
    assert list(counts.values()) == [{"succeeded": 6}] * (MOST_TASKS - 2)


def test_where_keys_with_a_ttl_are_evicted_the_sweep_ends_the_periods(client, redis_url):
    client.set("{jobs}:wq1:evicts", 1)
    store_past(admin_of(redis_url), 0, {"a": runs(1)})

    periods = client.keys("*figures*")

    assert [client.ttl(key) for key in periods] == [-1] * 3
    assert sorted(client.zrange("{jobs}:wq1:expiring", 0, -1)) == sorted(periods)
