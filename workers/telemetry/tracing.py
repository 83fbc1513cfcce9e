"""Opens the spans of `enqueue` and of a handler, by the messaging conventions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer, TracerProvider

from workers.core import tracebacks
from workers.telemetry import propagation

SCOPE = "workqueue"

_starts_traces = True


def only_continue_traces() -> None:
    """Span only what is part of a trace already, so that other messages cost nothing."""
    global _starts_traces
    _starts_traces = False


def current_ids() -> tuple[str, str] | None:
    """The current trace's id and span's id, in hexadecimal."""
    ids = trace.get_current_span().get_span_context()
    return (f"{ids.trace_id:032x}", f"{ids.span_id:016x}") if ids.is_valid else None


def sending(queue: str) -> AbstractContextManager[Span | None]:
    if (provider := _provider()) and (_starts_traces or _in_trace()):
        return _span(provider, f"send {queue}", SpanKind.PRODUCER, _attributes("send", queue))
    return nullcontext()


def sent(span: Span | None, message_id: str) -> str:
    """Note the id of the span's one message, and return it."""
    if span:
        span.set_attribute("messaging.message.id", message_id)
    return message_id


def set_batch_size(span: Span | None, count: int) -> None:
    if span:
        span.set_attribute("messaging.batch.message_count", count)


def receiver(queue: str, group: str) -> "Receiver | None":
    provider = _provider()
    return Receiver(provider, queue, group, _starts_traces) if provider else None


class Receiver:
    """Opens one queue's `process` spans. Unless `traces_all`, only traced messages need one."""

    def __init__(self, provider: TracerProvider, queue: str, group: str, traces_all: bool) -> None:
        self.traces_all = traces_all
        self._provider = provider
        self._field_names = propagation.field_names()
        self._name = f"process {queue}"
        self._attributes = _attributes("process", queue) | {"messaging.consumer.group.name": group}

    def has_context(self, fields: list[bytes]) -> bool:
        return not self._field_names.isdisjoint(fields[::2])

    @contextmanager
    def span(
        self, fields: list[bytes], message_id: str, delivery: int, task: str | None
    ) -> Iterator[None]:
        """The sender's baggage is current within, whether or not the message gets a span."""
        attributes = {"messaging.message.id": message_id, **self._attributes}
        attributes["workqueue.delivery"] = delivery
        if task:
            attributes["workqueue.task"] = task
        is_traced = self.traces_all or self._field_names.intersection(fields[::2]) != {b"baggage"}
        token = context.attach(propagation.extract(fields))
        # The conventions ask for the link; being the child too puts both spans in one trace.
        links = [Link(trace.get_current_span().get_span_context())] if _in_trace() else []
        span = _span(self._provider, self._name, SpanKind.CONSUMER, attributes, links)
        try:
            with span if is_traced else nullcontext():
                yield
        finally:
            context.detach(token)


@contextmanager
def _span(
    provider: TracerProvider,
    name: str,
    kind: SpanKind,
    attributes: Mapping[str, str | int],
    links: Sequence[Link] = (),
) -> Iterator[Span]:
    with _tracer(provider).start_as_current_span(
        name,
        kind=kind,
        attributes=attributes,
        links=links,
        # The SDK's own way of recording an error fails on one that cannot be formatted.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except Exception as error:
            _record_failure(span, error)
            raise


def _record_failure(span: Span, error: Exception) -> None:
    kind = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
    text = tracebacks.bounded(tracebacks.describe(error))
    cause = tracebacks.summary(text)
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, cause)
    details = {"type": kind, "message": cause.partition(": ")[2], "stacktrace": text}
    span.add_event("exception", {f"exception.{name}": value for name, value in details.items()})


def _provider() -> TracerProvider | None:
    """The global tracer provider, if one that does something has been set."""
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
