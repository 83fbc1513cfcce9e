"""The module to give to `--app`. Importing it sets Django up and declares the project's queues."""

import os
from importlib import import_module

import django
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings
from django.core.management.base import BaseCommand, SystemCheckError
from django.utils.module_loading import autodiscover_modules

from workers.contrib.django import HAS_TASK_API
from workers.contrib.django.management.commands.workqueue import SKIP_CHECKS
from workers.core.errors import ConfigurationError
from workers.declarations import registry


def _set_up_django() -> None:
    if not (settings.configured or os.environ.get(ENVIRONMENT_VARIABLE)):
        raise ConfigurationError(f"set {ENVIRONMENT_VARIABLE}, or run `manage.py workqueue`")
    if not apps.ready:
        django.setup()
    try:
        if not os.environ.get(SKIP_CHECKS):
            BaseCommand().check()
    except SystemCheckError as error:
        raise ConfigurationError(str(error)) from None
    if urls := getattr(settings, "ROOT_URLCONF", None):
        import_module(urls)  # for the tasks that lie beside views


def _declare_queues() -> None:
    """An app's `tasks` module may hold Django's tasks, queues of its own, or both."""
    autodiscover_modules("tasks")
    has_backend = False
    if HAS_TASK_API:
        from workers.contrib.django.running import serve_backends

        has_backend = serve_backends()
    if registry.consumers():
        return
    if not has_backend:
        raise ConfigurationError(
            'no entry of the TASKS setting has "BACKEND": "workers.contrib.django.TaskBackend", '
            "and no installed app's tasks.py declares a queue"
        )
    raise ConfigurationError(
        "the project declares no task: put one in an installed app's tasks.py, "
        "or name its module in OPTIONS['modules']"
    )


_set_up_django()
_declare_queues()
