"""Every trial, by name. A trial takes the rig and gives figures, by name."""

from . import footprint, partitions, speed, tasks, timing

EACH_ROUND = speed.TRIALS | timing.TRIALS | partitions.DRAINS
# These time only about a second, which one busy neighbour can spoil.
THRICE_A_ROUND = {"drain.bare", "drain.sync", "drain.async", "backlog.shallow", "backlog.deep"}
# Slow, and mostly counts that do not vary.
ONCE = footprint.TRIALS | partitions.OVERTAKINGS | tasks.TRIALS
