"""The deploy that this product exists for."""

import itertools
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.support import wait_until

APP = """
    import sqlalchemy

    @contextlib.contextmanager
    def database():
        engine = sqlalchemy.create_engine("sqlite:///shop.db", connect_args={"timeout": 30})
        pool = engine.pool
        yield pool
        record("close", connections_out=pool.checkedout())
        # A disposed pool would quietly connect again, so make that visible.
        sqlalchemy.event.listen(pool, "checkout", lambda *_: record("closed pool used"))
        engine.dispose()

    def ship(order, pool):
        time.sleep(0.05)
        with contextlib.closing(pool.connect()) as connection:
            connection.cursor().execute("insert into shipped values (?)", (order,))
            connection.commit()
        record("shipped")

    @Queue("jobs", int).consumer(processes=2, concurrency=4, lifespan=database)
    def handle(order, lease):
        record("start", order=order)
        if order % 3:
            return ship(order, lease.resources)
        threading.Thread(target=lambda: ship(order, lease.resources) or lease.ack()).start()
        return Decision.DEFERRED
"""


def test_two_replicas_under_load_are_replaced_one_after_the_other(fleet, queue, tmp_path):
    fleet.write_app(APP)
    numbers, enough = itertools.count(), threading.Event()

    def keep_a_backlog():
        while not enough.wait(0.02):
            if queue.length() < 60:
                queue.enqueue_many(itertools.islice(numbers, 30))

    def start_replica():
        replica = fleet.start()
        fleet.wait_for("shipped", 10, replica=replica.name)
        return replica

    with closing(sqlite3.connect(tmp_path / "shop.db")) as database, ThreadPoolExecutor() as pool:
        database.executescript("pragma journal_mode = wal; create table shipped (id integer)")
        load = pool.submit(keep_a_backlog)
        try:
            new = []
            for old in [start_replica(), start_replica()]:
                old.signal_all(signal.SIGTERM)
                new.append(start_replica())
                assert old.wait() == 0
        finally:
            enough.set()
        load.result()
        wait_until(lambda: queue.length() == 0)
        assert [replica.stop() for replica in new] == [0, 0]
        shipped = [order for (order,) in database.execute("select id from shipped order by id")]

    ordered = list(range(next(numbers)))
    assert shipped == ordered
    assert sorted(start.order for start in fleet.records("start")) == ordered
    assert [close.connections_out for close in fleet.records("close")] == [0] * 8
    assert fleet.records("closed pool used") == []
