"""Celery's producers ring no bell, so one thread of each replica watches their lists."""

from contextlib import closing
from itertools import compress

from workers.broker.keys import keys_of
from workers.contrib.celery.node import Node
from workers.contrib.celery.scripts import Ring
from workers.core.clock import monotonic
from workers.core.errors import WorkqueueError
from workers.declarations.companions import Replica
from workers.redis.tracking import Tracker

# While there is a backlog, workers come for more by themselves.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
_LONGEST_WAIT, _ALERTNESS = 2.0, 0.2


def wake_workers(node: Node, replica: Replica) -> None:
    broker, pause = node.broker, _FIRST_PAUSE
    reads = [("EXISTS", *broker.lists_of(name)) for name in node.queues]
    rings = [
        Ring(lists=broker.lists_of(name)).on(keys_of(broker.key_of(name))) for name in node.queues
    ]
    with closing(Tracker(broker.address(), "wq-celery")) as tracker:
        while not replica.stopping.is_set():
            try:
                due = list(compress(rings, tracker.read(reads)))
                if due:
                    tracker.connection.pipeline(due)
                    replica.stopping.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE) if due else _FIRST_PAUSE
                _wait(tracker, replica, 0 if due else _LONGEST_WAIT)
            except WorkqueueError:  # the workers tell of an outage
                tracker.close()
                replica.stopping.wait(_ALERTNESS)


def _wait(tracker: Tracker, replica: Replica, seconds: float) -> None:
    until = monotonic() + seconds
    while not (tracker.wait(min(seconds, _ALERTNESS)) or replica.stopping.is_set()):
        if monotonic() >= until:
            return
