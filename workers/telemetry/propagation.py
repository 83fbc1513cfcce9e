"""Writes the current trace to an entry's fields and reads it back: OpenTelemetry's and Sentry's."""

import logging
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from opentelemetry.context import Context, get_current
from opentelemetry.propagators.textmap import TextMapPropagator
from opentelemetry.trace import INVALID_SPAN, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from workers.core.envelope import DATA_FIELD, field_of

log = logging.getLogger(__name__)

# Sentry calls the second `baggage`, which OpenTelemetry's field is called too.
_SENTRY_TRACE, _SENTRY_BAGGAGE = b"sentry-trace", b"sentry-baggage"


def inject() -> tuple[bytes, ...]:
    """The names and values of the fields that carry the current span and baggage."""
    return _otel_fields() + _sentry_fields()


def sentry_headers(fields: list[bytes]) -> dict[str, str]:
    """The sender's trace as Sentry's HTTP headers, if it has one."""
    if not (trace := field_of(fields, _SENTRY_TRACE)):
        return {}
    baggage = field_of(fields, _SENTRY_BAGGAGE) or field_of(fields, b"baggage") or b""
    return {"sentry-trace": trace.decode("latin-1"), "baggage": baggage.decode("latin-1")}


def _sentry_fields() -> tuple[bytes, ...]:
    sdk: Any = sys.modules.get("sentry_sdk")
    if not (sdk and hasattr(sdk, "isolation_scope") and sdk.is_initialized()):
        return ()
    if not (
        sdk.get_client().options.get("propagate_traces", True) and (trace := sdk.get_traceparent())
    ):
        return ()
    return _SENTRY_TRACE, trace.encode(), _SENTRY_BAGGAGE, (sdk.get_baggage() or "").encode()


def _otel_fields() -> tuple[bytes, ...]:
    if not get_current():
        return ()
    carrier: dict[str, str] = {}
    _source()().inject(carrier)
    return tuple(text.encode() for field in carrier.items() for text in field)


def extract(fields: list[bytes]) -> Context:
    """The current context, with the sender's span, or none, in place of the current span."""
    carrier = {
        name.decode("latin-1"): value.decode("latin-1")
        for name, value in zip(fields[::2], fields[1::2], strict=False)
        if name != DATA_FIELD
    }
    base = set_span_in_context(INVALID_SPAN)
    try:
        return _source()().extract(carrier, base)
    except Exception as error:  # or the message would fail for ever
        log.warning("the message's trace context cannot be read: %r", error)
        return base


def field_names() -> frozenset[bytes]:
    return frozenset(name.encode() for name in _source()().fields)


@cache
def _source() -> Callable[[], TextMapPropagator]:
    """Imported on first use, since the import reads the variable and raises if it is wrong."""
    try:
        from opentelemetry.propagate import get_global_textmap
    except Exception as error:
        log.warning("OTEL_PROPAGATORS is ignored, and only tracecontext is used: %s", error)
        return TraceContextTextMapPropagator
    return get_global_textmap
