"""The checker must fail where a guarantee is broken, and only there."""

import pytest

from tests.chaos import checker, terms
from tests.chaos.events import (
    LAST_MEMBER,
    accepted,
    began,
    callback,
    cancel,
    crowd,
    event,
    forking,
    given_back,
    in_order,
    join,
    member,
    neighbour,
    order,
    outage,
    outcome,
    parked,
    pulse,
    receipt,
    rejections,
    renewal,
    returned,
    run,
    stop,
    task,
    worker,
)
from tests.chaos.history import History


def broken(*parts):
    history = History([each for part in parts for each in part])
    return {name for name, found in checker.violations(history).items() if found}


TAKEOVER = accepted() + run(1, 9, lost=True) + run(5, 6, 2)
KILLED = accepted() + run(1, None) + event("death", 2, pid=1)
RAISED = accepted() + run(1, 2, verdict="raise")
OVERDUE = accepted() + run(1, None, queue=terms.TIMED) + run(20, 20.1, 2, failures=1)
LEAKED = accepted() + run(1, 2, verdict="leak", queue=terms.GATED) + run(20, 21, 2, failures=1)
SABOTAGED = accepted() + run(1, None) + event("sabotage", 1, pid=1, thread="heartbeat")
SUCCEEDED = outcome("succeeded", of=1) + task(1, 2) + receipt(of=1)
CANCELLED = outcome("cancelled") + cancel(2)
STALE_HEAD = in_order(0, 1, 9, lost=True) + in_order(0, 5, 6, 2) + worker(10)
JOINED = join(member(1, 2))
FAILED_JOIN = join(member(1, 2, verdict="reject")) + event("parked", 50, name=LAST_MEMBER)
STALE_MEMBER = join(member(1, 9, lost=True) + member(5, 6, 2))
OVERDUE_ONCE = accepted() + run(1, None, queue=terms.TIMED) + worker(2.5)
UNCHARGED = OVERDUE_ONCE + run(20, 20.1, 2)
DRAINED = accepted() + run(1, None, kind=terms.STEPPED) + stop(2) + run(31, 32, 2)
POISON = KILLED + parked(terms.MAX_CRASHES)
CLAIMED_AGAIN = (
    POISON
    + event("renewal", 5, queue=terms.THREADS, id="1-0", delivery=2, pid=2, since=5.3)
    + worker(6, pid=2)
)
POISON_AT_ONCE = accepted() + run(2, None) + event("death", 2, pid=1) + parked(terms.MAX_CRASHES)
CUT_OFF = accepted() + run(1, 9, lost=True) + outage(2, 7) + parked(terms.MAX_CRASHES)
COUNTED_LATE = OVERDUE_ONCE + run(8, 9, 2, verdict="retry") + run(20, 21, 3, failures=1)
RESUMED = KILLED + began(1.1, 1) + run(3, 4, 2)
FORCED = event("forced", 2.5, name="m", queue=terms.TASKS, id="1-0", delivery=1, pid=1)
BYSTANDER = event("unsure", names=["b"]) + run(7.5, 8, name="b", id="2-0", queue=terms.TIMED)

B = {"name": "b", "id": "2-0", "queue": terms.TIMED}
AGAIN = event("unsure", names=["b"]) + run(10, 10.1, 2, **B)
CUT_SHORT, OVERDUE_TOO = run(8.5, None, **B) + AGAIN, run(1.5, None, **B) + AGAIN
KILLED_LATE = OVERDUE + event("death", 9, pid=1) + worker(9)
FREEZE = event("freeze", 7, pid=1, since=2)
FROZEN = accepted() + run(1, None) + FREEZE + run(8, 9, 2)
FROZEN_BESIDE_A_TASK = (
    event("unsure", names=["b"])
    + run(1, None, name="b", id="2-0")
    + run(8, 9, 2, name="b", id="2-0")
    + outcome("cancelled")
    + task(1, None)
    + FREEZE
)

