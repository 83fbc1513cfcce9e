"""Imported here as a project would, and not through the code under test."""

from importlib import import_module

import django

NAME = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
api, signals, exceptions = (import_module(NAME + part) for part in ("", ".signals", ".exceptions"))
task, backend = api.task, api.default_task_backend
