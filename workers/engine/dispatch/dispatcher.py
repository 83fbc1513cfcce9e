"""The thread that moves messages between one server and the lanes.

It alone claims and settles there, on one connection, so the two never race. Each of the worker's
queues on that server is a *feed*. They take turns, and then wait together.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from workers.core.clock import monotonic
from workers.core.errors import WorkqueueError
from workers.engine.dispatch.feed import Feed, Wait
from workers.engine.dispatch.listener import Listener
from workers.engine.dispatch.rest import Rest
from workers.engine.dispatch.stages import Stages
from workers.engine.dispatch.turns import Turns
from workers.engine.shared.context import Shared
from workers.engine.shared.wakeup import Wakeup
from workers.engine.source.solitude import Solitude
from workers.redis.connection import Connection

# While some queues are busy, the quiet ones are looked at so often.
_BETWEEN_LOOKS = 0.01


@dataclass
class Dispatcher:
    _worker: Shared
    _feeds: Sequence[Feed]
    _connection: Connection
    _wakeup: Wakeup
    _turns: Turns
    _solitude: Solitude
    _stages: Stages

    def __post_init__(self) -> None:
        queues = len(self._worker.workload.members)
        self._has_other_servers = len(self._feeds) < queues
        only_peeks = self._has_other_servers or (self._worker.workload.strict and queues > 1)
        self._listener = Listener(self._connection, self._wakeup, only_peeks)
        self._rest = Rest(self._feeds)

    def run(self) -> None:
        while not self._stages.flushed.is_set():
            self._wakeup.is_pending = False
            active = [feed for feed in self._feeds if not feed.is_quiet]
            for feed in active:
                feed.collect()
            if len(self._feeds) > 1 and not self._worker.stopping:
                active = self._with_those_that_have_news(active)
            self._fire_schedules()
            waits = {feed: self._turn_of(feed) for feed in active}
            if all(waits.values()) and not self._stages.flushed.is_set():
                self._wait({feed: wait for feed, wait in waits.items() if wait})

    def _with_those_that_have_news(self, active: Sequence[Feed]) -> list[Feed]:
        """In the order of their turns. A free slot is given away only after a look at all."""
        is_for_a_slot = any(feed.is_hungry and not feed.sizer.ahead for feed in active)
        if monotonic() >= self._rest.due_at:
            with self._on_behalf_of([feed for feed in self._feeds if feed.is_connected]):
                self._rest.glance()
        is_due = is_for_a_slot or monotonic() >= self._listener.heard_at + _BETWEEN_LOOKS
        if is_due and (listening := [feed for feed in self._feeds if feed.is_listening]):
            with self._on_behalf_of(listening):
                self._listener.look(listening)
            active = [feed for feed in self._feeds if not feed.is_quiet]
        return sorted(active, key=self._turns.order.index)

    def _fire_schedules(self) -> None:
        now = monotonic()
        for feed in self._feeds:
            if feed.ticks_at <= now:
                with self._on_behalf_of([feed]):
                    feed.fetcher.firing.look()

    def _turn_of(self, feed: Feed) -> Wait | None:
        try:
            return feed.take_turn()
        except WorkqueueError as error:
            self._fail([feed], error)
            return None

    def _wait(self, waits: dict[Feed, Wait]) -> None:
        if not any(map(_must_not_block, waits.items())):
            quiet = [feed for feed in self._feeds if feed not in waits]
            with self._on_behalf_of(quiet):
                waits |= {feed: feed.next_wait() for feed in quiet}
        if self._has_other_servers:
            self._solitude.claims_no_more(self._wakeup)
        until = min((wait.until for wait in waits.values()), default=0)
        until = min(until, *(feed.ticks_at for feed in self._feeds))
        if any(map(_must_not_block, waits.items())):
            is_shared = len(self._feeds) > 1 or self._has_other_servers
            self._wakeup.sleep(min(until, monotonic() + _BETWEEN_LOOKS) if is_shared else until)
        elif wants := {feed: w.want for feed, w in waits.items() if self._listens_for(feed, w)}:
            any_is_full = any(wait.cause == "room" for wait in waits.values())
            self._wakeup.is_slot_awaited = any_is_full or self._has_other_servers
            with self._on_behalf_of(list(wants)):
                self._listener.wait(wants, until, self._rest.due_at)
        else:
            self._wakeup.sleep(until)

    def _listens_for(self, feed: Feed, wait: Wait) -> bool:
        """Even with no room, where another server's queues would otherwise get every slot."""
        is_full = wait.cause == "room" and feed.is_listening
        return wait.cause == "news" or (is_full and self._has_other_servers)

    @contextmanager
    def _on_behalf_of(self, feeds: Sequence[Feed]) -> Iterator[None]:
        """Each then reconnects by itself, which shows whose fault it was."""
        try:
            yield
        except WorkqueueError as error:
            self._fail(feeds, error)

    def _fail(self, feeds: Sequence[Feed], error: WorkqueueError) -> None:
        for feed in self._feeds if self._connection.is_down else feeds:
            feed.failed(error)


def _must_not_block(waiting: tuple[Feed, Wait]) -> bool:
    """It will be able to claim at a moment's notice, and to end a read takes a round trip."""
    feed, wait = waiting
    return wait.cause == "near" or (wait.cause == "room" and feed.has_prefetched)
