"""Gives each worker OpenTelemetry providers of its own, for handlers' spans and meters.

Providers start threads and open connections, neither of which survives a fork, so the parent
only imports. A provider that the app has set is left alone.
"""

import logging
import sys
from importlib import import_module
from importlib.util import find_spec

from workers.core.errors import ConfigurationError
from workers.telemetry import http_client, otel_env, propagation, tracing
from workers.telemetry.otlp import report_no_handler_telemetry, wait_briefly_for

log = logging.getLogger(__name__)

# A provider can have been set only through a module that is loaded.
_PROVIDER_GETTERS = {
    "opentelemetry.trace": "get_tracer_provider",
    "opentelemetry.metrics": "get_meter_provider",
    "opentelemetry.logs": "get_logger_provider",
    "opentelemetry._logs": "get_logger_provider",  # its name before OpenTelemetry 1.46
}


def preload() -> None:
    """In the parent: check the variables, and import once what all children will share."""
    for warning in otel_env.warnings():
        log.warning(warning)
    workers_will_export = otel_env.asks_for_traces() or "opentelemetry" in sys.modules
    if not any(map(otel_env.exporters, otel_env.SIGNALS)):
        return
    from workers.telemetry import sdk

    sdk.preload_resource()
    import_module("workers.telemetry.lazy_providers")
    for signal in otel_env.SIGNALS:
        if not (exporters := otel_env.exporters(signal)):
            continue
        if signal == "traces":
            propagation.field_names()  # loads the propagators
        if "otlp" not in exporters:
            continue
        if not otel_env.uses_grpc(signal):
            sdk.otlp_module(signal)
            # An exporter would load its HTTP client only when it is made.
            if not workers_will_export:
                http_client.load()
            elif find_spec("requests"):
                import_module("requests")
        elif not find_spec("opentelemetry.exporter.otlp.proto.grpc"):
            raise ConfigurationError(
                "OTLP over gRPC needs an extra: pip install 'workqueue-supervisor[grpc]', "
                "or set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
            )


def install(instance: str) -> None:
    """In a worker, after the fork. Telemetry that cannot be set up does not stop the work."""
    if not any(map(otel_env.exporters, otel_env.SIGNALS)):
        return
    try:
        _install(instance)
    except Exception as error:
        report_no_handler_telemetry(error)


def flush(timeout: float) -> None:
    """Export what the providers still hold, the app's own too: they may have no exit hook."""
    providers = {
        getattr(sys.modules[module], getter)()
        for module, getter in _PROVIDER_GETTERS.items()
        if module in sys.modules
    }
    wait_briefly_for([p.force_flush for p in providers if hasattr(p, "force_flush")], timeout)


def _install(instance: str) -> None:
    from opentelemetry import metrics, trace

    from workers.telemetry import sdk
    from workers.telemetry.lazy_providers import LazyMeterProvider, LazyTracerProvider

    resource = sdk.worker_resource(instance)
    if otel_env.exporters("traces") and isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider
    ):
        trace.set_tracer_provider(provider := LazyTracerProvider(resource))
        # gRPC takes too long to load for a message to wait for it.
        if otel_env.asks_for_traces() or otel_env.uses_grpc("traces"):
            provider.start_exporting()
        if not otel_env.asks_for_traces():
            tracing.only_continue_traces()
    if otel_env.exporters("metrics") and not hasattr(metrics.get_meter_provider(), "force_flush"):
        metrics.set_meter_provider(LazyMeterProvider(resource))
