"""The OTLP exporter alone, given totals by the test."""

import os
from unittest.mock import patch

import pytest
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA

from tests.support.collector import attributes, data_of
from workers.telemetry import catalogue, otlp
from workers.telemetry.metrics import BOUNDS, Histogram, Series, Snapshot, Totals

PROCESSED = Series(catalogue.MESSAGES, "orders", "processed")
HANDLING = Series(catalogue.PROCESSING, "orders", "processed")
DELTA = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "Delta"}
OFTEN = {"OTEL_METRIC_EXPORT_INTERVAL": "20"}


@pytest.fixture
def totals():
    return Totals({PROCESSED: 3}, {HANDLING: Histogram.of([0.001, 0.002, 7200])})


@pytest.fixture
def start(collector, totals, monkeypatch):
    monkeypatch.setattr(otlp, "_PATIENCE", 30)

    def start(env=(), **options):
        os.environ.update(env)
        snapshot = Snapshot(totals, {Series(catalogue.ENTRIES, "orders"): 9}, started_at=1000)
        return otlp.start_exporter(lambda: snapshot, "replica-1", **options)

    with patch.dict(os.environ, collector.env):
        yield start


def test_closing_exports_each_kind(start, collector):
    start().close(30)

    (count,) = collector.points(catalogue.MESSAGES)
    assert attributes(count) == {"queue": "orders", "outcome": "processed"}
    assert (count.as_int, count.start_time_unix_nano) == (3, 1000 * 10**9)
    assert collector.last(catalogue.ENTRIES, queue="orders") == 9
    (times,) = collector.points(catalogue.PROCESSING)
    assert (times.count, times.sum) == (3, pytest.approx(7200.003))
    buckets = zip([*times.explicit_bounds, "rest"], times.bucket_counts, strict=True)
    assert {bound: n for bound, n in buckets if n} == {0.001: 1, 0.0025: 1, "rest": 1}
    assert tuple(times.explicit_bounds) == BOUNDS


def test_the_resource_and_headers_come_from_the_variables(start, collector):
    start().close(30)
    start(
        {
            "OTEL_SERVICE_NAME": "shop",
            "OTEL_RESOURCE_ATTRIBUTES": "service.instance.id=pod-7,team=a%20b",
            "OTEL_EXPORTER_OTLP_HEADERS": "x-tenant=blue",
        }
    ).close(30)

    usual, chosen = (attributes(export.resource) for export in collector.exports)
    assert (usual["service.name"], usual["service.instance.id"]) == ("workqueue", "replica-1")
    assert (chosen["service.name"], chosen["service.instance.id"]) == ("shop", "pod-7")
    assert (chosen["team"], collector.headers["x-tenant"]) == ("a b", "blue")


def test_deltas_add_up_to_the_total_though_exports_fail(start, collector, totals, wait_until):
    def received():
        return sum(point.as_int for point in collector.points(catalogue.MESSAGES))

    collector.refusals = 2
    exporter = start(DELTA | OFTEN)
    wait_until(lambda: received() == 3)
    totals.count(PROCESSED, 4)
    totals.observe(HANDLING, Histogram.of([1]))
    seen = len(collector.exports)
    wait_until(lambda: len(collector.exports) > seen + 2)
    exporter.close(30)

    assert received() == 7
    assert sum(point.count for point in collector.points(catalogue.PROCESSING)) == 4
    sums = [data_of(metric) for metric, _ in collector.metrics() if metric.HasField("sum")]
    assert {each.aggregation_temporality for each in sums} == {AGGREGATION_TEMPORALITY_DELTA}
    first, second, *_ = collector.points(catalogue.MESSAGES)
    assert second.start_time_unix_nano == first.time_unix_nano


@pytest.mark.parametrize("error", [ConnectionError, ValueError])
def test_a_delta_whose_export_raises_is_added_to_the_next(
    start, collector, wait_until, caplog, error
):
    with patch.object(OTLPMetricExporter, "export", side_effect=error("refused")):
        exporter = start(DELTA | OFTEN)
        wait_until(lambda: "could not export metrics" in caplog.text)
    wait_until(lambda: len(collector.exports) > 1)
    exporter.close(30)

    assert sum(point.as_int for point in collector.points(catalogue.MESSAGES)) == 3


def test_a_resumed_delta_exporter_repeats_nothing(start, collector, totals):
    exporter = start(DELTA, resumed=True)
    totals.count(PROCESSED, 2)
    exporter.close(30)
    assert collector.last(catalogue.MESSAGES) == 2


def test_the_last_export_overtakes_one_that_hangs(start, collector, totals, wait_until):
    collector.answering.clear()
    exporter = start(OFTEN | {"OTEL_EXPORTER_OTLP_TIMEOUT": "100000"})
    wait_until(lambda: collector.exports)
    totals.count(PROCESSED, 2)
    exporter.close(0)
    wait_until(lambda: collector.last(catalogue.MESSAGES) == 5, timeout=10)


def test_nothing_starts_when_metrics_are_off(start):
    assert start({"OTEL_METRICS_EXPORTER": "none"}) is None
