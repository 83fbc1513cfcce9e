"""Which messages may be parked."""

import math
from collections import defaultdict

from tests.chaos import terms
from tests.chaos.history import RECOVERY, START_LAG


def only_the_guilty_are_parked(history):
    """A kill from outside looks like poison only if it hits a run that is alone in its replica."""
    claimed = _last_deliveries_seen(history)
    for name, letter in history.parked.items():
        last = history.runs[name][-1] if history.runs.get(name) else None
        if last and last.parks:
            continue
        was_struck = last and history.may_be_unsettled(last, letter["at"])
        if not (was_struck and letter["crashes"] >= terms.MAX_CRASHES):
            yield f"{name} was parked: {letter['reason']}"
        elif (delivery := claimed[last.queue, last.id]) > last.delivery:
            yield f"{name} was parked for delivery {delivery}, whose handler never began"
        elif letter["crashes"] < terms.CRASHES_IN_COMPANY and (
            other := next(_company_when_struck(history, last, letter["at"]), None)
        ):
            yield f"{name} was parked for a death that {other} could have caused"


def _last_deliveries_seen(history):
    """In Redis, where a claim shows even if no handler wrote of it."""
    deliveries = defaultdict(int)
    for renewal in history.events["renewal"]:
        message = renewal["queue"], renewal["id"]
        deliveries[message] = max(deliveries[message], renewal["delivery"])
    return deliveries


def _company_when_struck(history, run, by):
    """The runs that its replica had in progress when a kill or a long outage hit this one."""
    if history.had_lost_a_thread(run, by):  # which only its own worker's code can cause
        return
    cuts = [each.start for each in history.outages_around(run, by) if each.outlasts_a_lease]
    at = max(run.start, min([*cuts, history.death_of(run) or math.inf]))
    for other in history.all_runs():
        if other is not run and other.replica == run.replica and other.start < at:
            # One that ends just after a kill may be over when the supervisor looks.
            lag = -START_LAG if other.verdict is None else RECOVERY
            if at + lag < (other.end or 0):
                yield other
