"""How a worker's figures reach Redis.

A worker adds its runs to a *tally*, and stores that whole with each batch of settlements. So one
plain command keeps the figures as fresh as the queue, does no harm if it is repeated, and leaves
nothing for a kill to lose. After some seconds the tally is *closed*: a script adds it to the
fleet's periods. Only a later run or the worker's end closes it, so an idle worker sends nothing.
"""

import logging

from workers.broker.keys import keys_of
from workers.broker.scripts import Script
from workers.core.clock import monotonic
from workers.core.errors import (
    ConfigurationError,
    RedisRefusedError,
    RedisUnavailableError,
    WorkqueueError,
)
from workers.core.units import to_millis
from workers.features.figures.figures import MOST_TASKS, OTHERS, Figures, pack
from workers.redis.pipelining import Exchange, Request
from workers.redis.scripts import Command

log = logging.getLogger(__name__)

_LONGEST_OPEN = 10.0


class Close(Script[None], file="close.lua"):
    """Add a worker's `tally` to the periods, unless that has been done."""

    name: str
    tally: bytes


class Tally:
    """One worker's, for one queue. For the dispatcher's thread alone."""

    def __init__(self, queue: str, worker: str, visibility_timeout: float) -> None:
        self._keys, self._worker = keys_of(queue), worker
        # Whoever takes a worker for dead closes its tally, which must not be written again then.
        self._open_for = min(_LONGEST_OPEN, visibility_timeout / 2)
        self._by_task: dict[str, Figures] = {}
        self._name = ""
        self._close_at = 0.0
        self._is_stored = self._has_news = self._has_warned = False
        self._closing: list[Command] = []
        self._refusal: object = None

    def begin_batch(self, clock_offset: float) -> None:
        """Call it before `of`. `clock_offset` is Redis's clock minus ours."""
        self._close_if_due()
        if not self._name:
            now = monotonic()
            self._name = f"{to_millis(now + clock_offset)} {self._worker}"
            self._close_at = now + self._open_for

    def of(self, task: str) -> Figures:
        """The figures to add to."""
        self._has_news = True
        if task not in self._by_task:
            task = task if len(self._by_task) < MOST_TASKS else OTHERS
            self._by_task.setdefault(task, Figures())
        return self._by_task[task]

    def storing(self) -> Exchange[None]:
        """It never raises, since no message may wait for figures."""
        if self._has_news:
            self._close_if_due()  # the news may have waited out an outage
        closing, self._closing = self._closing, []
        name, commands = self._name, [*closing]
        if has_news := self._has_news:
            self._has_news = False
            commands.append(("HSET", self._keys.prefix + "figures:open", name, pack(self._by_task)))
        if not commands:
            return
        replies = yield Request(commands)
        for command, reply in zip(closing, replies, strict=False):
            if isinstance(reply, RedisUnavailableError):
                self._closing.append(command)
        if has_news and name == self._name:
            is_stored = not isinstance(replies[-1], WorkqueueError)
            self._is_stored |= is_stored
            self._has_news |= not is_stored
        self._refusal = next(filter(_is_lasting, replies), None)

    def warn_if_refused(self) -> None:
        """Once. Call it when Redis has taken the settlements, or else it may just refuse all."""
        if self._refusal and not self._has_warned:
            self._has_warned, fields = True, {"queue": self._keys.stream}
            log.warning("the figures for `tasks` cannot be stored: %s", self._refusal, extra=fields)

    def _close_if_due(self) -> None:
        # Until Redis has it, closing could not tell it from one that is closed already.
        if self._is_stored and monotonic() >= self._close_at:
            self._closing.append(Close(name=self._name, tally=pack(self._by_task)).on(self._keys))
            self._by_task, self._name = {}, ""
            self._is_stored = self._has_news = False


def _is_lasting(reply: object) -> bool:
    return isinstance(reply, ConfigurationError | RedisRefusedError)
