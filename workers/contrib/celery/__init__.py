"""Runs a Celery app in the place of `celery worker`. See docs/start/from-celery.md."""
