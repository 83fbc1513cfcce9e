"""The supervisor starts workers, and keeps them going."""

import os
import shutil
import signal
import subprocess
import sys
from itertools import pairwise

import psutil
import pytest

from tests.support import free_port, is_alive, stays, wait_until

pytestmark = pytest.mark.fresh_python

TWO_QUEUES = """
    record("import")

    @contextlib.contextmanager
    def lifespan():
        record("open")
        yield
        record("close")

    @Queue("jobs", int).consumer(processes=2, lifespan=lifespan)
    def handle(message):
        record("done", message=message)

    @Queue("mail", int).consumer(lifespan=lifespan)
    async def send(message):
        pass
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_queue_gets_its_processes_and_ps_names_them(fleet, queue, method):
    fleet.write_app(TWO_QUEUES)
    replica = fleet.start(start_method=method)

    opened = {each.pid for each in fleet.wait_for("open", 3)}
    jobs, mail = replica.workers("jobs"), replica.workers("mail")
    assert (len(jobs), len(mail), opened) == (2, 1, {*jobs, *mail})
    assert replica.titles()[replica.pid] == "workqueue supervisor"
    importers = {each.pid for each in fleet.records("import")}
    assert opened & importers == (opened if method == "spawn" else set())

    queue.enqueue(7)
    assert fleet.wait_for("done")[0].pid in jobs
    assert replica.stop() == 0
    assert {each.pid for each in fleet.records("close")} == opened


def test_the_parent_holds_no_thread_since_it_forks(fleet):
    fleet.write_app(TWO_QUEUES)
    replica = fleet.start()

    fleet.wait_for("open", 3)

    assert psutil.Process(replica.pid).num_threads() == 1


@pytest.mark.parametrize(
    ("opening", "settings", "cause"),
    [
        ("raise OSError('the database is away')", {}, "the database is away"),
        ("os._exit(9)", {}, "status 9"),
        ("hold()", {"boot_timeout": "2s"}, "WORKQUEUE_BOOT_TIMEOUT"),
    ],
    ids=["raises", "dies", "hangs"],
)
def test_a_failed_first_boot_ends_with_status_2_and_the_cause(fleet, opening, settings, cause):
    fleet.write_app(f"""
        @contextlib.contextmanager
        def lifespan():
            {opening}
            yield

        Queue("sound", int).consumer()(lambda message: None)
        Queue("faulty", int).consumer(lifespan=lifespan)(lambda message: None)
    """)

    replica = fleet.start(**settings)

    assert replica.wait() == 2
    assert cause in replica.log
    assert "'faulty' failed to boot" in replica.log
    assert replica.processes() == []


def test_a_first_boot_without_redis_names_the_server(fleet):
    fleet.write_app(TWO_QUEUES)
    address = f"127.0.0.1:{free_port()}"

    replica = fleet.start(redis_url=f"redis://:hunter2@{address}", boot_timeout="2s")

    assert replica.wait() == 2
    assert address in replica.log
    assert "hunter2" not in replica.log


def test_a_dead_worker_is_reaped_and_replaced_and_its_siblings_stay(fleet):
    fleet.write_app(TWO_QUEUES)
    replica = fleet.start()
    replica.wait_for_log("ready")
    fleet.wait_for("open", 3)
    siblings, (victim,) = replica.workers("jobs"), replica.workers("mail")

    os.kill(victim, signal.SIGKILL)

    replacement = fleet.wait_for("open", 4)[-1].pid
    assert (replica.workers("jobs"), replica.workers("mail")) == (siblings, [replacement])
    assert not psutil.pid_exists(victim)


def test_a_crashed_workers_message_runs_again_without_waiting_for_its_lease(fleet, queue):
    fleet.write_app("""
        @Queue("jobs", int).consumer(visibility_timeout="1h")
        def handle(message, lease):
            if lease.delivery == 1:
                record("child", child=subprocess.Popen(["sleep", "100"]).pid)
                hold()
                os._exit(1)
            record("again", failures=lease.failures)
    """)
    queue.enqueue(7)
    fleet.start().wait_for_log("ready")
    (first,) = fleet.wait_for("child")

    fleet.release()

    assert fleet.wait_for("again")[0].failures == 0
    assert not is_alive(first.child)


def test_a_worker_that_keeps_failing_is_retried_ever_more_slowly_until_it_works(fleet, queue):
    fleet.write_app("""
        @contextlib.contextmanager
        def lifespan():
            if released("outage") and not released("mended"):
                record("failed")
                raise OSError("the database is away")
            yield

        @Queue("jobs", int).consumer(lifespan=lifespan)
        def handle(message):
            record("done")
    """)
    replica = fleet.start()
    replica.wait_for_log("ready")
    fleet.release("outage")

    os.kill(replica.workers()[0], signal.SIGKILL)

    attempts = [each.time for each in fleet.wait_for("failed", 4)]
    fleet.release("mended")
    pauses = [later - earlier for earlier, later in pairwise(attempts)]
    assert pauses[2] > 1.5 * pauses[0]
    queue.enqueue(7)
    fleet.wait_for("done")


def test_a_dead_sidecar_is_replaced_and_no_worker_is_disturbed(fleet):
    fleet.write_app(TWO_QUEUES)
    replica = fleet.start()
    replica.wait_for_log("ready")
    workers, sidecar = replica.wait_for_workers(3), wait_until(replica.sidecar)

    os.kill(sidecar, signal.SIGKILL)

    wait_until(lambda: replica.sidecar() not in (None, sidecar))
    assert replica.workers() == workers


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_handlers_subprocess_inherits_no_blocked_or_ignored_signal(fleet, queue, method):
    fleet.write_app("""
        @Queue("jobs", int).consumer()
        def handle(signum):
            child = subprocess.Popen(["sleep", "20"])
            child.send_signal(signum)
            record("ended", status=child.wait())
    """)
    signals = [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1]
    queue.enqueue_many(map(int, signals))

    fleet.start(start_method=method)

    assert [-each.status for each in fleet.wait_for("ended", 3)] == signals


def test_a_handler_may_have_child_processes_of_its_own(fleet, queue):
    fleet.write_app("""
        import multiprocessing

        @Queue("jobs", int).consumer()
        def handle(message):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                record("done", result=pool.apply(abs, (message,)))
    """)
    queue.enqueue(-7)

    fleet.start()

    assert fleet.wait_for("done")[0].result == 7


class TestWithoutTheSupervisor:
    APP = """
        @Queue("jobs", int).consumer(processes=2)
        def handle(message):
            record("start", child=subprocess.Popen(["sleep", "100"]).pid)
            hold()
    """

    def test_workers_finish_what_they_hold_and_leave(self, fleet, queue):
        fleet.write_app(self.APP)
        queue.enqueue(7)
        replica = fleet.start()
        (start,) = fleet.wait_for("start")
        replica.wait_for_workers(2)

        replica.signal(signal.SIGKILL)

        wait_until(lambda: replica.workers() == [start.pid])
        stays(lambda: is_alive(start.pid), 0.3)
        fleet.release()
        wait_until(lambda: not replica.processes())
        assert queue.length() == 0

    def test_a_stuck_worker_leaves_within_the_budget_with_its_subprocesses(self, fleet, queue):
        fleet.write_app(self.APP)
        queue.enqueue(7)
        replica = fleet.start(drain_timeout="500ms")
        fleet.wait_for("start")

        replica.signal(signal.SIGKILL)

        wait_until(lambda: not replica.processes())
        assert queue.length() == 1


def test_as_pid_1_it_reaps_strays_and_obeys_sigterm(fleet, queue):
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this system allows no new process namespace")
    fleet.write_app("""
        @Queue("jobs", int).consumer()
        def handle(message):
            subprocess.run("(while [ ! -e go.released ]; do sleep 0.05; done) &", shell=True)
            record("done", parent=os.getppid())
    """)
    queue.enqueue(7)
    replica = fleet.launch([*unshare, sys.executable, "-m", "supervisor"])
    assert fleet.wait_for("done")[0].parent == 1
    (init,) = psutil.Process(replica.pid).children()
    (stray,) = [child for child in init.children() if child.name() == "sh"]

    fleet.release()

    wait_until(lambda: not psutil.pid_exists(stray.pid), what="the stray is reaped")
    init.terminate()
    assert replica.wait() == 0
