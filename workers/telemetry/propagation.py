"""Writes OpenTelemetry's context to an entry's fields and reads it back, by `OTEL_PROPAGATORS`."""

import logging
import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from workers.core.envelope import DATA_FIELD

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.propagators.textmap import TextMapPropagator

log = logging.getLogger(__name__)


def inject() -> tuple[bytes, ...]:
    """The names and values of the fields that carry the current span and baggage."""
    # There is no context until something has imported OpenTelemetry.
    current = getattr(sys.modules.get("opentelemetry.context"), "get_current", None)
    if not (current and current()):
        return ()
    carrier: dict[str, str] = {}
    _source()().inject(carrier)
    return tuple(text.encode() for field in carrier.items() for text in field)


def extract(fields: list[bytes]) -> "Context":
    """The current context, with the sender's span, or none, in place of the current span."""
    from opentelemetry import trace

    carrier = {
        name.decode("latin-1"): value.decode("latin-1")
        for name, value in zip(fields[::2], fields[1::2], strict=False)
        if name != DATA_FIELD
    }
    base = trace.set_span_in_context(trace.INVALID_SPAN)
    try:
        return _source()().extract(carrier, base)
    except Exception as error:  # or the message would fail for ever
        log.warning("the message's trace context cannot be read: %r", error)
        return base


def field_names() -> frozenset[bytes]:
    return frozenset(name.encode() for name in _source()().fields)


@cache
def _source() -> Callable[[], "TextMapPropagator"]:
    """Imported on first use, since the import reads the variable and raises if it is wrong."""
    try:
        from opentelemetry.propagate import get_global_textmap
    except Exception as error:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        log.warning("OTEL_PROPAGATORS is ignored, and only tracecontext is used: %s", error)
        return TraceContextTextMapPropagator
    return get_global_textmap