SOUND = {
    "a timeout whose neighbour a kill cuts short": [KILLED_LATE, CUT_SHORT],
    "a frozen worker with a run past its timeout": [FROZEN, worker(4), OVERDUE_TOO],
    "a frozen worker with a forced cancel": [
        FROZEN_BESIDE_A_TASK,
        cancel(3, force=True),
        worker(5),
    ],
    "a message that is claimed anew": [accepted(), given_back(3), renewal(4), run(5, 6, pid=2)],
    "a timeout that waits for a neighbour": [OVERDUE, worker(9), BYSTANDER],
    "a forced handler": [outcome("cancelled"), cancel(2, force=True), task(1, None), FORCED],
    "one run": [accepted(), run(1, 2)],
    "a retry": [accepted(), run(1, 2, verdict="retry"), run(3, 4, 2)],
    "a kill": [KILLED, run(3, 4, 2)],
    "poison": [POISON],
    "poison whose lease was seen": [POISON, renewal(1.5)],
    "a suspect killed as it is about to start": [CLAIMED_AGAIN, event("death", 5.05, pid=2)],
    "poison, just after a neighbour was killed": [
        POISON_AT_ONCE + neighbour(0.5, None),
        event("death", 1.95, pid=9) + run(3, 4, 2, name="n", id="9-0"),
    ],
    "poison, after a neighbour has finished": [POISON, neighbour(0.5, 0.9)],
    "poison, beside a neighbour that never ends": [
        KILLED + parked(terms.CRASHES_IN_COMPANY),
        neighbour(0.5, 9),
    ],
    "a suspect cut off while it is alone": [CUT_OFF],
    "a timeout that is counted late": [COUNTED_LATE, outage(1.5, 10)],
    "a long outage": [TAKEOVER, outage(2, 7), event("metrics", 30, replica="a", lost=1)],
    "outages back to back": [TAKEOVER, outage(2, 3.5), outage(4, 5, scope="")],
    "a follow-up": [accepted(), run(1, 2, kind="chained"), receipt(of=1)],
    "max_running reached": [crowd(terms.MAX_RUNNING, terms.LIMITED)],
    "a failure": [RAISED, run(3, 4, 2, failures=1)],
    "a raise in a deploy": [RAISED, stop(1.5), run(3, 4, 2)],
    "a raise beside a fork, just before a deploy": [RAISED, forking(1, 2), stop(2.4), run(3, 4, 2)],
    "a raise in a worker that has lost a thread": [
        RAISED + run(3, 4, 2),
        event("sabotage", 1.5, pid=1, thread="watchdog") + worker(2.5),
    ],
    "a delay cut short by the clock": [
        accepted(delay=9),
        event("clock", 1, since=1, step=60),
        run(2, 3),
    ],
    "a letter sent back by each order": [rejections(1, 4, 7), order(3, 9, 1), order(3, 9, 1)],
    "a lease renewed for a long run": [accepted(), run(1, 9), renewal(8.5)],
    "an ack held up by an outage": [accepted(), run(1, 2), outage(2, 7, scope=""), renewal(8)],
    "a lease dated anew by a restart": [
        KILLED,
        outage(8, 12, scope=""),
        renewal(11),
        run(13, 14, 2),
    ],
    "a frozen worker's lease": [
        accepted(),
        run(1, 2),
        event("freeze", 7, pid=1, since=2),
        renewal(7),
    ],
    "a leak given up in time": [LEAKED, renewal(4.5, terms.GATED)],
    "a timeout": [OVERDUE, worker(2.5)],
    "a timeout in a long outage": [OVERDUE, outage(1.5, 20.5), worker(21)],
    "an outage past a drain": [
        accepted(),
        run(1, 2),
        stop(1),
        outage(2, 30, scope=""),
        run(31, 32, 2),
    ],
    "a step that waited for Redis past a drain": [DRAINED, outage(20, 30, scope=""), worker(27)],
    "a timeout that died with its replica": [
        UNCHARGED,
        outage(1.5, 9, scope=""),
        event("replica death", 3, replica="a"),
    ],
    "an orphan past its timeout": [OVERDUE, stop(1.5, killed=True), worker(9)],
    "a subprocess that died with its worker": [KILLED, pulse(2.5), run(3, 4, 2)],
    "a worker that lost a thread": [SABOTAGED, worker(1.5), run(3, 4, 2)],
    "an ack lost with the dispatcher": [
        accepted() + run(1, 2) + run(2.5, 3, 2),
        event("sabotage", 2, pid=1, thread="dispatcher") + worker(3),
    ],
    "a worker and its successor": [worker(5), worker(6, pid=2)],
    "a result": [SUCCEEDED],
    "a cancel that came too late": [SUCCEEDED, cancel(3, False, "succeeded")],
    "a cancel of a waiting task": [CANCELLED],
    "a cancel whose reply was lost": [outcome("cancelled"), cancel(2, answer=None)],
    "a cancel of a running task": [CANCELLED, task(1, 9, cancelled=True)],
    "a cancel between the claim and the start": [CANCELLED, task(2.1, 2.2)],
    "a partition in order": [in_order(0, 1, 2), in_order(1, 3, 4)],
    "two partitions at once": [in_order(0, 1, 4), in_order(1, 2, 3, partition="q")],
    "a head that lost its lease": [STALE_HEAD, outage(2, 7), in_order(1, 7, 8)],
    "a join": [JOINED, callback(3)],
    "a join that was refused": [event("join", name="j")],
    "a callback delivered twice": [JOINED, callback(3, verdict="retry"), callback(5, 2)],
    "a join with a parked member": [FAILED_JOIN, callback(3, kind="otherwise", last=None)],
    "a member that lost its lease": [STALE_MEMBER, outage(2, 7), callback(7, last=2)],
    "a step replayed": [RESUMED, returned(1.2, 1, value=1), returned(3.1, 2, value=1)],
    "a step stored as its worker died": [RESUMED, returned(3.1, 2, value=1)],
    "the step in progress repeated": [RESUMED, began(3.1, 2), returned(3.2, 2, value=2)],
}

