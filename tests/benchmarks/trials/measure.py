"""From stamps to figures."""

import math

from ..rig import require

STAMPS = 100  # In one drain, however many messages it has.
WARM_UP = 0.2  # The share of a trial that is not counted.
TAIL = 0.1  # Nor is the end of a drain, when a worker runs what it holds and has nothing to claim.


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


def drain_figures(rig, count, processes=1):
    """The rate, and Redis's cost, over `count` messages. All must be enqueued by now."""
    stride = count // STAMPS
    before = len(rig.stamps(int(WARM_UP * STAMPS), pause=0.01))
    cpu_before = rig.redis_cpu_seconds()
    # Each process counts for itself, so each further one may leave a stride unfinished.
    times = [at for _, at in rig.stamps(STAMPS - processes + 1)]
    cpu = rig.redis_cpu_seconds() - cpu_before
    timed = times[int(WARM_UP * STAMPS) : int((1 - TAIL) * STAMPS)]
    require(before < len(times), "the backlog was gone before it could be timed")
    return {
        "rate": (len(timed) - 1) * stride / (timed[-1] - timed[0]),
        "redis_us": cpu / ((len(times) - before) * stride) * 1e6,
    }


def wait_figures(rig, count):
    """From each enqueue to the start of its handler."""
    waits = lateness_ms(rig.stamps(count))[int(WARM_UP * count) :]
    rig.require_runs(count)
    return {"p50_ms": percentile(waits, 0.5), "p99_ms": percentile(waits, 0.99)}


def lateness_ms(stamps):
    """How long after its due time each message started."""
    return [(at - due) * 1000 for due, at in stamps]
