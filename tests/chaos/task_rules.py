"""The guarantees of tasks' results and of cancelling. Each yields its violations."""

from collections import defaultdict

from tests.chaos import terms
from tests.chaos.bounds import REACTION

# A message that a worker had claimed before a cancel starts within this time, or not at all.
CLAIM_TO_START = 0.5


def results_are_those_of_the_ack(history):
    """Every task sends a follow-up, which shows which delivery's ack Redis accepted, if any."""
    for name, outcome in history.outcomes.items():
        acks = [{"name": name, "delivery": each} for each in sorted(history.acks_of(name))]
        results = [outcome["result"]] if outcome["result"] else []
        if results != acks and f"receipt {name}" not in history.parked:
            yield f"{name} has the results {results}, but its acks were {acks}"


def states_are_true(history):
    for name, message in history.accepted.items():
        if message.queue != terms.TASKS:
            continue
        outcome = history.outcomes.get(name, {"status": "unread", "result": None})
        if name in history.cancelled:
            expected = "cancelled"
        else:
            expected = "failed" if name in history.parked else "succeeded"
        if outcome["status"] != expected or bool(outcome["result"]) != (expected == "succeeded"):
            yield f"{name} is {outcome['status']} with {outcome['result']}, and not {expected}"


def every_ending_is_reported(history):
    """At least once, and only as it truly is."""
    reports = defaultdict(list)
    for event in history.events["reported"]:
        reports[event["name"]].append((event["status"], event["result"]))
    for name, outcome in history.outcomes.items():
        truth = outcome["status"], outcome["result"]
        if not reports[name] or any(each != truth for each in reports[name]):
            yield f"{name} is {truth}, and on_end heard {reports[name]}"


def a_cancel_is_final(history):
    """Only a lease that was held at the time may still start, and nothing comes of it."""
    for name, cancel in history.cancelled.items():
        if cancel["status"] != "cancelled":
            yield f"{name} was {cancel['status']} just after its cancel"
        if history.acks_of(name) or name in history.parked:
            yield f"{name} was cancelled, and has a follow-up or was parked"
        runs = history.runs.get(name, ())
        for before, run in zip([None, *runs], runs, strict=False):
            if run.start <= cancel["at"]:
                continue
            is_late = history.undisturbed(run.pid, cancel["at"], run.start) > CLAIM_TO_START
            follows_the_holder = (
                before
                and before.end
                and before.end > cancel["at"]
                and not history.may_have_expired(before, cancel["at"])
            )
            if is_late or follows_the_holder:
                yield f"{run} started {run.start - cancel['at']:.3f}s after its cancel"


def a_cancel_reaches_the_handler(history):
    for name, cancel in history.cancelled.items():
        for run in history.runs.get(name, ()):
            if not run.verdict or history.may_have_expired(run, run.end):
                continue
            went_on = history.undisturbed(run.pid, max(run.start, cancel["at"]), run.end)
            if went_on > REACTION and (cancel["is_async"] or not run.cancelled):
                yield f"{run} went on for {went_on:.1f}s as if it had not been cancelled"


def force_stops_only_its_own_handler(history):
    """One that is in a long call cannot be reached, and ends with its worker."""
    for event in history.events["forced"]:
        if not history.cancelled.get(event["name"], {}).get("force"):
            yield f"{event['name']} was stopped, and nobody had forced it"
    for name, cancel in history.cancelled.items():
        for run in history.runs.get(name, ()) if cancel.get("force") else ():
            if not run.verdict or history.may_have_expired(run, run.end):
                continue
            since = max(run.start, cancel["at"])
            if cancel["is_deaf"] and history.is_orphan(run, run.end):
                continue
            if cancel["is_deaf"]:
                since = max(since + terms.TIME_TO_STOP + 1, history.last_needed_at(run))
            if (late := history.undisturbed(run.pid, since, run.end)) > REACTION:
                yield f"{run} went on for {late:.1f}s too long after it was forced"


def a_cancel_is_refused_only_after_the_end(history):
    for cancel in history.events["cancel"]:
        if cancel["answer"] is False and cancel["status"] not in ("succeeded", "failed"):
            yield f"{cancel['name']} could not be cancelled, and was then {cancel['status']}"
