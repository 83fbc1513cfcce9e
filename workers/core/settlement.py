"""The ways in which a lease can end, and the policy for a handler that fails."""

import logging
from typing import Literal, NamedTuple, TypeAlias

from workers.core import tracebacks
from workers.core.text import storable
from workers.core.units import to_seconds
from workers.declarations.options import QueueOptions

log = logging.getLogger(__name__)

# A subclass's own `exceptions` is the app's code, and may raise.
_MEMBERS_OF_GROUP = vars(BaseExceptionGroup)["exceptions"]

Outcome: TypeAlias = Literal["processed", "retried", "errored", "parked", "cancelled", "expired"]


class Settlement(NamedTuple):
    """`action` names a function in store/lua/settle.lua. An `error` counts as a failure."""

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
# After so many, such a raise is a failure. The message itself may be what stops its workers.
MOST_INTERRUPTIONS = 5
# It never started, so it is no delivery at all.
GIVE_BACK = Settlement("give_back", None)


def retry(delay: float) -> Settlement:
    return Settlement("wait", "retried", delay)


def park(reason: str) -> Settlement:
    return Settlement("park", "parked", reason=storable(reason))


def invalid(reason: str, options: QueueOptions) -> Settlement:
    """A newer release may understand it, so it is parked only after `invalid_timeout`."""
    delay = min(options.visibility_timeout, options.invalid_timeout)
    return Settlement("invalid", "retried", delay, storable(reason))


def failure(
    error: str,
    failures: int,
    options: QueueOptions,
    requested: Settlement | None = None,
    cause: str = "",
) -> Settlement:
    """What follows the message's `failures`-th failure.

    What the handler `requested` before it failed stands, but the failure counts unless it acked,
    or a step has given the message back.
    """
    if requested and requested.action in ("ack", "release"):
        return requested
    if requested and requested.action == "park":
        how = requested
    elif options.max_attempts and failures >= options.max_attempts:
        how = park(f"it failed, and has used up max_attempts ({options.max_attempts})")
    else:
        how = Settlement(
            "wait", "errored", requested.delay if requested else _backoff(failures, options)
        )
    error = tracebacks.bounded(error)
    cause = cause or tracebacks.summary(error).partition(":")[0]
    return how._replace(error=error, cause=cause)


def timeout(
    error: str,
    failures: int,
    options: QueueOptions,
    requested: Settlement | None = None,
    cause: str = "",
    *,
    was_lost: bool = False,
) -> Settlement:
    """A `failure` that a step cannot undo: its worker may be stopping for this very timeout.

    A run whose lease `was_lost` by then may only have been frozen, so it is not counted late.
    """
    how = failure(error, failures, options, None if requested is RELEASE else requested, cause)
    return how._replace(is_timeout=not was_lost) if how.error else how


def is_retried(error: BaseException, options: QueueOptions) -> bool:
    """A group of exceptions, as from a `TaskGroup`, is retried if each of them would be."""
    unjudged = [error]
    while options.retry_on is not None and unjudged:
        each = unjudged.pop()
        if issubclass(type(each), options.retry_on):
            continue
        if not issubclass(type(each), BaseExceptionGroup):
            return False
        unjudged += _MEMBERS_OF_GROUP.__get__(each)
    return True


def _backoff(failures: int, options: QueueOptions) -> float:
    try:
        return (
            to_seconds(options.backoff(failures)) if options.backoff else options.visibility_timeout
        )
    except BaseException as error:
        cause = tracebacks.summary(tracebacks.describe(error))
        log.error("the backoff function failed, so the visibility timeout applies: %s", cause)
        return options.visibility_timeout
