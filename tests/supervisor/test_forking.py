"""Libraries that start threads, or keep random state, when they are imported."""

import gzip
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from workers import Queue

pytestmark = [
    pytest.mark.fresh_python,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default"),
]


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


RESTARTED = """
    def start():
        threading.Thread(target=threading.Event().wait, daemon=True).start()

    for _ in range({started}):
        start()
    os.register_at_fork(after_in_child=start)
    Queue("jobs", int).consumer()(print)
"""


@pytest.mark.parametrize(("started", "method"), [(1, "fork"), (2, "spawn")])
def test_only_a_thread_that_is_not_started_again_prevents_forking(fleet, started, method):
    fleet.write_app(RESTARTED.format(started=started))

    assert f"({method})" in fleet.run("--burst").stderr


def test_an_apps_batch_processor_is_forked_and_exports_on_a_connection_of_its_own(fleet, receiver):
    fleet.write_app(f"""
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter("{receiver.url}")))
        trace.set_tracer_provider(provider)
        provider.get_tracer("app").start_span("at the import").end()
        provider.force_flush()
        Queue("jobs", int).consumer()(lambda _: provider.get_tracer("app").start_span("late").end())
    """)
    Queue("jobs", int).enqueue(1)

    assert "(fork)" in fleet.run("--burst").stderr

    (parents,), (workers,) = receiver.ports_of(b"at the import"), receiver.ports_of(b"late")
    assert parents != workers


def test_an_app_that_has_reported_to_sentry_is_forked_and_reports_once(fleet, receiver, needs):
    needs("sentry_sdk")
    fleet.write_app(f"""
        import sentry_sdk
        from sentry_sdk import capture_message as capture

        sentry_sdk.init("{receiver.url.replace("//", "//key@")}/1")
        for _ in range(3):
            capture("at the import")
        Queue("jobs", int).consumer(processes=2)(lambda _: bool(capture("late")))
    """)
    Queue("jobs", int).enqueue(1)

    assert "(fork)" in fleet.run("--burst").stderr

    assert (len(receiver.ports_of(b'"at the import"')), len(receiver.ports_of(b'"late"'))) == (3, 1)


@pytest.fixture
def receiver():
    """A slow HTTP server that keeps its connections open."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            is_zipped = self.headers["Content-Encoding"] == "gzip"
            posts.append((self.client_address[1], gzip.decompress(body) if is_zipped else body))
            time.sleep(0.1)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{server.server_port}",
            ports_of=lambda text: [port for port, body in posts if text in body],
        )
        server.shutdown()
