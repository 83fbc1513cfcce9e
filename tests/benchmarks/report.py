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
from .results import NotMeasuredError, quantity
from .targets import TARGETS

BEGIN, END = "<!-- benchmark:begin -->", "<!-- benchmark:end -->"
MARKED = re.compile(f"{BEGIN}.*{END}", re.DOTALL)

# The title of each contender, with the names of its trials of drain and of pick-up.
CONTENDERS = [
    ("workqueue, sync", "drain.sync", "pickup.ours"),
    ("workqueue, async, concurrency 100", "drain.async", None),
    ("workqueue, sync, concurrency 8", "drain.threads", None),
    ("bare redis-py loop", "drain.bare", "pickup.bare"),
    *[(peer.title, f"drain.{peer.name}", f"pickup.{peer.name}") for peer in peers.PEERS],
]
COSTS = {
    "`enqueue_many`": "enqueue_many.ours",
    "`enqueue`": "enqueue.ours",
    "consume: no-op handler, full batches": "drain.sync",
    "consume: 10 ms handler, concurrency 50": "sleep.sync",
    "consume: the same under `max_running`": "cost.limited",
    "consume: no-op handler, 1,000 ordered partitions": "partitions.few",
    "consume: 25 ms handler, concurrency 1": "cost.singly",
}


def tables(results):
    contenders = table(
        ["one worker process", "drain", "Redis CPU a message", "pick-up p50", "pick-up p99"],
        contender_rows(results),
    )
    targets = table(
        ["work", "measured", "ratio", "must reach", "aim", "verdict"], target_rows(results)
    )
    costs = table(
        ["what Redis does", "Redis CPU a message", "would fill its core at"], cost_rows(results)
    )
    return "\n\n".join(filter(None, [contenders, targets, costs]))


def contender_rows(results):
    def cell(trial, figure):
        with suppress(NotMeasuredError):
            return results.describe(trial, figure)
        return ""

    for title, drain, pickup in CONTENDERS:
        cells = [cell(drain, "rate"), cell(drain, "redis_us")]
        cells += [cell(pickup, "p50_ms"), cell(pickup, "p99_ms")]
        if any(cells):
            yield [title, *cells]


def target_rows(results):
    for target in TARGETS:
        if target.trial not in results.attempted:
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


def conditions(redis_version, rounds):
    software = {
        "Python": platform.python_version(),
        "Redis": redis_version,
        "redis-py": version("redis"),
        "pydantic": version("pydantic"),
        **peers.versions(),
    }
    gib = psutil.virtual_memory().total / 1024**3
    return (
        f"Rounds: {rounds}. Hardware: {psutil.cpu_count()} cores of {processor()}, {gib:.0f} GiB, "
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
