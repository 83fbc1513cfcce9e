"""Installing the app adds the `workqueue` command to manage.py."""

from django.apps import AppConfig


class WorkqueueConfig(AppConfig):  # type: ignore[misc]
    name = "workers.contrib.django"
    label = "workqueue"
