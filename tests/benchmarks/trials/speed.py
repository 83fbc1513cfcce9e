"""Busy handlers, pick-up times and producers: ours, the peers' and raw Redis calls."""

from functools import partial

from ..apps import probe
from ..fleet import command, open_fleet, start_fleet
from ..peers import ARDIQ, CAULI, PEERS, STREAQ, TASKIQ
from ..rig import require
from .measure import STAMPS, drain_figures, wait_figures

SLEEP = 0.010
SLEEPERS = 50


def drain_busy(rig, handler, count, seconds=None, **consumer):
    count = rig.size(count, max(count // 10, STAMPS))
    options = {"stride": count // STAMPS, "seconds": seconds}
    with open_fleet(rig, handler=handler, consumer=consumer, **options) as fleet:
        rig.fill(count)
        figures = drain_figures(rig, count, consumer.get("processes", 1))
        fleet.finish(count)
    return figures


def drain_from_backlog(rig, waiting):
    """Time the same number of messages off the front of a backlog of any depth."""
    count, waiting = rig.size((100_000, waiting), (20_000, waiting // 5))
    rig.fill(waiting)
    with start_fleet(rig, stride=count // STAMPS) as fleet:
        figures = drain_figures(rig, count) | {"rss_mib": fleet.worker_rss_mib()}
        fleet.stop()
        fleet.require_processed(waiting - rig.redis.xlen(probe.KEY))
    return figures


def pick_up(rig, producer, **options):
    count = rig.size(260, 30)
    rig.run(producer("trickle", count), **options)
    return wait_figures(rig, count)


def pick_up_ours(rig):
    with open_fleet(rig) as fleet:
        figures = pick_up(rig, partial(command, "ours"))
        fleet.finish(len(rig.stamps(1)))
    return figures


def pick_up_bare(rig):
    with rig.spawn(command("bare", "work")):
        return pick_up(rig, partial(command, "bare"))


def pick_up_peer(rig, peer):
    work = next(iter(peer.works))
    with rig.spawn(peer.worker(work), peer.env, work=work):
        return pick_up(rig, peer.producer, env=peer.env, work=work)


def await_enqueues(rig, producer, senders, env=None):
    rig.run(producer("await", senders), env, work="async", seconds=rig.size(1, 0.1))
    (warm_up, began), (sent, ended) = rig.stamps(2)
    require(rig.entries() == sent, "Redis lacks some of the messages")
    return {"rate": (sent - warm_up) / (ended - began)}


def produce(rig, way, batched):
    count = 50_000 if batched else 6000
    count = rig.size(count, count // 10)
    cpu_before = rig.redis_cpu_seconds()
    rig.run(command("producers", way, count), batched=batched)
    cpu = rig.redis_cpu_seconds() - cpu_before
    (_, began), (timed, ended) = rig.stamps(2)
    require(rig.redis.xlen(probe.KEY) == count, "the stream lacks some of the messages")
    return {"rate": timed / (ended - began), "redis_us": cpu / count * 1e6}


sleep = partial(drain_busy, count=6000, seconds=SLEEP, concurrency=SLEEPERS)
compute = partial(drain_busy, handler="compute", seconds=0.005)

AWAITERS = {
    "ours": partial(await_enqueues, producer=partial(command, "ours")),
    **{
        peer.name: partial(await_enqueues, producer=peer.producer, env=peer.env)
        for peer in (CAULI, ARDIQ, TASKIQ, STREAQ)
    },
}
TRIALS = {
    **{
        f"aenqueue.{group}.{name}": partial(trial, senders=senders)
        for group, senders in {"single": 1, "many": 200}.items()
        for name, trial in AWAITERS.items()
    },
    "sleep.sync": partial(sleep, handler="sleep"),
    "sleep.async": partial(sleep, handler="sleep_async"),
    "cpu.one": partial(compute, count=300, processes=1),
    "cpu.two": partial(compute, count=600, processes=2),
    "cost.singly": partial(drain_busy, handler="sleep", count=1000, seconds=0.025, processes=8),
    "cost.limited": partial(sleep, handler="sleep", count=4000, max_running=SLEEPERS),
    "pickup.bare": pick_up_bare,
    "pickup.ours": pick_up_ours,
    **{f"pickup.{peer.name}": partial(pick_up_peer, peer=peer) for peer in PEERS},
    "enqueue.raw": partial(produce, way="xadd", batched=False),
    "enqueue.ours": partial(produce, way="enqueue", batched=False),
    "enqueue_many.raw": partial(produce, way="xadd", batched=True),
    "enqueue_many.ours": partial(produce, way="enqueue", batched=True),
    "backlog.shallow": partial(drain_from_backlog, waiting=100_000),
    "backlog.deep": partial(drain_from_backlog, waiting=1_000_000),
}
