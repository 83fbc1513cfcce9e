import json
import os

SECRET_KEY = "only for tests"
USE_TZ = not os.environ.get("NAIVE_TIMES")
TIME_ZONE = "Asia/Tokyo"
ROOT_URLCONF = "shop.urls"
INSTALLED_APPS = ["shop", "workers.contrib.django"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
if "DATABASES" in os.environ:
    DATABASES = json.loads(os.environ["DATABASES"])
    INSTALLED_APPS += ["workers.contrib.django.outbox"]
    if "mysql" in DATABASES["default"]["ENGINE"]:
        import pymysql

        pymysql.install_as_MySQLdb()
TASKS = {
    alias: {"BACKEND": "workers.contrib.django.TaskBackend", **entry}
    for alias, entry in json.loads(os.environ["TASKS"]).items()
}
