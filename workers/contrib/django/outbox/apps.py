"""Installing the app makes each replica relay the outbox of each database."""

from django.apps import AppConfig
from django.db import connections, router

from workers.contrib.django.outbox.database import Database, name_of
from workers.features.outbox.table import declared


class OutboxConfig(AppConfig):  # type: ignore[misc]
    name = "workers.contrib.django.outbox"
    label = "workqueue_outbox"

    def ready(self) -> None:
        for alias in connections:
            is_set = connections.settings[alias]["ENGINE"] != "django.db.backends.dummy"
            if is_set and router.allow_migrate_model(alias, self.get_model("Row")):
                declared[name_of(alias)] = Database(alias)
