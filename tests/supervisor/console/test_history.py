from hypothesis import given
from hypothesis import strategies as st

from supervisor.console.history import POINTS, SPANS, History


def test_a_point_is_the_mean_of_its_step_and_the_fleet_is_the_sum():
    history = History()
    history.record(600, {"a": {"ready": 2}, "b": {"ready": 10}})
    history.record(601, {"a": {"ready": 4}, "b": {"ready": 10}})

    assert [point["ready"] for point in history.points("a", "2m", 601)] == [2, 4]
    assert [point["ready"] for point in history.points("a", "2h", 601)] == [3]
    assert [point["ready"] for point in history.points(None, "2h", 601)] == [13]


def test_a_missed_reading_breaks_the_line_once():
    history = History()
    for at in (1, 2, 3, 4):
        if at == 3:
            history.interrupt()
        history.record(at, {"a": {"ready": 1}})

    gaps = [point["after_gap"] for point in history.points("a", "2m", 4)]
    assert gaps == [False, False, True, False]


def test_the_sum_keeps_no_past_that_lacks_a_backlog_found_late():
    history = History()
    history.record(1, {"a": {"ready": 1}})
    history.record(2, {"a": {"ready": 1}, "new": {"ready": 0}})
    assert len(history.points(None, "2m", 2)) == 2

    history.record(3, {"a": {"ready": 1}, "new": {"ready": 0}, "late": {"ready": 500}})

    assert [point["ready"] for point in history.points(None, "2m", 3)] == [501]
    assert len(history.points("a", "2m", 3)) == 3


def test_a_queue_that_is_gone_is_forgotten():
    history = History()
    history.record(1, {"a": {"ready": 1}})
    history.record(2, {"b": {"ready": 1}})

    assert history.points("a", "2m", 2) == []


@given(st.integers(1, 400), st.floats(0.1, 100), st.sampled_from(list(SPANS)))
def test_points_are_few_ordered_and_within_the_span(readings, period, span):
    history = History()
    for reading in range(readings):
        history.record(now := reading * period, {"a": {"ready": 1}})

    times = [point["at"] for point in history.points("a", span, now)]
    assert len(times) <= POINTS
    assert times == sorted(times)
    assert now - times[0] <= SPANS[span]
    assert times[-1] == now
