"""What a real fleet pushes."""

import os
import signal

import pytest

from tests.support import free_port, is_alive
from tests.support.collector import BROKEN_EXPORTER, attributes
from workers import Queue
from workers.telemetry import catalogue
from workers.telemetry.catalogue import INSTRUMENTS
from workers.telemetry.metrics import BOUNDS

OFTEN = {"OTEL_METRIC_EXPORT_INTERVAL": "100"}
COUNTING_APP = """
    @Queue("orders", int).consumer(processes=2, concurrency=2)
    def count(number):
        record("done")
"""


def test_every_instrument_arrives(fleet, collector, wait_until):
    fleet.write_app("""
        @Queue("orders", str).consumer(concurrency=3, backoff="1h")
        def act(word, lease):
            match word:
                case "raise": raise ValueError
                case "later": lease.retry_after("1h")
                case "reject": lease.reject("no")
                case "hold": hold()
                case "forget" if lease.delivery == 1: return Decision.DEFERRED

        @Queue("gated", str).consumer(ready=lambda: False)
        def never(word): ...

        from workers import TaskQueue

        @TaskQueue("tasks").task
        def small(): ...
        small.enqueue()
    """)
    orders = Queue("orders", str)
    orders.enqueue_many(["ok", "ok", "raise", "later", "reject", "hold", "forget"])
    Queue("gated", str).enqueue("waits")
    replica = fleet.start(
        env=collector.env | OFTEN,
        max_lease_age="200ms",
        renewal_period="100ms",
        poll_interval="100ms",
    )

    def last(name, queue="orders", **labels):
        return collector.last(name, queue=queue, **labels) or 0

    wait_until(lambda: last(catalogue.LEAK) == 1 and last(catalogue.LEASE_AGE) > 0.5)
    wait_until(lambda: last(catalogue.LEASED) == last(catalogue.RUNNING) == 1)
    wait_until(lambda: last(catalogue.DEAD) == 1 and last(catalogue.DELAYED) >= 2)
    wait_until(lambda: 0 < last(catalogue.UTILIZATION) < 1)
    wait_until(lambda: last(catalogue.SATURATED, "gated") and last(catalogue.READY_AGE, "gated"))
    assert last(catalogue.ENTRIES, "gated") == last(catalogue.READY, "gated") == 1
    fleet.release()
    assert replica.stop() == 0

    assert last(catalogue.MESSAGES, outcome="parked") == last(catalogue.DEFERRED) == 1
    assert last(catalogue.MESSAGES, outcome="processed") >= 3
    assert last(catalogue.MESSAGES, outcome="retried") >= 1
    assert last(catalogue.MESSAGES, outcome="errored") >= 1
    assert collector.points(catalogue.WAIT, queue="orders")[-1].count == 7
    received = {metric.name: metric for metric, _ in collector.metrics()}
    assert received.keys() == {name for name in INSTRUMENTS if ".outbox." not in name} - {
        catalogue.JOBS
    }
    for name, metric in received.items():
        instrument = INSTRUMENTS[name]
        assert metric.WhichOneof("data") == instrument.kind.replace("counter", "sum")
        assert metric.unit == instrument.unit
        for point in collector.points(name):
            labels = attributes(point).keys() - ({"task"} if ".task." in name else set())
            assert labels == {"queue", instrument.attribute or "queue"}


@pytest.mark.parametrize("collector", ["http", "grpc"], indirect=True)
def test_a_wait_counts_from_the_time_in_the_id_of_any_entry(fleet, collector, client):
    fleet.write_app('Queue("orders", int).consumer(concurrency=3)(lambda number: None)')
    now, largest = client.time()[0], 2**64 - 1
    for entry in (f"{now - 7200}000-0", f"{now - 600}000-{largest}", f"{largest}-7"):
        client.xadd("orders", {"data": 1}, entry)

    assert fleet.run("--burst", env=collector.env).returncode == 0

    counts = collector.points(catalogue.WAIT, queue="orders")[-1].bucket_counts
    bounds = [bound for bound, count in zip([*BOUNDS, None], counts, strict=True) if count]
    assert bounds == [BOUNDS[0], 900, None]


