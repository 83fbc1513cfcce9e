"""A pool of thirty queues, beside a queue that has its worker to itself."""

import time
from functools import partial

from ..apps import probe
from ..fleet import open_fleet, start_fleet
from ..rig import require
from .drains import drain_queue
from .measure import lateness_ms, percentile

QUIET = 29
# The period in which a resting queue renews its bells.
IDLE_SECONDS = 20


def quiet_start(rig):
    """Each quiet queue gets single messages while the busy one has a backlog."""
    count, backlog = rig.size((2 * QUIET, probe.MOST_MESSAGES), (5, 200_000))
    rig.fill(backlog)
    with start_fleet(rig, app="pool", quiet=QUIET, stride=backlog + 1):
        rig.wait(lambda: rig.redis.xlen(probe.KEY) < backlog - 20_000, "the drain to begin")
        for number in range(count):
            message = probe.encode(probe.message(0, time.monotonic()))
            rig.redis.xadd(f"{probe.KEY}-{number % QUIET}", {"data": message})
            time.sleep(0.053)
        waits = lateness_ms(rig.stamps(count))
        require(rig.redis.xlen(probe.KEY), "the backlog was gone before the last start")
    return {"p50_ms": percentile(waits, 0.5), "latest_ms": max(waits)}


def idle_cost(rig, **options):
    """The commands include those inside scripts. No gauges are read, since nothing is exported."""

    def reading():
        kinds = [
            each for name, each in rig.redis.info("commandstats").items() if "info" not in name
        ]
        return sum(k["calls"] for k in kinds), sum(k["usec"] for k in kinds), time.monotonic()

    with open_fleet(rig, env={"OTEL_METRICS_EXPORTER": "none"}, **options):
        time.sleep(rig.size(3, 0))
        before = reading()
        time.sleep(rig.size(IDLE_SECONDS, 1))
        commands, micros, took = (b - a for a, b in zip(before, reading(), strict=True))
        names = rig.clients().values()
    return {
        "redis_commands": commands / took,
        "busy_us": micros / took,
        "worker_connections": sum(name.startswith("wq:") for name in names),
    }


TRIALS = {
    "pool.drain.alone": partial(drain_queue, count=200_000, app="pool", quiet=0),
    "pool.drain.ours": partial(drain_queue, count=200_000, app="pool", quiet=QUIET),
    "pool.quiet": quiet_start,
    "pool.idle.alone": partial(idle_cost, app="pool", quiet=0),
    "pool.idle.ours": partial(idle_cost, app="pool", quiet=QUIET),
}
