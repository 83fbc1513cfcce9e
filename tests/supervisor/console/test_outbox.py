"""The outbox, in `status` and in the console."""

import json
from unittest.mock import patch

import pytest
from playwright.sync_api import expect

APP = """
    import sqlalchemy
    from workers.contrib.sqlalchemy import Outbox

    engine = sqlalchemy.create_engine("sqlite:///shop.sqlite3")
    outbox, mail, orders = Outbox(engine), Queue("mail", int), Queue("orders", int)
"""


@pytest.fixture
def shop(app, needs):
    needs("sqlalchemy")
    shop = app(APP)
    shop.outbox.create_table()
    with patch("workers.api.outbox.send_committed"), shop.engine.begin() as connection:
        for queue in shop.mail, shop.mail, shop.orders:
            shop.outbox.enqueue(connection, queue.prepare(1))
        connection.exec_driver_sql("update workqueue_outbox set error = '<b>no</b>' where id = 1")
        connection.exec_driver_sql("update workqueue_outbox set created_at = 0 where id = 3")
    return shop


def test_status_names_what_is_refused_or_left(shop, fleet, ask):
    queues = ask("status")["queues"]

    assert [(each["rows"], each["refused"]) for each in queues["mail"]["outbox"]] == [(2, 1)]
    assert [queues[key]["problems"][-1]["state"] for key in queues] == ["failing", "stuck"]
    assert "mail has 2 messages in the outbox, of which 1 cannot be sent: <b>no</b>." in (
        fleet.run("status").stdout
    )

    shop.outbox.table.drop(shop.engine)
    done = fleet.run("status", "--json")
    assert done.returncode == 2
    assert "call outbox.create_table()" in str(json.loads(done.stdout)["problems"])


def test_the_console_shows_the_same(shop, console, visit):
    page = visit(console())

    expect(page.locator(".advice")).to_contain_text("1 cannot be sent: <b>no</b>")
    expect(page.locator(".card", has_text="Refused").locator("tbody tr")).to_have_count(2)

    shop.outbox.table.drop(shop.engine)
    expect(page.locator(".advice")).to_contain_text("call outbox.create_table()")