def test_totals_are_exact_over_respawns_and_shutdown(fleet, collector, wait_until):
    fleet.write_app("""
        from opentelemetry import metrics
        handled = metrics.get_meter("shop").create_counter("shop.handled")

        @Queue("orders", int).consumer(processes=2, concurrency=2)
        def count(number):
            handled.add(1)
            record("done")
    """)
    replica = fleet.start(env=collector.env, recycle_after_messages=1)
    for total in range(40, 201, 40):
        Queue("orders", int).enqueue_many(range(40))
        used = {each.pid for each in fleet.wait_for("done", total)}
        if total < 200:
            wait_until(lambda used=used: not any(map(is_alive, used)))
    assert replica.stop() == 0

    assert collector.last(catalogue.MESSAGES, outcome="processed") == 200
    assert collector.points(catalogue.PROCESSING, outcome="processed")[-1].count == 200
    assert collector.last(catalogue.RESTARTS, cause="recycle") >= 4
    assert len(collector.instances(catalogue.MESSAGES)) == 1
    # The handlers' own meter: each process exports once, as it leaves, under its slot's name.
    assert sum(point.as_int for point in collector.points("shop.handled")) == 200
    assert len(collector.instances("shop.handled")) <= 2


@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
def test_totals_survive_a_killed_sidecar(fleet, collector, wait_until, temporality):
    def total():
        counts = [each.as_int for each in collector.points(catalogue.MESSAGES, outcome="processed")]
        return sum(counts if temporality == "delta" else counts[-1:])

    fleet.write_app(COUNTING_APP)
    orders = Queue("orders", int)
    orders.enqueue_many(range(10))
    preference = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": temporality}
    replica = fleet.start(env=collector.env | OFTEN | preference)
    wait_until(lambda: total() == 10)
    os.kill(first := replica.sidecar(), signal.SIGKILL)
    wait_until(lambda: replica.sidecar() not in (None, first))
    seen = len(collector.exports)
    wait_until(lambda: len(collector.exports) > seen + 1)
    orders.enqueue_many(range(5))
    fleet.wait_for("done", 15)
    assert replica.stop() == 0
    assert total() == 15


@pytest.mark.parametrize("fault", ["down", "hanging"])
def test_a_broken_collector_holds_up_neither_work_nor_shutdown(fleet, collector, fault):
    collector.answering.clear()
    nowhere = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    patient = {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_TIMEOUT": "600000"}
    fleet.write_app(COUNTING_APP)
    Queue("orders", int).enqueue_many(range(50))
    env = (nowhere if fault == "down" else collector.env) | OFTEN | patient
    replica = fleet.start(env=env, drain_timeout="10m")
    fleet.wait_for("done", 50)
    assert replica.stop(timeout=10) == 0
    gave_up = fault == "down" and "could not export" in replica.log  # as older exporters do
    assert "has not confirmed" in replica.log or gave_up


@pytest.mark.parametrize(
    ("key", "gauge"),
    [("dead", catalogue.DEAD), ("jobs:failed", catalogue.JOBS)],
)
def test_an_unreadable_gauge_is_logged_once_and_spares_the_others(
    fleet, collector, client, wait_until, key, gauge
):
    fleet.write_app(f"""{COUNTING_APP}
    from workers.jobs import JobManager

    class Backend:
        launch = check = print

    JobManager(int, Backend(), name="builds")
    """)
    broken = "{builds}:pending"
    client.set(f"{broken}::wq1:{key}", "not a sorted set")
    replica = fleet.start(env=collector.env | OFTEN)
    wait_until(lambda: len(collector.points(catalogue.DEAD, queue="orders")) >= 3)
    assert collector.last(gauge, queue=broken) is None
    replica.wait_for_log("some gauges cannot be read")
    assert replica.log.count("some gauges cannot be read") == 1

    client.delete(f"{broken}::wq1:{key}")
    wait_until(lambda: collector.last(gauge, queue=broken) == 0)


def test_the_console_exporter_prints(fleet):
    fleet.write_app(COUNTING_APP)
    Queue("orders", int).enqueue(1)
    result = fleet.run("--burst", env={"OTEL_METRICS_EXPORTER": "console"})
    assert f'"name": "{catalogue.MESSAGES}"' in result.stdout


def test_an_exporter_that_cannot_be_built_does_not_stop_the_work(fleet, collector):
    fleet.write_app(COUNTING_APP)
    Queue("orders", int).enqueue(1)
    result = fleet.run("--burst", env=collector.env | BROKEN_EXPORTER)
    assert (result.returncode, len(fleet.records("done"))) == (0, 1)
    assert "no metrics will be pushed" in result.stderr


def test_the_app_may_set_the_variables_that_libraries_read_on_import(fleet):
    fleet.write_app("""
        os.environ.update(PROMETHEUS_MULTIPROC_DIR=".", OTEL_PROPAGATORS="baggage")
        from opentelemetry.propagate import get_global_textmap
        from prometheus_client import Counter

        @Queue("orders", int).consumer()
        def count(number):
            Counter("orders", "").inc()
            record("counted", fields=list(get_global_textmap().fields))
    """)
    Queue("orders", int).enqueue(1)
    fleet.run("--burst")
    (counted,) = fleet.records("counted", fields=["baggage"])
    assert (fleet.directory / f"counter_{counted.pid}.db").exists()
