"""The guarantees of ordered partitions, joins and steps. Each yields its violations."""

from collections import defaultdict
from itertools import pairwise
from operator import attrgetter

from tests.chaos import terms

_start = attrgetter("start")


def overtakings(history):
    """Pairs of a run, and a run from behind it in its partition that did not wait for its end."""
    partitions = defaultdict(list)
    for runs in history.runs.values():
        if runs[0].queue == terms.ORDERED:
            partitions[runs[0].partition].append(runs)
    for messages in partitions.values():
        last, *others = sorted(messages, key=lambda runs: runs[0].place, reverse=True)
        first_behind = min(last, key=_start)
        for runs in others:
            yield from ((run, first_behind) for run in runs if _outlasts(run, first_behind.start))
            first_behind = min(first_behind, *runs, key=_start)


def partitions_keep_their_order(history):
    for ahead, behind in overtakings(history):
        if not _had_lost_its_lease(history, ahead, behind.start):
            yield f"{behind} started before {ahead} had ended, in {ahead.partition}"


def _outlasts(run, moment):
    return moment < (run.end or run.start)


def _had_lost_its_lease(history, run, by):
    """A long outage is not enough: the message must also have ended without this run."""
    was_superseded = run is not history.runs[run.name][-1] or run.name in history.parked
    return was_superseded and run.lost is not False and history.may_have_expired(run, by)


def joins(history):
    """The callbacks' runs, for each join that was accepted or of which anything ran."""
    found = {}
    for event in history.events["join"]:
        join = event["name"]
        runs = [run for kind in terms.CALLBACKS for run in history.runs.get(f"{join}/{kind}", ())]
        if runs or any(m in history.accepted or m in history.runs for m in terms.members_of(join)):
            found[join] = runs
    return found


def a_join_calls_back_once(history):
    """It is `otherwise` only if kills have parked a member."""
    for join, runs in joins(history).items():
        has_failed = any(member in history.parked for member in terms.members_of(join))
        expected = "otherwise" if has_failed else "then"
        messages = sorted({(run.kind, run.id) for run in runs})
        was_parked_unrun = not runs and f"{join}/{expected}" in history.parked
        if [kind for kind, _ in messages] != [expected] and not was_parked_unrun:
            yield f"{join} should have enqueued one {expected}, and enqueued {messages}"


def a_callback_is_never_early(history):
    for join, callbacks in joins(history).items():
        if not (first := min(callbacks, key=_start, default=None)):
            continue
        for member in terms.members_of(join):
            if member not in history.runs and member not in history.parked:
                yield f"{first} started, though {member} never ran"
            for run in history.runs.get(member, ()):
                if _outlasts(run, first.start) and not _had_lost_its_lease(
                    history, run, first.start
                ):
                    yield f"{first} started before {run} had ended"


def a_callback_gets_the_results(history):
    """Each is that of the member's last delivery, which alone could acknowledge it."""
    for event in history.events["results"]:
        join, _, _ = event["name"].partition("/")
        expected = [_result_of(history, member) for member in terms.members_of(join)]
        if (results := event["results"]) != expected:
            wrong = [pair for pair in zip(results, expected, strict=False) if pair[0] != pair[1]]
            yield f"{event['name']} got {len(results)} results; (got, expected): {wrong[:3]}"


def _result_of(history, member):
    if member in history.parked or member not in history.runs:
        return None
    return {"name": member, "delivery": history.runs[member][-1].delivery}


def _by_step(history, kind):
    steps = defaultdict(list)
    for event in sorted(history.events[kind], key=lambda event: event["delivery"]):
        steps[event["name"], event["step"]].append(event)
    return steps


def a_stored_step_never_runs_again(history):
    """A step that has returned is stored, so only the one in progress is left to repeat."""
    began = _by_step(history, "step began")
    for (name, step), (stored, *_) in _by_step(history, "step returned").items():
        for again in began[name, step]:
            if again["delivery"] > stored["delivery"] or (
                again["delivery"] == stored["delivery"] and again["at"] > stored["at"]
            ):
                yield f"step {step} of {name} was stored, and delivery {again['delivery']} ran it"


def a_step_is_repeated_only_after_a_fault(history):
    """A deploy or a brief cut costs not even the step in progress."""
    for (name, step), events in _by_step(history, "step began").items():
        runs = {run.delivery: run for run in history.runs[name]}
        for earlier, later in pairwise(events):
            if not history.may_be_unsettled(run := runs[earlier["delivery"]], later["at"]):
                yield f"step {step} of {run} ran again for no reason"


def a_step_has_one_value(history):
    """The value is the number of the delivery that ran it, which no earlier one may get to see."""
    began = _by_step(history, "step began")
    for (name, step), events in _by_step(history, "step returned").items():
        seen = sorted({(event["delivery"], event["value"]) for event in events})
        first, value = seen[0]
        was_computed = value <= first and any(e["delivery"] == value for e in began[name, step])
        if not was_computed or any(other != value for _, other in seen):
            yield f"step {step} of {name} returned, as (delivery, value): {seen}"
