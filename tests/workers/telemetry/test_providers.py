"""The providers and exporters that each worker gets."""

from tests.support.collector import BROKEN_EXPORTER
from workers import Queue


def test_a_handler_that_imports_requests_gets_the_whole_of_it(fleet, collector):
    fleet.write_app("""
        @Queue("orders", int).consumer()
        def handle(number):
            import io

            import requests

            reply = requests.Response()
            reply.raw = io.BytesIO("Grüße aus Köln".encode("utf-16"))
            record("read", text=reply.text)
    """)
    Queue("orders", int).enqueue(1)

    fleet.run("--burst", env=collector.env)

    assert fleet.records("read")[0].text == "Grüße aus Köln"
    assert collector.last("workqueue.messages", outcome="processed") == 1


RECORDING_APP = """
    @Queue("orders", int).consumer(concurrency=8)
    def handle(number):
        from opentelemetry import metrics, trace

        trace.get_tracer("shop").start_span("pack").end()
        metrics.get_meter("shop").create_counter("shop.packed").add(1)
        record("done")
"""


def test_what_concurrent_handlers_record_is_all_exported(fleet, collector):
    fleet.write_app(RECORDING_APP)
    Queue("orders", int).enqueue_many(range(8))

    fleet.run("--burst", env=collector.env | {"OTEL_METRIC_EXPORT_INTERVAL": "600000"})

    assert [span.name for span in collector.spans] == ["pack"] * 8
    assert collector.last("shop.packed") == 8


def test_an_exporter_that_cannot_start_fails_no_handler(fleet, collector):
    fleet.write_app(RECORDING_APP)
    Queue("orders", int).enqueue(1)

    result = fleet.run("--burst", env=collector.env | BROKEN_EXPORTER)

    assert len(fleet.records("done")) == 1
    assert "handlers' telemetry will not be pushed" in result.stderr


def test_a_detector_that_the_user_names_runs_in_each_worker(fleet, collector):
    fleet.write_app(RECORDING_APP)
    Queue("orders", int).enqueue(1)

    fleet.run("--burst", env=collector.env | {"OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "process"})

    found = [pair for each in collector.exports for pair in each.resource.attributes]
    pids = {pair.value.int_value for pair in found if pair.key == "process.pid"}
    assert fleet.records("done")[0].pid in pids
