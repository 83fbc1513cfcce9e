"""Lets a pool's empty queues rest: one glance at all stands in for their checks and polls.

New messages and near due times ring a bell. So only a delayed message must be looked for each
second. A closer look, every few, finds what a dead worker has left, or a ring that was lost.
"""

import math
from collections.abc import Sequence

from workers.broker.worker_store import in_chunks
from workers.core.clock import monotonic
from workers.engine.dispatch.feed import Feed

_BETWEEN_CLOSE_LOOKS = 5.0
_BETWEEN_KEEPING_BELLS = 20.0


class Rest:
    def __init__(self, feeds: Sequence[Feed]) -> None:
        self.due_at = 0.0 if len(feeds) > 1 else math.inf
        self._feeds = feeds
        self._period = min(feed.fetcher.schedule.period for feed in feeds)
        shortest = min(feed.context.options.visibility_timeout for feed in feeds)
        self._close_period = min(_BETWEEN_CLOSE_LOOKS, shortest / 4)
        self._close_look_at = monotonic() + self._period
        self._keep_bells_at = 0.0

    def glance(self) -> None:
        now = monotonic()
        self.due_at = now + min(self._period, self._close_period)
        resting = [f.store for f in self._feeds if f.is_connected and f.fetcher.schedule.is_resting]
        if now >= self._close_look_at or (resting and resting[0].has_any_delayed(resting)):
            self._close_look_at = now + self._close_period
            keeps_bells = now >= self._keep_bells_at
            for some in in_chunks([feed for feed in self._feeds if _may_rest(feed)]):
                _look_closely(some, keeps_bells=keeps_bells)
            if keeps_bells:
                self._keep_bells_at = now + _BETWEEN_KEEPING_BELLS


def _may_rest(feed: Feed) -> bool:
    fetcher = feed.fetcher
    is_open = feed.is_connected and fetcher.last_poll.state == b"open"
    return is_open and fetcher.schedule.next_due == math.inf and not feed.in_hand


def _look_closely(feeds: Sequence[Feed], *, keeps_bells: bool) -> None:
    stores, asked_at = [feed.store for feed in feeds], monotonic()
    now, are_empty = stores[0].glance(stores, keeps_bells=keeps_bells)
    for feed, is_empty in zip(feeds, are_empty, strict=True):
        feed.fetcher.read_clock(now, asked_at)
        if is_empty:
            feed.fetcher.schedule.rest()
        elif feed.fetcher.schedule.is_resting:
            feed.fetcher.schedule.poll_by(0)
