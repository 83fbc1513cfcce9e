"""The SDK's providers, which make their exporters when first asked for a tracer or a meter.

Most workers never ask, and so go without two exporters, their threads and an HTTP client.
"""

import threading
from collections.abc import Callable
from typing import Any

from opentelemetry.metrics import Meter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from opentelemetry.trace import Tracer

from workers.telemetry import otel_env, sdk
from workers.telemetry.otlp import report_no_handler_telemetry


class LazyTracerProvider(TracerProvider):
    def __init__(self, resource: Resource) -> None:
        self.start_exporting = _once(self._add_exporters)
        super().__init__(resource=resource, shutdown_on_exit=False)

    def get_tracer(self, *args: Any, **kwargs: Any) -> Tracer:
        self.start_exporting()
        return super().get_tracer(*args, **kwargs)

    def _add_exporters(self) -> None:
        for name in otel_env.exporters("traces"):
            is_otlp = name == "otlp"
            kind = sdk.otlp_module("traces").OTLPSpanExporter if is_otlp else ConsoleSpanExporter
            self.add_span_processor(BatchSpanProcessor(kind()))


class LazyMeterProvider(MeterProvider):
    def __init__(self, resource: Resource) -> None:
        self.start_exporting = _once(self._add_exporters)
        # The SDK flushes and shuts down only the readers in the list that it was first given.
        self._readers: list[MetricReader] = []
        super().__init__(self._readers, resource, shutdown_on_exit=False)

    def get_meter(self, *args: Any, **kwargs: Any) -> Meter:
        self.start_exporting()
        return super().get_meter(*args, **kwargs)

    def _add_exporters(self) -> None:
        interval = otel_env.export_interval() * 1000
        for name in otel_env.exporters("metrics"):
            reader = PeriodicExportingMetricReader(sdk.metric_exporter(name), interval)
            self.add_metric_reader(reader)
            self._readers.append(reader)


def _once(add_exporters: Callable[[], None]) -> Callable[[], None]:
    """Other threads wait for the first call, or what they record meanwhile would be lost."""
    lock = threading.RLock()  # an exporter may ask for a meter of its own
    pending = [add_exporters]

    def run() -> None:
        with lock:
            try:
                if pending:
                    pending.pop()()
            except Exception as error:  # the caller may be a handler
                report_no_handler_telemetry(error)

    return run
