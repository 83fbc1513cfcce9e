"""What order costs, and how soon a message gets past a large backlog."""

import time
from functools import partial
from itertools import cycle, islice

from workers import Queue, enqueue_all
from workers.store.address import parse_address
from workers.store.admin import Admin

from ..apps import probe
from ..apps.model import Message
from ..fleet import open_fleet
from ..rig import require
from .measure import STAMPS, drain_figures, lateness_ms

HANDLER_TIME = 0.005
FILLER = Message(**probe.message())


def open_queue(rig):
    """The producer's side of the queue, and the operator's."""
    url = f"redis://127.0.0.1:{rig.port}"
    return Queue(probe.KEY, Message, url=url), Admin(parse_address(url), probe.KEY, "workqueue")


def drain_in_order(rig, partitions):
    count, partitions = rig.size((200_000, partitions), (4000, partitions // 50))
    queue, admin = open_queue(rig)
    # The producer is slower than the worker, so the backlog has to come first.
    admin.set_paused(True)
    one_each = [queue.prepare(FILLER, partition=f"tenant-{n}") for n in range(partitions)]
    enqueue_all(islice(cycle(one_each), count))
    with open_fleet(rig, consumer={"ordered": True}, stride=count // STAMPS) as fleet:
        admin.set_paused(False)
        figures = drain_figures(rig, count)
        fleet.finish(count)
    return figures | {"script_ms": rig.longest_script_ms()}


def overtake(rig, crowd, **options):
    """Send single messages with these options, while a worker is busy with a `crowd` of others."""
    waiting, count = rig.size((1_000_000, 20), (10_000, 3))
    queue, admin = open_queue(rig)
    admin.set_paused(True)
    if crowd:
        queue.enqueue_many([FILLER] * waiting, partition=crowd)
    else:
        rig.fill(waiting)
    with open_fleet(rig, handler="stamp_and_sleep", seconds=HANDLER_TIME) as fleet:
        admin.set_paused(False)
        rig.wait(lambda: queue.length() < waiting - 100, "the worker to reach its pace")
        for number in range(1, count + 1):
            queue.enqueue(Message(**probe.message(number, time.monotonic())), **options)
            stamps = rig.stamps(number)
        require(queue.length() > waiting / 2, "the backlog was gone before it was overtaken")
        fleet.stop()
        fleet.require_processed(waiting + count - queue.length())
    return {"latest_ms": max(lateness_ms(stamps)), "script_ms": rig.longest_script_ms()}


DRAINS = {
    "partitions.few": partial(drain_in_order, partitions=1000),
    "partitions.many": partial(drain_in_order, partitions=100_000),
}
OVERTAKINGS = {
    "partitions.turn": partial(overtake, crowd="large", partition="small"),
    "partitions.priority": partial(overtake, crowd=None, priority=1),
}
