import asyncio
import os
import subprocess
import sys
import textwrap
import threading
import tomllib
from contextlib import contextmanager

import psutil
import pytest

from tests.support import ROOT, servers
from workers import ConfigurationError, Decision, InvalidMessageError, Queue
from workers.jobs import JobManager, Report
from workers.testing import RecordingLease, drain, private_server


@pytest.fixture
def queue(redis_url):
    return Queue("orders", int)


def python(*arguments):
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("settle", "recorded"),
    [
        (lambda lease: lease.ack(), ("ack", None, None)),
        (lambda lease: lease.retry(), ("retry", None, None)),
        (lambda lease: lease.retry_after("2m"), ("retry", 120, None)),
        (lambda lease: lease.reject("no stock"), ("reject", None, "no stock")),
    ],
)
def test_a_recording_lease_keeps_its_first_settlement(settle, recorded):
    lease = RecordingLease()
    assert lease.settled is None
    settle(lease)
    lease.retry_after("not even a duration"), lease.ack(), lease.retry(), lease.reject("late")
    assert (lease.settled, lease.delay, lease.reason) == recorded


def test_a_recording_lease_tells_the_handler_what_the_test_sets():
    lease = RecordingLease(delivery=3, resources="pool")
    lease.stopping = True
    lease.bind_liveness(bool)
    assert (lease.delivery, lease.resources, lease.stopping, lease.probe) == (3, "pool", True, bool)


def test_a_recording_lease_checks_follow_ups_and_keeps_them_only_for_an_ack():
    mail, lease = Queue("mail", str), RecordingLease()
    lease.enqueue_on_ack(mail, "receipt", delay="1h")
    with pytest.raises(InvalidMessageError):
        lease.enqueue_on_ack(mail, 7)
    assert lease.follow_ups == [(mail, "receipt")]
    lease.retry()
    assert lease.follow_ups == []


def test_a_recording_lease_can_be_waited_for():
    lease = RecordingLease()
    with pytest.raises(TimeoutError):
        lease.wait(0.01)
    threading.Timer(0.02, lease.ack).start()
    assert lease.wait() == "ack"


def test_queues_go_to_the_private_server_and_back(redis_url):
    used, pinned, unused = Queue("a", int), Queue("a", int, url=redis_url), Queue("b", int)
    used.enqueue(1), pinned.enqueue(1)
    with private_server() as url, servers.connect(url) as private:
        assert os.environ["WORKQUEUE_REDIS_URL"] == url
        used.enqueue(2), pinned.enqueue(2), pinned.enqueue(2), unused.enqueue(2)
        with private_server():
            assert used.length() == 0
        assert (used.length(), private.xlen("a"), private.xlen("b")) == (3, 3, 1)
    assert (used.length(), pinned.length(), unused.length()) == (2, 2, 0)
    assert os.environ["WORKQUEUE_REDIS_URL"] == redis_url


def test_a_private_server_leaves_nothing_behind(tmp_path):
    queue, me = Queue("orders", int), psutil.Process()
    children, descriptors = set(me.children()), me.num_fds()
    with pytest.raises(KeyError), private_server() as url:
        queue.enqueue(1)
        raise KeyError
    assert set(me.children()) <= children
    assert me.num_fds() <= descriptors
    assert not os.path.exists(os.path.dirname(url.removeprefix("unix://")))
    assert not list(tmp_path.iterdir())
    with pytest.raises(ConfigurationError, match="REDIS_URL"):
        queue.length()


def test_drain_follows_work_from_queue_to_queue_through_delays_and_lifespans(queue):
    mail, seen = Queue("mail", int), []

    @contextmanager
    def journal():
        yield seen
        seen.append("closed")

    @queue.consumer(lifespan=journal, timeout="1m")
    def ship(number, lease):
        lease.resources.append(number)
        if number:
            lease.enqueue_on_ack(mail, number, delay="20ms")

    @mail.consumer()
    async def notify(number):
        await queue.aenqueue(number - 1)

    queue.enqueue(3)
    drain()
    assert seen == [3, 2, 1, 0, "closed"]


def test_drain_runs_only_the_queues_that_it_is_given(queue):
    mail = Queue("mail", int)
    queue.consumer()(lambda number, lease: lease.enqueue_on_ack(mail, number))
    mail.consumer()(lambda number: None)
    queue.enqueue(1)
    drain(queue, queue)
    assert (queue.length(), mail.length()) == (0, 1)


