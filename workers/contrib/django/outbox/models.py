"""The table, which SQLAlchemy's `Outbox` declares alike."""

from django.db import models

from workers.features.outbox.table import NAME


class Row(models.Model):  # type: ignore[misc]
    id = models.BigAutoField(primary_key=True)
    token = models.CharField(max_length=32, unique=True)
    queue = models.TextField()
    lane = models.BigIntegerField(null=True, db_index=True)
    created_at = models.BigIntegerField()
    body = models.BinaryField()
    error = models.TextField(null=True)

    class Meta:
        db_table = NAME
        default_permissions = ()
