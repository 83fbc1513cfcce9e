"""An app's own tests, which use every released name of `workers.testing` and of its plugin."""

import os
import sys
import tomllib

import pytest

from tests.support import ROOT
from workers import Lease, Queue
from workers.testing import RecordingLease, drain, private_server


def test_a_recording_lease():
    given = {
        "id": "7-0",
        "queue": "orders",
        "delivery": 3,
        "failures": 2,
        "lost": True,
        "stopping": True,
        "resources": "pool",
    }
    acked, retried, delayed, rejected = leases = [RecordingLease(**given) for _ in range(4)]
    mail = Queue("mail", str)
    with pytest.raises(TimeoutError):
        acked.wait(timeout=0)

    acked.bind_liveness(bool)
    acked.enqueue_on_ack(mail, "receipt")
    acked.ack()
    retried.retry()
    delayed.retry_after("2m")
    rejected.reject("no")

    assert isinstance(acked, Lease) and {name: getattr(acked, name) for name in given} == given
    assert [lease.settled for lease in leases] == ["ack", "retry", "retry", "reject"]
    assert (acked.wait(), acked.follow_ups, acked.probe) == ("ack", [(mail, "receipt")], bool)
    assert (delayed.delay, rejected.reason) == (120, "no")


def test_drain_on_a_private_server():
    numbers, seen = Queue("numbers", int), []
    numbers.consumer()(lambda number: seen.append(6 // number))

    with private_server() as url:
        assert os.environ["WORKQUEUE_REDIS_URL"] == url
        numbers.enqueue(2)
        numbers.enqueue(1, delay="1h")
        drain(numbers, timeout="20s", leave_delayed=True, raise_errors=True, twice=True)
        assert seen == [3, 3]
        with pytest.raises(TimeoutError):
            drain(numbers, timeout=0.05)
        numbers.enqueue(0)
        with pytest.raises(ZeroDivisionError):
            drain(numbers)


def test_the_fixtures_and_the_option_of_pytest(fleet):
    source = """
        from workers.testing import drain

        orders = Queue("orders", str)
        orders.consumer()(lambda order: record("run", order=order))

        def test_it(workqueue_server, workqueue_lease):
            assert os.environ["WORKQUEUE_REDIS_URL"] == workqueue_server
            assert workqueue_lease.settled is None
            orders.enqueue("twice")
            drain()
            orders.enqueue("once")
            drain(twice=False)
    """
    fleet.write_app(source, name="test_app")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    plugin = project["entry-points"]["pytest11"]["workqueue"]
    command = [sys.executable, "-m", "pytest", "-p", plugin, "--workqueue-twice", "test_app.py"]

    assert fleet.launch(command, {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}, app=None).wait() == 0

    assert [run.order for run in fleet.records("run")] == ["twice", "twice", "once"]
