"""The limit: redis-py and pydantic, with no leases, no metrics and no recovery."""

import sys

import redis

from . import probe
from .model import Message

GROUP = "bare"


def work(client):
    client.xgroup_create(probe.KEY, GROUP, id="0", mkstream=True)
    while True:
        for _, entries in client.xreadgroup(GROUP, "only", {probe.KEY: ">"}, count=100, block=2000):
            for _, fields in entries:
                message = Message.model_validate_json(fields[b"data"])
                probe.handle(message.number, message.due)
            ids = [entry_id for entry_id, _ in entries]
            settle = client.pipeline(transaction=False)
            settle.xack(probe.KEY, GROUP, *ids).xdel(probe.KEY, *ids).execute()


if __name__ == "__main__":
    client = redis.Redis.from_url(probe.URL, protocol=2)
    if sys.argv[1] == "work":
        work(client)
    for message in probe.messages():
        client.xadd(probe.KEY, {"data": probe.encode(message)})
