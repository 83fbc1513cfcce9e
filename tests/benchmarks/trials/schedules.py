"""Schedules that are stored in Redis."""

import time
from functools import partial

from ..apps import probe
from ..fleet import command, open_fleet
from ..rig import require
from .pools import idle_cost

MANY = 100_000
SET_AT_ONCE = 20_000


def store(rig, count, moment):
    for first in range(0, count, SET_AT_ONCE):
        rig.run(command("scheduled", first, min(count, first + SET_AT_ONCE), moment))


def idle(rig, count):
    store(rig, rig.size(count, min(count, 500)), int(time.time()) - 60)
    return idle_cost(rig, app="scheduled")


def all_due(rig):
    """In one second, which is the worst way to fall due in one minute."""
    count, lead = rig.size((MANY, 200), (1000, 30))
    moment = int(time.time()) + lead
    store(rig, count, moment)
    with open_fleet(rig, app="scheduled", stride=count + 1):
        require(time.time() < moment, "the schedules were due before the fleet was up")
        time.sleep(max(0, moment - time.time()))
        due = f"{{{probe.KEY}}}:wq1:schedules:due"
        while rig.redis.zcount(due, 0, moment * 1000) and time.time() < moment + 120:
            time.sleep(0.05)
        latest = time.time() - moment
        rig.wait_until_empty()
    rig.require_runs(count)
    return {"latest_ms": latest * 1000}


TRIALS = {
    "schedules.idle.alone": partial(idle, count=0),
    "schedules.idle.ours": partial(idle, count=MANY),
    "schedules.due": all_due,
}
