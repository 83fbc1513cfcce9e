"""What a worker tells its supervisor, and how often."""

import math

from supervisor.ipc import messages
from supervisor.ipc.channel import Channel
from workers.core.clock import monotonic
from workers.declarations.pools import Workload
from workers.engine.engine import Engine
from workers.engine.health.gauges import WorkerStats

_LONGEST_IDLE = 5.0


def report_interval(workload: Workload) -> float:
    """Short enough that the supervisor can step in for a silent worker before a lease expires."""
    intervals = [0.25]
    for consumer, options in workload.members:
        margin = options.visibility_timeout - options.renewal_period
        timeout = consumer.shortest_timeout(options) or math.inf
        intervals += [margin / 8, options.stall_timeout / 4, timeout / 4]
    return min(intervals)


def idle_report_interval(workload: Workload) -> float:
    """An idle worker reports after each renewal, and after this long if none has succeeded."""
    limits = (min(each.renewal_period, each.stall_timeout / 4) for _, each in workload.members)
    return min(_LONGEST_IDLE, *limits) + report_interval(workload)


class Reporter:
    def __init__(self, channel: Channel, engine: Engine) -> None:
        self.interval = report_interval(engine.workload)
        self.due_at = 0.0
        self._idle_interval = idle_report_interval(engine.workload)
        self._channel = channel
        self._engine = engine
        self._said: set[type] = set()

    def report(self) -> None:
        self._channel.send(messages.Report(self._engine.take_metrics(), self._engine.stats()))

    def report_routinely(self) -> dict[str, WorkerStats]:
        """Also sets when the next report is due."""
        is_idle, stats = self._engine.is_idle, self._engine.stats()
        if not self._channel.unsent:  # or else the counts stay in the buffer
            self._channel.send(messages.Report(self._engine.take_metrics(), stats))
        # The last report before a long pause must show no work.
        is_idle &= not (any(each.utilization for each in stats.values()) or self._channel.unsent)
        self.due_at = monotonic() + (self._idle_interval if is_idle else self.interval)
        return stats

    def has_said(self, kind: type) -> bool:
        return kind in self._said

    def say_once(self, news: object) -> None:
        if not self.has_said(type(news)):
            self._said.add(type(news))
            self._channel.send(news)
