"""A task whose one place is never freed, beside one that has no limit."""

import sys
import time

from workers import TaskQueue, enqueue_all

from . import probe

queue = TaskQueue(probe.KEY, concurrency=2)
held = queue.task(name="held", max_running=1)(lambda: time.sleep(3600))
other = queue.task(name="other")(lambda due: probe.stamp(due))

if __name__ == "__main__":
    enqueue_all([held.prepare()] * int(sys.argv[1]))
