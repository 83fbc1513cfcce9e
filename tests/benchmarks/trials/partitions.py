"""What order costs, and how soon a message gets past a large backlog."""

import time
from functools import partial
from operator import itemgetter

from workers import Queue, enqueue_all

from .. import trees
from ..apps import probe
from ..apps.model import Message
from ..fleet import start_fleet
from ..rig import SLOWLOG_LENGTH, require
from ..slowlog import script_calls
from .measure import STAMPS, drain_figures, lateness_ms

HANDLER_TIME = 0.005
FILLER = Message(**probe.message())


def open_queue(rig):
    return Queue(probe.KEY, Message, url=rig.url)


def drain_in_order(rig, partitions, watch=drain_figures, tree="ours"):
    """Time the front of a backlog in which every partition has more than one message."""
    waiting, count, partitions = rig.size(
        (200_000, 40_000, partitions), (4000, 2000, partitions // 50)
    )
    queue = open_queue(rig)
    backlog = (
        queue.prepare(Message(**probe.message(n)), partition=f"tenant-{n % partitions}")
        for n in range(waiting)
    )
    rig.load(("partitions", partitions), lambda: enqueue_all(backlog))
    rig.redis.slowlog_reset()
    env = trees.environment(rig, tree)
    with start_fleet(rig, env=env, consumer={"ordered": True}, stride=count // STAMPS) as fleet:
        figures = watch(rig, count)
        fleet.stop()
        fleet.require_processed(waiting - queue.length())
    return figures


def watch_scripts(rig, count):
    """Tell a script's own work from time in which the machine did not run Redis.

    SLOWLOG has wall time only. So read Redis's CPU time every millisecond too: a call cannot have
    used more than Redis did between the readings on either side of it.
    """
    readings, before = [], rig.redis_cpu_seconds()

    def is_drained():
        nonlocal before
        is_last = len(rig.stamps(0)) >= STAMPS
        reading = rig.redis.pipeline().info("cpu").slowlog_get(SLOWLOG_LENGTH).slowlog_reset()
        cpu, entries, _ = reading.execute()
        now = cpu["used_cpu_user"] + cpu["used_cpu_sys"]
        used, before = (now - before) * 1000, now
        readings.append((used, entries))
        return is_last

    rig.wait(is_drained, f"{count} messages", pause=0.001)
    calls = [
        (wall, min(wall, used), name)
        for used, entries in readings
        for wall, name in script_calls(entries)
    ]
    require(calls, "SLOWLOG has no script call")
    wall, its_cpu, name = max(calls)
    _, cpu, cpu_name = max(calls, key=itemgetter(1))
    return {
        "wall_ms": wall,
        "wall_name": name,
        "its_cpu_ms": its_cpu,
        "cpu_ms": cpu,
        "cpu_name": cpu_name,
    }


def overtake(rig, crowd, **options):
    """Send single messages with these options, while a worker is busy with a `crowd` of others."""
    waiting, count = rig.size((1_000_000, 20), (10_000, 3))
    queue = open_queue(rig)
    if crowd:
        queue.enqueue_many([FILLER] * waiting, partition=crowd)
    else:
        rig.fill(waiting)
    with start_fleet(rig, handler="stamp_and_sleep", seconds=HANDLER_TIME) as fleet:
        rig.wait(lambda: queue.length() < waiting - 100, "the worker to reach its pace")
        for number in range(1, count + 1):
            queue.enqueue(Message(**probe.message(number, time.monotonic())), **options)
            stamps = rig.stamps(number)
        require(queue.length() > waiting / 2, "the backlog was gone before it was overtaken")
        fleet.stop()
        fleet.require_processed(waiting + count - queue.length())
    return {"latest_ms": max(lateness_ms(stamps))}


TRIALS = {
    "partitions.few": partial(drain_in_order, partitions=1000),
    "partitions.few.latest": partial(drain_in_order, partitions=1000, tree="latest"),
    "partitions.many": partial(drain_in_order, partitions=100_000),
    "partitions.scripts": partial(drain_in_order, partitions=100_000, watch=watch_scripts),
    "partitions.priority": partial(overtake, crowd=None, priority=1),
    "partitions.turn": partial(overtake, crowd="large", partition="small"),
}
