"""Every released metric, label, span, probe and log field, from a fleet that is run by flags."""

import json
import signal
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.compat.layout import STATUSES
from tests.compat.output import assert_has
from tests.support import collector, free_port, scraping, wait_until
from workers import Queue

OUTCOMES = ("processed", "retried", "errored", "parked")
CAUSES = ("crash", "stall", "timeout", "recycle", "boot", "signal")

# The OTLP name and the Prometheus name, each after `workqueue`.
GAUGES = {
    **{name: name for name in ("entries", "ready", "running", "delayed", "dead", "paused")},
    **{name: name for name in ("jobs", "utilization", "leased")},
    "ready.age.max": "ready_age_max_seconds",
    "lease.age.max": "lease_age_max_seconds",
    "lease.renewal.age": "lease_renewal_age_seconds",
}
COUNTERS = {
    "messages": "messages_total",
    "deferred": "deferred_total",
    "saturated": "saturated_total",
    "lease.renewal.errors": "lease_renewal_errors_total",
    "lease.lost": "lease_lost_total",
    "lease.leak": "lease_leak_total",
    "worker.restarts": "worker_restarts_total",
}
HISTOGRAMS = {
    "processing": "processing_seconds_count",
    "wait": "wait_seconds_count",
    "lease.renewal": "lease_renewal_seconds_count",
    "drain": "drain_seconds_count",
}
PROMETHEUS = GAUGES | COUNTERS | HISTOGRAMS

# The series that the app below must give, and the least value of each.
SERIES = [
    *((name, {"queue": "orders"}, 0) for name in ("paused", "lease.lost", "lease.renewal.errors")),
    *(
        (name, {"queue": "orders"}, 1)
        for name in (
            "entries",
            "running",
            "delayed",
            "dead",
            "leased",
            "deferred",
            "lease.leak",
            "wait",
            "lease.renewal",
        )
    ),
    *(
        (name, {"queue": "orders"}, 1e-6)
        for name in ("utilization", "lease.age.max", "lease.renewal.age")
    ),
    *((name, {"queue": "gated"}, 1) for name in ("ready", "ready.age.max", "saturated")),
    *(
        (name, {"queue": "orders", "outcome": outcome}, 1)
        for name in ("messages", "processing")
        for outcome in OUTCOMES
    ),
    *(("worker.restarts", {"queue": "orders", "cause": cause}, 0) for cause in CAUSES),
    ("worker.restarts", {"queue": "recycled", "cause": "recycle"}, 1),
    ("worker.restarts", {"queue": "stalled", "cause": "stall"}, 1),
    *(("jobs", {"queue": "{builds}:pending", "status": status}, 0) for status in STATUSES),
]
AT_EXIT = [
    ("drain", {"queue": "gated", "outcome": "clean"}, 1),
    ("drain", {"queue": "orders", "outcome": "killed"}, 1),
]

APP = """
import logging
from workers.jobs import JobManager, LocalProcesses

@Queue("orders", str).consumer(concurrency=4, backoff="1h")
def handle(name, lease):
    if name == "raise":
        raise ValueError("out of stock")
    elif name == "retry":
        lease.retry_after("1h")
    elif name == "reject":
        lease.reject("no")
    elif name == "leak" and lease.delivery == 1:
        return Decision.DEFERRED
    elif name == "hold":
        hold()
    elif name == "traced":
        logging.getLogger("shop").debug("packed", extra={"item": "socks"})

@Queue("stalled", str).consumer()
def stall(name, lease):
    if lease.delivery == 1:
        signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)

Queue("gated", str).consumer(ready=lambda: False)(print)
Queue("recycled", str).consumer()(lambda name: None)
JobManager(dict, LocalProcesses({"True": ["true"]}, "jobs"), name="builds")
"""
FLAGS = {
    "--app": "app",
    "--config": "settings.toml",
    "--consumer-group": "shop",
    "--visibility-timeout": "30s",
    "--renewal-period": "100ms",
    "--max-lease-age": "300ms",
    "--poll-interval": "100ms",
    "--warn-timeout": "200ms",
    "--stall-timeout": "3s",
    "--drain-timeout": "2s",
    "--log-level": "debug",
    "--log-format": "json",
}
TRACE_ID = "1" * 32


def samples_at(port):
    families = text_string_to_metric_families(scraping.get(port, "/metrics")[1])
    return [sample for family in families for sample in family.samples]


def unmet_in_prometheus(samples):
    return [
        (name, labels)
        for name, labels, least in SERIES
        if not any(
            each.name == f"workqueue_{PROMETHEUS[name]}"
            and labels.items() <= each.labels.items()
            and each.value >= least
            for each in samples
        )
    ]


