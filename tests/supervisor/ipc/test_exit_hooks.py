import sys

import pytest

from tests.support.fleet import is_alive
from workers import Queue

pytestmark = pytest.mark.fresh_python


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_each_worker_runs_the_imports_hooks_and_its_own(fleet, start_method):
    fleet.write_app("""
        import atexit, tempfile
        buffered = []

        @atexit.register
        def flush():
            with tempfile.NamedTemporaryFile(dir="."):
                assert threading.current_thread() is threading.main_thread()
            record("flushed", numbers=buffered)

        atexit.register(lambda: 1 / 0)

        @Queue("jobs", int).consumer()
        def handle(number):
            buffered.append(number)
            os.mkdir(f"own-{number}")
            atexit.register(os.rmdir, f"own-{number}")
            handle.folder = tempfile.TemporaryDirectory(prefix="own-", dir=".")
    """)
    replica = fleet.start(start_method=start_method, recycle_after_messages=1)
    for number in range(2):
        Queue("jobs", int).enqueue(number)
        fleet.wait_for("flushed", numbers=[number])

    assert replica.stop() == 0

    assert not list(fleet.directory.glob("own-*"))
    assert "failed" in replica.log and "ZeroDivisionError" in replica.log


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_what_the_import_made_outlasts_a_worker_and_ends_with_the_supervisor(
    fleet, wait_until, start_method
):
    fleet.write_app("""
        import atexit, pathlib, shutil, tempfile

        atexit.register(record, "exited")
        if not os.path.exists("cache"):
            os.mkdir("cache")
            folder = tempfile.TemporaryDirectory(prefix="shared-", dir=".")
            pathlib.Path("marker").touch()
            pathlib.Path("helper.pid").write_text(str(subprocess.Popen(["sleep", "60"]).pid))
        atexit.register(shutil.rmtree, "cache", ignore_errors=True)
        atexit.register(os.remove, "helper.pid")
        atexit.register(lambda: os.kill(int(open("helper.pid").read()), signal.SIGKILL))
        atexit.register(subprocess.run, ["rm", "marker"])

        Queue("jobs", int).consumer()(lambda number: None)
    """)

    def shared():
        names = ("cache", "shared-*", "marker", "helper.pid")
        return [name for name in names if list(fleet.directory.glob(name))]

    replica = fleet.start(start_method=start_method, recycle_after_messages=1)
    Queue("jobs", int).enqueue(1)
    replica.wait_for_log("has retired")

    assert fleet.records("exited")
    assert len(shared()) == 4
    helper = int((fleet.directory / "helper.pid").read_text())
    assert is_alive(helper)
    assert replica.stop() == 0
    assert not shared()
    wait_until(lambda: not is_alive(helper))
    assert "Traceback" not in replica.log


def test_a_hook_that_hangs_is_cut_short_and_the_next_still_runs(fleet):
    fleet.write_app("""
        import atexit
        atexit.register(record, "flushed")
        atexit.register(hold)

        Queue("jobs", int).consumer(timeout="100ms")(lambda number: None)
    """)
    replica = fleet.start(drain_timeout="2s")
    replica.wait_for_log("ready: 1 worker")
    (worker,) = replica.workers()

    assert replica.stop() == 0

    assert fleet.records("flushed", pid=worker)
    assert "is cut short" in replica.log
    assert "killed" not in replica.log


def test_the_supervisor_runs_its_hooks_beside_a_thread_that_never_ends(fleet):
    fleet.write_app("""
        import atexit
        threading.Thread(target=hold).start()
        atexit.register(record, "flushed")

        Queue("jobs", int).consumer()(lambda number: None)
    """)
    replica = fleet.start("--burst")

    assert replica.wait() == 0
    assert fleet.records("flushed", pid=replica.pid)


def test_the_workers_of_one_supervisor_leave_another_running(fleet):
    fleet.write_app("""
        from supervisor import Supervisor

        first, second = Queue("first", int), Queue("second", int)
        first.consumer()(lambda number: record("done"))
        second.consumer()(lambda number: None)

        Supervisor(first).start()
        with Supervisor(second):
            pass
        first.enqueue(1)
        hold()
    """)
    program = fleet.launch([sys.executable, "app.py"])

    fleet.wait_for("done")
    fleet.release()

    assert program.wait() == 0
    assert "exit hook" not in program.log
