"""Waits in Redis for several queues at once, on one connection.

Where it can, it claims by that same read, and so Redis wakes one worker for each message. Otherwise
it *peeks*, which takes nothing, and the queues with news then claim in their turn.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workers.broker.claim.claiming import Found, Streams, is_in_group
from workers.core.clock import monotonic
from workers.engine.dispatch.feed import Feed
from workers.engine.shared.wakeup import Wakeup
from workers.redis.connection import Connection, ReplyTooLargeError
from workers.redis.pipelining import Exchange, InFlight

_READ_OVERRUN = 0.25


@dataclass
class Listener:
    _connection: Connection
    _wakeup: Wakeup
    _only_peeks: bool  # since a slot that is free now may be another queue's by then

    def __post_init__(self) -> None:
        self.heard_at = 0.0

    def look(self, feeds: Sequence[Feed]) -> None:
        """Peek, without waiting."""
        self._send(self._checks_of(feeds), self._peeking(feeds, 0))

    def wait(self, wants: Mapping[Feed, int], until: float, routine_at: float) -> None:
        """Until there is news, or exactly `until`, or roughly `routine_at`."""
        feeds, now = list(wants), monotonic()
        checks = self._checks_of(feeds)
        block = min(routine_at - now, *(feed.fetcher.longest_read for feed in feeds))
        # Redis 7.2.0 to 7.2.4 restart a read's timeout whenever another worker gets a message.
        until = min(until, now + max(block, 0) + _READ_OVERRUN)
        may_block = self._wakeup.begin_read(feeds[0].context.consumer.key, until)
        block = max(block, 0.001) if may_block else 0
        try:
            streams = {feed: feed.fetcher.awaited for feed in feeds}
            if self._only_peeks or not _fit_one_read(streams):
                self._send(checks, self._peeking(feeds, block))
            else:  # the count is for each stream
                want = wants[feeds[0]] if len(feeds) == 1 else 1
                self._send(checks, self._reading(streams, want, block))
        finally:
            self._wakeup.end_read()

    def _checks_of(self, feeds: Sequence[Feed]) -> list[Exchange[None]]:
        return [check for feed in feeds for check in feed.fetcher.checks()]

    def _send(self, checks: Sequence[Exchange[None]], read: Exchange[None]) -> None:
        InFlight(self._connection, *checks, read).finish()
        self.heard_at = monotonic()

    def _reading(self, streams: Mapping[Feed, Streams], want: int, block: float) -> Exchange[None]:
        asked_at = monotonic()
        try:
            found = yield from _read_all(streams, want, block)
        except ReplyTooLargeError:
            for feed in streams:
                feed.fetcher.read_too_much()
            return
        for feed, own in streams.items():
            feed.fetcher.hear(own, found, want, asked_at)

    def _peeking(self, feeds: Sequence[Feed], block: float) -> Exchange[None]:
        streams = {feed: feed.fetcher.unread for feed in feeds}
        try:
            found = yield from _read_all(streams, 1, block)
        except ReplyTooLargeError:
            found = {key: [] for own in streams.values() for key in own}
        for feed, own in streams.items():
            feed.fetcher.glimpse(own, found)


def _fit_one_read(streams: Mapping[Feed, Streams]) -> bool:
    groups = {feed.store.group if is_in_group(own) else None for feed, own in streams.items()}
    return len(groups) == 1


def _read_all(streams: Mapping[Feed, Streams], count: int, block: float) -> Exchange[Found]:
    together = {key: after for own in streams.values() for key, after in own.items()}
    return next(iter(streams)).store.reading(together, count, block)