def unmet_in_otlp(received):
    def value(name, point):
        return point.count if name in HISTOGRAMS else point.as_int or point.as_double

    return [
        (name, labels)
        for name, labels, least in SERIES + AT_EXIT
        if not any(
            value(name, point) >= least for point in received.points(f"workqueue.{name}", **labels)
        )
    ]


def test_a_fleet_reports_under_the_released_names(fleet, client):
    fleet.write_app(APP)
    Path("settings.toml").write_text("[queues.recycled]\nrecycle_after_messages = 1")
    _, raised, *_, held = Queue("orders", str).enqueue_many(
        ["ack", "raise", "retry", "reject", "leak", "hold"]
    )
    traced = client.xadd(
        "orders", {"data": "traced", "traceparent": f"00-{TRACE_ID}-{'2' * 16}-01"}
    ).decode()
    for key in ("gated", "recycled", "stalled"):
        Queue(key, str).enqueue("one")
    port = free_port()
    flags = FLAGS | {"--http": f"127.0.0.1:{port}", "--redis-url": fleet.redis_url}

    with collector.over_http() as received:
        env = received.env | {"OTEL_METRIC_EXPORT_INTERVAL": 1000}
        replica = fleet.start(
            *(word for flag in flags.items() for word in flag), env=env, app=None, redis_url=None
        )
        wait_until(lambda: scraping.get(port, "/readyz")[0] == 200)
        try:
            wait_until(lambda: not unmet_in_prometheus(samples_at(port)))
        finally:
            samples = samples_at(port)
            assert unmet_in_prometheus(samples) == []
        wait_until(
            lambda: received.spans and received.last("workqueue.ready.age.max", queue="gated") >= 1
        )
        replica.signal(signal.SIGTERM)
        wait_until(lambda: scraping.get(port, "/readyz")[0] == 503)
        assert scraping.get(port, "/healthz")[0] == 200
        wait_until(lambda: scraping.scrape(port, "workqueue_drain_seconds_count", **AT_EXIT[0][1]))
        assert replica.wait(timeout=15) == 0

    assert unmet_in_otlp(received) == []
    assert_kinds_and_buckets(received, samples)
    assert_span(received, traced)
    assert_log(replica.log, traced, raised, held)


def assert_kinds_and_buckets(received, samples):
    found = {
        metric.name: (metric.WhichOneof("data"), metric.unit) for metric, _ in received.metrics()
    }
    for kind, names in (("gauge", GAUGES), ("sum", COUNTERS), ("histogram", HISTOGRAMS)):
        for name, in_prometheus in names.items():
            assert found[f"workqueue.{name}"] == (kind, "s" if "seconds" in in_prometheus else "")
    assert_has(received.metrics()[0][1], {"service.name": "workqueue", "service.instance.id": str})
    bounds = {each.labels["le"] for each in samples if each.name == "workqueue_wait_seconds_bucket"}
    assert bounds >= {
        "0.0001",
        "0.0005",
        "0.001",
        "0.0025",
        "0.005",
        "0.01",
        "0.025",
        "0.05",
        "0.1",
        "0.25",
        "0.5",
        "1.0",
        "2.5",
        "5.0",
        "10.0",
        "30.0",
        "60.0",
        "300.0",
        "900.0",
        "3600.0",
        "+Inf",
    }
    assert any(each.name == "workqueue_wait_seconds_sum" for each in samples)


def assert_span(received, message_id):
    (span,) = (span for span in received.spans if span.name == "process orders")
    assert span.trace_id.hex() == TRACE_ID
    expected = {
        "messaging.system": "redis",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "orders",
        "messaging.consumer.group.name": "shop",
        "messaging.message.id": message_id,
        "workqueue.delivery": 1,
    }
    assert_has(collector.attributes(span), expected)


def assert_log(log, traced, raised, held):
    lines = [json.loads(line) for line in log.splitlines()]
    (own,) = (line for line in lines if line["logger"] == "shop")
    assert_has(own, {"time": str, "pid": int, "message": "packed", "item": "socks"})
    assert_has(own, {"queue": "orders", "message_id": traced, "trace_id": TRACE_ID, "span_id": str})
    assert own["level"].lower() == "debug"
    assert any(
        "out of stock" in line.get("exception", "")
        for line in lines
        if line.get("message_id") == raised
    )
    assert any(held in json.dumps(line) for line in lines if line["level"].lower() == "warning")
