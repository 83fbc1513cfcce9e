"""Runs the tasks of `django.tasks`. See docs/guides/django.md."""

from workers.contrib.django.backend import TaskBackend

__all__ = ["TaskBackend"]
