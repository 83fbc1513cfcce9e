"""Gives each worker OpenTelemetry providers of its own, for handlers' spans and meters.

Providers start threads and open connections, neither of which survives a fork, so the parent
only imports. A provider that the app has set is left alone.
"""

import logging
import sys
from importlib import import_module
from importlib.util import find_spec

from opentelemetry import metrics, trace

from workers.core.errors import ConfigurationError
from workers.telemetry import otel_env, tracing
from workers.telemetry.otlp import wait_briefly_for

log = logging.getLogger(__name__)


def preload() -> None:
    """In the parent: check the variables, and import once what all children will share."""
    for warning in otel_env.warnings():
        log.warning(warning)
    for signal in otel_env.SIGNALS:
        if "otlp" not in otel_env.exporters(signal):
            continue
        from workers.telemetry import sdk

        if not otel_env.uses_grpc(signal):
            sdk.otlp_module(signal)
            # The exporter loads its HTTP client only when it is made, at 8 MiB in each worker.
            for client in filter(find_spec, ("requests", "urllib3")):
                import_module(client)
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
        log.error("handlers' telemetry will not be pushed: %s. Check the OTEL_* variables.", error)


def flush(timeout: float) -> None:
    """Export what the providers still hold, the app's own too: a forked child has no `atexit`."""
    providers: list[object] = [trace.get_tracer_provider(), metrics.get_meter_provider()]
    # Only the app sets up logs, and their module changed its name in OpenTelemetry 1.46.
    if logs := sys.modules.get("opentelemetry.logs") or sys.modules.get("opentelemetry._logs"):
        providers.append(logs.get_logger_provider())
    wait_briefly_for([p.force_flush for p in providers if hasattr(p, "force_flush")], timeout)


def _install(instance: str) -> None:
    from workers.telemetry import sdk

    resource = sdk.worker_resource(instance)
    if otel_env.exporters("traces") and isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider
    ):
        trace.set_tracer_provider(sdk.tracer_provider(resource))
        if not otel_env.asks_for_traces():
            tracing.only_continue_traces()
    if otel_env.exporters("metrics") and not hasattr(metrics.get_meter_provider(), "force_flush"):
        metrics.set_meter_provider(sdk.meter_provider(resource))
