"""The tasks that this process's code has declared.

A name that comes from Redis is only ever looked up here. It is never imported, since importing a
module runs it.
"""

import sys
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

from django.utils.module_loading import autodiscover_modules

from workers.contrib.django.compat import Task

AnyTask: TypeAlias = "Task[..., Any]"

tasks: dict[str, AnyTask] = {}


def add(task: AnyTask) -> None:
    """`using` makes copies of a task, and those declare nothing new."""
    first = tasks.get(task.module_path)
    if first is None or first.func is not task.func:
        tasks[task.module_path] = task


def discover(modules: Iterable[str]) -> None:
    """Import each installed app's `tasks` module, and these."""
    autodiscover_modules("tasks")
    for name in modules:
        import_module(name)
    # A task of another backend has not passed through ours, yet `using(backend=...)` sends it here.
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            # Plain attribute access and isinstance would load lazy modules and objects.
            for value in list(object.__getattribute__(module, "__dict__").values()):
                if issubclass(type(value), Task):
                    add(value)
