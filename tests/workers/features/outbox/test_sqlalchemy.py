"""Sessions and connections, sync and async."""

import asyncio
import logging
from contextlib import nullcontext

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from tests.support.databases import on
from workers import ConfigurationError, Join, Queue, TaskQueue
from workers.contrib.sqlalchemy import Outbox
from workers.features.outbox.table import Table
from workers.testing import inline, recorded


@on("sqlite", "postgres", "pgbouncer", "mariadb")
def test_a_commit_sends_and_a_rollback_does_not(shop, queue):
    engine, enqueue = shop.engine, shop.outbox.enqueue
    for opened in engine.connect(), Session(engine), scoped_session(sessionmaker(engine)):
        before = shop.stored()
        enqueue(opened, queue.prepare(-1))
        opened.rollback()
        enqueue(opened, queue.prepare(1))
        savepoint = opened.begin_nested()
        enqueue(opened, queue.prepare(-2))
        savepoint.rollback()
        with opened.begin_nested():
            enqueue(opened, queue.prepare(2))
        assert shop.stored() == before

        opened.commit()
        assert shop.stored() == [*before, 1, 2]

        enqueue(opened, queue.prepare(-3))
        opened.close()
    shop.relay()
    assert (shop.stored(), shop.rows()) == ([1, 2] * 3, [])


@on("sqlite", "postgres")
def test_the_same_for_async_code(shop, queue, needs):
    needs("aiosqlite"), needs("asyncpg")
    from sqlalchemy.ext import asyncio as aio

    url = shop.url.replace("psycopg", "asyncpg").replace("sqlite:", "sqlite+aiosqlite:")
    engine = aio.create_async_engine(url)
    outbox = Outbox(engine)

    async def main():
        await outbox.acreate_table()
        scoped = aio.async_scoped_session(aio.async_sessionmaker(engine), lambda: None)
        for opened in await engine.connect(), aio.AsyncSession(engine), scoped:
            await outbox.aenqueue(opened, queue.prepare(-1))
            await opened.rollback()
            await outbox.aenqueue(opened, queue.prepare(1))
            await opened.commit()
            await opened.close()
        with pytest.raises(TypeError, match="await aenqueue"):
            outbox.enqueue(scoped, queue.prepare(-2))
        with pytest.raises(ConfigurationError, match="acreate_table"):
            outbox.create_table()
        await engine.dispose()

    asyncio.run(main())
    assert shop.stored() == [1, 1, 1]

    shop.leave(queue.prepare(2))
    shop.relay()  # by the async engine, which has taken the other's place
    assert (shop.stored(), shop.rows()) == ([1, 1, 1, 2], [])


def test_the_event_loop_goes_on_while_redis_hangs(shop, start_redis, needs):
    needs("aiosqlite")
    from sqlalchemy.ext.asyncio import create_async_engine

    server = start_redis()
    queue = Queue("jobs", int, url=server.url)
    engine = create_async_engine(shop.url.replace("sqlite:", "sqlite+aiosqlite:"))

    async def commit():
        async with engine.begin() as connection:
            await shop.outbox.aenqueue(connection, queue.prepare(1))
        await engine.dispose()

    async def main():
        with server.frozen():
            committing = asyncio.create_task(commit())
            while not shop.rows():
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.2)  # a loop that the commit blocked would wake after its timeout
        await committing

    asyncio.run(main())
    assert (queue.length(), shop.rows()) == (1, [])


@on("postgres")
def test_sending_takes_no_second_connection(shop, queue):
    engine = sa.create_engine(shop.url, pool_size=1, max_overflow=0, pool_timeout=0)

    with engine.begin() as connection:
        shop.outbox.enqueue(connection, queue.prepare(1))

    assert shop.stored() == [1]
    engine.dispose()


@on("postgres")
def test_losing_the_database_after_the_commit_raises_nothing(shop, queue, monkeypatch):
    read = Table.read

    def cut_off(self, tokens):
        monkeypatch.setattr(Table, "read", read)
        return self._select("select pg_terminate_backend(pg_backend_pid())")

    monkeypatch.setattr(Table, "read", cut_off)
    with Session(shop.engine) as session:
        for number in 1, 2:
            with session.begin():
                shop.outbox.enqueue(session, queue.prepare(number, partition="a"))

    assert (shop.stored(), shop.rows()) == ([1, 2], [])


@on("postgres")
def test_a_commit_that_fails_sends_nothing(shop, queue):
    with shop.engine.connect() as connection:
        connection.exec_driver_sql("create table t (n int unique deferrable initially deferred)")
        connection.exec_driver_sql("insert into t values (1), (1)")
        shop.outbox.enqueue(connection, queue.prepare(1))
        with pytest.raises(sa.exc.IntegrityError):
            connection.commit()

    assert (shop.stored(), shop.rows()) == ([], [])


@on("postgres")
@pytest.mark.parametrize("by_path", [True, False])
def test_a_tenants_row_goes_where_the_relay_looks(shop, queue, by_path):
    with shop.engine.begin() as connection:
        connection.exec_driver_sql("create schema tenant")
        tenants = {"schema_translate_map": {None: "tenant"}}
        shop.outbox.table.create(connection.execution_options(**tenants))
    engine = shop.engine if by_path else shop.engine.execution_options(**tenants)

    for number, fate in (1, shop.dying()), (2, nullcontext()):
        with fate, engine.begin() as connection:
            if by_path:
                connection.exec_driver_sql("set local search_path = tenant")
            shop.outbox.enqueue(connection, queue.prepare(number))
    shop.relay()

    assert shop.stored() == [2, 1]


