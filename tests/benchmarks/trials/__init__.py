"""Every trial, by name. A trial takes the rig and gives figures, by name."""

from fnmatch import fnmatch

from . import (
    baseline,
    celery_apps,
    drains,
    figures,
    footprint,
    network,
    outbox,
    partitions,
    pools,
    schedules,
    speed,
    steady,
    task_limits,
    tasks,
    timing,
)

_MODULES = (
    *(drains, network, baseline, speed, timing, footprint),
    *(tasks, partitions, pools, schedules, steady, task_limits, celery_apps, outbox, figures),
)
TRIALS = {name: trial for module in _MODULES for name, trial in module.TRIALS.items()}

# The time goes to close races, and to trials that one busy neighbour can spoil. The rest run once:
# they are counts, or bound by a clock, or far from their targets.
ROUNDS = {
    15: [
        "drain.*sync.ours",
        "drain.tasks.ours",
        "drain.results.ours",
        "drain.*.cauli",
        "feature.follow_up",
        "figures",
        "aenqueue.single.ours",
        "aenqueue.single.cauli",
    ],
    5: [
        "drain.*.latest",
        "feature.*.ours",
        "feature.*.latest",
        "feature.retry",
        "aenqueue.single.taskiq",
        "partitions.few",
        "partitions.many",
        "pool.drain",
    ],
    3: [
        "drain.*sync.mayu",
        "drain.sync.release",
        "drain.sync.bare",
        "feature",
        "repeats",
        "import",
        "aenqueue.*.ours",
        "aenqueue.*.cauli",
        "aenqueue.*.ardiq",
        "realistic.ours",
        "realistic.cauli",
        "enqueue",
        "enqueue_many",
        "backlog",
        "idle.30",
    ],
}


def matches(trial, pattern):
    """A pattern may have wildcards, and may name a group: what comes before a dot."""
    return fnmatch(trial, pattern) or fnmatch(trial, f"{pattern}.*")


def rounds_of(trial):
    fitting = (n for n, patterns in ROUNDS.items() if any(matches(trial, p) for p in patterns))
    return max(fitting, default=1)
