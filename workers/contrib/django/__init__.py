"""Runs a Django project's tasks and queues. See docs/guides/django.md."""

from importlib.util import find_spec

# Before Django 6 it is a package of its own, which a project that has only queues does not need.
HAS_TASK_API = bool(find_spec("django.tasks") or find_spec("django_tasks"))

if HAS_TASK_API:
    from workers.contrib.django.backend import TaskBackend

__all__ = ["TaskBackend"]
