"""These tests reach the outbox through SQLAlchemy."""

import json
import math
from io import BytesIO
from unittest.mock import patch

import msgpack
import pytest

from tests.support import wait_until
from workers.api.outbox import address_of
from workers.features.outbox.relay import Relays

sa = pytest.importorskip("sqlalchemy")

from workers.contrib.sqlalchemy import Outbox  # noqa: E402


class Shop:
    """An app's database, and the stream `jobs`."""

    def __init__(self, url, client):
        unprepared = {"prepare_threshold": None} if "psycopg" in url else {}  # for PgBouncer
        self.url, self.engine = url, sa.create_engine(url, connect_args=unprepared)
        self.outbox, self._client = Outbox(self.engine), client
        self.outbox.create_table()

    def commit(self, *messages):
        with self.engine.begin() as connection:
            return [self.outbox.enqueue(connection, each) for each in messages]

    def leave(self, *messages):
        """Commit them as a producer does that then dies."""
        with self.dying():
            return self.commit(*messages)

    def dying(self):
        return patch("workers.api.outbox.send_committed")

    def relay(self):
        """What a replica does as it starts."""
        relays = Relays(address_of)
        relays.start()
        try:
            wait_until(lambda: relays.have_looked)
        finally:
            relays.stop()
        return relays

    def rows(self):
        with self.engine.connect() as connection:
            return connection.execute(self.outbox.table.select().order_by("id")).all()

    def change(self, **columns):
        """Those of the first row."""
        table = self.outbox.table
        with self.engine.begin() as connection:
            connection.execute(table.update().where(table.c.id == self.rows()[0].id), columns)

    def stored(self):
        """The payloads that are ready: those in the stream, and then the partitions' backlog."""
        waiting = self._client.zrange("{jobs}:wq1:backlog", 0, -1)
        fields = [self._client.hget("{jobs}:wq1:backlog:fields", each) for each in waiting]
        payloads = [each[b"data"] for _, each in self._client.xrange("jobs")]
        payloads += [[*msgpack.Unpacker(BytesIO(each), raw=True)][1] for each in fields]
        return list(map(json.loads, payloads))


@pytest.fixture
def shop(database_url, client, monkeypatch):
    monkeypatch.setattr("workers.features.outbox.committed._resting_until", {})
    monkeypatch.setattr("workers.features.outbox.committed._warned_at", -math.inf)
    monkeypatch.setattr("workers.features.outbox.committed._SLOW", math.inf)
    shop = Shop(database_url, client)
    yield shop
    shop.engine.dispose()
