"""What has lately happened and left no live trace: deaths, and runs that ended as dead letters."""

from collections import Counter
from collections.abc import Mapping, Sequence

from supervisor.reports.lists import trouble_of
from supervisor.reports.states import Fields, is_silent, roughly
from workers.broker.inspect.admin import Admin, QueueStats
from workers.broker.inspect.roster import Roster

# A fault is over once work has succeeded since, and it has stayed away for between these times.
_SHORTEST_CALM, _LONGEST_CALM = 60, 300
# With no success since, a dead letter says how its queue is doing for this long.
_LETTERS_TELL_FOR = 3600
_LETTERS_SAMPLED = 20
_BY_AN_OPERATOR = "an operator parked it"
# As long as recover/deaths.lua keeps one.
_LOST_FOR = 600


def is_ongoing(ages: Sequence[float], successes: Sequence[float]) -> bool:
    """From how long ago a fault came each time, the latest first, and some messages succeeded."""
    if not ages:
        return False
    usual_gap = (ages[-1] - ages[0]) / max(1, len(ages) - 1)
    calm = min(max(_SHORTEST_CALM, 2 * usual_gap), _LONGEST_CALM)
    return ages[0] < calm or not any(age < ages[0] for age in successes)


def crashes(roster: Roster, stats: QueueStats) -> list[Fields]:
    """The workers that have died in living replicas, the latest first, unless that is over."""
    found = [death for death in stats.deaths if death.kind != "vanished"]
    goes_on = is_ongoing([death.age for death in found], _successes(roster, stats, "died"))
    return [death._asdict() for death in found] if goes_on else []


def parking(admin: Admin, roster: Roster, stats: QueueStats) -> Fields | None:
    """The commonest cause among the newest dead letters, unless they have stopped coming."""
    newest = admin.letters_since(stats.at - _LETTERS_TELL_FOR, _LETTERS_SAMPLED)
    letters = [each for each in newest if each.reason != _BY_AN_OPERATOR]
    ages = [max(0, stats.at - each.parked_at) for each in letters]
    successes = _successes(roster, stats, "parked")
    was_one_off = len(ages) == 1 and any(age < ages[0] for age in successes)
    if was_one_off or not is_ongoing(ages, successes):
        return None
    ((cause, found),) = Counter(each.cause for each in letters).most_common(1)
    example = next(each for each in letters if each.cause == cause)
    return {
        "cause": cause,
        "error": "" if cause == example.reason else trouble_of(example),
        "share": round(found / len(letters), 2),
        "age": ages[0],
    }


def _successes(roster: Roster, stats: QueueStats, fault: str) -> list[float]:
    """A worker takes their ages with it when it goes, but Redis knows if any followed the fault."""
    has_any = stats.totals.get("processed", 0) > stats.successes_before[fault]
    return [*roster.settled.get("processed", ()), *[0.0] * has_any]


def lost_replicas(rosters: Mapping[str, Roster], stats: Mapping[str, QueueStats]) -> list[Fields]:
    """Those that have gone without shutting down, the latest first.

    At first their workers are silent. Whoever then takes their leases leaves a note of the death.
    """
    workers = [(key, worker) for key, roster in rosters.items() for worker in roster.workers]
    living = {worker.replica for _, worker in workers if not is_silent(worker)}
    signs = [(each.silent_for, each.replica, key) for key, each in workers if not each.stopping]
    for key, own in stats.items():
        signs += [(e.age, e.replica, key) for e in own.deaths if e.kind == "vanished"]
    lost: dict[str, tuple[float, set[str]]] = {}
    for age, replica, key in sorted(signs):
        if replica not in living and age < _LOST_FOR:
            lost.setdefault(replica, (age, set()))[1].add(key)
    return [
        {
            "replica": replica,
            "age": age,
            "queues": sorted(keys),
            "reason": f"was last heard {roughly(age)} ago, and did not shut down. "
            f"It served {', '.join(sorted(keys))}.",
        }
        for replica, (age, keys) in lost.items()
    ]