UNSOUND = [
    ("nothing_is_lost", [accepted()]),
    ("nothing_is_lost", [KILLED]),
    ("nothing_is_lost", [accepted(), run(1, 2, verdict="retry")]),
    ("nothing_is_doubled", [run(1, 2)]),
    ("nothing_is_doubled", [accepted(), run(1, 2), run(3, 4, id="2-0")]),
    ("nothing_is_doubled", [accepted(), run(1, 2, verdict="retry"), run(3, 4, pid=9)]),
    ("only_the_guilty_are_parked", [KILLED, parked(1)]),
    ("only_the_guilty_are_parked", [accepted(), parked(terms.MAX_CRASHES)]),
    ("only_the_guilty_are_parked", [POISON, neighbour(0.5, 9)]),
    ("only_the_guilty_are_parked", [POISON, neighbour(0.5, None), event("death", 2, pid=9)]),
    ("only_the_guilty_are_parked", [POISON, run(3, 4, 2, verdict="retry")]),
    ("only_the_guilty_are_parked", [POISON, renewal(2.5, delivery=2)]),
    ("only_the_guilty_are_parked", [CLAIMED_AGAIN, event("death", 5.5, pid=2)]),
    ("only_the_guilty_are_parked", [CLAIMED_AGAIN, event("death", 5.05, pid=2), neighbour(4, 9)]),
    ("only_the_guilty_are_parked", [POISON, neighbour(0.5, None), event("death", 1.95, pid=9)]),
    ("only_the_guilty_are_parked", [CUT_OFF, neighbour(0.5, 9)]),
    ("failures_are_counted", [COUNTED_LATE, stop(1.5, killed=True)]),
    ("no_run_is_cut_short", [accepted(), run(1, None), run(3, 4, 2)]),
    ("one_run_at_a_time", [TAKEOVER]),
    ("one_run_at_a_time", [TAKEOVER, outage(2, 3)]),
    ("one_run_at_a_time", [TAKEOVER, outage(2, 7, scope="c")]),
    ("one_run_at_a_time", [accepted(), run(1, 9), run(5, 6, 2), outage(2, 7)]),
    (
        "lost_leases_are_counted",
        [TAKEOVER, outage(2, 7), event("metrics", 30, replica="a", lost=0)],
    ),
    ("no_repeat_without_a_fault", [accepted(), run(1, 2), run(3, 4, 2)]),
    ("only_the_owner_settles", [accepted(), run(1, 2, kind="chained")]),
    ("only_the_owner_settles", [accepted(), run(1, 2, 2, kind="chained"), receipt(of=1)]),
    ("delays_are_never_early", [accepted(delay=1.1), run(1, 2)]),
    ("max_running_holds", [crowd(terms.MAX_RUNNING + 1, terms.LIMITED)]),
    ("max_running_holds", [crowd(terms.TASK_MAX_RUNNING + 1, terms.TASKS, task=terms.SYNC_TASK)]),
    ("rate_holds", [crowd(4 * terms.RATE, terms.PACED)]),
    ("schedules_tick_once", [event("schedule", 10, since=0, surely_since=1, surely_until=9)]),
    (
        "no_repeat_without_a_fault",
        [accepted(), run(1, 2), stop(1), outage(2, 9, scope=""), run(31, 32, 2)],
    ),
    ("nothing_is_doubled", [accepted(), run(1, 2), run(1, 2, pid=9)[1:]]),
    ("nothing_is_changed", [event("damaged", name="m")]),
    ("one_run_at_a_time", [TAKEOVER, outage(2, 7, scope="")]),
    ("only_the_guilty_are_parked", [RAISED, parked(0)]),
    ("no_run_is_cut_short", [OVERDUE, worker(1.2)]),
    (
        "no_repeat_without_a_fault",
        [accepted(), run(1, 2, verdict="raise", failures=2), run(3, 4, 2)],
    ),
    ("delays_are_never_early", [accepted(), run(1, 2, verdict="postpone"), run(2.1, 3, 2)]),
    ("failures_are_counted", [RAISED, run(3, 4, 2)]),
    ("failures_are_counted", [RAISED, stop(2.4), run(3, 4, 2)]),
    ("failures_are_counted", [RAISED, forking(0.1, 0.2), stop(2.4), run(3, 4, 2)]),
    ("failures_are_counted", [RAISED, forking(1, 2), stop(2.7), run(3, 4, 2)]),
    ("failures_are_counted", [RAISED, run(3, 4, 2, failures=2)]),
    ("failures_are_counted", [accepted(), run(1, 2, verdict="leak"), stop(1), run(5, 6, 2)]),
    ("failures_are_counted", [KILLED, run(3, 4, 2, failures=1)]),
    ("orders_are_carried_out_once", [rejections(1, 4, 7), order(3, 9, 2)]),
    ("orders_are_carried_out_once", [rejections(5, 8), order(1, 4, 1)]),
    ("orders_are_carried_out_once", [rejections(1, 4), order(3, 9, 0)]),
    ("orders_are_carried_out_once", [rejections(1), order(3, 9, 1)]),
    ("no_lease_outlives_its_run", [RAISED, renewal(5)]),
    ("no_lease_outlives_its_run", [KILLED, renewal(5)]),
    ("no_lease_outlives_its_run", [LEAKED, renewal(6, terms.GATED)]),
    ("no_lease_outlives_its_run", [accepted(), renewal(4)]),
    ("no_lease_outlives_its_run", [accepted(), given_back(1.5), renewal(4), given_back(4.5)]),
    ("no_lease_outlives_its_run", [accepted(), given_back(3, pid=2), renewal(4)]),
    ("no_lease_outlives_its_run", [RAISED, outage(2, 7, scope=""), renewal(11)]),
    ("no_lease_outlives_its_run", [KILLED, outage(8, 12, scope=""), renewal(7), renewal(11)]),
    ("timeouts_are_kept", [OVERDUE, worker(5)]),
    ("timeouts_are_kept", [accepted(), run(1, 5, queue=terms.GATED), stop(1, killed=True)]),
    ("subprocesses_end_with_their_worker", [KILLED, pulse(3.1), run(3, 4, 2)]),
    ("a_broken_worker_ends", [SABOTAGED, worker(5)]),
    ("workers_are_bounded", [worker(5, pid) for pid in range(terms.WORKERS_PER_QUEUE + 1)]),
    ("memory_is_bounded", [worker(5, memory=terms.WORKER_MEMORY + 1)]),
    ("results_are_those_of_the_ack", [outcome("succeeded", of=1), task(1, 2)]),
    ("results_are_those_of_the_ack", [outcome("succeeded"), task(1, 2), receipt(of=1)]),
    ("results_are_those_of_the_ack", [outcome("succeeded", of=1), task(3, 4, 2), receipt(of=2)]),
    ("states_are_true", [accepted(terms.TASKS), task(1, 2), receipt(of=1)]),
    ("states_are_true", [outcome("cancelled")]),
    ("states_are_true", [outcome("pending"), parked(0)]),
    ("states_are_true", [SUCCEEDED, cancel(1.5)]),
    ("every_ending_is_reported", [outcome("cancelled")[:-1]]),
    (
        "every_ending_is_reported",
        [CANCELLED, event("reported", name="m", status="failed", result=None)],
    ),
    ("a_cancel_is_final", [CANCELLED, task(3, 4)]),
    ("a_cancel_is_final", [CANCELLED, task(1, 2.1, verdict="retry"), task(2.4, 3, 2)]),
    ("a_cancel_is_final", [CANCELLED, task(1, 3), receipt(of=1)]),
    ("a_cancel_is_final", [outcome("cancelled"), cancel(2, status="processing")]),
    ("a_cancel_reaches_the_handler", [CANCELLED, task(1, 5)]),
    ("a_cancel_reaches_the_handler", [cancel(2, is_async=True), task(1, 5, cancelled=True)]),
    ("a_cancel_is_refused_only_after_the_end", [SUCCEEDED, cancel(1.5, False, "processing")]),
    ("nothing_is_lost", [in_order(0, 1, 2, verdict="raise"), in_order(1, 3, 4)]),
    ("partitions_keep_their_order", [in_order(0, 1, 3), in_order(1, 2, 4)]),
    ("partitions_keep_their_order", [in_order(0, 3, 4), in_order(1, 1, 2)]),
    (
        "partitions_keep_their_order",
        [in_order(0, 1, 2, verdict="raise"), in_order(1, 3, 4), in_order(0, 5, 6, 2, failures=1)],
    ),
    ("partitions_keep_their_order", [STALE_HEAD, in_order(1, 7, 8)]),
    ("partitions_keep_their_order", [STALE_HEAD, outage(2, 3), in_order(1, 7, 8)]),
    ("partitions_keep_their_order", [STALE_HEAD, outage(2, 7), in_order(1, 5.5, 8)]),
    (
        "partitions_keep_their_order",
        [in_order(0, 1, 9, lost=True), outage(2, 7), in_order(1, 7, 8)],
    ),
    (
        "partitions_keep_their_order",
        [in_order(0, 1, 9), in_order(0, 5, 6, 2), outage(2, 7), in_order(1, 7, 8)],
    ),
    ("a_join_calls_back_once", [JOINED]),
    ("a_join_calls_back_once", [JOINED, callback(3), callback(5, id="2-0")]),
    ("a_join_calls_back_once", [JOINED, callback(3, kind="otherwise")]),
    ("a_join_calls_back_once", [FAILED_JOIN, callback(3)]),
    ("a_callback_is_never_early", [join(member(1, 4)), callback(3)]),
    ("a_callback_is_never_early", [join([]), callback(3)]),
    ("a_callback_is_never_early", [STALE_MEMBER, callback(7, last=2)]),
    ("a_callback_gets_the_results", [JOINED, callback(3, last=None)]),
    ("a_callback_gets_the_results", [STALE_MEMBER, outage(2, 7), callback(7, last=1)]),
    ("a_stored_step_never_runs_again", [RESUMED, returned(1.2, 1, value=1), began(3.1, 2)]),
    ("a_stored_step_never_runs_again", [RESUMED, returned(1.2, 1, value=1), began(1.3, 1)]),
    (
        "a_step_is_repeated_only_after_a_fault",
        [run(1, 2, verdict="Draining"), stop(1.5), began(1.1, 1), run(3, 4, 2), began(3.1, 2)],
    ),
    ("a_step_has_one_value", [RESUMED, returned(1.2, 1, value=1), returned(3.1, 2, value=2)]),
    ("a_step_has_one_value", [RESUMED, returned(3.1, 2, value=2)]),
    ("a_step_has_one_value", [RESUMED, began(3.1, 2), returned(5, 1, value=2)]),
    (
        "failures_are_counted",
        [RAISED, event("sabotage", 2.5, pid=1, thread="watchdog"), worker(3.5), run(3, 4, 2)],
    ),
    ("no_run_is_cut_short", [DRAINED, outage(2, 20, scope=""), worker(27)]),
    ("no_run_is_cut_short", [DRAINED, outage(2, 30, scope=""), worker(20)]),
    ("failures_are_counted", [UNCHARGED, event("replica death", 3, replica="a")]),
    ("failures_are_counted", [UNCHARGED, outage(1.5, 9, scope="")]),
    (
        "failures_are_counted",
        [UNCHARGED, outage(1.5, 9, scope=""), event("replica death", 15, replica="a")],
    ),
    ("soft_timeouts_are_kept", [accepted(), run(1, 9, queue=terms.SOFT_ON_MAIN)]),
    ("soft_timeouts_are_kept", [run(1, 1.01, queue=terms.SOFT_ON_MAIN, verdict="raise")]),
    ("force_stops_only_its_own_handler", [CANCELLED, FORCED]),
    ("force_stops_only_its_own_handler", [cancel(2, force=True), task(1, 6)]),
    ("force_stops_only_its_own_handler", [cancel(2, force=True, is_deaf=True), task(1, 9)]),
    ("timeouts_are_kept", [OVERDUE, worker(12), BYSTANDER]),
    ("timeouts_are_kept", [KILLED_LATE]),
    ("timeouts_are_kept", [KILLED_LATE, OVERDUE_TOO]),
    ("no_run_is_cut_short", [FROZEN, worker(4)]),
    ("no_run_is_cut_short", [FROZEN_BESIDE_A_TASK, cancel(3), worker(5)]),
    ("no_run_is_cut_short", [FROZEN_BESIDE_A_TASK, cancel(3, force=True), worker(4)]),
    ("no_run_is_cut_short", [FROZEN, worker(2.5), OVERDUE_TOO]),
    ("nothing_is_left_over", [event("leftover", what="key stray")]),
]


@pytest.mark.parametrize("story", SOUND)
def test_a_sound_history_passes(story):
    assert broken(*SOUND[story]) == set()


@pytest.mark.parametrize(("guarantee", "parts"), UNSOUND)
def test_a_violation_is_found(guarantee, parts):
    assert guarantee in broken(*parts)


def test_every_guarantee_can_fail():
    assert {name for name, _ in UNSOUND} == {each.__name__ for each in checker.GUARANTEES}


def test_a_stall_is_unplanned_unless_its_own_host_was_cut_off():
    stalls = [event("stall", 3, scope=host, since=2)[0] for host in "ab"]
    assert History(stalls + outage(1, 4, scope="a")).unplanned_stalls() == stalls[1:]
    assert History(stalls + outage(1, 4, scope="")).unplanned_stalls() == []