@on("sqlite", "postgres")
def test_with_autocommit_it_is_sent_at_once(shop, queue):
    with shop.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
        shop.outbox.enqueue(connection, queue.prepare(1))

        assert (shop.stored(), shop.rows()) == ([1], [])


def test_a_session_may_bind_only_the_apps_own_tables(shop, queue):
    with Session(binds={sa.Table("orders", sa.MetaData()): shop.engine}) as session:
        shop.outbox.enqueue(session, queue.prepare(1))
        session.commit()

    assert shop.stored() == [1]


def test_it_needs_no_redis(shop, monkeypatch, caplog):
    monkeypatch.delenv("WORKQUEUE_REDIS_URL")
    first, second = Queue("a", str), Queue("b", str)

    for _ in range(2):
        shop.commit(Join([first.prepare("private")], then=second.prepare("private")))

    assert len(shop.rows()) == 2
    assert [each.levelno for each in caplog.records] == [logging.WARNING]
    assert "stays in the outbox" in caplog.text
    assert "private" not in caplog.text


def test_a_server_that_hangs_does_not_hold_up_each_commit(shop, queue, start_redis, monkeypatch):
    monkeypatch.setattr("workers.features.outbox.committed._SLOW", -1)
    server = start_redis()
    first, second = (Queue(key, int, url=server.url) for key in ("first", "second"))
    server.stop()
    shop.commit(first.prepare(1))
    server.start()

    shop.commit(second.prepare(2), queue.prepare(3))

    assert [row.queue for row in shop.rows()] == ["first", "second"]
    assert shop.stored() == [3]

    shop.relay()
    assert shop.rows() == []


@on("sqlite", "postgres", "mariadb")
def test_a_missing_table_says_what_to_do(shop, queue, caplog):
    shop.outbox.table.drop(shop.engine)

    with pytest.raises(ConfigurationError, match=r"call outbox.create_table\(\)"):
        shop.commit(queue.prepare(1))
    shop.relay()

    assert "call outbox.create_table()" in caplog.text


@on("sqlite", "postgres", "mariadb")
def test_two_replicas_may_create_the_table_at_once(shop, queue):
    shop.outbox.table.drop(shop.engine)
    other = Outbox(shop.engine)
    sa.event.listen(shop.outbox.table, "before_create", lambda *_, **__: other.create_table())

    shop.outbox.create_table()

    shop.commit(queue.prepare(1))
    assert shop.stored() == [1]


def test_what_cannot_work_is_refused(shop, queue, start_redis):
    elsewhere = Queue("other", int, url=(url := start_redis().url))

    with pytest.raises(TypeError, match=r"Session or the Connection .* not this Engine"):
        shop.outbox.enqueue(shop.engine, queue.prepare(1))
    with pytest.raises(TypeError, match="prepared message is needed"):
        shop.commit(1)
    with pytest.raises(ConfigurationError, match="on another Redis"):
        shop.commit(Join([queue.prepare(1)], then=elsewhere.prepare(2)))
    with pytest.raises(ConfigurationError, match="rename one"):
        shop.commit(Queue("jobs", int, url=url).prepare(1))
    with pytest.raises(ConfigurationError, match="Engine"):
        Outbox(shop.url)
    assert shop.rows() == []


@on("postgres")
def test_alembic_finds_the_table_as_it_is(shop, needs):
    needs("alembic")
    from alembic.autogenerate import compare_metadata
    from alembic.migration import MigrationContext

    Outbox(shop.engine, metadata=(metadata := sa.MetaData()))

    with shop.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_test_records_what_commits(queue, client):
    outbox = Outbox(engine := sa.create_engine("sqlite://"))
    outbox.create_table()

    with recorded() as sent, engine.connect() as connection:
        outbox.enqueue(connection, queue.prepare(-1))
        connection.rollback()
        message_id = outbox.enqueue(connection, queue.prepare(1, priority=3))
        assert sent == []
        connection.commit()

        assert [(e.id, e.message, e.options) for e in sent] == [(message_id, 1, {"priority": 3})]
        assert connection.execute(outbox.table.select()).all() == []
    assert client.keys() == []


@on("postgres")
def test_also_inside_a_transaction_that_the_test_rolls_back(shop, queue):
    with recorded() as sent, shop.engine.connect() as connection:
        connection.exec_driver_sql("create table orders (number int)")
        session = Session(connection, join_transaction_mode="create_savepoint")
        shop.outbox.enqueue(session, queue.prepare(-1))
        session.rollback()
        with session.begin_nested():
            shop.outbox.enqueue(session, queue.prepare(1))
        assert sent == []
        session.commit()
        assert len(session.dispatch.after_commit) == 1

    assert [each.message for each in sent] == [1]
    assert not sa.inspect(shop.engine).has_table("orders")


def test_a_test_runs_inline_what_commits(shop):
    tasks, ran = TaskQueue("jobs"), []
    note = tasks.task(name="note")(lambda number: ran.append(1 / number))

    with inline():
        shop.commit(note.prepare(1), Join([note.prepare(2)], then=note.prepare(4)))
        with pytest.raises(ZeroDivisionError):
            shop.commit(note.prepare(0))

    assert (ran, shop.rows()) == ([1, 0.5, 0.25], [])
