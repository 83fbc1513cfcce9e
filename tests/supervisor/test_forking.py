"""Libraries that start native threads, or keep random state, when they are imported."""

import sys

import pytest

from workers import Queue

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")


def test_an_app_that_used_polars_is_spawned(fleet, needs):
    needs("polars")
    fleet.write_app("""
        import polars

        def count_groups(size):
            rows = polars.DataFrame({"key": range(size)}).lazy()
            return rows.group_by(polars.col("key") % 7).len().collect().height

        count_groups(1000)
        Queue("jobs", int).consumer()(lambda size: record("done", groups=count_groups(size)))
    """)
    Queue("jobs", int).enqueue(1000)
    replica = fleet.start("--burst")

    assert fleet.wait_for("done")[0].groups == 7
    assert replica.wait() == 0
    assert "a fork would lose the app's threads" in replica.log


def test_an_app_that_used_numpy_is_forked_and_each_worker_draws_its_own_numbers(fleet, needs):
    needs("numpy")
    fleet.write_app("""
        import numpy

        def multiply():
            return (numpy.ones((300, 300)) @ numpy.ones((300, 300)))[0, 0]

        multiply()
        numpy.random.seed(1)

        @contextlib.contextmanager
        def lifespan():
            own = numpy.random.random()
            numpy.random.seed(2)
            record("drew", own=own, seeded=numpy.random.random(), product=multiply())
            yield

        Queue("jobs", int).consumer(processes=2, lifespan=lifespan)(print)
    """)

    burst = fleet.run("--burst", env={"OPENBLAS_NUM_THREADS": 2})

    assert "(fork)" in burst.stderr
    first, second = fleet.records("drew")
    assert first.own != second.own
    assert (first.seeded, first.product) == (second.seeded, 300)
