"""What remote control has told a node, on its way to the worker processes, by a stream."""

import json
import math
import time
from typing import Any

from celery.worker import state

from workers.contrib.celery.broker import Broker
from workers.core.clock import monotonic
from workers.redis.scripts import Command

_FRESH_FOR = 0.05
_AT_ONCE = 1000


class Notices:
    """A revocation counts for every node. It outlasts deploys, for as long as Celery keeps it."""

    def __init__(self, broker: Broker, hostname: str, *, sends_events: bool) -> None:
        self.sends_events = sends_events
        self._key = broker.own_key("notices")
        self._hostname = hostname
        self._after = b"%d-0" % ((time.time() - state.REVOKE_EXPIRES) * 1000)
        self._heard_at = -math.inf

    def are_stale(self, claimed_at: float) -> bool:
        """For a message that was claimed then."""
        return self._heard_at < max(claimed_at, monotonic() - _FRESH_FOR)

    def telling(self, **notice: object) -> list[Command]:
        """Of `revoked` ids, of revoked `stamps`, or whether this node is to send `events`."""
        text = json.dumps({"node": self._hostname, **notice}, default=str)
        return [
            ("XADD", self._key, "MAXLEN", "~", state.REVOKES_MAX, "*", "notice", text),
            ("EXPIRE", self._key, math.ceil(state.REVOKE_EXPIRES)),
        ]

    def request(self) -> Command:
        return "XRANGE", self._key, b"(" + self._after, "+", "COUNT", _AT_ONCE

    def take(self, entries: list[Any]) -> bool:
        """Apply the answer to a `request`. Returns whether there may be more."""
        for self._after, (_, text) in entries:
            notice = json.loads(text)
            state.revoked.update(notice.get("revoked", ()))
            for header, stamps in notice.get("stamps", {}).items():
                known = state.revoked_stamps.get(header, [])
                state.revoked_stamps[header] = known + [s for s in stamps if s not in known]
            if notice["node"] == self._hostname:
                self.sends_events = notice.get("events", self.sends_events)
        self._heard_at = monotonic()
        return len(entries) == _AT_ONCE
