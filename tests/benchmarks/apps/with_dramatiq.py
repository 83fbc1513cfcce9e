import dramatiq
from dramatiq.brokers.redis import RedisBroker

from . import probe, workload

dramatiq.set_broker(RedisBroker(url=probe.URL))
tasks = workload.declare(lambda name: dramatiq.actor(actor_name=name))

if __name__ == "__main__":
    for task, fields in workload.calls(tasks):
        task.send(**fields)
