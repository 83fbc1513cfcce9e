"""`manage.py workqueue`."""

import os
import runpy
import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

# A variable, so that spawned and reloaded workers find it too.
SKIP_CHECKS = "DJANGO_WORKQUEUE_SKIP_CHECKS"
_LOG_FLAGS = {0: ["--log-level=warning"], 1: [], 2: ["--log-level=debug"], 3: ["--log-level=debug"]}


class Command(BaseCommand):  # type: ignore[misc]
    help = "Run the workers of this project's tasks, or any command of `python -m supervisor`."

    def run_from_argv(self, argv: list[str]) -> None:
        options, arguments = _standard_options().parse_known_args(argv[2:])
        if options.no_color:
            os.environ["DJANGO_COLORS"] = "nocolor"
        if options.skip_checks:
            os.environ[SKIP_CHECKS] = "1"
        app = "workers.contrib.django.worker"
        sys.argv[1:] = ["--app", app, *_LOG_FLAGS[options.verbosity], *arguments]
        # In this process, so that whatever manage.py has set up still holds.
        runpy.run_module("supervisor", run_name="__main__", alter_sys=True)

    def handle(self, *args: Any, **options: Any) -> None:
        raise CommandError(
            "workqueue takes over its process, so call_command cannot run it: "
            'use supervisor.Supervisor(app="workers.contrib.django.worker")'
        )


def _standard_options() -> ArgumentParser:
    """Those of every Django command. Django has applied the first two already."""
    parser = ArgumentParser("manage.py workqueue", add_help=False, allow_abbrev=False)
    parser.add_argument("--settings")
    parser.add_argument("--pythonpath")
    parser.add_argument("-v", "--verbosity", type=int, choices=list(_LOG_FLAGS), default=1)
    for flag in ("--no-color", "--force-color", "--skip-checks", "--traceback"):
        parser.add_argument(flag, action="store_true")
    return parser
