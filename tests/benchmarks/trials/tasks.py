"""What many tasks cost, and how soon a result reaches whoever waits for it."""

from ..fleet import command, family, open_fleet, pss_mib
from .measure import lateness_ms, percentile

MANY = 105


def tasks(rig):
    count = rig.size(4, 1) * MANY

    def fleet_mib(kinds):
        rig.reset()
        with open_fleet(rig, app="tasks", kinds=kinds) as fleet:
            rig.run(command("tasks", "fill", count), kinds=kinds)
            total = pss_mib(family(fleet.supervisor))
            fleet.finish(count)
        return total

    one, many = fleet_mib(1), fleet_mib(MANY)
    waits = lateness_ms(rig.stamps(count))
    return {
        "further_mib": many - one,
        "p50_ms": percentile(waits, 0.5),
        "p99_ms": percentile(waits, 0.99),
    }


TRIALS = {"tasks": tasks}
