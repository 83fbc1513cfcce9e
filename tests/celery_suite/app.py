"""The app of Celery's integration tests, as its fixtures would make it."""

import os

from celery.contrib.testing.app import TestApp
from t.integration.tasks import ClassBasedAutoRetryTask

urls = {"broker_url": os.environ["TEST_BROKER"], "result_backend": os.environ["TEST_BACKEND"]}
app = TestApp(config={**urls, "result_extended": True}, enable_logging=True, set_as_current=True)
app.register_task(ClassBasedAutoRetryTask)
