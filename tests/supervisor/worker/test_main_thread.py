"""At concurrency 1, handlers have the main thread, and the worker does not need it."""

import signal

import pytest

from tests.faults.scenes import consume, dead_letters, wait_until_empty
from tests.support import stays, wait_until
from workers import Queue


@pytest.fixture
def queue(redis_url):
    return Queue("q", str)


@pytest.mark.quick
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_handler_its_lifespan_and_its_gate_run_there(fleet, queue, method):
    consume(
        fleet,
        """
        note("handler")
        signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        with contextlib.suppress(KeyError):
            time.sleep(60)
        """,
        "lifespan=lifespan, ready=lambda: note('gate')",
        before="""
        def note(who):
            record("ran", who=who, on_main=threading.current_thread() is threading.main_thread())
            return True

        def ring(*_):
            raise KeyError

        @contextlib.contextmanager
        def lifespan():
            yield note("entering")
            note("leaving")
        """,
    )
    queue.enqueue("m")

    assert fleet.run("--burst", start_method=method).returncode == 0

    ran = {(each.who, each.on_main) for each in fleet.records("ran")}
    assert ran == {(who, True) for who in ("entering", "gate", "handler", "leaving")}
    assert len(fleet.records("done")) == 1


@pytest.mark.parametrize("blocked", ["time.sleep(60)", "ends[0].recv(1)"])
def test_a_soft_timeout_ends_a_blocking_call(fleet, queue, redis_url, blocked):
    before = "import socket; ends = socket.socketpair()"
    consume(
        fleet, f"if message == 'slow': {blocked}", "soft_timeout=0.1, max_attempts=1", before=before
    )
    queue.enqueue_many(["slow", "next"])
    fleet.start()

    wait_until_empty(queue)

    (letter,) = dead_letters(redis_url)
    assert "SoftTimeoutError" in letter.error
    assert len({each.pid for each in fleet.records("start")}) == 1


def test_thousands_of_signals_aimed_at_the_return_harm_nothing_else(fleet, queue, redis_url):
    fleet.write_app("""
        import random
        from workers import TaskQueue

        tasks = TaskQueue("q", processes=2, max_attempts=1)

        @tasks.task(soft_timeout=0.002)
        def close(number: int):
            time.sleep(random.uniform(0.0015, 0.003))

        @tasks.task
        def innocent(number: int):
            time.sleep(0.0005)

        if not os.path.exists("filled"):
            open("filled", "w").close()
            for number in range(2000):
                close.enqueue(number), innocent.enqueue(number)
    """)

    burst = fleet.run("--burst", log_level="info")

    letters = dead_letters(redis_url)
    assert (burst.returncode, burst.stderr.count("is ready")) == (0, 2)
    assert 100 < len(letters) < 2000
    assert all(b'"close"' in each.data and ", in close\n" in each.error for each in letters)


@pytest.mark.parametrize("replacement", ["signal.SIG_IGN", "lambda *_: None"])
def test_a_handler_that_takes_the_signals_and_blocks_stops_nothing(fleet, queue, replacement):
    consume(
        fleet,
        f"""
        signal.set_wakeup_fd(-1)
        for name in "SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2":
            signal.signal(getattr(signal, name), {replacement})
        record("taken")
        wedged(lease)
        """,
        "visibility_timeout=1, poll_interval='100ms', processes=2",
        before="""
        def wedged(lease):
            while not lease.stopping:
                time.sleep(0.01)
        """,
    )
    queue.enqueue("m")
    replica = fleet.start()
    fleet.wait_for("taken")

    replica.signal(signal.SIGUSR1)
    replica.wait_for_log("in wedged")
    stays(lambda: len(fleet.records("start")) == 1, 1.5)
    replica.signal_all(signal.SIGTERM)

    assert replica.wait() == 0
    assert [each.lost for each in fleet.records("done")] == [False]


@pytest.mark.parametrize("on_alarm", ["signal.SIG_DFL", "lambda *_: os._exit(1)"])
def test_what_a_handler_leaves_set_does_not_reach_the_next(fleet, queue, on_alarm):
    consume(
        fleet,
        f"""
        if message == "careless":
            signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
            signal.signal(signal.SIGALRM, {on_alarm})
            signal.setitimer(signal.ITIMER_REAL, 0.2)
        else:
            record("timer", left=signal.getitimer(signal.ITIMER_REAL)[0])
            while not lease.stopping:
                time.sleep(0.01)
        """,
    )
    queue.enqueue_many(["careless", "next"])
    replica = fleet.start()
    (timer,) = fleet.wait_for("timer")

    replica.signal_all(signal.SIGTERM)

    assert (timer.left, replica.wait()) == (0, 0)
    assert len(fleet.records("done")) == 2


def test_force_ends_a_sleep_and_the_worker_goes_on(fleet, queue):
    consume(fleet, "if message == 'slow': time.sleep(60)")
    slow, _ = queue.enqueue_many(["slow", "next"])
    fleet.start()
    (start,) = fleet.wait_for("start")

    assert queue.cancel(slow, force=True)

    assert [(each.message, each.pid) for each in fleet.wait_for("done")] == [("next", start.pid)]
    wait_until(lambda: not queue.length())
