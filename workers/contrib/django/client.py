"""Sends the calls of Django's tasks to a queue."""

import functools
import inspect
from importlib import import_module
from typing import Any

from workers.api.client import Client
from workers.contrib.django import declared
from workers.contrib.django.options import QueueConfig
from workers.core.codec import Codec
from workers.declarations.consumer import Consumer
from workers.declarations.queue_spec import QueueSpec


class CallClient(Client[Any]):
    def consumer(self) -> Consumer:
        """For a test that runs tasks inline. Only a worker has declared it by itself."""
        import_module("workers.contrib.django.running").serve_queue(self.key)
        return super().consumer()


class _Calls(Codec[Any]):
    def call_in(self, message: Any) -> tuple[str, dict[str, Any]]:
        task, call = declared.tasks[message["task"]], message["args"]["call"]
        args, kwargs = call.get("args", []), call.get("kwargs", {})
        function = functools.partial(task.func, None) if task.takes_context else task.func
        return task.module_path, inspect.signature(function).bind(*args, **kwargs).arguments


def client_for(queue: QueueConfig) -> CallClient:
    return _client(queue.key, queue.options.get("group"), queue.options.get("url"))


@functools.cache
def _client(key: str, group: str | None, url: str | None) -> CallClient:
    """Django makes a backend for each thread, and they all share this."""
    return CallClient(QueueSpec(key, _Calls(Any, label="call of a task"), group, url))
