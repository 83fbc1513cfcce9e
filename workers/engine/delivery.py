"""A lease as a worker holds it."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from workers.core import settlement
from workers.core.errors import ConfigurationError
from workers.core.settlement import Settlement
from workers.lease import Lease
from workers.store.keys import DEDUP_FIELD, DELIVERED_FIELD, ID_FIELD
from workers.store.leases import SettleRequest, failures_in
from workers.store.producer import Outgoing

if TYPE_CHECKING:
    from workers.engine.desk import Desk
    from workers.queue import Queue


class Claim(NamedTuple):
    """What the deliveries of one round trip share. Redis leased them after `asked_at`."""

    desk: "Desk"
    asked_at: float
    arrived_at: float
    start_by: float
    counted_at: int | None  # by Redis's clock, if they count toward a rate


class Delivery(Lease[Any]):
    # One is made for every message, so whatever is usually the default stays on the class.
    started_at = 0.0
    returned_at = 0.0
    ended_at = 0.0
    thread = 0
    requested: Settlement | None = None
    settlement: Settlement | None = None
    follow_ups: Sequence[Outgoing] = ()
    probe: Callable[[], bool] | None = None
    is_deferred = False
    is_overdue = False
    is_lost = False
    was_reported_slow = False
    # A first delivery with nothing stored beside it, whose ack can go in bulk.
    is_plain = True

    def __init__(
        self,
        claim: Claim,
        entry: bytes,
        fields: list[bytes],
        count: int = 1,
        note: bytes | None = None,
    ) -> None:
        self.claim = claim
        self.entry = entry
        self.fields = fields
        self.count = count
        self.note = note
        if len(fields) == 2 and count == 1 and fields[0] == b"data":
            self.payload: bytes | None = fields[1]
            self.size = len(fields[1])
        else:
            self.size = sum(map(len, fields))
            self.payload = self._field(b"data")
            self.is_plain = count == 1 and ID_FIELD not in fields and DEDUP_FIELD not in fields

    @property
    def id(self) -> str:
        return (self._field(ID_FIELD) or self.entry).decode(errors="replace")

    @property
    def queue(self) -> str:
        return self.claim.desk.consumer.key

    @property
    def delivery(self) -> int:
        earlier = self._field(DELIVERED_FIELD) or b""
        return self.count + (int(earlier) if earlier.isdigit() else 0)

    @property
    def failures(self) -> int:
        return failures_in(self.note)

    @property
    def lost(self) -> bool:
        desk = self.claim.desk
        held_at = max(self.claim.asked_at, desk.renewed_at, desk.renewed_for_at())
        return self.is_lost or monotonic() - held_at >= desk.options.visibility_timeout

    @property
    def stopping(self) -> bool:
        return self.claim.desk.stopping

    @property
    def resources(self) -> Any:
        return self.claim.desk.resources

    @property
    def is_running(self) -> bool:
        return bool(self.started_at) and not self.returned_at and self.settlement is None

    def retry(self) -> None:
        self._settle(lambda: settlement.retry(self.claim.desk.options.visibility_timeout))

    def bind_liveness(self, probe: Callable[[], bool]) -> None:
        self.probe = probe

    def ending(self, how: Settlement) -> SettleRequest:
        dedup = self._field(DEDUP_FIELD)
        return SettleRequest(
            self.entry,
            self.count,
            how,
            self.id,
            dedup.decode(errors="replace") if dedup else None,
            self.follow_ups if how is settlement.ACK else (),
            self.claim.counted_at,
        )

    @property
    def log_fields(self) -> dict[str, str]:
        return {"queue": self.queue, "message_id": self.id}

    def _settle(self, make: Callable[[], Settlement]) -> None:
        if self.requested is None and self.settlement is None:
            self.claim.desk.request(self, make())

    def _follow_with(self, queue: "Queue[Any]", message: Outgoing) -> None:
        desk = self.claim.desk
        if queue._producer.address != desk.address:
            raise ConfigurationError(
                f"queue {queue.key!r} is on another Redis than {self.queue!r}, so no atomic step "
                "can reach both: use enqueue, with dedup= to make it safe to repeat"
            )
        if desk.address.topology == "cluster" and message.keys.slot != desk.keys.slot:
            raise ConfigurationError(
                f"queues {self.queue!r} and {queue.key!r} lie in different cluster slots, so no "
                "atomic step can reach both: give their keys one hash tag, as in {shop}:orders"
            )
        with desk.lock:
            if self.requested or self.settlement:
                raise RuntimeError("the lease is already settled: enqueue_on_ack must come first")
            self.follow_ups = (*self.follow_ups, message)
            self.is_plain = False

    def _field(self, name: bytes) -> bytes | None:
        fields = self.fields
        return next((fields[at + 1] for at in range(0, len(fields), 2) if fields[at] == name), None)
