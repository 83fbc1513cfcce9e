"""Stands where Celery's pool would. It runs a task on the thread that has its message."""

import os
import sys
from collections.abc import Callable
from typing import Any

from billiard.einfo import ExceptionInfo
from celery.concurrency.base import BasePool
from celery.exceptions import WorkerLostError

from workers.contrib.celery.current import running
from workers.contrib.celery.journal import GaveUpError
from workers.core.clock import monotonic
from workers.core.interrupts import ForcedStop, call_app


class InlinePool(BasePool):  # type: ignore[misc]
    process_ids: Callable[[], list[int]] = list

    def apply_async(
        self,
        trace: Callable[..., Any],
        args: tuple[Any, ...],
        *,
        accept_callback: Callable[..., None],
        callback: Callable[..., None],
        error_callback: Callable[..., None],
        **_: object,
    ) -> None:
        delivery = running.get()
        if args[3] is delivery.message.body:  # which has been decoded already
            args = *args[:3], delivery.message.payload, None, None
        delivery.begin()
        accept_callback(os.getpid(), monotonic())
        try:
            has_failed, result, _ = outcome = call_app(trace, *args)
        except (ForcedStop, GaveUpError):
            raise
        except BaseException as error:
            delivery.failure = _as_a_pool_would_report(error)
            error_callback(delivery.failure)
        else:
            delivery.failure = result if has_failed else None
            callback(outcome)

    def _get_info(self) -> dict[str, Any]:
        return {
            **super()._get_info(),
            "processes": self.process_ids(),
            "max-tasks-per-child": self.options.get("maxtasksperchild") or "N/A",
            "timeouts": (self.options.get("soft_timeout") or 0, self.options.get("timeout") or 0),
        }


def lost(cause: str) -> Any:
    try:
        raise WorkerLostError(f"Worker exited prematurely: {cause}.")
    except WorkerLostError:
        return ExceptionInfo()


def _as_a_pool_would_report(error: BaseException) -> Any:
    """Where the task would have ended its process, as by `sys.exit`, the worker is lost."""
    is_fatal = isinstance(error, MemoryError) or not isinstance(error, Exception)
    return lost(repr(error)) if is_fatal else ExceptionInfo(sys.exc_info())
