"""Reads the figures for each task, and stores some as if they were from the past."""

from supervisor.reports.tasks import TaskReport
from tests.support.wire import GROUP
from workers.broker.inspect.admin import Admin
from workers.features.figures.figures import Figures, pack
from workers.features.figures.tally import Close
from workers.redis.address import parse_address

_COUNTS = "succeeded", "failed", "timed_out", "crashed", "retried"


def admin_of(url, key="jobs"):
    return Admin(parse_address(url, True), key, GROUP)


def rows_of(admin, span=3600):
    return {row["task"]: row for row in TaskReport(admin, span).rows}


def counts_of(admin, span=3600):
    """By task, the counts that are not zero."""
    rows = rows_of(admin, span)
    return {task: {name: row[name] for name in _COUNTS if row[name]} for task, row in rows.items()}


def runs(succeeded=0, failed=0, seconds=1.0):
    figures = Figures(succeeded=succeeded, failed=failed)
    figures.observe([seconds] * (succeeded + failed))
    return figures


def store_past(admin, ago, by_task, *, closed=True):
    """As a worker would have, so many seconds ago."""
    name, tally = f"{(int(admin.call(('TIME',))[0]) - ago) * 1000} wq:past:1", pack(by_task)
    admin.call(("HSET", admin.keys.prefix + "figures:open", name, tally))
    if closed:
        admin.run(Close(name=name, tally=tally))
