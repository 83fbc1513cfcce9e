"""Children by fork and by spawn: what they need of the host, and what they leave to the app."""

import shutil
import subprocess
import sys
import urllib.request

import psutil
import pytest

from tests.support.servers import free_port

pytestmark = pytest.mark.fresh_python

both_methods = pytest.mark.parametrize("method", ["fork", "spawn"])

# The mounts are the namespace's own, so nothing outside it changes.
MAKE_ALL_READ_ONLY = """
    while read -r _ place _; do mount -o remount,bind,ro "$place" 2>/dev/null; done </proc/mounts
    cd "$PWD" && [ ! -w . ] && [ ! -w /tmp ] && [ ! -w /dev/shm ] && exec "$@"
"""


@pytest.fixture
def read_only():
    """The start of a command that can write to no file system."""
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", MAKE_ALL_READ_ONLY, "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("this system allows no mount namespace that is all read-only")
    return prefix


@both_methods
@pytest.mark.parametrize("entry", ["command", "program"])
def test_a_replica_needs_nowhere_to_write(fleet, queue, read_only, wait_until, method, entry):
    fleet.write_app("""
        import ctypes, tempfile

        @Queue("jobs", int).consumer(timeout="200ms", max_attempts=1)
        def handle(number):
            if number:  # only shared memory can tell the supervisor of this timeout
                ctypes.PyDLL(None).sleep(60)
            try:
                tempfile.gettempdir()
            except FileNotFoundError:
                print("handled with no temporary directory")
    """)
    program = "from supervisor import Supervisor; Supervisor(app='app').start(); signal.pause()"
    arguments = ["-m", "supervisor"] if entry == "command" else ["-c", f"import signal; {program}"]
    address = f"127.0.0.1:{free_port()}"
    queue.enqueue(1)
    replica = fleet.launch(
        [*read_only, sys.executable, *arguments], start_method=method, http=address
    )

    replica.wait_for_log("past its handler's timeout")
    queue.enqueue(0)

    replica.wait_for_log("handled with no temporary directory")
    with urllib.request.urlopen(f"http://{address}/healthz") as reply:
        assert reply.status == 200
    replica.stop()
    wait_until(lambda: not replica.processes())
    assert "Traceback" not in replica.log


@both_methods
def test_replaced_workers_leave_the_supervisor_no_descriptor_or_process(
    fleet, queue, wait_until, method
):
    fleet.write_app('Queue("jobs", int).consumer()(lambda number: None)')
    replica = fleet.start(start_method=method, recycle_after_messages=1)
    replica.wait_for_log("ready: 1 worker")
    supervisor = psutil.Process(replica.pid)
    descriptors = supervisor.num_fds()

    for count in (1, 2):
        queue.enqueue(count)
        wait_until(lambda count=count: replica.log.count("has retired") == count)

    wait_until(lambda: supervisor.num_fds() == descriptors)
    assert {each.pid for each in supervisor.children()} == {*replica.workers(), replica.sidecar()}


@both_methods
def test_a_handler_finds_multiprocess_as_the_app_left_it(fleet, queue, method):
    fleet.write_app("""
        import atexit, multiprocess
        multiprocess.set_start_method("spawn", force=True)

        @Queue("jobs", int).consumer()
        def handle(number):
            with multiprocess.Pool(1) as pool:
                result = pool.apply(lambda: -number)
            clear = atexit._clear.__module__
            record("done", result=result, method=multiprocess.get_start_method(), clear=clear)
    """)
    queue.enqueue(7)

    assert fleet.start("--burst", start_method=method).wait() == 0

    assert fleet.records("done", result=-7, method="spawn", clear="atexit")


def test_the_app_may_choose_its_temporary_directory_as_it_is_imported(fleet, queue, tmp_path):
    fleet.write_app("""
        import tempfile
        os.environ["TMPDIR"] = os.getcwd()
        Queue("jobs", int).consumer()(lambda number: record("done", folder=tempfile.gettempdir()))
    """)
    queue.enqueue(7)

    assert fleet.start("--burst").wait() == 0

    assert fleet.records("done")[0].folder == str(tmp_path)


PROGRAMS = {
    "ignores SIGCHLD": ("signal.signal(signal.SIGCHLD, signal.SIG_IGN)", "pass"),
    "reads its input in a thread": (
        "ours, theirs = os.pipe(); sys.stdin = kept = open(ours); "
        "threading.Thread(target=sys.stdin.readline, daemon=True).start()",
        "os.write(theirs, b'\\n')",
    ),
    "forks a child that exits": ("", "os.waitpid(os.fork() or sys.exit(), 0)"),
}


@pytest.mark.parametrize("habit", PROGRAMS)
def test_a_program_may_run_a_supervisor_whatever_else_it_does(fleet, habit):
    before, meanwhile = PROGRAMS[habit]
    fleet.write_app(f"""
        from supervisor import Supervisor
        jobs = Queue("jobs", int)
        jobs.consumer()(print)

        {before}
        supervisor = Supervisor(jobs)
        supervisor.start()
        {meanwhile}
        record("closed", cleanly=supervisor.close())
    """)

    program = fleet.launch([sys.executable, "app.py"], app=None, start_method="fork")

    assert program.wait() == 0
    assert fleet.records("closed", cleanly=True)
    assert "Traceback" not in program.log
