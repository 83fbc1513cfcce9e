"""Gives Celery's tests a worker in a process of its own, in the place of one on a thread."""

import os
import subprocess
import sys

import pytest

_COMMANDS = {
    "celery": ["celery", "-A", "tests.celery_suite.app", "worker", "--without-mingle"],
    "ours": ["supervisor", "celery", "-A", "tests.celery_suite.app"],
}
# Those that wait for ever, as for a log that is in the other process, would take minutes each.
_LONGEST_TEST = 40


def pytest_collection_modifyitems(items):
    shard, shards = map(int, os.environ["SUITE_SHARD"].split("/"))
    items[:] = items[shard::shards]
    for item in items:
        item.add_marker(pytest.mark.timeout(_LONGEST_TEST), append=False)


def pytest_fixture_setup(fixturedef):
    if fixturedef.argname == "celery_session_worker":
        fixturedef.func = _worker


def _worker(celery_session_app, celery_includes, celery_class_tasks, **_):
    for module in celery_includes:
        celery_session_app.loader.import_task_module(module)
    for each in celery_class_tasks:
        celery_session_app.register_task(each)
    command = [sys.executable, "-m", *_COMMANDS[os.environ["SUITE_WORKER"]], "-c", "2"]
    with open(os.environ["SUITE_LOG"], "w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        while not celery_session_app.control.ping():
            assert process.poll() is None, "the worker has not started"
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()
