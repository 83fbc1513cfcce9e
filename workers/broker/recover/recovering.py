"""How a worker's leases are renewed, and taken back when they are not."""

import time
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from workers.broker.scripts import Script
from workers.broker.worker_store import WorkerStore, in_chunks
from workers.core.units import to_millis
from workers.redis.pipelining import Exchange
from workers.redis.scripts import Command


class Renew(Script[list[bytes]], file="renew.lua"):
    """Renew the `entries` that the worker holds at these `counts`. Returns the others."""

    worker: str
    entries: Sequence[bytes]
    counts: Sequence[int]


class Announce(Script[None], file="announce.lua"):
    """Publish the worker's `record` in each of the `queues`, which also have their keys' names."""

    worker: str
    queues: Sequence[Mapping[str, object]]


class FindForced(Script[list[bytes]], file="forced.lua"):
    """Returns those of the worker's entries that were cancelled with force."""

    worker: str


class RenewFor(Script[bytes | None], file="renew_for.lua"):
    """Renew for a worker that is alive but silent. Returns where to `start` next, if anywhere."""

    worker: str
    start: bytes
    host_time: int


class StoreProgress(Script[list[bytes]], file="progress.lua"):
    """`progress` has each lease's entry, count and value. Returns the cancelled entries."""

    worker: str
    progress: Sequence[tuple[bytes, int, bytes]]


class Sweep(Script[tuple[int, list[bytes], int | None]], file="sweep.lua"):
    """Put back others' expired leases and tidy up, unless that was done within the `pause`.

    `watch` is as in silence.lua. Returns a `Recovery`.
    """

    worker: str
    visibility: int
    max_crashes: int
    pause: int
    watch: Mapping[str, int | None]


class Release(Script[tuple[int, int, bytes | None]], file="release.lua"):
    """Put back some of what a departed worker held. A `death` is as in crashes.lua, and an
    `exit` is noted for operators.

    Returns whether all is done, how many entries moved, and the id of one that was parked.
    """

    worker: str
    visibility: int
    death: Mapping[str, object] | None
    exit: Mapping[str, object] | None


class Exit(NamedTuple):
    """An end that operators should hear of. `how` follows "it". "vanished" is a whole replica's."""

    kind: Literal["crash", "stall", "boot", "vanished"]
    pid: int = 0
    how: str = ""


class Recovery(NamedTuple):
    recovered: int
    parked: list[bytes]
    again_in: int | None = None


class SteadyClock(NamedTuple):
    """Redis's clock has not stepped forward for `seconds`, unless it is now past `latest`."""

    seconds: float
    latest: float


class Recovering(WorkerStore):
    def renew(self, record: Mapping[str, object], counts: Mapping[bytes, int]) -> set[bytes]:
        """Renew these entries at these delivery counts, and return those no longer owned."""
        renewals = [
            Renew(worker=self._worker, entries=some, counts=[counts[each] for each in some])
            for some in in_chunks(list(counts))
        ]
        commands = [self._command(each) for each in renewals]
        commands.append(self._announcing({self: record}))  # last: all is then renewed
        return {entry for refused in self.connection.pipeline(commands)[:-1] for entry in refused}

    def announce(self, records: Mapping["Recovering", Mapping[str, object]]) -> None:
        """Renew in one step for queues of this server in which the worker holds nothing."""
        self.connection.call(self._announcing(records))

    def forced(self) -> set[bytes]:
        return set(self._run(FindForced(worker=self._worker)))

    def check_in(self, progress: Sequence[tuple[bytes, int, bytes]]) -> set[bytes]:
        """Store the progress of (entry, delivery count), and return the cancelled entries."""
        commands = [
            self._command(StoreProgress(worker=self._worker, progress=some))
            for some in in_chunks(progress)
        ]
        replies = self.connection.pipeline(commands or [("HKEYS", self.keys.prefix + "cancelled")])
        return set(replies[-1])

    def renew_for(self) -> None:
        """Renew all of the worker's leases on its behalf."""
        start: bytes | None = b"-"
        while start:
            now = to_millis(time.time())
            start = self._run(RenewFor(worker=self._worker, start=start, host_time=now))

    def sweeping(self, watched: float, clock: SteadyClock | None = None) -> Exchange[Recovery]:
        """Put back expired leases, having `watched` Redis so many seconds since the last sweep."""
        options = self._options
        sweep = Sweep(
            worker=self._worker,
            visibility=to_millis(options.visibility_timeout),
            max_crashes=options.max_crashes,
            pause=to_millis(options.poll_interval / 2),
            watch={
                "watched": to_millis(watched),
                "host_time": to_millis(time.time()),
                "steady": to_millis(clock.seconds) if clock else 0,
                "latest": to_millis(clock.latest) if clock else None,
            },
        )
        return Recovery(*(yield from self._running(sweep)))

    def release(
        self,
        *,
        crashed: bool,
        is_own: bool = True,
        had_claims: bool = True,
        ended: Exit | None = None,
    ) -> Recovery:
        """Put back all that the worker holds. None of its handlers may still be running.

        A crash `is_own` if nothing else in its replica can have caused it. The worker `had_claims`
        unless it is known that none had reached it.
        """
        death = {
            "kind": "own" if is_own else "killed",
            "held_nothing": not had_claims,
            "max_crashes": self._options.max_crashes,
        }
        visibility = to_millis(self._options.visibility_timeout)
        release = Release(
            worker=self._worker,
            visibility=visibility,
            death=death if crashed else None,
            exit=ended._asdict() if ended else None,
        )
        is_done, recovered, parked = 0, 0, []
        while not is_done:
            is_done, moved, message_id = self._run(release)
            recovered += moved
            parked += [message_id] if message_id else []
        return Recovery(recovered, parked)

    def _announcing(self, records: Mapping["Recovering", Mapping[str, object]]) -> Command:
        queues = [{**each.keys.described(), "record": record} for each, record in records.items()]
        return self._command(Announce(worker=self._worker, queues=queues))
