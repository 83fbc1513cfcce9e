"""Gives each message a Sentry scope of its own and its sender's trace, and reports each failure."""

import inspect
import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, cast
from weakref import WeakKeyDictionary

import sentry_sdk
from sentry_sdk import tracing_utils
from sentry_sdk.scope import Scope, add_global_event_processor, use_isolation_scope, use_scope
from sentry_sdk.transport import HttpTransport
from sentry_sdk.utils import event_from_exception

from workers.core import tracebacks
from workers.telemetry import failure_log, log_writer, logs, propagation

_MECHANISM = {"type": "workqueue", "handled": False}
# Their errors are failures that `_capture` is given too.
_LOGGERS_OF_FAILURES = (failure_log.__name__, "workers.engine.health.watch")
_LOGGERS_OF_DJANGO_TASKS = ("django.tasks", "django_tasks")
_PARKED_AFTER_A_FAILURE = ("parked: it failed", "parked: it raised")
_OPERATION = "queue.process"
# Version 2 must be given the client's options, or it disregards them. Version 3 finds them.
_TAKES_OPTIONS = "client_options" in inspect.signature(event_from_exception).parameters

# A failure is reported after the handler has left its scopes, or from another thread.
_scopes: WeakKeyDictionary[object, tuple[Scope, Scope]] = WeakKeyDictionary()


@cache
def install() -> None:
    failure_log.reporters.append(_capture)
    add_global_event_processor(_filter_own_records)


@contextmanager
def scope_of_message(message: object, run: Any) -> Iterator[None]:
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        for name, value in (run.log_fields | {"delivery": run.message.delivery}).items():
            if value:
                scope.set_tag(name, value)
        current = Scope.get_current_scope()
        current.span = None  # that of whoever started the worker
        _scopes[run] = scope, current
        with _trace_of(run, scope):
            yield


def renew_transport() -> None:
    """The inherited one may hold events, and would wake its parent's thread for the next."""
    client: Any = sentry_sdk.get_client()
    if isinstance(client.transport, HttpTransport):
        client.transport = type(client.transport)(client.options)


def flush(timeout: float) -> None:
    log_writer.flush(timeout / 2)  # events are made on the log's thread
    sentry_sdk.flush(timeout)


def _trace_of(run: Any, scope: Scope) -> AbstractContextManager[object]:
    """Continue the sender's trace with a span, or else begin a new trace without one."""
    sdk: Any = sentry_sdk  # its names depend on its version
    headers, name = propagation.sentry_headers(run.message.fields), run.task or run.queue
    about = {"messaging.destination.name": run.queue, "messaging.message.id": run.id}
    if _streams_spans():
        sdk.traces.new_trace()
        if not headers:
            return nullcontext()
        sdk.traces.continue_trace(headers)
        span = sdk.traces.start_span(name, {"sentry.op": _OPERATION, **about}, parent_span=None)
    else:
        scope.set_new_propagation_context()
        if not headers:
            return nullcontext()
        span = sdk.start_transaction(sdk.continue_trace(headers, _OPERATION, name, "task"))
        for key, value in about.items():
            span.set_data(key, value)
    return cast(AbstractContextManager[object], span)


def _streams_spans() -> bool:
    """Version 3 has no transactions, and late releases of version 2 may be set to do without."""
    is_chosen = getattr(tracing_utils, "has_span_streaming_enabled", lambda options: False)
    return not hasattr(sentry_sdk, "start_transaction") or is_chosen(
        sentry_sdk.get_client().options
    )


def _capture(error: BaseException, fields: Mapping[str, str], run: object) -> None:
    scopes = _scopes.get(run) if run else None
    isolation, current = scopes or (Scope.get_isolation_scope(), Scope.get_current_scope())
    with use_isolation_scope(isolation), use_scope(current):
        exc_info: Any = type(error), error, tracebacks.app_frames(error)
        options: Any = {"client_options": sentry_sdk.get_client().options} if _TAKES_OPTIONS else {}
        event, hint = event_from_exception(exc_info, mechanism=dict(_MECHANISM), **options)
        if getattr(run, "is_overdue", False):
            _keep_end_of_stack(event["exception"]["values"][-1], str(error))
        event["tags"] = {name: value for name, value in fields.items() if value}
        sentry_sdk.capture_event(_without_variables(event), hint)


def _keep_end_of_stack(exception: Any, text: str) -> None:
    """A timeout's text ends with where the handler is stuck, which Sentry would cut off."""
    limit = sentry_sdk.get_client().options.get("max_value_length") or len(text)
    first, _, stack = text.partition("\n")
    lines = stack.splitlines()
    while lines and len("\n".join([first, *lines]).encode()) > limit:
        del lines[0]
    exception["value"] = "\n".join([first, *lines])


def _filter_own_records(event: Any, hint: Any) -> Any:
    """Sentry may be set to make an event of every error in the log."""
    record: logging.LogRecord | None = hint.get("log_record")
    if record and record.name in _LOGGERS_OF_DJANGO_TASKS:
        return _without_variables(event)  # it comes first, so Sentry drops ours as a duplicate
    if not (record and logs.is_ours(record.name)):
        return event
    fields = {name: getattr(record, name, "") for name in ("queue", "message_id", "task")}
    event.setdefault("tags", {}).update({name: value for name, value in fields.items() if value})
    is_repeat = record.name in _LOGGERS_OF_FAILURES or logs.bare_message(record).startswith(
        _PARKED_AFTER_A_FAILURE
    )
    return None if is_repeat else _without_variables(event)


def _without_variables(event: Any) -> Any:
    """A handler's variables hold the payload, so they go only if the app has asked for them."""
    options = sentry_sdk.get_client().options
    chosen = (options.get("data_collection") or {}).get("stack_frame_variables")
    if not (options.get("send_default_pii") or isinstance(chosen, dict)):
        for exception in event.get("exception", {}).get("values", ()):
            for frame in exception.get("stacktrace", {}).get("frames", ()):
                frame.pop("vars", None)
    return event
