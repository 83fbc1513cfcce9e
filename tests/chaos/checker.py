"""The guarantees, each a function that yields its violations in a history."""

from collections import Counter
from itertools import combinations, pairwise

from tests.chaos import bounds, flow_rules, poison_rules, task_rules, terms
from tests.chaos.history import RECOVERY

# Redis keeps whole milliseconds of the wall clock, and the journal the monotonic one.
CLOCK_ERROR = 0.005
# Enough for a refusal to reach the worker, and its count the metrics endpoint.
REPORTING_LAG = 5.0
# From the line that a handler writes at its end to the library's seeing its raise.
SIGNAL_LAG = 0.1
# A worker with a subprocess waits so long for a signal before it counts a raise.
SIGNAL_WAIT = 0.5


def nothing_is_lost(history):
    """The newest delivery of every message acknowledged it, or it is parked or cancelled."""
    for name in (history.accepted.keys() | history.runs.keys()) - history.cancelled.keys():
        runs = history.runs.get(name)
        if name not in history.parked and not (runs and runs[-1].verdict == "ack"):
            yield f"{name} was neither finished nor parked: {runs[-1] if runs else 'it never ran'}"


def nothing_is_doubled(history):
    """One enqueue, one dedup key or one follow-up makes one message, under the id it was given."""
    for stray in history.events["end"]:
        yield f"process {stray['pid']} ended a run of {stray['id']} that it had not begun"
    for name, runs in history.runs.items():
        ids = {run.id for run in runs}
        if name in history.accepted:
            ids |= {history.accepted[name].id} - {None}
        elif not (name in history.unsure or runs[0].is_made_by_the_fleet):
            yield f"{name} ran though its enqueue was refused"
        if len(ids) > 1:
            yield f"{name} became several messages: {sorted(ids)}"
        elif len({run.delivery for run in runs}) < len(runs):
            yield f"two runs of {name} had the same delivery number"


def nothing_is_changed(history):
    for event in history.events["damaged"]:
        yield f"{event['name']} arrived with another payload"


def no_run_is_cut_short(history):
    for run in history.all_runs():
        if run.end is None:
            yield f"{run} never ended, and no fault killed its worker"


def overlaps(history):
    """Pairs of a stale run and a later delivery that ran at the same time."""
    for runs in history.runs.values():
        for stale, newer in combinations(runs, 2):
            if stale.id == newer.id and stale.end is not None and newer.start < stale.end:
                yield stale, newer


def one_run_at_a_time(history):
    for stale, newer in overlaps(history):
        if not history.may_have_expired(stale, newer.start):
            yield f"{stale} overlapped {newer}, and no outage had outlasted its lease"
        elif stale.lost is False:
            yield f"{stale} overlapped {newer}, and lease.lost was false at its end"


def lost_leases_are_counted(history):
    readings = {event["replica"]: event for event in history.events["metrics"]}
    expected = Counter()
    for stale in {id(stale): stale for stale, _ in overlaps(history)}.values():
        outages = history.outages_around(stale, stale.end)
        known_by = max([stale.end, *(outage.end for outage in outages)]) + REPORTING_LAG
        reading, death = readings.get(stale.replica), history.death_of(stale)
        if reading and known_by < min(reading["at"], death or reading["at"]):
            expected[stale.replica] += 1
    for replica, least in expected.items():
        if (counted := readings[replica]["lost"]) < least:
            yield f"replica {replica} lost at least {least} leases and counted {counted:g}"


def successions(history):
    """Pairs of a run and the next run of the same message."""
    for runs in history.runs.values():
        yield from (pair for pair in pairwise(runs) if pair[0].id == pair[1].id)


def repeats(history):
    """Those whose first run finished or was cut short, unless an operator sent it back."""
    for earlier, later in successions(history):
        is_last = earlier.verdict in ("ack", None) or earlier.parks
        if is_last and not (earlier.queue == terms.REVIVED or was_released(history, earlier)):
            yield earlier, later


def was_released(history, run):
    """A raise in a worker that is stopping is no failure. The stop may come just after the end."""
    was_cancelled = run.verdict == "timeout" and run.queue in terms.WITH_ASYNC_TIMEOUT
    raised = was_cancelled or run.verdict in ("raise", "postpone")
    if not raised:
        return False
    seen_by = run.end + SIGNAL_LAG
    by = seen_by + SIGNAL_WAIT * history.may_have_had_a_subprocess(run, seen_by)
    return history.was_stopping(run, by) or history.had_lost_a_thread(run, by)


def no_repeat_without_a_fault(history):
    """Only a kill or a long outage may cost a settlement: never a deploy, nor a brief cut."""
    for earlier, later in repeats(history):
        if not history.may_be_unsettled(earlier, later.start):
            yield f"{earlier} ran again as delivery {later.delivery} for no reason"


def failures_are_counted(history):
    """Each failure counts once, whatever its kind, and nothing else counts."""
    for earlier, later in successions(history):
        charged = later.failures - earlier.failures
        late = history.timeouts_of_lost_leases(earlier, later.start)
        if 0 <= charged - earlier.failed <= late:
            continue
        is_excused = was_released(history, earlier) or history.may_be_unsettled(
            earlier, later.start
        )
        if earlier.verdict == "timeout" and earlier.queue == terms.TIMED:
            is_excused |= history.is_orphan(earlier, later.start)
            is_excused |= history.died_before_reporting(earlier)
        # A killed or frozen run may also have been past its timeout.
        if not (is_excused and 0 <= charged <= (earlier.queue in terms.WITH_TIMEOUT) + late):
            yield f"{earlier} ended in {earlier.verdict}, and was charged {charged} failures"


