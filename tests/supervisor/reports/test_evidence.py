"""What a diagnosis rests on: deaths, signs of progress, paces, and the marks that point the way."""

import signal
import threading
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.reports import joins
from supervisor.reports.incidents import is_ongoing
from supervisor.reports.rates import steadied
from supervisor.reports.status import Monitor
from tests.support import stays
from tests.support.letters import clear_dead
from workers import Join, Queue, TaskQueue, Worker
from workers.broker.recover.recovering import Release
from workers.core.settlement import ACK, RELEASE
from workers.engine.health.quiet_runs import QuietRuns
from workers.testing import drain


@pytest.fixture
def lost(orders_admin):
    return lambda: Monitor(1).report({"orders": orders_admin})["lost_replicas"]


def test_a_worker_that_cannot_boot_again_is_crashing_and_not_missing(fleet, status, wait_until):
    fleet.write_app("""
        @contextlib.contextmanager
        def connect():
            if released("broken"):
                raise OSError("no database")
            yield

        @Queue("orders", str).consumer(lifespan=connect)
        def ship(word):
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    fleet.start().wait_for_log("ready: 1")
    fleet.release("broken")
    Queue("orders", str).enqueue("boom")

    queue = wait_until(lambda: len((found := status())["crashes"]) > 1 and found)

    assert (queue["workers"], [each["state"] for each in queue["problems"]]) == ([], ["crashing"])
    assert queue["reason"].endswith("failed to boot (OSError: no database).")
    assert queue["crashes"][-1]["how"].startswith("was killed by SIGKILL")


def test_a_replica_is_lost_without_its_supervisor_but_not_after_a_shutdown_or_a_freeze(
    shop, status, lost, orders_admin, wait_until
):
    frozen, orphaned = (shop.start(visibility_timeout="2s") for _ in range(2))
    wait_until(lambda: len(status()["workers"]) == 2)
    name_of = {each["pid"]: each["replica"] for each in status()["workers"]}
    orphan = name_of[orphaned.workers()[0]]

    frozen.freeze()
    wait_until(lambda: orders_admin.stats().lost_replicas == 1)
    frozen.signal_all(signal.SIGCONT)
    wait_until(lambda: not lost())
    assert frozen.stop() == 0
    assert (lost(), status()["crashes"]) == ([], [])

    orphaned.signal(signal.SIGKILL)
    wait_until(lambda: not orphaned.processes())
    assert [each["replica"] for each in lost()] == [orphan]


def test_deaths_are_bounded_and_crashes_push_out_no_replica(orders_admin, client):
    def die(worker, **how):
        orders_admin.run(Release(worker=worker, visibility=1, death=None, exit=how))

    die("wq:gone:1", kind="vanished")
    for pid in range(70):
        die(f"wq:here:{pid}", kind="crash", pid=pid)

    deaths = orders_admin.stats().deaths
    assert (len(deaths), [each.replica for each in deaths].count("gone")) == (50, 1)
    assert 0 < client.ttl("{orders}:wq1:deaths") <= 600
    client.set("{orders}:wq1:deaths", "spoilt")
    die("wq:here:70", kind="crash")
    assert orders_admin.stats().deaths == []


@pytest.mark.parametrize(
    ("faults", "successes", "goes_on"),
    [
        ([], [], False),
        ([30], [1], True),
        ([90], [1], False),
        ([900], [1000], True),
        ([90, 210, 330], [1], True),
        ([400, 3000], [1], False),
    ],
)
def test_a_fault_is_over_after_a_success_and_a_calm(faults, successes, goes_on):
    assert is_ongoing(faults, successes) == goes_on


def test_what_an_operator_parks_is_no_failure(orders_admin, status):
    list(orders_admin.act_on_messages("park", {Queue("orders", int).enqueue(1): None}))

    assert (status()["dead"], status()["parking"]) == (1, None)


def test_one_dead_letter_is_failing_until_a_success_and_two_for_longer(shop, status, wait_until):
    def succeeds_after_a_letter(letters):
        orders.enqueue({"id": -1})
        wait_until(lambda: status()["dead"] == letters and status()["state"] == "failing")
        orders.enqueue({"id": 1})
        shop.wait_for("end", letters)

    orders = Queue("orders", dict)
    shop.start(renewal_period="100ms")

    succeeds_after_a_letter(1)
    wait_until(lambda: not status()["problems"])
    succeeds_after_a_letter(2)
    stays(lambda: status()["state"] == "failing", 0.5)


def test_steps_are_progress_and_a_held_gil_is_stuck(fleet, status, reaches, wait_until):
    fleet.write_app("""
        import ctypes, itertools

        @Queue("orders", str).consumer()
        def ship(word, lease):
            record("start")
            for number in itertools.takewhile(lambda _: not released(), itertools.count()):
                lease.step(f"part-{number}", lambda: time.sleep(0.1))
            ctypes.PyDLL(None).sleep(100)
    """)
    message_id = Queue("orders", str).enqueue("long")
    fleet.start(warn_timeout="2s", renewal_period="300ms")
    (start,) = fleet.wait_for("start")
    wait_until(lambda: time.time() > start.time + 2.5)
    stays(lambda: not status()["stuck"], 0.3)

    fleet.release()

    assert [each["id"] for each in reaches("stuck")["stuck"]] == [message_id]


@pytest.mark.parametrize("ending", ["success", "progress", "failure"])
def test_a_task_may_be_twice_as_quiet_as_it_has_lately_been(monkeypatch, ending):
    class Run(SimpleNamespace):
        __hash__, __eq__, subject = object.__hash__, object.__eq__, ""

    def started(task, at):
        return Run(
            id=task, task=task, started_at=at, progressed_at=0, phase="running", settlement=None
        )

    def stuck_at(now, *runs):
        monkeypatch.setattr("workers.engine.health.quiet_runs.monotonic", lambda: now)
        return [each.id for each in quiet.find_stuck(runs)]

    quiet, first = QuietRuns(warn_timeout=15), started("report", 0)
    assert (stuck_at(14, first), stuck_at(16, first)) == ([], ["report"])
    if ending == "progress":
        first.progressed_at = 100
    else:
        first.settlement, first.returned_at = ACK if ending == "success" else RELEASE, 100

    again, other = started("report", 200), started("mail", 200)
    assert stuck_at(390, again, other) == ["report"] * (ending == "failure") + ["mail"]
    assert stuck_at(410, again) == ["report"]
    assert stuck_at(9020, started("report", 9000)) == ["report"]


@given(st.floats(0.3, 3), st.floats(30, 3000), st.integers(1, 7), st.booleans())
def test_a_quiet_spell_does_not_lower_the_pace_since(period, spell, count, was_sparse):
    since = [period * each for each in range(count)]
    before = [
        since[-1] + spell + each * (spell if was_sparse and count > 1 else period)
        for each in range(8)
    ]
    measured = {"processed": 1 / period if count == 1 else 0}

    rate = steadied(measured, 1, {"processed": since + before}, lag=0)["processed"]

    assert rate == pytest.approx(1 / period, rel=0.05)


def test_a_joins_parked_member_comes_first_among_many_until_it_is_sent_back(orders_admin, client):
    orders = Queue("orders", int)
    later = [orders.prepare(0, delay="1h")] * 2000
    members = [*later, *[orders.prepare(1)] * 30]
    join = Join(members, then=orders.prepare(0)).enqueue()
    ids = [entry.decode() for entry, _ in client.xrange("orders")]

    def first():
        return joins.page(orders_admin, 0, 1)[0]["waits_for"][0]

    list(orders_admin.act_on_messages("park", dict.fromkeys(ids)))
    clear_dead(orders_admin, "retry", ids[1:])

    assert [first() for _ in range(3)] == [{"queue": "orders", "id": ids[0], "state": "parked"}] * 3
    clear_dead(orders_admin, "purge", ids[:1])
    assert not [name for name in client.hkeys(f"{{orders}}:wq1:join:{join.id}") if b"park" in name]


def test_calls_of_on_end_are_counted_however_they_come_and_go(
    orders_admin, status, client, wait_until
):
    mended = threading.Event()

    def note(ending):
        if not mended.is_set():
            raise OSError("no database")

    tasks = TaskQueue("orders", on_end=note)

    @tasks.task
    def ship(): ...

    def counts():
        return [status()["on_end"][name] for name in ("pending", "failing")]

    for _ in range(3):
        ship.using(delay="1h").enqueue().cancel()
    assert counts() == [3, 0]
    with Worker(tasks):
        wait_until(lambda: counts() == [3, 3])
    call = status()["on_end"]["id"]
    list(orders_admin.act_on_messages("park", {call: None}))
    assert counts() == [2, 2]
    clear_dead(orders_admin, "retry", [call])
    assert counts() == [3, 2]

    client.xdel("orders", client.xrange("orders")[0][0])
    mended.set()
    drain(tasks)
    with Worker(tasks):
        wait_until(lambda: not client.exists("{orders}:wq1:on_end:calls"))


def test_a_deploy_brings_back_no_alarm_that_a_success_has_ended(shop, status, wait_until):
    orders, replica = Queue("orders", dict), shop.start()
    orders.enqueue({"id": -1})
    wait_until(lambda: status()["parking"])
    orders.enqueue({"id": 1})
    shop.wait_for("end", id=1)

    assert replica.stop() == 0

    assert (status()["dead"], status()["parking"]) == (1, None)
