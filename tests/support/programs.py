"""Fixtures for apps that run as programs, and for the servers that they talk to."""

import asyncio
import importlib.util
import sys
from importlib.util import find_spec

import pytest

from tests.support import probe
from tests.support.collector import over_grpc, over_http
from tests.support.topologies import Cluster, Sentinels

_IMPORTS = """\
import asyncio, contextlib, logging, os, time
from probe import hold, record, released
from workers import Queue, TaskQueue, current_lease
"""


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
def needs():
    """Skips without a library. It is not imported, since some change the process that does."""
    return lambda name: find_spec(name) or pytest.skip(f"needs {name}")


@pytest.fixture
def collector(request):
    """Over HTTP, unless the test is indirectly parametrized with "grpc"."""
    with over_grpc() if getattr(request, "param", "") == "grpc" else over_http() as collector:
        yield collector


@pytest.fixture
def cluster(start_redis):
    return Cluster(start_redis)


@pytest.fixture
def sentinels(fleet):
    return Sentinels(fleet)


@pytest.fixture
def on_loop():
    """Runs coroutines on one event loop, which stands still between them."""
    with asyncio.Runner() as runner:
        yield runner.run
