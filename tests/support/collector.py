"""An OTLP collector on loopback, over HTTP or gRPC, that decodes the real protobuf."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.waiting import PATIENCE

# With these variables, an OTLP exporter raises as it is made.
BROKEN_EXPORTER = {
    "OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER": "missing",
    "OTEL_EXPORTER_OTLP_COMPRESSION": "missing",  # for older exporters
}


def attributes(thing):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in thing.attributes}


def data_of(metric):
    return getattr(metric, metric.WhichOneof("data"))


class Collector:
    """With `answering` cleared it takes requests and leaves them hanging."""

    def __init__(self):
        self.env = {}
        self.exports = []
        self.spans = []
        self.headers = {}
        self.refusals = 0
        self.answering = threading.Event()
        self.answering.set()

    def take(self, path, body):
        if "metrics" in path:
            self.exports.extend(ExportMetricsServiceRequest.FromString(body).resource_metrics)
        else:
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        self.answering.wait(PATIENCE)

    def metrics(self):
        """Each metric received, oldest first, with the attributes of its resource."""
        return [
            (metric, attributes(export.resource))
            for export in self.exports
            for scope in export.scope_metrics
            for metric in scope.metrics
        ]

    def points(self, name, **wanted):
        return [
            point
            for metric, _ in self.metrics()
            if metric.name == name
            for point in data_of(metric).data_points
            if wanted.items() <= attributes(point).items()
        ]

    def last(self, name, **wanted):
        points = self.points(name, **wanted)
        return (points[-1].as_int or points[-1].as_double) if points else None

    def instances(self, name):
        return {of["service.instance.id"] for metric, of in self.metrics() if metric.name == name}


@contextmanager
def over_http():
    collector = Collector()

    class Export(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            collector.headers = self.headers
            if refused := collector.refusals > 0:
                collector.refusals -= 1
            else:
                collector.take(self.path, body)
            with suppress(OSError):
                self.send_response(400 if refused else 200)
                self.send_header("Content-Length", "0")
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Export) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        collector.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        try:
            yield collector
        finally:
            collector.answering.set()
            server.shutdown()


@contextmanager
def over_grpc():
    grpc = pytest.importorskip("grpc")
    collector = Collector()

    class Export(grpc.GenericRpcHandler):
        def service(self, call):
            return grpc.unary_unary_rpc_method_handler(
                lambda body, _: collector.take(call.method, body) or b""
            )

    with ThreadPoolExecutor(4) as threads:
        server = grpc.server(threads, [Export()])
        port = server.add_insecure_port("127.0.0.1:0")
        collector.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        }
        server.start()
        try:
            yield collector
        finally:
            server.stop(0).wait()