async def fail_later(number):
    raise KeyError("sku")


async def outlast(number):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    ("handler", "error"),
    [
        (lambda number: 1 / 0, ZeroDivisionError),
        (fail_later, KeyError),
        (lambda number: pytest.fail("inside"), pytest.fail.Exception),
        (lambda number: "done", TypeError),
        (outlast, TimeoutError),
    ],
)
def test_drain_raises_what_went_wrong_in_a_handler(queue, handler, error):
    queue.consumer(timeout="200ms")(handler)
    message_id = queue.enqueue(1)
    with pytest.raises(error) as caught:
        drain(queue)
    assert message_id in caught.value.__notes__[0]
    assert queue.length() == 1


def test_drain_can_let_failures_take_their_course(queue, client):
    queue.consumer(backoff="10ms", max_attempts=3)(lambda number: 1 / 0)
    queue.enqueue(1)
    drain(queue, raise_errors=False)
    assert client.zcard("{orders}:wq1:dead") == 1


def test_drain_says_what_it_waited_for_in_vain_or_leaves_it(queue):
    queue.consumer()(lambda number: None)
    queue.enqueue(1, delay="1h")
    with pytest.raises(TimeoutError, match=r"'orders' has 0 ready, 0 running and 1 delayed"):
        drain(queue, timeout="100ms")
    queue.enqueue(2)
    drain(queue, leave_delayed=True)
    assert queue.length() == 0


def test_drain_needs_a_consumer(queue):
    with pytest.raises(ConfigurationError, match="no consumer"):
        drain(queue)
    with pytest.raises(ConfigurationError, match="no consumer"):
        drain()


def defer(lease):
    threading.Timer(0.01, lease.ack).start()
    return Decision.DEFERRED


@pytest.mark.parametrize(
    "acknowledge", [lambda _: None, lambda _: Decision.ACK, lambda lease: lease.ack(), defer]
)
def test_twice_repeats_every_kind_of_ack_but_not_its_follow_ups(queue, acknowledge):
    mail, runs = Queue("mail", int), []

    @queue.consumer()
    def ship(number, lease):
        runs.append((number, lease.delivery, lease.failures))
        lease.enqueue_on_ack(mail, number)
        return acknowledge(lease)

    queue.enqueue_many([1, 2])
    drain(queue, twice=True)
    assert sorted(runs) == [(1, 1, 0), (1, 2, 0), (2, 1, 0), (2, 2, 0)]
    assert mail.length() == 2


def test_a_job_manager_is_redirected_and_drained_like_a_queue():
    launched = []

    class Builds:
        def launch(self, job):
            launched.append(job.id)
            return Report.processing()

        def check(self, job):
            return Report.succeeded(job.spec)

    builds = JobManager(int, Builds(), name="builds", check_interval="50ms")
    for twice in (False, True):
        with private_server():
            job_id = builds.submit(7)
            drain(twice=twice)
            assert (builds.get(job_id).result, launched[-1]) == (7, job_id)


def test_the_helpers_need_no_pytest():
    result = python("-c", "import sys; sys.modules['pytest'] = None; import workers.testing")
    assert result.returncode == 0, result.stderr


def test_the_plugin_gives_fixtures_and_a_switch_that_finds_a_double_charge(tmp_path):
    (tmp_path / "test_shop.py").write_text(
        textwrap.dedent("""
            import pytest
            from workers import Queue
            from workers.testing import drain

            orders, charges = Queue("orders", int), []

            @orders.consumer()
            def charge(amount, lease):
                charges.append(amount) if amount else lease.reject("free")

            def test_directly(workqueue_lease):
                charge(0, workqueue_lease)
                assert workqueue_lease.reason == "free"

            @pytest.mark.parametrize("again", range(2))
            def test_each_server_is_empty(workqueue_server, again):
                orders.enqueue(5)
                assert orders.length() == 1

            def test_charges_once(workqueue_server):
                orders.enqueue(5)
                drain(orders)
                assert charges == [5]
        """)
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    run = ("-m", "pytest", "-p", project["entry-points"]["pytest11"]["workqueue"])
    assert "4 passed" in python(*run).stdout
    report = python(*run, "--workqueue-twice").stdout
    assert "1 failed, 3 passed" in report
    assert "[5, 5] == [5]" in report
