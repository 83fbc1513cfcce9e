"""Copies a database to JSON and back, in the format of Redis's own DUMP and RESTORE."""

import base64
import json
from pathlib import Path

DUMPS = Path(__file__).with_name("dumps")

_READ_ALL = """
local found = {}
for _, key in ipairs(redis.call('KEYS', '*')) do
  found[#found + 1] =
    {key, redis.call('TYPE', key).ok, redis.call('PTTL', key), redis.call('DUMP', key)}
end
return found
"""


def capture(client):
    """Every key at one instant. Expiry is kept as the time left, so a dump never goes stale."""
    return {
        key.decode(): {
            "type": kind.decode(),
            "ttl": 0 if ttl < 0 else max(ttl, 1),
            "value": base64.b64encode(value).decode(),
        }
        for key, kind, ttl, value in sorted(client.eval(_READ_ALL, 0))
    }


def read(commit):
    return json.loads((DUMPS / f"{commit}.json").read_text())


def restore(client, keys):
    for key, stored in keys.items():
        client.restore(key, stored["ttl"], base64.b64decode(stored["value"]))
