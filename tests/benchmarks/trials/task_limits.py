"""The limits of single tasks."""

import time
from functools import partial

from ..apps import probe
from ..fleet import command, open_fleet, start_fleet
from . import steady
from .measure import lateness_ms, percentile

# Each one's title, and the options of its task.
PATHS = {
    "max_running": ("a task's `max_running=100`", {"max_running": 100}),
    "rate": ('a task\'s `rate="1000/s"`', {"rate": "1000/s"}),
}


def beside_held(rig):
    count, backlog = rig.size((50, 100_000), (5, 1000))
    rig.run(command("held", backlog))
    with start_fleet(rig, app="held", env={"WORKQUEUE_DRAIN_TIMEOUT": "0"}):
        rig.wait(lambda: rig.redis.exists(f"{{{probe.KEY}}}:wq1:held"), "the limit to hold")
        for _ in range(count):
            call = {"task": "other", "args": {"due": time.monotonic()}}
            rig.redis.xadd(probe.KEY, {"data": probe.encode(call)})
            time.sleep(0.053)
        waits = lateness_ms(rig.stamps(count))
    return {"p50_ms": percentile(waits, 0.5), "latest_ms": max(waits)}


def steady_cost(rig, workers, task):
    work = {"work": "steady", "seconds": steady.HANDLER_SECONDS, "task": task}
    consumer = {"concurrency": steady.CONCURRENCY, "processes": workers}
    with open_fleet(rig, app="our_tasks", consumer=consumer, **work):
        rig.wait(lambda: len(rig.clients()) > 2 * workers, "every worker to connect")
        return steady.measure(rig, partial(command, "our_tasks"), **work)


TRIALS = {
    "task_limits.held": beside_held,
    **{
        f"steady.{workers}.task_{name}": partial(steady_cost, workers=workers, task=options)
        for workers in (steady.FEW, steady.MANY)
        for name, (_, options) in PATHS.items()
    },
}
