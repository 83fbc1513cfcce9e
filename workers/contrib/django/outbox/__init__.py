"""The outbox for Django, as an app for INSTALLED_APPS. See docs/guides/outbox.md."""

from workers.contrib.django.outbox.writing import aenqueue, enqueue

__all__ = ["aenqueue", "enqueue"]
