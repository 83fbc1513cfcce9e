from functools import partial

import uvloop
from streaq import Worker

from . import probe, workload

worker = Worker(probe.URL, concurrency=100, prefetch=200, anyio_kwargs={"use_uvloop": True})
tasks = workload.declare(partial(worker.task, ttl=0, silent=True))


async def produce():
    async with worker:
        await workload.produce([task.enqueue for task in tasks])


if __name__ == "__main__":
    uvloop.run(produce())
