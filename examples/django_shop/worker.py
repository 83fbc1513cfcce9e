"""The module to give to `--app`. Django loads once, here, and every worker is forked from it."""

import os

import django
from django.utils.module_loading import autodiscover_modules

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "examples.django_shop.settings")
django.setup()
autodiscover_modules("tasks")
