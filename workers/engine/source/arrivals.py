"""Turns what has been claimed into runs, at a moment when Redis has other work to do."""

from collections.abc import Iterable, Iterator

from workers.broker.claim.claiming import Poll, Row
from workers.core.clock import monotonic
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.message import Claim, Message
from workers.engine.shared.run import Run
from workers.engine.source.batching import BatchSizer
from workers.engine.source.clock import RedisClock
from workers.engine.source.held import HeldLeases
from workers.features.partitions.options import partition_slack


class Arrivals:
    """The last claim, until it is unpacked. For the dispatcher's thread alone."""

    def __init__(
        self, context: WorkerContext, held: HeldLeases, sizer: BatchSizer, clock: RedisClock
    ) -> None:
        self.refusals_seen = 0
        self._context = context
        self._held = held
        self._sizer = sizer
        self._clock = clock
        self._packed: tuple[Claim, dict[bytes, Row]] | None = None

    @property
    def count(self) -> int:
        return len(self._packed[1]) if self._packed else 0

    def add(
        self,
        claimed: list[Row],
        last_poll: Poll,
        asked_at: float,
        *,
        may_start: bool,
        is_admitted: bool,
    ) -> list[Run]:
        """Returns those that it leaves out: their leases were lost, and they still run here."""
        options, now = self._context.options, monotonic()
        rows = {row[0]: row for row in claimed}
        start_by = asked_at + options.visibility_timeout if may_start else 0
        counted_at: dict[bytes, bytes] = {}
        if options.partial_rates and options.rate:
            counted_at = dict(zip(rows, last_poll.starts, strict=True))
        elif options.partial_rates:
            counted_at = dict.fromkeys(rows, b"%d" % (last_poll.now // 1000))
        if options.partition_rate and not options.rate:
            start_by = min(start_by, now + partition_slack(options.partition_rate))
        claim = Claim(
            asked_at, now, start_by, self._clock.offset, self.refusals_seen, counted_at, is_admitted
        )
        self._packed = claim, rows
        return self._runs_of(claim, map(rows.pop, self._held.all.keys() & rows.keys()))

    def unpack(self) -> None:
        """Put them into the prefetch buffer."""
        if self._packed:
            (claim, rows), self._packed = self._packed, None
            runs = self._runs_of(claim, rows.values())
            self._held.all.update(zip(rows, runs, strict=True))
            self._held.prefetched.extend(runs)
            self._sizer.claimed(max([run.message.size for run in runs], default=0))

    def with_all_held(self) -> Iterator[Run]:
        """Lazily, since they are seldom needed and unpacking can otherwise wait."""
        self.unpack()
        yield from self._held.all.values()

    def _runs_of(self, claim: Claim, rows: Iterable[Row]) -> list[Run]:
        context, options = self._context, self._context.options
        return [Run(Message(claim, *row), context, options) for row in rows]
