"""Counts the enqueues that one `SENTINEL FAILOVER` loses, with real sentinels on loopback."""

import argparse
import os
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

from tests.support import Fleet, RedisServer, wait_until
from tests.support.servers import connect
from tests.support.topologies import Sentinels, start_replica
from workers import Queue, WorkqueueError

SECONDS, PAUSE, SENTINELS = 15, 0.01, 3


def produce(queue):
    """The numbers whose enqueue returned, and how many raised."""
    returned, raised, end = set(), 0, time.monotonic() + SECONDS
    for number in count():
        if time.monotonic() > end:
            break
        try:
            queue.enqueue(number)
            returned.add(number)
        except WorkqueueError:
            raised += 1
        time.sleep(PAUSE)
    return returned, raised


def measure(stack, folder, replicas):
    def start_redis(*options):
        return stack.enter_context(RedisServer(tempfile.mkdtemp(dir=folder), *options))

    master = start_redis()
    standbys = [start_replica(start_redis, master) for _ in range(replicas)]
    fleet = stack.enter_context(closing(Fleet(folder, master.url)))
    sentinels = [Sentinels(fleet).start(master) for _ in range(SENTINELS)]
    wait_until(lambda: all(each.log.count("+sentinel ") == SENTINELS - 1 for each in sentinels))
    nodes = ",".join(each.node for each in sentinels)

    order = connect(f"redis://{sentinels[-1].node}").execute_command
    threading.Timer(1, order, ["SENTINEL", "FAILOVER", "main"]).start()
    returned, raised = produce(Queue("q", int, url=f"redis+sentinel://{nodes}/main"))

    (promoted,) = (each for each in standbys if each.client().role()[0] == b"master")
    stored = {int(fields[b"data"]) for _, fields in promoted.client().xrange("q")}
    return f"{len(returned):,} returned, {len(returned - stored):,} of them lost; {raised} raised"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--min-replicas", type=int, default=0)
    args = parser.parse_args()
    os.environ["WORKQUEUE_REDIS_MIN_REPLICAS"] = str(args.min_replicas)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        print(measure(stack, Path(folder), args.replicas))


if __name__ == "__main__":
    main()
