"""One worker process empties a backlog: ours, the releases' and each peer's.

All are timed alike. The backlog comes first, then the worker starts, and the handler's stamps give
the rate. Afterwards every message must have run exactly once.
"""

from functools import partial

from .. import trees
from ..apps import probe
from ..apps.workload import RAISES_EVERY
from ..fleet import command, family, pss_mib, start_fleet
from ..peers import PEERS, RUST_CORES
from ..rig import require
from .measure import STAMPS, drain_figures

MIXED = {"work": "sync", "kinds": 20}


def sized(rig, count):
    return rig.size(count, max(count // 1000, 5) * STAMPS)


def measure(rig, process, count, runs=1, results=False):
    figures = drain_figures(rig, count) | {"pss_mib": pss_mib(family(process))}
    rig.require_runs(count, runs)
    if results:  # Every contender keeps each result in a key that expires.
        rig.wait(lambda: rig.expiring_keys() >= count, "every result to be stored")
    return figures


def drain_fleet(rig, count, runs=1, **options):
    """Run a fleet on the backlog that is there."""
    failing = count // RAISES_EVERY if options.get("work") == "realistic" else 0
    with start_fleet(rig, stride=count * runs // STAMPS, **options) as fleet:
        figures = measure(rig, fleet.supervisor, count, runs, options.get("results"))
        fleet.finish(count - failing)
    return figures


def drain_queue(rig, count, tree="ours", enqueue=None, **options):
    """Drain a plain queue. With options for `enqueue`, the tree's own producer fills it."""
    count, env = sized(rig, count), trees.environment(rig, tree)
    if enqueue:
        producer = command("ours", "fill", count)
        rig.load((tree, *enqueue), lambda: rig.run(producer, env, **enqueue))
    else:
        rig.fill(count)
    figures = drain_fleet(rig, count, env=env, **options)
    if options.get("handler") == "follow_up":
        require(rig.redis.xlen(f"{probe.KEY}-next") == count, "some follow-ups are missing")
    return figures


def drain_tasks(rig, count, env=None, consumer=None, **work):
    count = sized(rig, count)
    producer = command("our_tasks", "fill", count)
    rig.load(("tasks", *work.items()), lambda: rig.run(producer, **work))
    return drain_fleet(rig, count, app="our_tasks", env=env, consumer=consumer, **work)


def drain_peer(rig, peer, env=None, **work):
    count = sized(rig, peer.backlog(work["work"]))
    producer = peer.producer("fill", count)
    rig.load((peer.name, *work.items()), lambda: rig.run(producer, peer.env, **work))
    worker, env = peer.worker(work["work"]), peer.env | (env or {})
    with rig.spawn(worker, env, stride=count // STAMPS, **work) as process:
        figures = measure(rig, process, count, results=work.get("results"))
    if not work.get("results"):
        require(rig.expiring_keys() < count / 2, "results were stored, though they were turned off")
    return figures


def drain_bare(rig):
    count = sized(rig, 200_000)
    rig.fill(count)
    with rig.spawn(command("bare", "work"), stride=count // STAMPS) as process:
        figures = measure(rig, process, count)
        rig.wait_until_empty()
    return figures


def against_peers(group, peers, **work):
    return {
        f"drain.{group}.{peer.name}": partial(drain_peer, peer=peer, **work)
        for peer in peers
        if work["work"] in peer.works
    }


def against_release(group, ours, release, **options):
    """Each tree gets a backlog that lasts it about two seconds."""
    return {
        f"{group}.{tree}": partial(drain_queue, count=count, tree=tree, **options)
        for tree, count in {"ours": ours, "latest": ours, "release": release}.items()
    }


def tasks_against_latest(group, count, **work):
    def drain(rig, tree):
        return drain_tasks(rig, count, trees.environment(rig, tree), **work)

    return {f"drain.{group}.{tree}": partial(drain, tree=tree) for tree in ("ours", "latest")}


ASYNC = {"handler": "nothing_async", "consumer": {"concurrency": 100}}
# Under a rate nothing is prefetched, so one slot would measure only the round trip to Redis.
NEVER_BINDS = {"rate": "1000000/s", "concurrency": 8}

TRIALS = {
    **against_release("drain.sync", 300_000, 200_000),
    "drain.sync.bare": drain_bare,
    **against_peers("sync", PEERS, work="sync"),
    **against_release("drain.async", 200_000, 120_000, **ASYNC),
    **against_peers("async", PEERS, work="async"),
    "drain.threads.ours": partial(drain_queue, count=200_000, consumer={"concurrency": 8}),
    **tasks_against_latest("tasks", 150_000, **MIXED),
    **against_peers("tasks", RUST_CORES, **MIXED),
    **tasks_against_latest("results", 80_000, **MIXED, results=True),
    **against_peers("results", RUST_CORES, **MIXED, results=True),
    **against_release("feature.dedup", 60_000, 25_000, enqueue={"dedup": True}),
    **against_release("feature.delayed", 50_000, 20_000, enqueue={"delay": 0.001}),
    **against_release("feature.follow_up", 50_000, 20_000, handler="follow_up"),
    **against_release("feature.retry", 30_000, 12_000, handler="retry_at_once", runs=2),
    **against_release("feature.rate", 40_000, 16_000, consumer=NEVER_BINDS),
}
