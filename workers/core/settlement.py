"""The ways in which a lease can end."""

from enum import Enum
from typing import Literal, NamedTuple, TypeAlias

from workers.core.text import storable

Outcome: TypeAlias = Literal["processed", "retried", "errored", "parked", "cancelled", "expired"]


class Decision(Enum):
    """What a consumer's handler may return. None and True mean `ACK`, and False `RETRY`."""

    ACK = "ack"
    """Done: delete the message."""
    RETRY = "retry"
    """Not yet: it comes back after the visibility timeout, and no failure is counted."""
    DEFERRED = "deferred"
    """Keep the lease, and its slot, until some thread or task of this process settles it."""


class GivenBack(BaseException):
    """Raised by a lease that has given its message back, to end the run. It is no failure."""


class Settlement(NamedTuple):
    """`action` is what the broker does with the message. An `error` counts as a failure."""

    action: Literal["ack", "wait", "invalid", "park", "expire", "release", "interrupt", "give_back"]
    outcome: Outcome | None
    delay: float = 0
    reason: str | None = None
    error: str | None = None
    cause: str | None = None  # what failures are grouped by
    is_timeout: bool = False  # it counts even if the lease is lost before Redis hears of it

    @property
    def reason_for_log(self) -> str | None:
        """A validator's text may quote the payload, so it is only stored."""
        return "the payload fails validation" if self.action == "invalid" else self.reason


ACK = Settlement("ack", "processed")
EXPIRE = Settlement("expire", "expired")
# It ran, and did not finish through no fault of its own: it is due again at once.
RELEASE = Settlement("release", "retried")
# It raised while its worker was stopping, or timed out while another handler blocked the event
# loop, which may be why. It is also due again at once.
INTERRUPT = Settlement("interrupt", "retried")
# It never started, so it is no delivery at all.
GIVE_BACK = Settlement("give_back", None)


def retry(delay: float) -> Settlement:
    return Settlement("wait", "retried", delay)


def park(reason: str) -> Settlement:
    return Settlement("park", "parked", reason=storable(reason))


def invalid(reason: str, delay: float) -> Settlement:
    return Settlement("invalid", "retried", delay, storable(reason))
