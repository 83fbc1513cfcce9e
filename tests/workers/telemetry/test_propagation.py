"""Baggage, other propagators, and the attributes of `send` spans."""

import sys

import pytest

from tests.support.collector import attributes, over_http
from workers import Queue

APP = """
    from opentelemetry import baggage, context, trace
    from opentelemetry.sdk.trace import TracerProvider
    jobs = Queue("jobs", int)

    @jobs.consumer()
    def handle(number):
        ids = trace.get_current_span().get_span_context()
        record("done", number=number, tenant=baggage.get_baggage("tenant"), trace=ids.trace_id)

    if __name__ == "__main__":
        jobs.enqueue(0)
        context.attach(baggage.set_baggage("tenant", "7"))
        jobs.enqueue(1)
        with TracerProvider().get_tracer("shop").start_as_current_span("request") as span:
            record("sent", trace=span.get_span_context().trace_id)
            jobs.enqueue(2, delay="1ms")
        context.attach(context.Context())
        jobs.enqueue(3)
"""


@pytest.fixture
def collector():
    with over_http() as collector:
        yield collector


@pytest.mark.parametrize(("propagators", "tenant"), [(None, "7"), ("misspelt", None)])
def test_the_chosen_propagators_carry_trace_and_baggage(
    fleet, collector, client, propagators, tenant
):
    fleet.write_app(APP)
    env = {"OTEL_PROPAGATORS": propagators}
    producer = fleet.launch([sys.executable, "app.py"], env)
    assert producer.wait() == 0
    assert ("OTEL_PROPAGATORS is ignored" in producer.log) == (propagators == "misspelt")

    fleet.start(env=env | collector.env)

    done = {each.number: (each.tenant, each.trace) for each in fleet.wait_for("done", 4)}
    trace = fleet.records("sent")[0].trace
    assert done == {0: (None, 0), 1: (tenant, 0), 2: (tenant, trace), 3: (None, 0)}


def test_an_entry_from_elsewhere_may_use_b3(fleet, collector, client):
    pytest.importorskip("opentelemetry.propagators.b3")
    fleet.write_app(APP)
    client.xadd("jobs", {"data": 1, "b3": f"{5:032x}-{6:016x}-1"})

    fleet.start(env={"OTEL_PROPAGATORS": "b3"} | collector.env)

    assert fleet.wait_for("done")[0].trace == 5


def test_a_send_span_has_its_error_and_its_count(fleet, collector):
    fleet.write_app("""
        from workers import enqueue_all
        mail = Queue("mail", int)

        @Queue("jobs", int).consumer()
        def handle(number):
            mail.enqueue_many(range(3))
            enqueue_all(map(mail.prepare, range(2)))
            with contextlib.suppress(Exception):
                mail.enqueue("no number")
    """)
    Queue("jobs", int).enqueue(1)

    fleet.run("--burst", env=collector.env | {"OTEL_TRACES_EXPORTER": "otlp"})

    sends = [attributes(span) for span in collector.spans if span.name == "send mail"]
    assert [each.get("messaging.batch.message_count") for each in sends] == [3, 2, None]
    refused = "workers.core.errors.InvalidMessageError"
    assert [each.get("error.type") for each in sends] == [None, None, refused]
