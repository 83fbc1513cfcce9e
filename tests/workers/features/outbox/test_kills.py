"""Producers and relays are killed at random, while Redis and the database crash.

For the long run, set OUTBOX_TRANSACTIONS=100000, and pass pytest `--timeout 0 -s`.
"""

import os
import random
import signal
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress

import pytest
import sqlalchemy as sa

from tests.support import wait_until
from tests.support.databases import on
from workers import Queue

TRANSACTIONS = int(os.environ.get("OUTBOX_TRANSACTIONS", 1000))

APP = """
    import random, signal
    import sqlalchemy as sa
    from workers.contrib.sqlalchemy import Outbox

    engine = sa.create_engine({url!r})
    outbox, queue = Outbox(engine), Queue("jobs", tuple[int, int])

    @queue.consumer(ordered=True, concurrency=8, visibility_timeout="3s", poll_interval="1s")
    def handle(order, lease):
        record("ran", order=order, delivery=lease.delivery)

    def produce():
        for number in range(10**6):
            with engine.connect() as connection:
                row = dict(pid=os.getpid(), number=number)
                connection.execute(sa.text("insert into orders values (:pid, :number)"), row)
                partition = str(os.getpid()) if number % 2 else None
                outbox.enqueue(connection, queue.prepare((*row.values(),), partition=partition))
                os.write(ended, b".")
                connection.rollback() if random.random() < 0.1 else connection.commit()

    def start():
        if pid := os.fork():
            return pid
        with contextlib.suppress(Exception):
            produce()
        os._exit(0)

    if __name__ == "__main__":
        engine.connect().close()  # so that each child starts at once
        engine.dispose()
        ended = os.open("ended", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        producers, dice = [start() for _ in range(3)], random.Random(1)
        while not released():
            time.sleep(dice.uniform(0, 0.6))
            os.kill(pid := producers.pop(dice.randrange(3)), signal.SIGKILL)
            record("killed", was_alive=os.waitpid(pid, 0)[1] != 0)
            producers.append(start())
        for pid in producers:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
"""


@on("postgres")
@pytest.mark.slow
def test_each_committed_row_makes_one_message(shop, fleet, start_redis, postgres_server):
    redis = start_redis("--appendonly", "yes", "--appendfsync", "always")
    fleet.settings["redis_url"] = redis.url
    fleet.write_app(APP.format(url=shop.url))
    with shop.engine.begin() as connection:
        connection.exec_driver_sql("create table orders (pid int, number int)")
    replicas = [fleet.start(), fleet.start()]
    for replica in replicas:
        replica.wait_for_log("ready: ")
    (ended := fleet.directory / "ended").touch()
    producers = fleet.launch([sys.executable, "app.py"])

    def kill_a_relay():
        for pid, title in dice.choice(replicas).titles().items():
            if title.endswith("relay"):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def crash_redis():
        redis.kill()
        time.sleep(dice.uniform(0, 1))
        redis.start()

    def crash_the_database():
        postgres_server.crash()
        postgres_server.start()

    dice, faults = random.Random(1), []
    kinds = kill_a_relay, crash_redis, kill_a_relay, crash_the_database
    for goal in range(0, TRANSACTIONS, min(1000, TRANSACTIONS // len(kinds))):
        wait_until(lambda goal=goal: ended.stat().st_size > goal + 100, 120)
        faults.append(kinds[len(faults) % len(kinds)])
        faults[-1]()
    wait_until(lambda: ended.stat().st_size >= TRANSACTIONS, 120)
    fleet.release()
    assert producers.wait() == 0
    shop.engine.dispose()
    wait_until(lambda: not shop.rows() and not Queue("jobs", int, url=redis.url).length(), 120)

    with shop.engine.connect() as connection:
        committed = set(map(tuple, connection.execute(sa.text("select * from orders"))))
    runs = fleet.records("ran")
    by_partition = defaultdict(list)
    for pid, number in dict.fromkeys(tuple(each.order) for each in runs):
        by_partition[pid] += [number] * (number % 2)
    # A crash of Redis may have a message delivered again, but only a second message starts at 1.
    firsts = Counter(tuple(each.order) for each in runs if each.delivery == 1)
    print(
        f"{ended.stat().st_size} transactions, {len(committed)} committed, {len(runs)} runs,",
        f"{len(fleet.records('killed', was_alive=True))} producers killed,",
        dict(Counter(each.__name__ for each in faults)),
    )
    assert len(committed) > 0.8 * TRANSACTIONS
    assert {tuple(each.order) for each in runs} == committed
    assert [order for order, count in firsts.items() if count > 1] == []
    assert [pid for pid, numbers in by_partition.items() if numbers != sorted(numbers)] == []