def orders_are_carried_out_once(history):
    """`dead retry --all` sends a letter back at most once, and truly reports how many it sent."""
    orders = sorted(history.events["order"], key=lambda order: order["at"])
    used, surely, possibly = set(), 0, 0
    for earlier, later in successions(history):
        if earlier.queue != terms.REVIVED:
            continue
        possibly += 1
        if history.may_be_unsettled(earlier, later.start):
            continue
        surely += 1
        for number, order in enumerate(orders):
            use = earlier.name, number
            if use not in used and earlier.end <= order["at"] and order["since"] <= later.start:
                used.add(use)
                break
        else:
            yield f"{earlier} was sent back on no order"
    if not surely <= (reported := sum(order["retried"] for order in orders)) <= possibly:
        yield f"the orders reported {reported} letters, and {surely} to {possibly} ran again"


def only_the_owner_settles(history):
    for name, runs in history.runs.items():
        if runs[0].kind in terms.WITH_RECEIPT or runs[0].queue == terms.TASKS:
            found, is_acked = (
                history.acks_of(name),
                not (name in history.parked or name in history.cancelled),
            )
            expected = {runs[-1].delivery} if is_acked else set()
            if found != expected and f"receipt {name}" not in history.parked:
                yield f"{runs[-1]} was the last, but follow-ups came from {sorted(found)}"


def delays_are_never_early(history):
    for name, message in history.accepted.items():
        for run in history.runs.get(name, ()):
            yield from _if_early(history, run, message.sent, message.delay)
    for earlier, later in successions(history):
        asked = earlier.verdict in ("retry", "postpone") and not earlier.parks
        if asked and not history.may_be_unsettled(earlier, later.start):
            yield from _if_early(history, later, earlier.end, terms.RETRY_DELAY)


def _if_early(history, run, since, delay):
    early = since + delay - run.start
    if early > CLOCK_ERROR and not history.clock_jumped(since, run.start):
        yield f"{run} started {early:.3f}s early"


def max_running_holds(history):
    """That of a queue, and that of a task."""
    limits = {
        (terms.LIMITED, None): terms.MAX_RUNNING,
        (terms.TASKS, terms.SYNC_TASK): terms.TASK_MAX_RUNNING,
    }
    for scope, most in limits.items():
        changes = (
            change
            for run in history.all_runs()
            if (run.queue, run.task) == scope
            and run.end
            and not history.may_have_expired(run, run.end)
            for change in ((run.start, 1), (run.end, -1))
        )
        for at, running in bounds.excesses(changes, most):
            yield f"{running} of {scope} ran at once at {at:.3f}"


def rate_holds(history):
    """Redis limits the claims, and a start lags its claim: by long only in an outage."""
    starts = sorted(
        run.start
        for run in history.all_runs()
        if run.queue == terms.PACED and not history.outages_around(run, run.start)
    )
    seconds = 3
    for first, last in zip(starts, starts[seconds * terms.RATE :], strict=False):
        if last - first < seconds - RECOVERY and not history.clock_jumped(first, last):
            yield f"{seconds * terms.RATE + 1} started within {last - first:.2f}s at {first:.3f}"


def schedules_tick_once(history):
    ticks = sum(runs[0].kind == "tick" for runs in history.runs.values())
    for event in history.events["schedule"]:
        most = (event["at"] - event["since"]) // terms.TICK + 1 + len(history.events["clock"])
        least = (event["surely_until"] - event["surely_since"]) // terms.TICK // 2
        if not least <= ticks <= most:
            yield f"{ticks} ticks were enqueued, not {least:g} to {most:g}"


def nothing_is_left_over(history):
    for event in history.events["leftover"]:
        yield event["what"]


GUARANTEES = (
    nothing_is_lost,
    nothing_is_doubled,
    nothing_is_changed,
    poison_rules.only_the_guilty_are_parked,
    no_run_is_cut_short,
    one_run_at_a_time,
    lost_leases_are_counted,
    no_repeat_without_a_fault,
    failures_are_counted,
    orders_are_carried_out_once,
    only_the_owner_settles,
    delays_are_never_early,
    max_running_holds,
    rate_holds,
    schedules_tick_once,
    bounds.no_lease_outlives_its_run,
    bounds.timeouts_are_kept,
    bounds.soft_timeouts_are_kept,
    bounds.subprocesses_end_with_their_worker,
    bounds.a_broken_worker_ends,
    bounds.workers_are_bounded,
    bounds.memory_is_bounded,
    task_rules.results_are_those_of_the_ack,
    task_rules.states_are_true,
    task_rules.every_ending_is_reported,
    task_rules.a_cancel_is_final,
    task_rules.a_cancel_reaches_the_handler,
    task_rules.force_stops_only_its_own_handler,
    task_rules.a_cancel_is_refused_only_after_the_end,
    flow_rules.partitions_keep_their_order,
    flow_rules.a_join_calls_back_once,
    flow_rules.a_callback_is_never_early,
    flow_rules.a_callback_gets_the_results,
    flow_rules.a_stored_step_never_runs_again,
    flow_rules.a_step_is_repeated_only_after_a_fault,
    flow_rules.a_step_has_one_value,
    nothing_is_left_over,
)


def violations(history):
    """Those of each guarantee, by its name."""
    return {guarantee.__name__: list(guarantee(history)) for guarantee in GUARANTEES}
