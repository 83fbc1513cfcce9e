"""The message that Celery's code is working on, for when that calls back into ours."""

from contextvars import ContextVar
from typing import Any, Protocol


class Delivery(Protocol):
    message: Any  # kombu's
    failure: Any  # Celery's `ExceptionInfo`, also for a retry or an ignored task

    def begin(self) -> None: ...
    def note_progress(self) -> None: ...

    def put_off(self, seconds: float) -> None: ...


running: ContextVar[Delivery] = ContextVar("celery_delivery")
