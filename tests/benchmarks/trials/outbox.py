"""The outbox, on a PostgreSQL that writes each commit to its disk."""

import time
from contextlib import contextmanager

from tests.support.databases import Postgres

from ..fleet import MIB, command, open_fleet, start_fleet
from ..rig import require
from .measure import wait_figures

IDLE_SECONDS = 20


@contextmanager
def database(rig, rows=0):
    with Postgres(durable=True) as server:
        url = server.new_database()
        rig.run(command("outbox", "leave", rows), database=url)
        yield server, url


def pickup(rig):
    count = rig.size(250, 20)
    with database(rig) as (_, url), open_fleet(rig, app="outbox", database=url):
        rig.run(command("outbox", "trickle", count), database=url)
        return wait_figures(rig, count)


def backlog(rig):
    count, samples = rig.size(1_000_000, 10_000), []
    with database(rig, count) as (_, url), start_fleet(rig, app="outbox", database=url) as fleet:
        for tenth in range(1, 11):
            rig.wait(lambda n=tenth: rig.redis.xlen("unread") >= n * count // 10, "the relay")
            (relay,) = fleet.relays()
            samples.append((time.monotonic(), rig.redis.xlen("unread"), relay.memory_info().rss))
    (began, before, memory), (ended, after, _) = samples[0], samples[-1]
    require(after == count, f"{count} rows made {after} messages")
    most = max(rss for *_, rss in samples)
    return {"rate": (after - before) / (ended - began), "further_mib": (most - memory) / MIB}


def idle(rig):
    seconds = rig.size(IDLE_SECONDS, 5)
    with database(rig) as (server, url):
        server.sql("alter role shop set log_statement = 'all'")
        with open_fleet(rig, app="outbox", database=url):
            before = len((server.folder / "log").read_text())
            time.sleep(seconds)
            statements = (server.folder / "log").read_text()[before:].count("LOG:")
    require(statements, "the relay asked nothing")
    return {"calls": statements / seconds}


TRIALS = {f"outbox.{trial.__name__}": trial for trial in (pickup, backlog, idle)}
