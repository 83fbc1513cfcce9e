"""A run as Markdown."""

import platform
import re
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import psutil

from . import peers
from .results import NotMeasuredError, number, quantity
from .targets import TARGETS
from .trees import COMMITS
from .trials import steady, task_limits
from .trials.network import ARRIVALS

BEGIN, END = "<!-- benchmark:begin -->", "<!-- benchmark:end -->"
MARKED = re.compile(f"{BEGIN}.*{END}", re.DOTALL)

CONTENDERS = {
    "ours": "workqueue",
    "latest": "workqueue, latest release",
    "release": "workqueue, first release",
    "bare": "bare redis-py loop",
    **{peer.name: peer.title for peer in peers.PEERS},
}
# The tables that have a row for each contender. A column is a group of trials, and a figure.
COMPARISONS = {
    "drain, one worker process": {
        "sync": ("drain.sync", "rate"),
        "async": ("drain.async", "rate"),
        "20 kinds of task": ("drain.tasks", "rate"),
        "with results stored": ("drain.results", "rate"),
    },
    "costs and waits": {
        "memory (PSS), sync drain": ("drain.sync", "pss_mib"),
        "Redis CPU a message, sync drain": ("drain.sync", "redis_us"),
        "pick-up p50": ("pickup", "p50_ms"),
        "pick-up p99": ("pickup", "p99_ms"),
    },
    "awaited enqueue": {
        "one at a time": ("aenqueue.single", "rate"),
        "from 200 tasks": ("aenqueue.many", "rate"),
    },
    f"realistic tasks, {peers.SLOTS} at once": {
        "throughput": ("realistic", "rate"),
        f"p50 wait at {ARRIVALS}/s": ("realistic", "p50_ms"),
        f"p99 wait at {ARRIVALS}/s": ("realistic", "p99_ms"),
        "round trip, measured": ("realistic", "round_trip_ms"),
    },
}
COSTS = {
    "`enqueue_many`": "enqueue_many.ours",
    "`enqueue`": "enqueue.ours",
    "consume: no-op handler, full batches": "drain.sync.ours",
    "consume: 10 ms handler, concurrency 50": "sleep.sync",
    "consume: the same under `max_running`": "cost.limited",
    "consume: no-op handler, 1,000 ordered partitions": "partitions.few",
    "consume: 25 ms handler, concurrency 1": "cost.singly",
}


def published(results):
    """What the manual shows: today's figures beside the peers'."""
    today = {name: title for name, title in CONTENDERS.items() if name not in COMMITS}
    return "\n\n".join(filter(None, [*comparisons(results, today), costs(results)]))


def tables(results):
    targets = table(
        ["work", "measured", "ratio", "must reach", "aim", "verdict"], target_rows(results)
    )
    failures = [f"The trial `{trial}` failed: {why}." for trial, why in results.failed.items()]
    parts = [*comparisons(results, CONTENDERS), targets, costs(results), *failures]
    return "\n\n".join(filter(None, parts))


def comparisons(results, contenders):
    for title, columns in COMPARISONS.items():
        yield table([title, *columns], contender_rows(results, contenders, columns.values()))
    yield table(
        [
            f"steady at {steady.ARRIVALS}/s",
            f"commands a message, with {' / '.join(map(str, steady.WORKERS))} workers",
            "Redis CPU a message, µs",
            "wait p50, ms",
            "wait p99, ms",
        ],
        steady_rows(results),
    )


def steady_rows(results):
    def cell(name, figure):
        trials = [f"steady.{workers}.{name}" for workers in steady.WORKERS]
        return " / ".join(number(results.value(t, figure)) for t in trials if results.rounds(t))

    paths = {name: title for name, (title, *_) in steady.PATHS.items()}
    paths |= {f"task_{name}": title for name, (title, _) in task_limits.PATHS.items()}
    for name, title in (paths | CONTENDERS).items():
        cells = [cell(name, figure) for figure in ("calls", "redis_us", "p50_ms", "p99_ms")]
        if any(cells):
            yield [title, *cells]


def costs(results):
    header = ["what Redis does", "Redis CPU a message", "would fill its core at"]
    return table(header, cost_rows(results))


def contender_rows(results, contenders, columns):
    def cell(trial, figure):
        with suppress(NotMeasuredError):
            return results.describe(trial, figure)
        return ""

    for name, title in contenders.items():
        cells = [cell(f"{group}.{name}", figure) for group, figure in columns]
        if any(cells):
            yield [title, *cells]


def target_rows(results):
    for target in TARGETS:
        if target.trial not in {*results.trials, *results.failed, "*"}:
            continue
        measured, ratio, verdict = "", "", "not measured"
        with suppress(NotMeasuredError):
            measured = results.describe(target.trial, target.figure)
            value, ratio = target.measure(results)
            verdict = target.verdict(value)
        bounds = map(target.describe, [target.must, target.aim])
        yield [target.work, measured, ratio, *bounds, verdict]


def cost_rows(results):
    for title, trial in COSTS.items():
        with suppress(NotMeasuredError):
            ceiling = quantity(1e6 / results.value(trial, "redis_us"), "rate")
            yield [title, results.describe(trial, "redis_us"), ceiling]


def table(header, rows):
    rows = [header, *rows]
    if len(rows) == 1:
        return ""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def conditions(redis_version):
    software = {
        "Python": platform.python_version(),
        "Redis": redis_version,
        "redis-py": version("redis"),
        "pydantic": version("pydantic"),
        **{peer.title: peers.pins()[peer.name] for peer in peers.PEERS},
    }
    gib = psutil.virtual_memory().total / 1024**3
    return (
        f"Hardware: {psutil.cpu_count()} cores of {processor()}, {gib:.0f} GiB, "
        f"{platform.system()} on {platform.machine()}.\n"
        f"Versions: {', '.join(' '.join(item) for item in software.items())}."
    )


def processor():
    if sys.platform == "darwin":
        return subprocess.getoutput("sysctl -n machdep.cpu.brand_string")
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return model[1] if model else "an unnamed processor"


def splice(page, text):
    """The page, with the text in place of whatever lay between the markers."""
    return MARKED.sub(lambda _: f"{BEGIN}\n\n{text}\n\n{END}", page)
