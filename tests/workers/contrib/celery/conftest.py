"""Each test writes a Celery app, `proj`, and calls its tasks by name as a producer would."""

import sys
import textwrap

import pytest

celery = pytest.importorskip("celery")

_PRELUDE = """\
import os, signal, sys, time
from celery import Celery, Task, signals
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded
from probe import hold, record

app = Celery("proj", broker={url!r}, backend={url!r})
app.conf.update({settings!r})

def task(name, function, **options):
    def call(*args):  # Celery takes no lambda
        return function(*args)
    return app.task(name=name, **options)(call)

@app.task(name="add")
def add(*numbers):
    record("add", numbers=numbers)
    return sum(numbers)

@app.task(name="total")
def total(numbers):
    record("total", numbers=numbers)
    return sum(numbers)

@app.task(name="held")
def held():
    record("held")
    hold()

@app.task(name="errback")
def errback(request, error, traceback):
    record("errback", id=request.id, error=type(error).__name__)

@signals.task_failure.connect
def note_failure(task_id, exception, **_):
    record("task_failure", id=task_id, error=type(exception).__name__)

@signals.task_revoked.connect
def note_revoked(request, terminated, expired, **_):
    record("task_revoked", id=request.id, terminated=terminated, expired=expired)
"""


class Proj:
    def __init__(self, fleet):
        self._fleet, self.app = fleet, None

    def write(self, source="", **settings):
        url = self._fleet.redis_url
        prelude = _PRELUDE.format(url=url, settings=settings)
        self._fleet.write_app(textwrap.dedent(source), name="proj", prelude=prelude)
        self.produce_with(**settings)

    def produce_with(self, **settings):
        url = self._fleet.redis_url
        self.close()
        self.app = celery.Celery("client", broker=url, backend=url)
        self.app.conf.update(settings)
        self.app.set_default()

    def sig(self, name, *args, **options):
        return self.app.signature(name, args=args, **options)

    def send(self, name, *args, **options):
        return self.app.send_task(name, args, **options)

    def start(self, *flags, **settings):
        flags = flags if "-c" in flags else ("-c", "1", *flags)
        return self._fleet.start("celery", "-A", "proj", *flags, **settings)

    def start_and_wait(self, *flags, **settings):
        replica = self.start(*flags, **settings)
        replica.wait_for_log("ready: ")
        return replica

    def start_celerys_own(self, *flags):
        quiet = "--without-mingle", "--without-gossip"
        return self._fleet.launch(
            [sys.executable, "-m", "celery", "-A", "proj", "worker", *quiet, *flags]
        )

    def run(self, *flags, **settings):
        return self._fleet.run("celery", "-A", "proj", *flags, **settings)

    def close(self):
        if self.app:
            consumer = self.app.backend.result_consumer
            consumer.cancel_for = lambda _: None  # or a result's finalizer would wait for Redis
            consumer.stop()
            self.app.close()


@pytest.fixture
def proj(fleet):
    proj = Proj(fleet)
    proj.write()
    yield proj
    proj.close()
