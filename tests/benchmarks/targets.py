"""What the figures must reach, and what they aim for."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from .peers import PEERS
from .results import number, quantity
from .trials.footprint import RENEWAL_PERIOD
from .trials.speed import SLEEP, SLEEPERS


@dataclass(frozen=True)
class Target:
    """A bound on a figure or, given something to set it `against`, on their ratio."""

    work: str
    trial: str
    figure: str
    must: float | None = None
    aim: float | None = None
    against: Callable | None = None  # (results, figure) -> (name, value)

    def measure(self, results):
        """The value that is judged, and words for it."""
        value = results.value(self.trial, self.figure)
        if not self.against:
            return value, ""
        name, base = self.against(results, self.figure)
        return value / base, f"{number(value / base)} x {name} ({quantity(base, self.figure)})"

    def verdict(self, value):
        if self.aim is not None and self._reaches(value, self.aim):
            return "aim met"
        if self.must is None:
            return "" if self.aim is None else "aim missed"
        return "met" if self._reaches(value, self.must) else "missed"

    def describe(self, bound):
        if bound is None:
            return ""
        sign = "≥" if self._reaches is operator.ge else "≤"
        return (
            f"{sign} {number(bound)} x"
            if self.against
            else f"{sign} {quantity(bound, self.figure)}"
        )

    @property
    def _reaches(self):
        return operator.ge if self.figure in ("rate", "earliest_ms") else operator.le


def other(name, trial, its_figure=None):
    return lambda results, figure: (name, results.value(trial, its_figure or figure))


def best_peer(trial, choose):
    def find(results, figure):
        values = {peer.title: results.value(f"{trial}.{peer.name}", figure) for peer in PEERS}
        return choose(values.items(), key=operator.itemgetter(1))

    return find


def ideal(*_):
    return "the ideal", SLEEPERS / SLEEP


FASTEST = best_peer("drain", max)
PROMPTEST = best_peer("pickup", min)
BARE = other("the bare loop", "drain.bare")
RAW_READ = other("a raw read", "pickup.bare")
ONE_PROCESS = other("1 process", "cpu.one")
XADD = other("raw XADD", "enqueue.raw")
PIPELINE = other("pipelined XADD", "enqueue_many.raw")
SHALLOW = other("that with 100,000", "backlog.shallow")
NONE_DELAYED = other("that with none", "delayed", "before_mib")
FEW_JOBS = other("that with 1,000", "jobs.few")
PLAIN = other("the plain drain", "drain.sync")
FEW_PARTITIONS = other("that with 1,000", "partitions.few")
FLAT = 1.1  # Memory counts as the same within a tenth.

TARGETS = [
    Target("drain, sync handler", "drain.sync", "rate", 15, 25, FASTEST),
    Target("drain, sync handler", "drain.sync", "rate", 0.7, 0.9, BARE),
    Target("drain, async handler, concurrency 100", "drain.async", "rate", 10, 18, FASTEST),
    Target("drain, sync handler, concurrency 8", "drain.threads", "rate", 6, 12, FASTEST),
    Target("10 ms of sleep, concurrency 50, sync", "sleep.sync", "rate", 0.85, 0.95, ideal),
    Target("10 ms of sleep, concurrency 50, async", "sleep.async", "rate", 0.85, 0.95, ideal),
    Target("5 ms of CPU, 2 processes", "cpu.two", "rate", 1.8, 1.95, ONE_PROCESS),
    Target("pick-up when idle, p50", "pickup.ours", "p50_ms", 1, None, PROMPTEST),
    Target("pick-up when idle, p50", "pickup.ours", "p50_ms", None, 1.3, RAW_READ),
    Target("pick-up when idle, p99", "pickup.ours", "p99_ms", 1, None, PROMPTEST),
    Target("pick-up when idle, p99", "pickup.ours", "p99_ms", None, 1.3, RAW_READ),
    Target("`enqueue`", "enqueue.ours", "rate", 0.75, 0.9, XADD),
    Target("`enqueue_many`", "enqueue_many.ours", "rate", 0.75, 0.9, PIPELINE),
    Target("idle worker, round trips", "idle", "worker_commands", 3),
    Target("idle worker, connections", "idle", "worker_connections", 3, 2),
    Target("memory (PSS) of each further worker", "memory", "further_mib", 25, 12),
    Target("1,000,000 waiting, drain", "backlog.deep", "rate", 0.85, None, SHALLOW),
    Target("1,000,000 waiting, worker memory", "backlog.deep", "rss_mib", FLAT, None, SHALLOW),
    Target("renewing 10,000 leases, longest tick", "renewal", "tick_ms", RENEWAL_PERIOD * 100),
    Target("1,000,000 delayed, worker memory", "delayed", "after_mib", FLAT, None, NONE_DELAYED),
    Target("10,000 jobs, worker memory", "jobs.many", "rss_mib", FLAT, None, FEW_JOBS),
    Target("10,000 jobs, lateness of checks, p99", "jobs.many", "p99_ms", 1000, 100),
    Target("`delay=`, greatest lateness", "delay", "latest_ms", 100),
    Target("`delay=`, least lateness", "delay", "earliest_ms", 0),
    Target("`retry_after`, greatest lateness", "retry_after", "latest_ms", 100),
    Target("`retry_after`, least lateness", "retry_after", "earliest_ms", 0),
    Target("a slow message, acks of those before it", "slow", "acked_ms", 50),
    Target("a slow message, give-back of those behind", "slow", "given_back_ms", 200),
    Target("ordered drain, 1,000 partitions", "partitions.few", "rate", 0.25, 0.5, PLAIN),
    Target(
        "ordered drain, 100,000 partitions", "partitions.many", "rate", 0.8, None, FEW_PARTITIONS
    ),
    Target("start behind another partition's 1,000,000", "partitions.turn", "latest_ms", 100),
    Target("start of a priority behind 1,000,000", "partitions.priority", "latest_ms", 100),
    Target("105 tasks, memory (PSS) beyond one task's", "tasks", "further_mib", 15),
    Target("a task's return to `result()`, p50", "tasks", "p50_ms", 10),
    Target("a task's return to `result()`, p99", "tasks", "p99_ms", 10),
    Target("8 MiB messages behind small ones, worker memory", "large", "peak_mib", 150),
    Target("longest script call, 100,000 partitions", "partitions.many", "script_ms", 5),
    Target("longest script call, 1,000,000 in a partition", "partitions.turn", "script_ms", 5),
    Target("longest script call", "scripts", "ms", 5),
    Target("stopping an idle fleet", "stop", "ms"),
    Target("SIGKILL of a worker to the rerun", "kill", "ms"),
    Target("memory (PSS) of a fleet with one worker", "memory", "fleet_mib"),
    Target("idle sidecar, memory (PSS)", "idle", "sidecar_mib"),
    Target("idle sidecar, round trips", "idle", "sidecar_commands"),
    Target("idle sidecar, connections", "idle", "sidecar_connections"),
]
