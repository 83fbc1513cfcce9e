"""An app with an outbox. As a script, it commits messages for `PACE COUNT`."""

import sys
import time

import sqlalchemy

from workers import Queue
from workers.contrib.sqlalchemy import Outbox

from . import probe
from .model import Message

engine = sqlalchemy.create_engine(probe.OPTIONS["database"])
outbox, queue = Outbox(engine), Queue(probe.KEY, Message)
queue.consumer()(lambda message: probe.handle(message.number, message.due))


def commit_each():
    for fields in probe.messages():
        with engine.begin() as connection:
            outbox.enqueue(connection, queue.prepare(Message(**fields | {"due": time.monotonic()})))


def leave_behind(count):
    """Rows for a queue that nobody consumes, copied from one that a producer has written."""
    with engine.connect() as connection:
        outbox.enqueue(connection, Queue("unread", Message).prepare(Message(**probe.message())))
        row = connection.execute(outbox.table.select()).one()
        connection.rollback()
        copies = """insert into workqueue_outbox (token, queue, created_at, body)
            select token, 'unread', :at,
                overlay(:body placing token::bytea from position(:was in :body))
            from (select lpad(to_hex(n), 32, '0') token from generate_series(1, :count) n) tokens"""
        values = {"at": row.created_at, "body": row.body, "was": row.token.encode(), "count": count}
        connection.execute(sqlalchemy.text(copies), values)
        connection.commit()


if __name__ == "__main__":
    outbox.create_table()
    leave_behind(int(sys.argv[2])) if sys.argv[1] == "leave" else commit_each()
