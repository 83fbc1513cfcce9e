"""Django is set up only in other processes, since settings cannot be undone."""

import json
import shutil
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

_PRELUDE = """\
import asyncio, sys, time
from datetime import timedelta
import django
django.setup()
from django.utils import timezone
from probe import record
from shop.api import NAME, backend, exceptions, task
from workers import Queue, TaskFailedError

def until(result, condition):
    deadline = time.monotonic() + 30
    while result.refresh() or not condition(result):
        assert time.monotonic() < deadline, result
        time.sleep(0.01)
    return result

def finished(result):
    return until(result, lambda result: result.is_finished)

def raised(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")
"""


class Project:
    """A copy of ./project, with `tasks` as its TASKS setting."""

    def __init__(self, fleet):
        self._fleet = fleet
        self.tasks = {"default": {}}
        self.env = {}
        shutil.copytree(Path(__file__).with_name("project"), fleet.directory, dirs_exist_ok=True)

    def configure(self, names=("default",), **options):
        self.tasks["default"] = {"QUEUES": names, "OPTIONS": options}

    def start(self, *arguments, **settings):
        command = [sys.executable, "manage.py", "workqueue", *arguments]
        return self._fleet.launch(command, self._variables(), **settings)

    def manage(self, *arguments):
        return self._python("manage.py", *arguments)

    def run(self, script):
        """Run a script that asserts, as the project's web process."""
        source = _PRELUDE + textwrap.dedent(script)
        (self._fleet.directory / "script.py").write_text(source)
        ended = self._python("script.py", DJANGO_SETTINGS_MODULE="settings")
        assert ended.returncode == 0, ended.stderr
        return ended.stdout.strip()

    def _variables(self):
        return {"TASKS": json.dumps(self.tasks), **self.env}

    def _python(self, *arguments, **env):
        env = self._fleet.environment(self._variables() | env)
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


@pytest.fixture
def project(fleet):
    if not find_spec("django"):
        pytest.skip("Django is not installed")
    return Project(fleet)
