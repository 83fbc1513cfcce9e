"""Trials with a network's delay between the worker and Redis."""

import time
from contextlib import contextmanager, suppress
from functools import cache, partial
from statistics import median

import redis

from ..fleet import command, open_fleet, start_fleet
from ..peers import CAULI, CELERY, SLOTS
from ..rig import CLIENT_NAME, free_port
from .drains import drain_peer, drain_tasks
from .measure import wait_figures

REALISTIC = {"work": "realistic", "kinds": 20}
REALISTIC_ROUND_TRIP = 0.001
# A second. All can keep up with this, so the wait measures the queue and not a growing backlog.
ARRIVALS = 100


def distant(rig, round_trip):
    """Give the variables that send a worker through a relay, and the round trip as measured."""
    return open_relay(rig, delay_for(rig, round_trip))


@cache
def delay_for(rig, round_trip):
    """The relay and loopback take time of their own. Found once, so that it is equal for all.

    It goes by the quickest ping, so that a busy moment cannot make the way shorter than asked.
    """
    delay = round_trip
    for _ in range(2):
        with open_relay(rig, delay) as (_, figures):
            delay = max(0, delay + round_trip - figures["quickest_ms"] / 1000)
    return delay


@contextmanager
def open_relay(rig, delay):
    pings = 5 if delay > 0.01 else 50
    port = free_port()
    url = f"redis://127.0.0.1:{port}"
    with (
        rig.spawn(command("relay", port, rig.port, delay)),
        redis.Redis.from_url(url, protocol=2, client_name=CLIENT_NAME) as client,
    ):

        def ping_ms():
            with suppress(redis.ConnectionError):
                began = time.monotonic()
                client.ping()
                return (time.monotonic() - began) * 1000

        rig.wait(ping_ms, "the relay to start")
        times = [ping_ms() for _ in range(pings)]
        yield {"REDIS_URL": url}, {"round_trip_ms": median(times), "quickest_ms": min(times)}


def limited(rig, round_trip, rate, most, interval, gate=False):
    """Starts under a `rate` that allows the `most` in any `interval`, with a backlog waiting."""
    seconds = rig.size(4.5, 1.2)
    with (
        distant(rig, round_trip) as (env, figures),
        open_fleet(rig, env=env, consumer={"rate": rate, "concurrency": 8}, gate=gate) as fleet,
    ):
        rig.fill(1000)
        rig.stamps(1)
        time.sleep(seconds)
        starts = [at for _, at in rig.stamps(2)]
        fleet.stop()
    # Starts come in bursts of the `most`, so time from one burst's beginning to another's.
    timed = (len(starts) - 1) // most * most or len(starts) - 1
    return figures | {
        "rate": timed / (starts[timed] - starts[0]),
        "excess": sum(b - a < interval for a, b in zip(starts, starts[most:], strict=False)),
    }


def realistic(rig, drain, start, producer):
    """The throughput with a backlog, and then the wait under a steady load."""
    count = rig.size(500, 30)
    with distant(rig, REALISTIC_ROUND_TRIP) as (env, figures):
        figures |= drain(rig, env=env, **REALISTIC)
        rig.reset()
        with start(env):
            # The producer is beside Redis, so that a slow enqueue cannot thin out the arrivals.
            producer(count, arrivals=ARRIVALS, **REALISTIC)
            figures |= wait_figures(rig, count)
    return figures


def realistic_ours(rig):
    consumer = {"concurrency": SLOTS}
    return realistic(
        rig,
        partial(drain_tasks, count=6000, consumer=consumer),
        lambda env: start_fleet(rig, app="our_tasks", env=env, consumer=consumer, **REALISTIC),
        lambda count, **work: rig.run(command("our_tasks", "arrive", count), **work),
    )


def realistic_peer(rig, peer):
    return realistic(
        rig,
        partial(drain_peer, peer=peer),
        lambda env: rig.spawn(peer.worker("realistic"), peer.env | env, **REALISTIC),
        lambda count, **work: rig.run(peer.producer("arrive", count), peer.env, **work),
    )


gated = partial(limited, rate="100/s", most=100, interval=1, gate=True)
spaced = partial(limited, rate="1/10ms", most=1, interval=0.01)

TRIALS = {
    "realistic.ours": realistic_ours,
    **{f"realistic.{peer.name}": partial(realistic_peer, peer=peer) for peer in (CAULI, CELERY)},
    "limit.gated.5ms": partial(gated, round_trip=0.005),
    "limit.gated.50ms": partial(gated, round_trip=0.05),
    "limit.spaced.5ms": partial(spaced, round_trip=0.005),
    "limit.spaced.50ms": partial(spaced, round_trip=0.05),
}
