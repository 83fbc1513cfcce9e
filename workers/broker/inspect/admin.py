"""What an operator can see of a queue, and do to it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from workers.broker.inspect.dead import DeadLetters
from workers.broker.inspect.messages import LiveMessages
from workers.broker.inspect.roster import Workers
from workers.broker.keys import keys_of
from workers.broker.replies import text_of
from workers.broker.scripts import Script
from workers.core.errors import WorkqueueError
from workers.redis.address import Address


class ReadStats(Script[bytes], file="stats.lua"):
    """Returns the fields of `QueueStats`, as JSON."""


class FindWrongType(Script[tuple[bytes, bytes, bytes] | None], file="wrong_type.lua"):
    """Returns a key of the queue, the type that it has, and the one that it should have."""


class Pause(Script[None], file="pause.lua"):
    """Pause the queue, or resume it."""

    paused: bool


class Advance(Script[int | None], file="advance.lua"):
    """Make delayed messages and retries due sooner. Returns how long it is until the next is."""

    by: int


class Death(NamedTuple):
    """As recover/deaths.lua describes it."""

    kind: str
    replica: str
    age: float
    pid: int = 0
    how: str = ""


class QueueStats(NamedTuple):
    """`totals` are the fleet's settlements by outcome; two readings and `at` give a rate."""

    entries: int
    ready: int
    running: int
    delayed: int
    dead: int
    paused: bool
    oldest_ready_age: float
    totals: dict[str, int]
    at: float
    blocked: int = 0  # of the ready ones, if their partitions' limits hold back the whole backlog
    failing: int = 0
    held_by: Sequence[str] = ()  # the keys of some of the task limits that messages wait for
    deaths: Sequence[Death] = ()  # the recent ones, the latest first
    # The total of those processed when a message was last `parked`, and when a worker last `died`.
    successes_before: Mapping[str, int] = MappingProxyType({})

    @property
    def lost_replicas(self) -> int:
        """Those that have lately gone without shutting down."""
        return sum(death.kind == "vanished" for death in self.deaths)


class Admin(DeadLetters, LiveMessages, Workers):
    def __init__(self, address: Address, key: str, group: str) -> None:
        super().__init__(address, keys_of(key), group)

    def stats(self) -> QueueStats:
        return _stats(self.run(ReadStats()))

    def wrong_type(self) -> str | None:
        """Names a key that makes the queue unreadable, since Redis's own error does not."""
        if not (found := self.run(FindWrongType())):
            return None
        name, kind, wanted = map(text_of, found)
        return f"the key {name!r} has the wrong type: it holds a {kind}, not a {wanted}"

    def advance(self, millis: int) -> int | None:
        """For tests: make what waits due that much sooner. Returns the time until the next is."""
        return self.run(Advance(by=millis))

    def exists(self) -> bool:
        """Whether it has ever had a worker or a message, as far as Redis knows."""
        outside = (self.keys.prefix + name for name in ("delayed", "backlog", "dead"))
        return bool(self.call(("EXISTS", self.keys.stream, *outside)))

    def set_paused(self, paused: bool) -> None:
        self.run(Pause(paused=paused))


class IdleDetector:
    """Queues are read one by one and may feed each other, so one idle reading proves nothing."""

    def __init__(self) -> None:
        self._totals: object = None

    def confirms(self, readings: Sequence[QueueStats], *, look_idle: bool) -> bool:
        """Whether this reading and the last both looked idle, with no settlement between them."""
        before, self._totals = (
            self._totals,
            [each.totals for each in readings] if look_idle else None,
        )
        return look_idle and before == self._totals


def stats_of(admins: Iterable[Admin]) -> dict[str, QueueStats | WorkqueueError]:
    """Each key's counts or Redis's refusal, in one round trip for each server or Cluster slot."""
    by_server = defaultdict[object, list[Admin]](list)
    for admin in admins:
        by_server[admin.server].append(admin)
    found = {}
    for own in by_server.values():
        replies = own[0].attempt([ReadStats().on(each.keys, each.group) for each in own])
        for admin, reply in zip(own, replies, strict=True):
            found[admin.keys.stream] = reply if isinstance(reply, WorkqueueError) else _stats(reply)
    return found


def _stats(reply: bytes) -> QueueStats:
    found = json.loads(reply)
    totals = {outcome: int(total) for outcome, total in dict(found.pop("totals")).items()}
    before = {fault: totals.pop(f"processed:{fault}", 0) for fault in ("parked", "died")}
    found["deaths"] = sorted((Death(**each) for each in found["deaths"]), key=lambda each: each.age)
    return QueueStats(totals=totals, at=found.pop("now") / 1000, successes_before=before, **found)
