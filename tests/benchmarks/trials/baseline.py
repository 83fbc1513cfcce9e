"""What must cost less than it did in the first release, or no more."""

import subprocess
import sys
import time
from functools import partial
from statistics import median

from .. import trees
from ..apps import probe
from ..fleet import family, start_fleet
from ..rig import require
from .measure import STAMPS

TIME_IMPORT = "from time import perf_counter as now; a = now(); import workers; print(now() - a)"
KILLS = 6


def import_time(rig, tree):
    run = partial(subprocess.check_output, cwd=rig.folder, env=trees.environment(rig, tree))
    seconds = [float(run([sys.executable, "-c", TIME_IMPORT])) for _ in range(rig.size(3, 1))]
    return {"ms": median(seconds) * 1000}


def idle_queues(rig, tree, queues):
    """The CPU time of all the fleet's processes, over two whole periods of renewal."""
    queues, settle, seconds = rig.size((queues, 3, 10), (queues // 10, 0, 1))
    with start_fleet(rig, app="queues", env=trees.environment(rig, tree), queues=queues) as fleet:
        fleet.wait_for_workers(queues)
        keys = [f"{probe.KEY}-{number}" for number in range(queues)]
        for number, key in enumerate(keys):
            rig.redis.xadd(key, {"data": probe.encode(probe.message(number))})
        rig.wait(lambda: not rig.entries(), "each queue's worker to prove itself")
        time.sleep(settle)
        processes = family(fleet.supervisor)

        def reading():
            own = sum(sum(process.cpu_times()[:2]) for process in processes)
            return own, rig.redis_cpu_seconds(), time.monotonic()

        before = reading()
        time.sleep(seconds)
        own, server, took = (b - a for a, b in zip(before, reading(), strict=True))
        require(fleet.metrics.exports, "no metrics were exported")
    return {"cores": own / took, "redis_cores": server / took}


def repeats(rig, tree):
    """How many messages run again for each SIGKILL of a worker at full speed."""
    count = rig.size(200_000, 80_000)
    rig.fill(count)
    with start_fleet(rig, env=trees.environment(rig, tree), stride=count // STAMPS) as fleet:
        for kill in range(1, KILLS + 1):
            fleet.wait_for_workers(1)
            (worker,) = fleet.workers()
            rig.stamps(kill * STAMPS // (KILLS + 2), pause=0.002)
            worker.kill()
            require(0 in rig.runs(count), "the backlog was gone before the kill")
            rig.wait(lambda dead=worker: not dead.is_running(), "the worker to be reaped")
        rig.wait_until_empty()
    runs = rig.runs(count)
    require(0 not in runs, f"{runs.count(0)} messages never ran")
    return {"messages": (sum(runs) - count) / KILLS}


TRIALS = {
    f"{group}.{tree}": partial(trial, tree=tree)
    for group, trial in {
        "import": import_time,
        "repeats": repeats,
        "idle.30": partial(idle_queues, queues=30),
        "idle.200": partial(idle_queues, queues=200),
    }.items()
    for tree in trees.TREES
}
