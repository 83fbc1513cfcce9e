import asyncio
import functools
import importlib.util
import json
import sys

import pytest

from tests.core.conftest import go, work  # noqa: F401
from tests.support import probe
from tests.support.waiting import PATIENCE
from workers import TaskQueue, current_lease

_IMPORTS = """\
import asyncio, contextlib, logging, os, time
from probe import hold, record, released
from workers import Queue, TaskQueue, current_lease
"""


@pytest.fixture
def declare(redis_url):
    """Declare the task queue `jobs`. By default it keeps results and retries at once."""
    return functools.partial(TaskQueue, "jobs", keep_result="1h", backoff=0)


@pytest.fixture
def leases():
    """The lease of each run so far, for the handlers that note it."""
    return []


@pytest.fixture
def held(go, leases):  # noqa: F811
    """A function to make a task of. It notes its lease, and returns once `go` is set."""

    def held(number: int = 0) -> int:
        leases.append(current_lease())
        go.wait(PATIENCE)
        return number

    return held


@pytest.fixture(params=["sync", "async"])
def flavoured(request):
    """Leaves a function as it is, or turns it into an `async def` with the same signature."""

    def as_async(function):
        @functools.wraps(function)
        async def wrapper(*arguments, **keywords):
            await asyncio.sleep(0)
            return function(*arguments, **keywords)

        return wrapper

    return as_async if request.param == "async" else lambda function: function


@pytest.fixture
def app(fleet, monkeypatch):
    """Write a module for the fleet, and import it here too, as a web process would."""
    monkeypatch.setitem(sys.modules, "probe", probe)

    def app(source, name="app", imported=True, prelude=_IMPORTS):
        fleet.write_app(source, name, prelude)
        spec = importlib.util.spec_from_file_location(name, fleet.directory / f"{name}.py")
        module = importlib.util.module_from_spec(spec)
        if imported:
            monkeypatch.setitem(sys.modules, name, module)
            spec.loader.exec_module(module)
        return module

    return app


@pytest.fixture
def ask(fleet):
    """Run a subcommand that must succeed, and return its JSON."""

    def ask(*arguments):
        done = fleet.run(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return ask
