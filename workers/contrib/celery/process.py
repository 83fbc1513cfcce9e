"""What one worker process has for running Celery's tasks."""

import functools
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import util
from typing import Any

import billiard
from celery import signals
from celery.app import trace

from workers.contrib.celery import canvas
from workers.contrib.celery.current import running
from workers.contrib.celery.envelopes import Envelopes
from workers.contrib.celery.journal import Journal
from workers.contrib.celery.node import Node
from workers.contrib.celery.notices import Notices


def leave_the_parent() -> None:
    """Celery and kombu drop their inherited connections when the standard library has forked."""
    util._run_after_forkers()  # type: ignore[attr-defined]  # noqa: SLF001


class Process:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.envelopes = Envelopes(node.app, node.hostname)
        self._notices = Notices(node.broker, node.hostname, sends_events=node.worker.task_events)
        self.journal = Journal(node.broker.address(), self._notices)
        self._traced: set[str] = set()
        self._strategies: dict[str, Callable[..., Any]] = {}
        self._dispatcher: Any = None
        self._lock = threading.Lock()
        node.consumer.event_dispatcher = None

    @contextmanager
    def serving(self) -> Iterator[None]:
        app, worker, hostname = self.node.app, self.node.worker, self.node.hostname
        leave_the_parent()
        for library in billiard, multiprocessing:  # for Celery's log format
            library.current_process().name = f"Worker-{os.getpid()}"
        canvas.watch_publishing()
        if worker.redirect_stdouts and not worker._custom_logging:  # noqa: SLF001
            app.log.redirect_stdouts(worker.redirect_stdouts_level)
        app.loader.init_worker_process()
        if self.node.pool != "threads":
            signals.worker_process_init.send(sender=hostname)
        try:
            yield
        finally:
            if self.node.pool == "prefork":
                signals.worker_process_shutdown.send(sender=hostname, pid=os.getpid(), exitcode=0)
            self.journal.close()

    @property
    def eventer(self) -> Any:
        if self._notices.sends_events and not self._dispatcher:
            app = self.node.app
            self._dispatcher = app.events.Dispatcher(
                app.connection_for_write(), hostname=self.node.hostname
            )
        return self._dispatcher if self._notices.sends_events else None

    def strategy_of(self, name: str, task: Any) -> Callable[..., Any]:
        """Made on first use, so that a large app costs a worker only for the tasks that it runs."""
        node, eventer = self.node, self.eventer
        if eventer is not node.consumer.event_dispatcher:
            node.consumer.event_dispatcher, self._strategies = eventer, {}
        strategies = self._strategies  # another thread may replace them
        if name not in strategies:
            with self._lock:
                self._prepare(name, task)
            strategies[name] = task.start_strategy(node.app, node.consumer)
        return strategies[name]

    def _prepare(self, name: str, task: Any) -> None:
        if name not in self._traced:
            app = self.node.app
            canvas.watch_task(task)
            task.update_state = _as_progress(task.update_state)
            task.__trace__ = trace.build_tracer(name, task, app.loader, self.node.hostname, app=app)
            self._traced.add(name)


def _as_progress(update_state: Callable[..., Any]) -> Callable[..., Any]:
    """So that a long task which reports on itself is not shown as stuck."""

    @functools.wraps(update_state)
    def noted(*args: Any, **kwargs: Any) -> Any:
        if delivery := running.get(None):
            delivery.note_progress()
        return update_state(*args, **kwargs)

    return noted
