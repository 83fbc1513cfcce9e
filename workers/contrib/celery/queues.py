"""Declares a queue for each one that a Celery node consumes, and the pool that serves them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from celery.exceptions import SoftTimeLimitExceeded
from celery.utils.time import rate

from workers.api.pool import Pool
from workers.contrib.celery import endings
from workers.contrib.celery.delivery import Delivery, Timer
from workers.contrib.celery.envelopes import UNNAMED
from workers.contrib.celery.node import Node
from workers.contrib.celery.process import Process
from workers.core.codec import Codec
from workers.core.current import running_lease
from workers.declarations import registry
from workers.declarations.consumer import Consumer, Guest
from workers.declarations.queue_spec import QueueSpec
from workers.declarations.task_spec import TaskCodec, TaskSpec
from workers.features.endings.ending import Ending
from workers.features.task_limits.options import limits_in

_UNTYPED = Codec[Any](Any)
# Up to so many starts a second are evenly spaced, as Celery spaces them.
_MOST_SPACED = 20


class _Task(TaskSpec):
    """Its arguments are Celery's to decode, so it has no codec of its own."""

    codec = result_codec = _UNTYPED
    is_async = False

    def __init__(
        self, name: str, function: Callable[[], None], overrides: Mapping[str, Any]
    ) -> None:
        self.name, self.function, self.overrides = name, function, overrides
        self.opening = b'{"task":"' + name.encode()

    def decode_arguments(self, payload: bytes, hints: bytes) -> dict[str, Any]:
        return {}

    def run(self, arguments: dict[str, Any]) -> None:
        self.function()


class Queues:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._is_serving = False
        node.consumer.timer = node.consumer.qos = Timer(node.consumer)

    def declare(self) -> None:
        node, codec = self._node, TaskCodec()
        tasks = {**node.app.tasks, UNNAMED: node.app.Task}
        codec.tasks = {
            name: _Task(name, self._handle, self._overrides_of(task))
            for name, task in tasks.items()
        }
        keys = [self._declare_queue(name, codec) for name in node.queues]
        size = 1 if node.pool == "solo" else node.worker.concurrency
        Pool(
            "celery",
            keys,
            processes=size if node.pool == "prefork" else 1,
            concurrency=size if node.pool == "threads" else 1,
            strict=node.broker.takes_queues_in_order,
        )

    @cached_property
    def _process(self) -> Process:
        return Process(self._node)

    def _declare_queue(self, name: str, codec: TaskCodec) -> str:
        node, worker = self._node, self._node.worker
        spec = QueueSpec(node.broker.key_of(name), codec, url=node.broker.url)
        is_prefork = node.pool == "prefork"
        kibibytes = worker.max_memory_per_child if is_prefork else None
        overrides = spec.overrides(
            max_attempts=1,
            recycle_after_messages=worker.max_tasks_per_child or None if is_prefork else None,
            recycle_after_memory=kibibytes * 1024 if kibibytes else None,
        )
        terms = {"celery": {"lists": node.broker.lists_of(name), "has_time_limits": is_prefork}}
        registry.add_consumer(
            Consumer(
                *(spec, None, overrides),
                lifespan=self._lifespan,
                tasks=codec.tasks,
                on_end=self._report,
                guest=Guest(terms, SoftTimeLimitExceeded),
            )
        )
        return spec.key

    def _overrides_of(self, task: Any) -> dict[str, Any]:
        worker, overrides = self._node.worker, dict[str, Any](on_end=self._report)
        if self._node.pool == "prefork":  # as in Celery, the other pools have no time limits
            hard = overrides["timeout"] = task.time_limit or worker.time_limit
            soft = task.soft_time_limit or worker.soft_time_limit
            overrides["soft_timeout"] = None if soft and hard and soft >= hard else soft
        if not worker.disable_rate_limits and (per_second := rate(task.rate_limit)):
            starts = 1 if per_second <= _MOST_SPACED else round(per_second)
            overrides["limits"] = limits_in({"rate": f"{starts}/{starts / per_second:.3f}s"})
        return overrides

    @contextmanager
    def _lifespan(self) -> Iterator[None]:
        """Each queue enters it, and only the first does anything."""
        if self._is_serving:
            yield
            return
        self._is_serving = True
        with self._process.serving():
            yield

    def _handle(self) -> None:
        run: Any = running_lease.get()
        Delivery(self._process, run).handle()

    def _report(self, ending: Ending) -> None:
        run: Any = running_lease.get()
        endings.report(self._process, run, ending)
