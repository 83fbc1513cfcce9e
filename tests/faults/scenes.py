"""The app that most tests run, and what they ask of its queue."""

import textwrap

from tests.support import wait_until
from tests.support.letters import dead_ids
from workers.broker.inspect.admin import Admin
from workers.redis.address import parse_address

GROUP = "workqueue"

_APP = """
import ctypes
from workers import Backoff

queue = Queue("q", str)

@queue.consumer({options})
{kind} handle(message, lease):
    facts = dict(message=message[:20], delivery=lease.delivery, failures=lease.failures)
    record("start", **facts, clock=time.monotonic())
    if message.startswith("held"):
        hold()
{body}
    record("done", **facts, lost=lease.lost)
"""


def consume(fleet, body="", options="", kind="def", before=""):
    """Write an app that records "start", runs `body` and records "done".

    A message that begins with "held" first waits for `fleet.release()`.
    """
    body = textwrap.indent(textwrap.dedent(body), "    ")
    fleet.write_app(textwrap.dedent(before) + _APP.format(options=options, kind=kind, body=body))


def numbered(count, prefix=""):
    return [f"{prefix}{number}" for number in range(count)]


def messages(records):
    return sorted(record.message for record in records)


def wait_until_empty(queue, timeout=30):
    wait_until(lambda: queue.length() == 0, timeout)


def admin(url):
    return Admin(parse_address(url), "q", GROUP)


def dead_letters(url):
    return list(admin(url).dead_letters(dead_ids(admin(url)), whole=True))


def owners(client):
    """Who holds each pending entry, in the stream's order."""
    return [row["consumer"] for row in client.xpending_range("q", GROUP, "-", "+", 1000)]
