"""Nothing starves, and nothing spins."""

from tests.support import stays, wait_until


def test_abandoned_entries_do_not_starve_behind_others_that_keep_retrying(queue, work, client):
    retrying, done = set(), []

    @queue.consumer(visibility_timeout="500ms", poll_interval="50ms")
    def handle(message, lease):
        if message < 0:
            return done.append(message)
        retrying.add(message)
        return lease.retry_after("50ms")

    queue.enqueue_many(range(1500))
    first = work(queue)
    wait_until(lambda: len(retrying) == 1500)
    assert first.close()
    queue.enqueue_many([-1, -2, -3])
    client.xreadgroup("workqueue", "gone", {"jobs": ">"})

    work(queue)

    wait_until(lambda: sorted(done) == [-3, -2, -1])


def test_new_messages_do_not_starve_behind_retries_that_are_always_due(queue, work):
    seen = set()
    queue.consumer()(lambda message, lease: seen.add(message) or lease.retry_after(0))
    queue.enqueue_many(range(3000))  # more than any batch, so some retry is always left over

    work(queue)

    wait_until(lambda: len(seen) == 3000)


def test_a_retry_does_not_starve_behind_an_endless_supply_of_new_messages(queue, work):
    deliveries = []

    @queue.consumer()
    def handle(message, lease):
        if message:
            queue.enqueue(message)
        else:
            deliveries.append(lease.delivery)
            lease.retry_after("50ms")

    queue.enqueue_many([0] + [1] * 1000)
    work(queue)

    wait_until(lambda: len(deliveries) >= 3)


def test_waiting_retries_do_not_make_the_worker_spin(queue, work, client, admin):
    queue.consumer(visibility_timeout="1h", poll_interval="1h")(lambda message: False)
    queue.enqueue_many(range(50))
    work(queue)
    wait_until(lambda: admin.stats().delayed == 50)

    def reads():
        return client.info("commandstats")["cmdstat_xreadgroup"]["calls"]

    before = reads()
    stays(lambda: reads() - before < 10, 1)


def test_what_is_due_is_worked_off_without_waiting_for_polls(queue, work, flavoured):
    @queue.consumer(poll_interval="1h")
    @flavoured
    def handle(message, lease):
        if lease.delivery == 1:
            lease.retry_after("100ms")

    queue.enqueue_many(range(600))
    work(queue)

    wait_until(lambda: queue.length() == 0)


def test_new_messages_and_freed_slots_wait_for_no_poll(queue, work, go, client, flavoured):
    seen = []
    queue.consumer(poll_interval="1h", visibility_timeout="1h")(
        flavoured(lambda message: seen.append(message) or go.wait())
    )
    work(queue)
    wait_until(lambda: client.info("clients")["blocked_clients"])

    queue.enqueue_many([1, 2])
    wait_until(lambda: seen == [1])
    go.set()
    wait_until(lambda: seen == [1, 2])
