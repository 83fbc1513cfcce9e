import uvloop
from taskiq_redis import RedisStreamBroker

from . import probe, workload

# The group starts at 0 so that it sees a backlog made before the worker's boot.
broker = RedisStreamBroker(probe.URL, consumer_id="0")
tasks = workload.declare(lambda name: broker.task(task_name=name))


async def produce():
    await broker.startup()
    await workload.produce([task.kiq for task in tasks])
    await broker.shutdown()


if __name__ == "__main__":
    uvloop.run(produce())
