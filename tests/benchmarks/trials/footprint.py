"""What a fleet costs at rest and under a great deal of waiting work."""

import time
from collections import defaultdict
from functools import partial
from itertools import pairwise

from workers.broker.inspect.admin import Admin
from workers.redis.address import parse_address

from ..apps import probe
from ..fleet import MIB, command, family, open_fleet, pss_mib
from ..rig import require
from .measure import percentile

RENEWAL_PERIOD = 5  # The product's default.
CHECK_INTERVAL = 4
FURTHER_WORKERS = 4


def idle(rig):
    seconds = rig.size(2 * RENEWAL_PERIOD, 2)
    with open_fleet(rig) as fleet:
        # Connections that open only for the first message stay open, and have to be counted.
        rig.fill(100)
        rig.wait_until_empty()
        time.sleep(rig.size(1.5, 0))
        senders = command_senders(rig, seconds)
        names = list(rig.clients().values())
        figures = {"sidecar_mib": pss_mib(fleet.sidecars())}
        fleet.finish(100)
    # The sidecar reads its gauges on a pooled connection, which is named like a producer's.
    for role, prefix in {"worker": "wq:", "sidecar": ("wq-sidecar", "wq-producer")}.items():
        figures[f"{role}_connections"] = sum(name.startswith(prefix) for name in names)
        figures[f"{role}_commands"] = sum(name.startswith(prefix) for name in senders) / seconds
    require(figures["worker_commands"], "no connection named as a worker's sent anything")
    return figures


def command_senders(rig, seconds):
    """The name of the connection behind each command that Redis gets over some seconds."""
    names = rig.clients()
    commands = []
    with rig.redis.monitor() as monitor:
        time.sleep(seconds)
        rig.redis.echo("end of watch")
        while (seen := monitor.next_command())["command"] != "ECHO end of watch":
            commands.append(seen)
    names |= rig.clients()
    return [
        # A connection that came and went unseen is charged to the worker.
        names.get(f"{seen['client_address']}:{seen['client_port']}", "wq:")
        for seen in commands
        if seen["client_type"] != "lua"
    ]


def memory(rig):
    def fleet_mib(processes):
        count = rig.size(10_000, 1000) * processes
        rig.reset()
        with open_fleet(rig, consumer={"processes": processes}, stride=count) as fleet:
            rig.fill(count)
            rig.wait_until_empty()
            total = pss_mib(family(fleet.supervisor))
            fleet.finish(count)
        return total

    return {"further_mib": (fleet_mib(1 + FURTHER_WORKERS) - fleet_mib(1)) / FURTHER_WORKERS}


def large(rig):
    """The worker has learnt to take large batches by the time that it meets the large messages."""
    small, count = rig.size((5400, 60), (1000, 3))
    payload = probe.encode(probe.message() | {"note": "x" * (8 * MIB - 100)})
    admin = Admin(parse_address(rig.url), probe.KEY, "workqueue")
    admin.set_paused(True)
    rig.fill(small)
    for _ in range(count):
        rig.redis.xadd(probe.KEY, {"data": payload})
    with open_fleet(rig, stride=small) as fleet:
        (worker,), samples = fleet.workers(), []
        admin.set_paused(False)

        def is_drained():
            samples.append(worker.memory_info().rss)
            return not rig.redis.xlen(probe.KEY)

        rig.wait(is_drained, "the large messages", pause=0.002)
        fleet.finish(small + count)
    return {"peak_mib": max(samples) / MIB}


def renewal(rig):
    count = rig.size(10_000, 500)
    hold = RENEWAL_PERIOD * rig.size(2, 1) + 1
    with open_fleet(rig, handler="defer", consumer={"concurrency": count}, seconds=hold) as fleet:
        rig.fill(count)
        fleet.finish(count)
    require(not fleet.metrics.total("workqueue.lease.lost"), "leases were lost")
    ticks = fleet.metrics.points("workqueue.lease.renewal", queue=probe.KEY)
    require(any(point.count for point in ticks), "no renewal tick was exported")
    return {"tick_ms": max(map(largest_sample, ticks)) * 1000}


def largest_sample(histogram):
    """A histogram's maximum or, where it gives none, the top of its highest bucket in use."""
    if histogram.HasField("max"):
        return histogram.max
    tops = zip([*histogram.explicit_bounds, float("inf")], histogram.bucket_counts, strict=True)
    return max((top for top, count in tops if count), default=0)


def delayed(rig):
    count = rig.size(1_000_000, 10_000)
    with open_fleet(rig) as fleet:
        rig.fill(100)
        rig.wait_until_empty()
        before = fleet.worker_rss_mib()
        rig.run(command("producers", "enqueue", count), batched=True, enqueue={"delay": "1h"})
        time.sleep(2)  # Two polls, in which a worker might load what waits.
        after = fleet.worker_rss_mib()
        fleet.finish(100)
    return {"before_mib": before, "after_mib": after}


def jobs(rig, count):
    count, interval = rig.size((count, CHECK_INTERVAL), (count // 50, 1))
    manager = {"max_running": count, "check_interval": interval}
    with open_fleet(rig, app="jobs", manager=manager) as fleet:
        rig.run(command("jobs", "fill", count), manager=manager)
        rig.wait(lambda: len(check_times(rig)) == count, "every job's launch", pause=interval / 2)
        all_in_progress = time.monotonic()

        def all_checked_twice():
            return sum(len(times) > 1 for times in check_times(rig, all_in_progress)) == count

        time.sleep(3 * interval)  # Polling the stamps would take a core from the fleet.
        rig.wait(all_checked_twice, "two checks of every job", pause=interval)
        rss, checks = fleet.worker_rss_mib(), check_times(rig, all_in_progress)
        fleet.stop()
    late = [(then - at - interval) * 1000 for times in checks for at, then in pairwise(times)]
    return {"rss_mib": rss, "p99_ms": percentile(late, 0.99)}


def check_times(rig, since=0):
    by_job = defaultdict(list)
    for job, at in rig.stamps(0):
        if at >= since:
            by_job[job].append(at)
    return by_job.values()


TRIALS = {
    "idle.one": idle,
    "memory": memory,
    "large": large,
    "renewal": renewal,
    "delayed": delayed,
    "jobs.few": partial(jobs, count=1000),
    "jobs.many": partial(jobs, count=10_000),
}
