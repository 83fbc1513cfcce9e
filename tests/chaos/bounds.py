"""The guarantees that nothing is wedged and nothing grows. Each yields its violations."""

from collections import defaultdict

from tests.chaos import terms

# How long the library may take to notice that something has ended or is overdue, and to act.
REACTION = 2.0


def no_lease_outlives_its_run(history):
    """Redis sees no renewal of a lease that nothing works on, be its run over or never begun."""
    renewals = {
        (e["queue"], e["id"], e["delivery"], e["pid"]): e
        for e in history.events["renewal"]
        # As Redis loads its log, it dates anew any lease that seems to be from the future.
        if not history.was_redis_down(e["at"])
    }
    runs = {run.identity: run for run in history.all_runs() if run.identity in renewals}
    # In Redis, a message that its worker gives back and claims anew looks as if it were renewed.
    given_back = defaultdict(list)
    for e in history.events["given back"]:
        given_back[e["queue"], e["id"], e["delivery"], e["pid"]].append(e["at"])
    for identity, renewal in renewals.items():
        run = runs.get(identity)
        if run and run.end is None:
            continue  # no_run_is_cut_short has it
        earlier = [at for at in given_back[identity] if at < renewal["at"]]
        idle_since = run.end if run else max([renewal["since"], *earlier])
        allowed = REACTION + (terms.MAX_LEASE_AGE if run and run.verdict == "leak" else 0)
        if (idle := history.undisturbed(renewal["pid"], idle_since, renewal["at"])) > allowed:
            yield f"{run or identity} was still renewed after {idle:.1f}s with nothing at work"


def timeouts_are_kept(history):
    """Only the supervisor can end a thread, so its orphans are bound by the drain alone."""
    for run in history.all_runs():
        if run.queue not in terms.WITH_TIMEOUT or run.end is None:
            continue
        if run.queue == terms.TIMED and history.is_orphan(run, run.end):
            continue
        since = run.start + terms.TIMEOUT
        if run.queue == terms.TIMED:
            since = max(since, history.last_needed_at(run))
        if (late := history.undisturbed(run.pid, since, run.end)) > REACTION:
            yield f"{run} went on for {late:.1f}s too long"


def soft_timeouts_are_kept(history):
    """One that came early was meant for an earlier message."""
    for run in history.all_runs():
        if run.queue not in terms.WITH_SOFT_TIMEOUT or run.verdict is None:
            continue
        took = history.undisturbed(run.pid, run.start, run.end)
        was_undisturbed = took == run.end - run.start
        is_early = run.verdict == "raise" and was_undisturbed and took < terms.SOFT_TIMEOUT / 3
        if is_early or took > terms.SOFT_TIMEOUT + REACTION:
            yield f"{run} ended in {run.verdict} after {took:.2f}s"


def subprocesses_end_with_their_worker(history):
    last_pulses = {(e["name"], e["delivery"]): e["at"] for e in history.events["pulse"]}
    for (name, delivery), at in last_pulses.items():
        parent = next(run for run in history.runs[name] if run.delivery == delivery)
        for later in history.runs[name]:
            if (
                later.delivery > delivery
                and later.start < at
                and not history.may_have_expired(parent, later.start)
                and not history.is_orphan(parent, later.start)
            ):
                yield f"the subprocess of {parent} ran beside {later}"


def a_broken_worker_ends(history):
    """Once an error has escaped one of its threads, the worker exits."""
    for event in history.events["sabotage"]:
        if worker := history.worker(event["pid"], event["at"]):
            lived = history.undisturbed(event["pid"], event["at"], worker["seen"])
            if lived > REACTION:
                yield f"worker {event['pid']} lived {lived:.1f}s without its {event['thread']}"


def workers_are_bounded(history):
    changes = defaultdict(list)
    for worker in history.events["worker"]:
        if worker["since"] < worker["seen"]:
            slot = worker["replica"], worker["queue"]
            changes[slot] += (worker["since"], 1), (worker["seen"], -1)
    for (replica, queue), series in changes.items():
        for at, count in excesses(series, terms.WORKERS_PER_QUEUE):
            yield f"{replica} had {count} workers of {queue} at {at:.3f}"


def memory_is_bounded(history):
    for worker in history.events["worker"]:
        if worker["memory"] > terms.WORKER_MEMORY:
            yield f"worker {worker['pid']} of {worker['queue']} took {worker['memory'] >> 20} MiB"


def excesses(changes, limit):
    """The times and values at which the running sum of `changes` is over the limit."""
    total = 0
    for at, change in sorted(changes):
        total += change
        if total > limit:
            yield at, total
