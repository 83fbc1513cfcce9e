from django.db import models


class Order(models.Model):
    item = models.CharField(max_length=100)
    task_id = models.CharField(max_length=64, blank=True)
    shipped_at = models.DateTimeField(null=True, blank=True)
