import json
import os

SECRET_KEY = "only for tests"
USE_TZ = not os.environ.get("NAIVE_TIMES")
TIME_ZONE = "Asia/Tokyo"
ROOT_URLCONF = "shop.urls"
INSTALLED_APPS = ["shop", "workers.contrib.django"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
TASKS = {
    alias: {"BACKEND": "workers.contrib.django.TaskBackend", **entry}
    for alias, entry in json.loads(os.environ["TASKS"]).items()
}
