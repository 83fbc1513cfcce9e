"""Turns one entry of the TASKS setting into queues."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from workers.api.queue import Hook
from workers.api.tasks import TaskQueue
from workers.contrib.django.declared import AnyTask
from workers.core.errors import ConfigurationError
from workers.core.units import to_seconds
from workers.declarations.task_options import TaskOptions

# Django's API promises that a task which raises has failed, and that its result can be read.
_DEFAULTS = {"max_attempts": 1, "keep_result": "24h"}
_OF_THE_BACKEND = ("queues", "tasks", "modules", "outbox")
# A settings module cannot import the app's code, so it may name these by their dotted paths.
_IMPORTABLE = ("retry_on", "around", "lifespan", "ready", "limit")
# Django has its own `priority`, and `task_finished` for `on_end`.
TASK_OPTIONS = TaskOptions.__optional_keys__ - {"priority", "on_end"}


@dataclass(frozen=True)
class QueueConfig:
    """One of a backend's QUEUES. `options` are those of `TaskQueue`."""

    name: str
    key: str
    options: Mapping[str, Any]
    tasks: Mapping[str, Mapping[str, Any]]  # their options in the settings, by path

    @property
    def keep_result(self) -> float:
        return to_seconds(self.options["keep_result"] or 0)

    def task_queue(self, *outer_hooks: Hook[Any, Any]) -> TaskQueue:
        if "on_end" in self.options:
            raise ConfigurationError(f"queue {self.key!r}: for on_end, connect to task_finished")
        options = self._with_imports(self.options)
        try:
            options["around"] = [*outer_hooks, *options.get("around", ())]
            return TaskQueue(self.key, **options)
        except TypeError as error:
            raise ConfigurationError(f"queue {self.key!r}: {error}") from None

    def options_of(self, task: AnyTask) -> dict[str, Any]:
        """The settings beat its decorator."""
        options = {**getattr(task, "options", {}), **self.tasks.get(task.module_path, {})}
        if unknown := sorted(options.keys() - TASK_OPTIONS):
            raise ConfigurationError(
                f"task {task.module_path!r} has no option {unknown[0]!r}: "
                f"choose from {', '.join(sorted(TASK_OPTIONS))}"
            )
        return self._with_imports(options)

    def _with_imports(self, options: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return {
                name: _imported(value) if name in _IMPORTABLE else value
                for name, value in options.items()
            }
        except ImportError as error:
            raise ConfigurationError(f"queue {self.key!r}: {error}") from None


def queues_of(alias: str, params: Mapping[str, Any]) -> dict[str, QueueConfig]:
    where = f"TASKS[{alias!r}]"
    names, options = params.get("QUEUES", ["default"]), params.get("OPTIONS", {})
    if not (names and _is_list_of_text(names)):
        raise ImproperlyConfigured(
            f"{where}: QUEUES must list every queue's name, such as ['default', 'mail'], "
            "since workers are started for each"
        )
    if not (isinstance(options, Mapping) and _is_list_of_text(options.get("modules", ()))):
        raise ImproperlyConfigured(f"{where}: OPTIONS must be a dict, and its modules a list")
    if not isinstance(options.get("outbox", False), bool | str):
        raise ImproperlyConfigured(f"{where}: outbox must be True, or an alias from DATABASES")
    own = options.get("queues", {})
    if not isinstance(own, Mapping) or not all(
        name in names and isinstance(table, Mapping) for name, table in own.items()
    ):
        raise ImproperlyConfigured(
            f"{where}: OPTIONS['queues'] must give a dict of options for names that are in "
            "QUEUES, such as {'mail': {'concurrency': 8}}"
        )
    tasks = options.get("tasks", {})
    if not (isinstance(tasks, Mapping) and all(isinstance(t, Mapping) for t in tasks.values())):
        raise ImproperlyConfigured(
            f"{where}: OPTIONS['tasks'] must give a dict of options for tasks' dotted paths, "
            "such as {'shop.tasks.ship': {'max_attempts': 5}}"
        )
    shared = {name: value for name, value in options.items() if name not in _OF_THE_BACKEND}
    queues = {}
    for name in names:
        merged = {**_DEFAULTS, **shared, **own.get(name, {})}
        if not isinstance(prefix := merged.pop("key_prefix", ""), str):
            raise ImproperlyConfigured(f"{where}: key_prefix must be text, such as 'shop:'")
        queues[name] = QueueConfig(name, prefix + name, merged, tasks)
    return queues


def _imported(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_imported(each) for each in value]
    return import_string(value) if isinstance(value, str) else value


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset) and all(
        isinstance(each, str) and each for each in value
    )
