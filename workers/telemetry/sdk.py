"""Builds the OpenTelemetry SDK's parts."""

from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    ConsoleMetricExporter,
    Gauge,
    Histogram,
    HistogramDataPoint,
    Metric,
    MetricExporter,
    MetricsData,
    NumberDataPoint,
    ResourceMetrics,
    ScopeMetrics,
    Sum,
)
from opentelemetry.sdk.resources import (
    SERVICE_INSTANCE_ID,
    SERVICE_NAME,
    OTELResourceDetector,
    Resource,
)
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from workers.telemetry import otel_env
from workers.telemetry.catalogue import INSTRUMENTS
from workers.telemetry.metrics import BOUNDS, Snapshot
from workers.telemetry.otel_env import Signal
from workers.telemetry.tracing import SCOPE

_DEFAULT_SERVICE = "workqueue"


def otlp_module(signal: Signal) -> ModuleType:
    """gRPC is an extra, and must not be loaded before a fork."""
    transport = "grpc" if otel_env.uses_grpc(signal) else "http"
    name = signal.removesuffix("s")
    return import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{name}_exporter")


def metric_exporter(name: str) -> MetricExporter:
    return (
        otlp_module("metrics").OTLPMetricExporter() if name == "otlp" else ConsoleMetricExporter()
    )


def replica_resource(instance: str) -> Resource:
    defaults = {SERVICE_NAME: _DEFAULT_SERVICE, SERVICE_INSTANCE_ID: instance}
    return Resource.create().merge(Resource(defaults)).merge(OTELResourceDetector().detect())


def worker_resource(instance: str) -> Resource:
    """Workers that shared an instance id chosen for the replica would overwrite each other."""
    if chosen := OTELResourceDetector().detect().attributes.get(SERVICE_INSTANCE_ID):
        instance = f"{chosen!s}/{instance}"
    return replica_resource(instance).merge(Resource({SERVICE_INSTANCE_ID: instance}))


def metrics_data(snapshot: Snapshot, now: float, resource: Resource, delta: bool) -> MetricsData:
    """The snapshot's totals must cover the time from its `started_at` to `now`."""
    temporality = AggregationTemporality.DELTA if delta else AggregationTemporality.CUMULATIVE
    points: dict[str, list[Any]] = {}
    for name, point in _points(snapshot, int(now * 1e9)):
        points.setdefault(name, []).append(point)
    metrics = []
    for name, own in points.items():
        instrument = INSTRUMENTS[name]
        data: Sum | Histogram | Gauge
        match instrument.kind:
            case "counter":
                data = Sum(own, temporality, is_monotonic=True)
            case "histogram":
                data = Histogram(own, temporality)
            case "gauge":
                data = Gauge(own)
        metrics.append(Metric(name, instrument.description, instrument.unit, data))
    scope = ScopeMetrics(InstrumentationScope(SCOPE), metrics, "")
    return MetricsData([ResourceMetrics(resource, [scope], resource.schema_url)])


def _points(snapshot: Snapshot, now: int) -> Iterator[tuple[str, object]]:
    start = int(snapshot.started_at * 1e9)
    for series, count in snapshot.totals.counters.items():
        yield series.name, NumberDataPoint(series.attributes, start, now, count, ())
    for series, value in snapshot.gauges.items():
        yield series.name, NumberDataPoint(series.attributes, start, now, float(value), ())
    for series, (buckets, total) in snapshot.totals.histograms.items():
        yield (
            series.name,
            HistogramDataPoint(
                series.attributes, start, now, sum(buckets), total, buckets, BOUNDS, None, None
            ),
        )
