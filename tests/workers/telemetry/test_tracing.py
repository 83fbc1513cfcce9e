import sys

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.trace import TracerProvider

from tests.support.collector import attributes
from workers import Queue

TRACE, SENDER = "ab" * 16, "cd" * 8
TRACE_ALL = {"OTEL_TRACES_EXPORTER": "otlp"}
PIPELINE = """
    from opentelemetry import trace
    orders, mail = Queue("orders", int), Queue("mail", int)

    @orders.consumer()
    {kind} ship(number):
        with trace.get_tracer("shop").start_as_current_span("pack"):
            mail.enqueue(number)

    @mail.consumer()
    def notify(number):
        record("done")
"""


def run_until_done(fleet, env, count=1):
    replica = fleet.start(env=env)
    fleet.wait_for("done", count)
    assert replica.stop() == 0


def test_an_entry_carries_context_only_inside_a_span(client):
    orders = Queue("orders", int)
    orders.enqueue(1)
    with TracerProvider().get_tracer("shop").start_as_current_span("request") as span:
        orders.enqueue(2)

    (_, plain), (_, traced) = client.xrange("orders")
    context = span.get_span_context()
    assert plain == {b"data": b"1"}
    assert f"-{context.trace_id:032x}-{context.span_id:016x}-" in traced[b"traceparent"].decode()


@pytest.mark.parametrize(
    ("collector", "kind"), [("http", "def"), ("grpc", "async def")], indirect=["collector"]
)
def test_one_trace_runs_through_two_queues(fleet, client, collector, kind):
    fleet.write_app(PIPELINE.format(kind=kind))
    entry = client.xadd("orders", {"data": 1, "traceparent": f"00-{TRACE}-{SENDER}-01"})
    run_until_done(fleet, collector.env)

    spans = {span.name: span for span in collector.spans}
    chain = [spans[name] for name in ("process orders", "pack", "send mail", "process mail")]
    assert {span.trace_id.hex() for span in chain} == {TRACE}
    parents = [span.parent_span_id.hex() for span in chain]
    assert parents == [SENDER, *(span.span_id.hex() for span in chain[:-1])]
    process, _, send, _ = chain
    assert (process.kind, send.kind) == (Span.SPAN_KIND_CONSUMER, Span.SPAN_KIND_PRODUCER)
    assert [link.span_id.hex() for link in process.links] == [SENDER]
    assert attributes(process) == {
        "messaging.system": "redis",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "orders",
        "messaging.consumer.group.name": "workqueue",
        "messaging.message.id": entry.decode(),
        "workqueue.delivery": 1,
    }


@pytest.mark.parametrize(
    ("env", "names"), [({}, []), (TRACE_ALL, ["process orders", "send mail"])], ids=["not", "all"]
)
def test_an_untraced_message_is_spanned_only_if_traces_are_asked_for(fleet, collector, env, names):
    fleet.write_app("""
        @Queue("orders", int).consumer()
        def ship(number):
            Queue("mail", int).enqueue(number)
            record("done")
    """)
    Queue("orders", int).enqueue(1)
    run_until_done(fleet, collector.env | env)
    assert sorted(span.name for span in collector.spans) == names


def test_a_delayed_message_keeps_its_trace_and_a_raise_marks_the_span(fleet, collector):
    fleet.write_app("""
        @Queue("orders", int).consumer(backoff="50ms")
        def ship(number, lease):
            if lease.delivery == 1:
                raise ValueError("no stock")
            record("done")
    """)
    with TracerProvider().get_tracer("shop").start_as_current_span("request") as request:
        Queue("orders", int).enqueue(1, delay="50ms")
    run_until_done(fleet, collector.env)

    failed, passed = collector.spans
    trace = request.get_span_context().trace_id
    assert int.from_bytes(failed.trace_id) == int.from_bytes(passed.trace_id) == trace
    assert (failed.status.code, passed.status.code) == (Status.STATUS_CODE_ERROR, 0)
    assert attributes(failed)["error.type"] == "ValueError"
    assert attributes(failed.events[0])["exception.message"] == "no stock"


def test_a_garbled_traceparent_starts_a_new_trace(fleet, client, collector):
    fleet.write_app(PIPELINE.format(kind="def"))
    client.xadd("orders", {"data": 1, "traceparent": b"\xff\x00", "tracestate": b"\xfe"})
    run_until_done(fleet, collector.env)
    (process,) = (span for span in collector.spans if span.name == "process orders")
    assert (process.parent_span_id, list(process.links)) == (b"", [])


@pytest.mark.parametrize("moment", ["import", "lifespan"])
def test_the_apps_own_provider_gets_every_message_and_is_flushed(fleet, collector, moment):
    endpoint = collector.env["OTEL_EXPORTER_OTLP_ENDPOINT"]
    fleet.write_app(f"""
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        def set_up(moment):
            if moment == {moment!r}:
                provider = TracerProvider(shutdown_on_exit=False)
                exporter = OTLPSpanExporter("{endpoint}/v1/traces")
                provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=1e6))
                trace.set_tracer_provider(provider)
            return contextlib.nullcontext()

        set_up("import")

        @Queue("orders", int).consumer(lifespan=lambda: set_up("lifespan"))
        def ship(number):
            record("done")
    """)
    Queue("orders", int).enqueue_many([1, 2])
    run_until_done(fleet, {}, count=2)
    assert [span.name for span in collector.spans] == ["process orders"] * 2


def test_the_parent_stays_safe_to_fork_with_grpc(fleet):
    check = (
        "import sys, threading; from workers.telemetry import providers; providers.preload(); "
        "print(threading.active_count(), 'grpc' in sys.modules)"
    )
    pytest.importorskip("grpc")
    env = {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_METRICS_EXPORTER": "otlp"}
    parent = fleet.launch([sys.executable, "-c", check], env)
    assert (parent.wait(), parent.log) == (0, "1 False\n")


def test_send_spans_name_their_message_and_errors_their_module(fleet, client, collector):
    fleet.write_app("""
        import json
        mail = Queue("mail", int)

        @Queue("orders", int).consumer(max_attempts=1)
        def ship(number):
            mail.enqueue(1)
            asyncio.run(mail.aenqueue(2))
            mail.prepare(3).enqueue()
            asyncio.run(mail.prepare(4).aenqueue())
            record("done")
            json.loads("{")
    """)
    Queue("orders", int).enqueue(1)
    run_until_done(fleet, collector.env | TRACE_ALL)

    *sends, process = collector.spans
    ids = [entry.decode() for entry, _ in client.xrange("mail")]
    assert [attributes(span)["messaging.message.id"] for span in sends] == ids
    assert attributes(process)["error.type"] == "json.decoder.JSONDecodeError"
