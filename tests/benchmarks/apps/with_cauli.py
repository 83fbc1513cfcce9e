import asyncio
import sys
from functools import partial
from itertools import batched

from cauli import AsyncCauli

from . import probe, workload


def open_client():
    """redis-py's default pool refuses more than 100 calls at once."""
    from redis.asyncio import Redis  # Here, so that the worker does not carry it.

    return Redis.from_url(probe.URL, max_connections=1000)


app = AsyncCauli(probe.URL, result_ttl=workload.RESULT_TTL, async_redis_client=open_client)
tasks = workload.declare(partial(app.task, store_result=workload.KEEPS_RESULTS, max_retries=0))

if __name__ == "__main__":
    if sys.argv[1] == "fill":
        for calls in batched(workload.calls(tasks), 1000):
            app.enqueue_many((task, (), fields) for task, fields in calls)
    else:
        asyncio.run(workload.produce([task.adelay for task in tasks]))
