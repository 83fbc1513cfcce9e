"""Gives each message a Sentry scope of its own, and sends one event for each failure."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import sentry_sdk
from sentry_sdk.scope import Scope, add_global_event_processor, use_isolation_scope, use_scope
from sentry_sdk.utils import event_from_exception

from workers.core import tracebacks
from workers.lease import Lease
from workers.telemetry import failure_log, log_writer, logs

_MECHANISM = {"type": "workqueue", "handled": False}
# Their errors are failures that `_capture` is given too.
_LOGGERS_OF_FAILURES = (failure_log.__name__, "workers.engine.watchdog")
_LOGGERS_OF_DJANGO_TASKS = ("django.tasks", "django_tasks")
_PARKED_AFTER_A_FAILURE = ("parked: it failed", "parked: it raised")

# A failure is reported after the handler has left its scopes, or from another thread.
_scopes: WeakKeyDictionary[object, tuple[Scope, Scope]] = WeakKeyDictionary()


@cache
def install() -> None:
    failure_log.reporters.append(_capture)
    add_global_event_processor(_filter_own_records)


@contextmanager
def scope_of_message(message: object, lease: Lease[Any]) -> Iterator[None]:
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_new_propagation_context()
        scope.set_tags({"queue": lease.queue, "message_id": lease.id, "delivery": lease.delivery})
        if lease.task:
            scope.set_tag("task", lease.task)
        _scopes[lease] = scope, sentry_sdk.get_current_scope()
        yield


def flush(timeout: float) -> None:
    log_writer.flush(timeout / 2)  # events are made on the log's thread
    sentry_sdk.flush(timeout)


def _capture(error: BaseException, fields: Mapping[str, str], lease: object) -> None:
    scopes = _scopes.get(lease) if lease else None
    isolation, current = scopes or (
        sentry_sdk.get_isolation_scope(),
        sentry_sdk.get_current_scope(),
    )
    with use_isolation_scope(isolation), use_scope(current):
        exc_info: Any = type(error), error, tracebacks.app_frames(error)
        event, hint = event_from_exception(exc_info, mechanism=dict(_MECHANISM))
        event["tags"] = {name: value for name, value in fields.items() if value}
        sentry_sdk.capture_event(_without_variables(event), hint)


def _filter_own_records(event: Any, hint: Any) -> Any:
    """Sentry may be set to make an event of every error in the log."""
    record: logging.LogRecord | None = hint.get("log_record")
    if record and record.name in _LOGGERS_OF_DJANGO_TASKS:
        return _without_variables(event)  # it comes first, so Sentry drops ours as a duplicate
    if not (record and logs.is_ours(record.name)):
        return event
    fields = {name: getattr(record, name, "") for name in ("queue", "message_id", "task")}
    event.setdefault("tags", {}).update({name: value for name, value in fields.items() if value})
    is_repeat = record.name in _LOGGERS_OF_FAILURES or record.getMessage().startswith(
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
