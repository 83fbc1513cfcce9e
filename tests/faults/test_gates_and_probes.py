"""Gates and liveness probes that raise or hang."""

import pytest

from tests.faults.scenes import consume, dead_letters, numbered, wait_until_empty
from tests.support import is_alive, stays, wait_until
from tests.support.hostile import HOSTILE
from tests.support.misbehaving import TOOLS, both_kinds, warns_of, with_tools


@both_kinds
@pytest.mark.parametrize("gate_kind", ["def", "async def"])
def test_a_gate_that_raises_anything_counts_as_closed(fleet, queue, kind, gate_kind):
    gate = f"""
        answers = [NoBool()]

        {gate_kind} gate():
            record("asked")
            if RAISED:
                raise RAISED.pop(0)()
            return answers.pop() if answers else True
    """
    consume(fleet, "", "ready=gate, poll_interval='10ms'", kind, with_tools(gate))
    queue.enqueue("m")
    fleet.start()

    (done,) = fleet.wait_for("done")

    asked = fleet.records("asked")
    assert sum(each.time < done.time for each in asked) > 4 + len(HOSTILE) + 1
    assert {each.pid for each in asked} == {done.pid}


def test_a_probe_that_raises_anything_counts_as_false(fleet, queue):
    consume(
        fleet,
        """
        def probe():
            raise RAISED[int(message)]()
        if lease.delivery == 1:
            lease.bind_liveness(probe)
            return Decision.DEFERRED
        """,
        "concurrency=20, backoff='10ms'",
        before=TOOLS,
    )
    queue.enqueue_many(numbered(4 + len(HOSTILE)))
    fleet.start(max_lease_age="100ms")

    wait_until_empty(queue)

    assert {run.delivery for run in fleet.records("done")} == {2}
    assert len({run.pid for run in fleet.records("start")}) == 1


DEFER_TO_A_HUNG_PROBE = """
    if message == "m" and lease.delivery == 1:
        lease.bind_liveness(hang_once)
        return Decision.DEFERRED
"""


@pytest.mark.parametrize(
    ("what", "body", "options", "kind"),
    [
        ("gate", "", "ready=hang_once", "def"),
        ("gate", "", "ready=awaits_for_ever", "async def"),
        ("probe", DEFER_TO_A_HUNG_PROBE, "backoff='10ms'", "def"),
    ],
    ids=["gate", "async gate", "probe"],
)
def test_a_hang_is_logged_and_then_ends_its_worker(fleet, queue, what, body, options, kind):
    gate = "async def awaits_for_ever(): return await asyncio.to_thread(hang_once)"
    consume(fleet, body, options, kind, with_tools(gate))
    queue.enqueue("m")
    replica = fleet.start(
        warn_timeout="200ms", stall_timeout="1500ms", max_lease_age="100ms", drain_timeout="300ms"
    )
    (hung,) = fleet.wait_for("hung")

    wait_until(lambda: warns_of(replica, what))

    assert fleet.wait_for("done")[0].pid != hung.pid
    wait_until(lambda: not is_alive(hung.pid))


@pytest.mark.parametrize("what", ["gate", "probe"])
def test_timeout_works_beside_a_hang(fleet, server, queue, what):
    consume(
        fleet,
        DEFER_TO_A_HUNG_PROBE if what == "probe" else "",
        "concurrency=3, timeout=1, max_attempts=1, poll_interval='20ms', ready=gate",
        before=with_tools("def gate(): return not released('gate') or hang_once()"),
    )
    queue.enqueue_many(["held", "m"] if what == "probe" else ["held"])
    fleet.start(max_lease_age="100ms", drain_timeout="300ms")
    fleet.wait_for("start", message="held")
    if what == "gate":
        fleet.release("gate")
        queue.enqueue("m")
    fleet.wait_for("hung")

    wait_until(lambda: b"held" in [letter.data for letter in dead_letters(server.url)])


def test_a_lease_behind_a_hung_gate_goes_to_another_worker(fleet, queue):
    gate = """
        import redis
        db = redis.from_url(os.environ["WORKQUEUE_REDIS_URL"])

        def hangs_after_a_claim():
            return not db.xpending("q", "workqueue")["pending"] or hang_once()
    """
    consume(fleet, "", "ready=hangs_after_a_claim, visibility_timeout=1", before=with_tools(gate))
    queue.enqueue("m")
    fleet.start()
    (hung,) = fleet.wait_for("hung")
    fleet.start(poll_interval="100ms")

    assert fleet.wait_for("done")[0].pid != hung.pid

    fleet.release("unhang")
    stays(lambda: len(fleet.records("start")) == 1, 0.3)
