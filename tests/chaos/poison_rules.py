"""Which messages may be parked."""

import math
from collections import defaultdict
from dataclasses import replace

from tests.chaos import terms
from tests.chaos.history import RECOVERY, START_LAG


def only_the_guilty_are_parked(history):
    """A kill from outside looks like poison only if it hits a run that is alone in its replica."""
    sightings = defaultdict(list)  # in Redis, where a claim shows even if no handler wrote of it
    for renewal in history.events["renewal"]:
        sightings[renewal["queue"], renewal["id"]].append(renewal)
    for name, letter in history.parked.items():
        last = history.runs[name][-1] if history.runs.get(name) else None
        if last and last.parks:
            continue
        if last and (claim := _claim_after(history, last, sightings[last.queue, last.id])):
            last = claim
            if not _was_about_to_start(history, claim):
                yield f"{name} was parked for delivery {claim.delivery}, whose handler never began"
                continue
        was_struck = last and history.may_be_unsettled(last, letter["at"])
        if not (was_struck and letter["crashes"] >= terms.MAX_CRASHES):
            yield f"{name} was parked: {letter['reason']}"
        elif letter["crashes"] < terms.CRASHES_IN_COMPANY and (
            other := next(_company_when_struck(history, last, letter["at"]), None)
        ):
            yield f"{name} was parked for a death that {other} could have caused"


def _claim_after(history, run, sightings):
    """Its message's last delivery, as a run that starts with the claim, if that is a later one."""
    later = [each for each in sightings if each["delivery"] > run.delivery]
    if not later:
        return None
    first = min(later, key=lambda each: (-each["delivery"], each["at"]))
    delivery, pid, at = first["delivery"], first["pid"], min(first["at"], first["since"])
    replica = (history.worker(pid, at) or {}).get("replica", "")
    return replace(run, delivery=delivery, pid=pid, replica=replica, start=at, end=None)


def _was_about_to_start(history, claim):
    """A worker tells Redis that it begins a suspect's run, and can be killed before it does."""
    death = history.death_of(claim)
    return death is not None and death - claim.start <= START_LAG


def _company_when_struck(history, run, by):
    """The runs that its replica had in progress when a kill or a long outage hit this one."""
    if history.had_lost_a_thread(run, by):  # which only its own worker's code can cause
        return
    cuts = [each.start for each in history.outages_around(run, by) if each.outlasts_a_lease]
    at = max(run.start, min([*cuts, history.death_of(run) or math.inf]))
    for other in history.all_runs():
        if other is not run and other.replica == run.replica and other.start < at:
            # The deaths of one kill are written in turn, but all after its runs had started.
            # One that ends just after a kill may be over when the supervisor looks.
            since = max(run.start, at - START_LAG) if other.verdict is None else at + RECOVERY
            if since <= (other.end or 0):
                yield other
