"""Django's ORM on a real PostgreSQL."""

import sys

import pytest

from workers import Queue

SET_UP = """
    import django
    from asgiref.sync import sync_to_async
    from django.conf import settings
    from django.db import connection

    database = dict(HOST="127.0.0.1", PORT=os.environ["PGPORT"], NAME="postgres", USER="shop")
    database |= dict(ENGINE="django.db.backends.postgresql")
    settings.configure(DATABASES={"default": database | dict(CONN_MAX_AGE=None)})
    django.setup()

    def query():
        with connection.cursor() as cursor:
            return cursor.execute("select pg_backend_pid()").fetchone()[0]
"""
HANDLERS = """
    def ship(number):
        record("done", number=number, backend=query())

    async def aship(number):
        record("done", number=number, backend=await sync_to_async(query)())
"""


@pytest.fixture
def postgres(needs, postgres_server, monkeypatch):
    needs("django")
    needs("psycopg")
    monkeypatch.setenv("PGPORT", str(postgres_server.port))
    return postgres_server


def test_handlers_and_gates_recover_after_a_restart(fleet, postgres):
    fleet.write_app(f"""{SET_UP}{HANDLERS}
    Queue("sync", int).consumer(backoff="10ms")(ship)
    Queue("async", int).consumer(backoff="10ms")(aship)
    Queue("gated", int).consumer(backoff="10ms", ready=query)(ship)
    Queue("async-gated", int).consumer(ready=sync_to_async(query))(aship)
    """)
    queues = [Queue(key, int) for key in ("sync", "async", "gated", "async-gated")]
    fleet.start(poll_interval="50ms")

    for number in (1, 2):
        for queue in queues:
            queue.enqueue(number)
        fleet.wait_for("done", len(queues), number=number)
        if number == 1:
            postgres.restart()


@pytest.mark.parametrize(("age", "backends", "left"), [("0", 3, 0), ("None", 1, 1)])
def test_a_connection_lasts_for_conn_max_age(fleet, postgres, wait_until, age, backends, left):
    fleet.write_app(f"""{SET_UP.replace("AGE=None", f"AGE={age}")}{HANDLERS}
    from django.core.cache import caches

    query()

    @Queue("jobs", int).consumer()
    def handle(number):
        caches["default"].uses = getattr(caches["default"], "uses", 0) + 1
        record("cache", uses=caches["default"].uses)
        ship(number)
    """)
    Queue("jobs", int).enqueue_many(range(3))
    fleet.start()

    assert len({each.backend for each in fleet.wait_for("done", 3)}) == backends
    assert [each.uses for each in fleet.records("cache")] == [1, 2, 3]
    wait_until(lambda: postgres.clients() == left)


def test_drain_leaves_no_connection_open(fleet, postgres, wait_until):
    fleet.write_app(f"""{SET_UP}
    import gc
    from workers.testing import drain

    gc.disable()  # which would close them by chance
    together = threading.Barrier(3)

    def meet():
        query()
        together.wait(20)

    @contextlib.asynccontextmanager
    async def lifespan():
        yield await sync_to_async(query)()

    async def ameet(number):
        await sync_to_async(meet)()

    for key, handler in ("sync", lambda number: meet()), ("async", ameet):
        queue = Queue(key, int)
        queue.consumer(concurrency=3, lifespan=lifespan)(handler)
        queue.enqueue_many(range(3))
        drain(queue, timeout=30)
    record("drained")
    hold()
    """)
    fleet.launch([sys.executable, "app.py"])

    fleet.wait_for("drained")

    wait_until(lambda: postgres.clients() == 0)


def test_a_worker_closes_when_drain_is_called_on_asgirefs_own_thread(fleet, postgres):
    fleet.write_app(f"""{SET_UP}{HANDLERS}
    from workers.testing import drain

    jobs = Queue("jobs", int)
    jobs.consumer()(aship)
    jobs.enqueue(1)
    asyncio.run(sync_to_async(drain)(jobs, timeout=30))
    """)

    program = fleet.launch([sys.executable, "app.py"])

    assert (program.wait(), program.log, len(fleet.records("done"))) == (0, "", 1)
