"""Carries W3C trace context from `enqueue` to the handler, by the messaging conventions."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

from opentelemetry import trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from workers.core import tracebacks

SCOPE = "workqueue"

_CONTEXT_FIELDS = (b"traceparent", b"tracestate")
_NO_SPAN = nullcontext()
_PROPAGATOR = TraceContextTextMapPropagator()
_starts_traces = True


def only_continue_traces() -> None:
    """Span only what is part of a trace already, so that other messages cost nothing."""
    global _starts_traces
    _starts_traces = False


def current_ids() -> tuple[str, str] | None:
    """The current trace's id and span's id, in hexadecimal."""
    if not _in_trace():
        return None
    context = trace.get_current_span().get_span_context()
    return f"{context.trace_id:032x}", f"{context.span_id:016x}"


def sending(queue: str) -> AbstractContextManager[object]:
    if not ((found := _provider()) and (_starts_traces or _in_trace())):
        return _NO_SPAN
    return _tracer(found).start_as_current_span(
        f"send {queue}", kind=SpanKind.PRODUCER, attributes=_attributes("send", queue)
    )


def context_fields() -> tuple[bytes, ...]:
    """The names and values of the entry's fields that tie it to the current span."""
    if not _in_trace():
        return ()
    carrier: dict[str, str] = {}
    _PROPAGATOR.inject(carrier)
    return tuple(text.encode() for field in carrier.items() for text in field)


class Receiver:
    """Opens one queue's `process` spans. Unless `traces_all`, only traced messages need one."""

    def __init__(self, tracer: Tracer, queue: str, group: str) -> None:
        self.traces_all = _starts_traces
        self._tracer = tracer
        self._name = f"process {queue}"
        self._attributes = _attributes("process", queue) | {"messaging.consumer.group.name": group}

    @contextmanager
    def span(
        self, fields: list[bytes], message_id: str, delivery: int, task: str | None
    ) -> Iterator[None]:
        carrier = {
            name.decode(): value.decode("latin-1")
            for name, value in zip(fields[::2], fields[1::2], strict=False)
            if name in _CONTEXT_FIELDS
        }
        context = _PROPAGATOR.extract(carrier)
        sender = trace.get_current_span(context).get_span_context()
        attributes = {"messaging.message.id": message_id, **self._attributes}
        attributes["workqueue.delivery"] = delivery
        if task:
            attributes["workqueue.task"] = task
        # The conventions ask for the link; being the child too puts both spans in one trace.
        with self._tracer.start_as_current_span(
            self._name,
            context,
            SpanKind.CONSUMER,
            attributes,
            links=[Link(sender)] if sender.is_valid else None,
            # The SDK's own way of recording an error fails on one that cannot be formatted.
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except Exception as error:
                _record_failure(span, error)
                raise


def receiver(queue: str, group: str) -> Receiver | None:
    found = _provider()
    return Receiver(_tracer(found), queue, group) if found else None


def _record_failure(span: Span, error: Exception) -> None:
    kind, text = type(error).__qualname__, tracebacks.bounded(tracebacks.describe(error))
    cause = tracebacks.summary(text)
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, cause)
    details = {"type": kind, "message": cause.partition(": ")[2], "stacktrace": text}
    span.add_event("exception", {f"exception.{name}": value for name, value in details.items()})


def _provider() -> TracerProvider | None:
    """The global tracer provider, if one that does something has been set."""
    # While none is set, the public getter searches the environment: too slow for each enqueue.
    if getattr(trace, "_TRACER_PROVIDER", True) is None:
        return None
    found = trace.get_tracer_provider()
    return None if type(found) in (trace.ProxyTracerProvider, trace.NoOpTracerProvider) else found


def _in_trace() -> bool:
    return trace.get_current_span().get_span_context().is_valid


def _attributes(operation: str, queue: str) -> dict[str, str | int]:
    return {
        "messaging.system": "redis",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
    }


@cache
def _tracer(source: TracerProvider) -> Tracer:
    return source.get_tracer(SCOPE)
