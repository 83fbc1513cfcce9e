"""`manage.py workqueue`."""

import runpy
import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError


class Command(BaseCommand):  # type: ignore[misc]
    help = "Run the workers of this project's tasks, or any command of `python -m supervisor`."

    def run_from_argv(self, argv: list[str]) -> None:
        applied_by_django = ArgumentParser(add_help=False, allow_abbrev=False)
        applied_by_django.add_argument("--settings")
        applied_by_django.add_argument("--pythonpath")
        _, arguments = applied_by_django.parse_known_args(argv[2:])
        sys.argv[1:] = ["--app", "workers.contrib.django.worker", *arguments]
        # In this process, so that whatever manage.py has set up still holds.
        runpy.run_module("supervisor", run_name="__main__", alter_sys=True)

    def handle(self, *args: Any, **options: Any) -> None:
        raise CommandError(
            "workqueue takes over its process, so call_command cannot run it: "
            'use supervisor.Supervisor(app="workers.contrib.django.worker")'
        )
