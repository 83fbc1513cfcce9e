"""Gives each worker OpenTelemetry providers of its own, for handlers' spans and meters.

Providers start threads and open connections, neither of which survives a fork, so the parent
only imports. A provider that the app has set is left alone.
"""

import logging
import sys
from importlib import import_module
from importlib.util import find_spec

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from workers.core.errors import ConfigurationError
from workers.telemetry import otel_env, propagation, sdk, tracing
from workers.telemetry.otlp import wait_briefly_for

log = logging.getLogger(__name__)

# An app that has a logger provider has loaded one of these. The name changed in version 1.46.
_LOGS_APIS = ("opentelemetry.logs", "opentelemetry._logs")


def preload() -> None:
    """In the parent: check the variables, and import once what all children will share."""
    for warning in otel_env.warnings():
        log.warning(warning)
    if otel_env.exporters("traces"):
        propagation.field_names()  # warns of a propagator that is not installed
    for signal in otel_env.SIGNALS:
        if "otlp" not in otel_env.exporters(signal):
            continue
        if not otel_env.uses_grpc(signal):
            sdk.otlp_module(signal)
            import_module("requests")  # which an exporter loads only when it is made
        elif not find_spec("opentelemetry.exporter.otlp.proto.grpc"):
            raise ConfigurationError(
                "OTLP over gRPC needs an extra: pip install 'workqueue-supervisor[grpc]', "
                "or set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
            )


def install(instance: str) -> None:
    """In a worker, after the fork. Telemetry that cannot be set up does not stop the work."""
    for set_provider in (_set_tracer_provider, _set_meter_provider):
        try:
            set_provider(instance)
        except Exception as error:
            log.error(
                "handlers' telemetry will not be pushed: %s. Check the OTEL_* variables.", error
            )


def flush(timeout: float) -> None:
    """Export what the providers still hold, the app's own too: they may have no exit hook."""
    providers = {sys.modules[api].get_logger_provider() for api in _LOGS_APIS if api in sys.modules}
    providers |= {trace.get_tracer_provider(), metrics.get_meter_provider()}
    wait_briefly_for([p.force_flush for p in providers if hasattr(p, "force_flush")], timeout)


def _set_tracer_provider(instance: str) -> None:
    names = otel_env.exporters("traces")
    if not (names and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)):
        return
    provider = TracerProvider(resource=sdk.worker_resource(instance), shutdown_on_exit=False)
    trace.set_tracer_provider(provider)
    if not otel_env.asks_for_traces():
        tracing.only_continue_traces()
    for name in names:
        kind = sdk.otlp_module("traces").OTLPSpanExporter if name == "otlp" else ConsoleSpanExporter
        provider.add_span_processor(BatchSpanProcessor(kind()))


def _set_meter_provider(instance: str) -> None:
    names = otel_env.exporters("metrics")
    if not names or hasattr(metrics.get_meter_provider(), "force_flush"):
        return
    interval = otel_env.export_interval() * 1000
    readers = [PeriodicExportingMetricReader(sdk.metric_exporter(name), interval) for name in names]
    resource = sdk.worker_resource(instance)
    metrics.set_meter_provider(MeterProvider(readers, resource, shutdown_on_exit=False))
