"""Tasks on Redis Cluster, where a script may touch only its own slot."""

import asyncio

from tests.support import wait_until
from tests.support.tasks import broken, double, failure, status
from tests.support.topologies import Cluster
from tests.support.waiting import PATIENCE
from workers import TaskQueue, enqueue_all


def test_results_progress_and_cancels_work_on_every_master(start_redis, work, held, go, leases):
    cluster = Cluster(start_redis)
    url = f"redis+cluster://127.0.0.1:{cluster.masters[0].port}"
    queues = [TaskQueue(key, url=url, keep_result="1h") for key in ("a", "{b}:tasks", "c")]
    doubles = [queue.task(double) for queue in queues]
    parked = queues[0].task(max_attempts=1)(broken).enqueue()
    slow = queues[1].task(held)

    ids = enqueue_all(task.using(delay="100ms").prepare(n) for n, task in enumerate(doubles))
    for queue in queues:
        work(queue)

    async def results():
        handles = (task.handle(each) for task, each in zip(doubles, ids, strict=True))
        return await asyncio.gather(*(each.aresult(PATIENCE) for each in handles))

    assert asyncio.run(results()) == [0, 2, 4]
    assert all(master.client().dbsize() for master in cluster.masters)
    assert (failure(parked).status, status(slow.handle("{elsewhere}"))) == ("failed", None)

    running = slow.using(dedup="{k}").enqueue()
    wait_until(lambda: leases)[0].progress("half")
    wait_until(lambda: running.state().progress == "half")
    assert running.cancel()
    wait_until(lambda: leases[0].cancelled)
    go.set()
    assert doubles[1].enqueue(4).result(PATIENCE) == 8
    assert status(running) == "cancelled"
