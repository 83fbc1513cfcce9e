"""The class of this backend's tasks, which take its options too."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from workers.contrib.django import compat
from workers.contrib.django.options import TASK_OPTIONS
from workers.features.options import EnqueueOptions, to_metadata

# Django has its own `priority`, and `run_after` for `at`.
_ENQUEUE_OPTIONS = EnqueueOptions.__optional_keys__ - {"priority", "at"}


@dataclass(frozen=True, kw_only=True, init=False)
class Task(compat.Task):  # type: ignore[type-arg]  # Django's own is not generic
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    enqueue_options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __init__(self, **given: Any) -> None:
        options = {**given.pop("options", {}), **_taken(given, TASK_OPTIONS)}
        object.__setattr__(self, "options", options)
        object.__setattr__(self, "enqueue_options", given.pop("enqueue_options", {}))
        super().__init__(**given)

    def using(self, **given: Any) -> Self:
        options = {**self.enqueue_options, **_taken(given, _ENQUEUE_OPTIONS)}
        to_metadata(options)
        task = super().using(**given)
        return task if options == self.enqueue_options else replace(task, enqueue_options=options)


def _taken(given: dict[str, Any], names: frozenset[str]) -> dict[str, Any]:
    return {name: given.pop(name) for name in names & given.keys()}
