"""Decides whether there is anything to trace.

A tracer provider or a span can exist only once something has imported OpenTelemetry. Until then
nothing here imports it either, so a program that does not trace pays nothing.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider

    from workers.telemetry.spans import Receiver as Receiver

_API = "opentelemetry.trace"
_NO_SPAN = nullcontext()
_starts_traces = True


def only_continue_traces() -> None:
    """Span only what is part of a trace already, so that other messages cost nothing."""
    global _starts_traces
    _starts_traces = False


def current_ids() -> tuple[str, str] | None:
    """The current trace's id and span's id, in hexadecimal."""
    # No import, since a record may be logged from within the import of OpenTelemetry.
    if not (current_span := getattr(sys.modules.get(_API), "get_current_span", None)):
        return None
    ids = current_span().get_span_context()
    return (f"{ids.trace_id:032x}", f"{ids.span_id:016x}") if ids.is_valid else None


def sending(queue: str) -> AbstractContextManager["Span | None"]:
    if not (provider := _provider()):
        return _NO_SPAN
    from workers.telemetry import spans

    return spans.send_span(provider, queue) if _starts_traces or spans.in_trace() else _NO_SPAN


def sent(span: "Span | None", message_id: str) -> str:
    """Note the id of the span's one message, and return it."""
    if span:
        span.set_attribute("messaging.message.id", message_id)
    return message_id


def set_batch_size(span: "Span | None", count: int) -> None:
    if span:
        span.set_attribute("messaging.batch.message_count", count)


def receiver(queue: str, group: str) -> "Receiver | None":
    if not (provider := _provider()):
        return None
    from workers.telemetry.spans import Receiver

    return Receiver(provider, queue, group, _starts_traces)


def _provider() -> "TracerProvider | None":
    """The global tracer provider, if one that does something has been set."""
    # While none is set, the public getter searches the environment: too slow for each enqueue.
    if _API not in sys.modules or getattr(sys.modules[_API], "_TRACER_PROVIDER", True) is None:
        return None
    from opentelemetry import trace

    found = trace.get_tracer_provider()
    return None if type(found) in (trace.ProxyTracerProvider, trace.NoOpTracerProvider) else found
