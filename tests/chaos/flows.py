"""Ordered partitions, joins and stepped tasks: their shares of the load, and their messages."""

import itertools

from tests.chaos import terms

MOST_PARTITIONS, LEAST_PER_PARTITION = 1000, 50
MOST_STEPPED = 500
# Neighbours in a partition are sent together, so that only `ordered` keeps them apart.
BURST = 5
# Of each 100 ordered messages or members, 5 raise at first and 10 take a moment.
KINDS = {"flaky": 5, "brief": 10, "fast": 85}
OVERDUE_EVERY = 500


def sizes(messages):
    """How many of the messages each part of the load gets."""
    shares = {
        "ordered": messages // 5,
        "joins": messages // 10 // terms.MEMBERS * terms.MEMBERS,
        "steps": min(MOST_STEPPED, messages // 250),
    }
    return {"mixed": messages - sum(shares.values()), **shares}


def ordered(dice, size):
    partitions = min(MOST_PARTITIONS, size // LEAST_PER_PARTITION) or 1
    for place in itertools.count():
        if place % BURST == 0:
            partition = f"tenant-{dice.randrange(partitions)}"
        is_overdue = place % OVERDUE_EVERY == 100
        work = {"kind": "overdue", "seconds": terms.LONGEST_RUN} if is_overdue else _work(dice)
        yield (
            terms.ORDERED,
            {"name": f"ordered-{place}", "partition": partition, "place": place, **work},
        )


def joins(dice, _size):
    for number in itertools.count():
        names = terms.members_of(join := f"join-{number}")
        yield (
            join,
            [
                (terms.WORKFLOWS, {"name": name, "task": terms.MEMBER, **_work(dice)})
                for name in names
            ],
        )


def steps(dice, _size):
    """Every third raises partway, so that steps are replayed even where no fault falls."""
    for number in itertools.count():
        message = {
            "name": f"stepped-{number}",
            "kind": "stepped",
            "task": terms.STEPPED,
            "pause": dice.uniform(0.02, 0.2),
            "raises_at": None if number % 3 else dice.randrange(1, terms.STEPS),
        }
        yield terms.WORKFLOWS, message


def _work(dice):
    (kind,) = dice.choices(list(KINDS), KINDS.values())
    return {"kind": kind, "seconds": dice.uniform(0.001, 0.03) if kind == "brief" else 0}


SOURCES = {"ordered": ordered, "joins": joins, "steps": steps}
PARTS = ("mixed", *SOURCES)
