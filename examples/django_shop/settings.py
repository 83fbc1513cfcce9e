import secrets
from pathlib import Path

DATA = Path(".workqueue").absolute()
DATA.mkdir(mode=0o700, exist_ok=True)

SECRET_KEY = secrets.token_hex()
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
INSTALLED_APPS = ["examples.django_shop", "workers.contrib.django", "workers.contrib.django.outbox"]
ROOT_URLCONF = "examples.django_shop.views"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA / "shop.sqlite3"}}
TASKS = {
    "default": {
        "BACKEND": "workers.contrib.django.TaskBackend",
        "OPTIONS": {"processes": 2, "max_attempts": 10, "outbox": True},
    }
}
