"""A kill in a worker's first boot, and the kill at the end of a drain."""

import os
import signal

from tests.faults.scenes import consume
from workers.jobs import JobManager

SLOW_BOOT = """
    @contextlib.contextmanager
    def lifespan():
        record("booting")
        {wait}
        yield
"""


def test_one_stray_kill_in_the_first_boot_does_not_end_the_replica(fleet, queue):
    consume(fleet, options="lifespan=lifespan", before=SLOW_BOOT.format(wait="hold()"))
    queue.enqueue("m")
    replica = fleet.start()

    os.kill(fleet.wait_for("booting")[0].pid, signal.SIGKILL)
    fleet.release()

    fleet.wait_for("done")
    assert replica.stop() == 0


def test_a_first_boot_that_is_always_killed_ends_the_replica(fleet):
    killed = SLOW_BOOT.format(wait="os.kill(os.getpid(), signal.SIGKILL)")
    consume(fleet, options="lifespan=lifespan", before=killed)

    replica = fleet.start()

    assert replica.wait() == 2
    assert "SIGKILL" in replica.log


def test_an_expired_drain_names_a_job_by_its_own_id(fleet):
    fleet.write_app("""
        from workers.jobs import JobManager

        class Backend:
            def launch(self, job):
                record("launch")
                hold()

            check = launch

        JobManager(dict, Backend(), name="builds")
    """)
    JobManager(dict, name="builds").submit({"id": "nightly-41"})
    replica = fleet.start(drain_timeout="1s")
    fleet.wait_for("launch")

    replica.stop()

    assert "nightly-41" in replica.log.partition("drain deadline")[2]
