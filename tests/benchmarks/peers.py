"""The other queues, each with the fastest settings that we found for it."""

import os
import re
import sys
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path

from .rig import APPS, ROOT

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
WITHOUT_OTEL = Path(__file__).with_name("apps") / "without_otel"
# In the realistic trial, tasks sleep, so throughput is the number of slots over the mean task's
# time, less the queue's own overhead. With the same slots for all, only that overhead differs.
SLOTS = 50


@dataclass(frozen=True)
class Peer:
    title: str
    command: str
    # For each kind of work that it does: more arguments, and a backlog of about two seconds.
    works: dict
    settings: dict = field(default_factory=dict)

    @property
    def name(self):
        return self.title.lower()

    @property
    def app(self):
        return f"{APPS}.with_{self.name}"

    @property
    def env(self):
        return {"PYTHONPATH": f"{WITHOUT_OTEL}{os.pathsep}{ROOT}", **self.settings}

    def worker(self, work):
        program, *arguments = f"{self.command.format(app=self.app)} {self.works[work][0]}".split()
        return [Path(sys.executable).with_name(program), *arguments]

    def producer(self, pace, count):
        return [sys.executable, "-m", self.app, pace, str(count)]

    def backlog(self, work):
        return self.works[work][1]


CAULI = Peer(
    "cauli",
    "cauli-worker --app {app}:app --procs 1 --io-concurrency 128 --batch 128 --log-level warn",
    {
        "sync": ("--io-threads 1", 120_000),
        "async": ("", 80_000),
        "realistic": (f"--io-threads {SLOTS}", 6000),
        "steady": ("--io-threads 4", 0),
    },
)
MAYU = Peer(
    "mayu",
    "mayu worker {app}:app --mode thread --threads 1 --prefetch-multiplier 512 --log-level WARNING",
    {"sync": ("", 50_000), "async": ("", 30_000)},
)
ARDIQ = Peer("ardiq", "ardiq run {app}:app --quiet", {"sync": ("", 8000), "async": ("", 15_000)})
CELERY = Peer(
    "Celery",
    "celery --app {app} worker --without-gossip --without-mingle --without-heartbeat",
    {
        "sync": ("--pool solo", 3000),
        # As many processes are no faster: one consumer makes all the round trips, one at a time.
        "realistic": (f"--pool threads --concurrency {SLOTS}", 1000),
        "steady": ("--pool threads --concurrency 4", 0),
    },
)
DRAMATIQ = Peer(
    "Dramatiq",
    "dramatiq {app} --processes 1 --threads 8",
    {"sync": ("", 8000)},
    {"dramatiq_queue_prefetch": "2000"},
)
TASKIQ = Peer(
    "taskiq",
    "taskiq worker {app}:broker --workers 1 --max-prefetch 100 --log-level WARNING --no-parse",
    {"async": ("", 6000)},
)
STREAQ = Peer("streaQ", "streaq run {app}:worker", {"async": ("", 2000)})

RUST_CORES = [CAULI, MAYU, ARDIQ]
PEERS = [*RUST_CORES, CELERY, DRAMATIQ, TASKIQ, STREAQ]


def pins():
    return dict(re.findall(r"(?m)^([\w-]+)(?:\[.*\])?==(.+)$", REQUIREMENTS.read_text()))


def missing():
    """The pins that this environment does not meet."""
    installed = {(each.name.lower().replace("_", "-"), each.version) for each in distributions()}
    return sorted(map("==".join, pins().items() - installed))
