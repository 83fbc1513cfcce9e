"""Our side of the trials that run the peers' own tasks."""

import sys
from functools import partial

from workers import TaskQueue, enqueue_all

from . import probe, workload

queue = TaskQueue(probe.KEY, **probe.OPTIONS.get("consumer", {}))
keep_result = workload.RESULT_TTL if workload.KEEPS_RESULTS else None
options = {"keep_result": keep_result, "max_attempts": 1, **probe.OPTIONS.get("task", {})}
tasks = workload.declare(partial(queue.task, **options))

if __name__ == "__main__":
    if sys.argv[1] == "fill":
        enqueue_all(task.prepare(**fields) for task, fields in workload.calls(tasks))
    else:
        for task, fields in workload.calls(tasks):
            task.enqueue(**fields)
