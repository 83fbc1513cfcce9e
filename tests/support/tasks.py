"""Small tasks, and what a test can see of them in Redis."""

import json
import re

import pytest

from tests.support import wait_until
from tests.support.waiting import PATIENCE
from workers import TaskFailedError, UnknownMessageError

# The stream itself, and the keys that belong to a queue or a worker rather than to a message.
_OF_NO_MESSAGE = re.compile(
    rb"^[^{]+$|:wq1:(workers|totals|deaths|swept|bell:.*|direct:allowed|limited|solved:.*"
    rb"|figures:.*)$"
)


def double(number: int) -> int:
    return 2 * number


def broken() -> None:
    raise KeyError("no such order")


def send(client, task, **arguments):
    """Enqueue as a program in another language does, and return the id."""
    return client.xadd("jobs", {"data": json.dumps({"task": task, "args": arguments})}).decode()


def stored(client, key="jobs"):
    return [json.loads(fields[b"data"]) for _, fields in client.xrange(key)]


def leftovers(client):
    """The keys that still hold something of a message."""
    return [key for key in client.scan_iter() if not _OF_NO_MESSAGE.search(key)]


def status(handle):
    """The status, or None for an unknown id."""
    try:
        return handle.state().status
    except UnknownMessageError:
        return None


def reaches(handle, wanted):
    __tracebackhide__ = True
    wait_until(lambda: status(handle) == wanted, what=f"{handle} is {wanted}")


def failure(handle):
    """Wait for an ending that is no success, and return the state."""
    with pytest.raises(TaskFailedError) as raised:
        handle.result(PATIENCE)
    return raised.value.state
