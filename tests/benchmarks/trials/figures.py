"""What the figures for each task cost a drain: the same tree and backlog, with them and without."""

from functools import partial

from workers.broker.inspect.admin import Admin
from workers.features.figures.history import read_history
from workers.redis.address import parse_address

from ..apps import probe
from ..fleet import command
from ..rig import require
from .drains import MIXED, drain_fleet, sized

KINDS = {"plain": "sync handler", "tasks": "tasks of 20 kinds"}


def drain(rig, kind, counted):
    if kind == "plain":
        count, app, work = sized(rig, 300_000), "ours", {}
        rig.fill(count)
    else:
        count, app, work = sized(rig, 150_000), "our_tasks", MIXED
        rig.load(("tasks", *work.items()), lambda: rig.run(command(app, "fill", count), **work))
    figures = drain_fleet(rig, count, app=app if counted else "figureless", of=app, **work)
    by_task = read_history(Admin(parse_address(rig.url), probe.KEY, ""), 3600).by_task
    found = sum(each.succeeded for periods in by_task.values() for each in periods.values())
    require(found == count * counted, f"the figures show {found} runs of {count}")
    return figures


TRIALS = {
    f"figures.{kind}.{name}": partial(drain, kind=kind, counted=counted)
    for kind in KINDS
    for name, counted in {"ours": True, "without": False}.items()
}
