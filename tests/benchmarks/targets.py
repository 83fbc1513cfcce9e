"""What the figures must reach, and what they aim for."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from .apps.workload import LONGEST
from .peers import PEERS, SLOTS
from .results import NotMeasuredError, number, quantity
from .trials import figures, steady, task_limits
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
    against: Callable | None = None  # (results, trial, figure) -> (name, value)

    def measure(self, results):
        """The value that is judged, and words for it."""
        value = results.value(self.trial, self.figure)
        if not self.against:
            return value, ""
        name, base = self.against(results, self.trial, self.figure)
        ratio = value / base if base else math.inf
        return ratio, f"{number(ratio)} x {name} ({quantity(base, self.figure)})"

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


class Excess(Target):
    """A bound on by how much a figure exceeds another."""

    def measure(self, results):
        name, base = self.against(results, self.trial, self.figure)
        excess = results.value(self.trial, self.figure) - base
        return excess, f"{quantity(excess, self.figure)} over {name}"

    def describe(self, bound):
        return "" if bound is None else f"≤ {quantity(bound, self.figure)} over"


def other(name, trial, its_figure=None):
    return lambda results, _, figure: (name, results.value(trial, its_figure or figure))


def rival(name, contender):
    """Another contender in the same group of trials."""
    return lambda results, trial, figure: (name, results.value(sibling(trial, contender), figure))


def best_peer(results, trial, figure):
    values = {
        peer.title: results.value(sibling(trial, peer.name), figure)
        for peer in PEERS
        if results.rounds(sibling(trial, peer.name))
    }
    if not values:
        raise NotMeasuredError(trial)
    return (max if figure == "rate" else min)(values.items(), key=operator.itemgetter(1))


def sibling(trial, contender):
    return f"{trial.rpartition('.')[0]}.{contender}"


def ideal(rate):
    return lambda *_: ("the ideal", rate)


RELEASE = rival("the first release", "release")
LATEST = rival("the latest release", "latest")
LATEST_IN_ORDER = other("the latest release", "partitions.few.latest")
CELERY = rival("Celery", "celery")
BARE = rival("the bare loop", "bare")
RAW_READ = rival("a raw read", "bare")
ONE_PROCESS = rival("1 process", "one")
XADD = rival("raw XADD", "raw")
PIPELINE = rival("pipelined XADD", "raw")
SHALLOW = rival("that with 100,000", "shallow")
ALONE = rival("one queue alone", "alone")
NO_SCHEDULES = rival("that with none", "alone")
FEW = rival("that with 1,000", "few")
NONE_DELAYED = other("that with none", "delayed", "before_mib")
NO_FIGURES = rival("that with no figures", "without")
PLAIN = other("the plain drain", "drain.sync.ours")
ALL_ASLEEP = ideal(SLEEPERS / SLEEP)
ALL_BUSY = ideal(SLOTS / (LONGEST / 2))
FLAT = 1.1  # Memory counts as the same within a tenth.

DRAINS = {
    "sync": ("sync handler", 0.9),
    "async": ("async handler", 0.9),
    "tasks": ("tasks of 20 kinds", 0.9),
    "results": ("tasks with results stored", 0.8),
}
FEATURES = {
    "dedup": "a dedup key on each",
    "delayed": "each delayed",
    "follow_up": "a follow-up from each",
    "retry": "one retry of each",
    "rate": "a `rate` that never binds",
}
LIMITS = {"gated": '`rate="100/s"` with a gate', "spaced": '`rate="1/10ms"`'}


def limit_targets(group, title):
    for delay, must in {5: 90, 50: None}.items():
        work, trial = f"{title}, {delay} ms round trip", f"limit.{group}.{delay}ms"
        yield Target(f"{work}, starts", trial, "rate", must, 95)
        yield Target(f"{work}, starts over the limit", trial, "excess", 0)


TARGETS = [
    Target("drain, sync handler", "drain.sync.ours", "rate", 1.5, 2, best_peer),
    Target("drain, sync handler", "drain.sync.ours", "rate", 0.7, 0.9, BARE),
    Target("drain, sync handler", "drain.sync.ours", "rate", 1, None, RELEASE),
    Target("drain, async handler", "drain.async.ours", "rate", 1.75, 2.5, best_peer),
    Target("drain, tasks of 20 kinds", "drain.tasks.ours", "rate", 1.1, 1.6, best_peer),
    Target("drain, tasks with results stored", "drain.results.ours", "rate", 1, 1.4, best_peer),
    *[
        Target(f"drain, {title}", f"feature.{name}.ours", "rate", 2, 3, RELEASE)
        for name, title in FEATURES.items()
    ],
    *[
        Target(f"drain, {title}", f"drain.{name}.ours", "rate", must, None, LATEST)
        for name, (title, must) in DRAINS.items()
    ],
    *[
        Target(f"drain, {title}", f"feature.{name}.ours", "rate", 0.8, None, LATEST)
        for name, title in FEATURES.items()
    ],
    Target("ordered drain, 1,000 partitions", "partitions.few", "rate", 0.8, None, LATEST_IN_ORDER),
    Excess("memory (PSS), fleet of one worker", "drain.sync.ours", "pss_mib", 20, None, LATEST),
    Target("`aenqueue`, one at a time", "aenqueue.single.ours", "rate", 1, 1.5, best_peer),
    Target("`aenqueue` from 200 tasks", "aenqueue.many.ours", "rate", 1, 1.5, best_peer),
    *[target for limit in LIMITS.items() for target in limit_targets(*limit)],
    Target("CPU of 30 idle queues", "idle.30.ours", "cores", 0.25, 0.1, RELEASE),
    Target("CPU of 200 idle queues", "idle.200.ours", "cores", 0.25, 0.1, RELEASE),
    Target("memory (PSS), fleet of one worker", "drain.sync.ours", "pss_mib", against=RELEASE),
    Target("`import workers`", "import.ours", "ms", against=RELEASE),
    Target("messages repeated after a SIGKILL", "repeats.ours", "messages", 1, None, RELEASE),
    *[
        Target(
            f"{title}, {workers} workers", f"steady.{workers}.{name}", "calls", most * factor, aim
        )
        for name, (title, most, _) in steady.PATHS.items()
        for aim in [10 if name == "plain" else None]
        for workers, factor in {steady.FEW: 1, steady.MANY: 1.5}.items()
    ],
    *[
        Target(f"{title}, {workers} workers", f"steady.{workers}.task_{name}", "calls", most)
        for name, (title, _) in task_limits.PATHS.items()
        for workers, most in {steady.FEW: 50, steady.MANY: 75}.items()
    ],
    Target("a Celery app, no-ops at `-c 2`", "celery_app.drain.ours", "rate", 4, 10, CELERY),
    Target("a Celery app, 50,000 countdowns", "celery_app.countdowns.ours", "further_mib", 20),
    Target("a large Celery app at `-c 4`", "celery_app.memory.ours", "pss_mib", 1, None, CELERY),
    Target("a Celery app, stranded by a kill", "celery_app.whole_kill.ours", "stranded", 0),
    *[
        Target(
            f"chains and chords under kills, {fate}", "celery_app.flows_under_kills.ours", fate, 0
        )
        for fate in ("stuck", "forked")
    ],
    *[
        Target(f"drain, {title}", f"figures.{kind}.ours", "rate", 0.97, None, NO_FIGURES)
        for kind, title in figures.KINDS.items()
    ],
    Target("start beside 100,000 that a limit holds", "task_limits.held", "latest_ms", 100),
    Target("from a commit to the start", "outbox.pickup", "p50_ms", 10),
    Target("a relay, from a backlog of 1,000,000", "outbox.backlog", "rate", 5000),
    Target("that relay's memory", "outbox.backlog", "further_mib", 10),
    Target("an idle relay's statements a second", "outbox.idle", "calls", 1),
    Target("realistic tasks, throughput", "realistic.ours", "rate", against=ALL_BUSY),
    *[
        Target(f"realistic tasks, {title}", "realistic.ours", figure, against=against)
        for figure, title in {"rate": "throughput", "p99_ms": "p99 wait"}.items()
        for against in (rival("cauli", "cauli"), CELERY)
    ],
    Target("drain, sync handler, concurrency 8", "drain.threads.ours", "rate", against=PLAIN),
    Target("10 ms of sleep, concurrency 50, sync", "sleep.sync", "rate", 0.85, 0.95, ALL_ASLEEP),
    Target("10 ms of sleep, concurrency 50, async", "sleep.async", "rate", 0.85, 0.95, ALL_ASLEEP),
    Target("5 ms of CPU, 2 processes", "cpu.two", "rate", 1.8, 1.95, ONE_PROCESS),
    Target("pick-up when idle, p50", "pickup.ours", "p50_ms", 1, None, best_peer),
    Target("pick-up when idle, p50", "pickup.ours", "p50_ms", None, 1.3, RAW_READ),
    Target("pick-up when idle, p99", "pickup.ours", "p99_ms", 1, None, best_peer),
    Target("pick-up when idle, p99", "pickup.ours", "p99_ms", None, 1.3, RAW_READ),
    Target("`enqueue`", "enqueue.ours", "rate", 0.75, 0.9, XADD),
    Target("`enqueue_many`", "enqueue_many.ours", "rate", 0.75, 0.9, PIPELINE),
    Target("idle worker, round trips", "idle.one", "worker_commands", 3),
    Target("idle worker, connections", "idle.one", "worker_connections", 3, 2),
    Target("memory (PSS) of each further worker", "memory", "further_mib", 25, 12),
    Target("1,000,000 waiting, drain", "backlog.deep", "rate", 0.85, None, SHALLOW),
    Target("1,000,000 waiting, worker memory", "backlog.deep", "rss_mib", FLAT, None, SHALLOW),
    Target("renewing 10,000 leases, longest tick", "renewal", "tick_ms", RENEWAL_PERIOD * 100),
    Target("1,000,000 delayed, worker memory", "delayed", "after_mib", FLAT, None, NONE_DELAYED),
    Target("10,000 jobs, worker memory", "jobs.many", "rss_mib", FLAT, None, FEW),
    Target("10,000 jobs, lateness of checks, p99", "jobs.many", "p99_ms", 1000, 100),
    Target("`delay=`, greatest lateness", "delay", "latest_ms", 100),
    Target("`delay=`, least lateness", "delay", "earliest_ms", 0),
    Target("`retry_after`, greatest lateness", "retry_after", "latest_ms", 100),
    Target("`retry_after`, least lateness", "retry_after", "earliest_ms", 0),
    Target("a slow message, acks of those before it", "slow", "acked_ms", 50),
    Target("a slow message, give-back of those behind", "slow", "given_back_ms", 200),
    Target("ordered drain, 1,000 partitions", "partitions.few", "rate", 0.25, 0.5, PLAIN),
    Target("ordered drain, 100,000 partitions", "partitions.many", "rate", 0.8, None, FEW),
    Target("start behind another partition's 1,000,000", "partitions.turn", "latest_ms", 100),
    Target("start of a priority behind 1,000,000", "partitions.priority", "latest_ms", 100),
    Target("pool of 30 queues, drain of one", "pool.drain.ours", "rate", 0.8, None, ALONE),
    Target("pool of 30 queues, start on a quiet one", "pool.quiet", "latest_ms", 50),
    Target("idle pool of 30 queues, commands", "pool.idle.ours", "redis_commands", 3, None, ALONE),
    Target("idle pool, time in commands a second", "pool.idle.ours", "busy_us", 3, None, ALONE),
    Target("idle pool, connections", "pool.idle.ours", "worker_connections", 2),
    Target(
        "100,000 schedules, idle", "schedules.idle.ours", "redis_commands", 1, None, NO_SCHEDULES
    ),
    Target("100,000 schedules due at once, the last", "schedules.due", "latest_ms", 60_000),
    Target("100,000 schedules due at once, longest script", "schedules.due", "script_ms", 50),
    Target("105 tasks, memory (PSS) beyond one task's", "tasks", "further_mib", 15),
    Target("a task's return to `result()`, p50", "tasks", "p50_ms", 10),
    Target("a task's return to `result()`, p99", "tasks", "p99_ms", 10),
    Target("8 MiB messages behind small ones, worker memory", "large", "peak_mib", 150),
    Target("longest script call, 100,000 partitions", "partitions.many", "script_ms", 5),
    Target("longest script call, 1,000,000 in a partition", "partitions.turn", "script_ms", 5),
    Target("longest script call", "*", "script_ms", 5),
    Target("watched ordered drain, longest script call", "partitions.scripts", "wall_ms"),
    Target("that call's CPU time, at most", "partitions.scripts", "its_cpu_ms"),
    Target("any call's CPU time, at most", "partitions.scripts", "cpu_ms", 5),
    Target("stopping an idle fleet", "stop", "ms"),
    Target("SIGKILL of a worker to the rerun", "kill", "ms"),
    Target("idle sidecar, memory (PSS)", "idle.one", "sidecar_mib"),
    Target("idle sidecar, round trips", "idle.one", "sidecar_commands"),
    Target("idle sidecar, connections", "idle.one", "sidecar_connections"),
]
