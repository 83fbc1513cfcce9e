"""What follows a failure, whoever sees it: a lane, the watchdog, the completer or the sidecar."""

import asyncio
import logging
from collections.abc import Iterable

from workers.core import settlement, tracebacks
from workers.core.interrupts import ForcedStop
from workers.core.settlement import INTERRUPT, RELEASE, GivenBack, Settlement
from workers.core.units import to_seconds
from workers.declarations.options import QueueOptions
from workers.engine.shared.run import Run

log = logging.getLogger(__name__)

# After so many, a raise is a failure. The message itself may be what stops its workers.
_MOST_INTERRUPTIONS = 5
# A subclass's own `exceptions` is the app's code, and may raise.
_MEMBERS_OF_GROUP = vars(BaseExceptionGroup)["exceptions"]


def charge(
    error: str,
    earlier_failures: int,
    options: QueueOptions,
    *,
    requested: Settlement | None = None,
    cause: str = "",
    is_timeout: bool = False,
    was_lost: bool = False,
) -> Settlement:
    """Count one more failure against a message: it is retried after its back-off, or parked.

    What the handler `requested` before it failed stands, but the failure counts unless it acked or
    gave the message back. A timeout counts even then, as the worker may be stopping because of it.
    A run whose lease `was_lost` by then may only have been frozen, so it is not counted late.
    """
    if is_timeout and requested is RELEASE:
        requested = None
    if requested and requested.action in ("ack", "release"):
        return requested
    failures = earlier_failures + 1
    if requested and requested.action == "park":
        how = requested
    elif options.max_attempts and failures >= options.max_attempts:
        how = settlement.park(f"it failed, and has used up max_attempts ({options.max_attempts})")
    else:
        delay = requested.delay if requested else _backoff(failures, options)
        how = Settlement("wait", "errored", delay)
    error = tracebacks.bounded(error)
    cause = cause or tracebacks.summary(error).partition(":")[0]
    return how._replace(error=error, cause=cause, is_timeout=is_timeout and not was_lost)


def waits_before_failure(run: Run, error: BaseException) -> Iterable[float]:
    """The pauses to make before `after_failure`, in which the worker may be told to stop."""
    stop_signal, requested = run.context.worker.host.stop_signal, run.requested
    is_final = requested and requested.action in ("ack", "park")
    is_too_slow = run.has_timed_out or run.is_overdue
    if not stop_signal or is_final or is_too_slow or is_our_own_doing(run, error):
        return ()
    return stop_signal.waits()


def after_failure(run: Run, error: BaseException, text: str) -> Settlement:
    """How a run is settled once its handler has raised: it is excused, or else charged."""
    requested, is_too_slow = run.requested, run.has_timed_out or run.is_overdue
    if is_too_slow and run.has_waited_for_room:
        return requested or RELEASE
    is_interrupted = run.was_held_up if is_too_slow else run.context.worker.is_shutting_down
    is_rejected = requested and requested.action == "park"
    if is_interrupted and not is_rejected and run.message.interruptions < _MOST_INTERRUPTIONS:
        return requested or INTERRUPT
    if not (requested or is_too_slow or _is_retried(error, run.options)):
        requested = settlement.park("it raised an exception that is not among its retry_on")
    return charge(
        text,
        run.message.failures,
        run.options,
        requested=requested,
        cause=tracebacks.cause_of(error),
        is_timeout=is_too_slow,
        was_lost=run.may_be_lost,
    )


def is_our_own_doing(run: Run, error: BaseException) -> bool:
    """Whether a cancel or the lease itself ended the run, which is then no failure."""
    if isinstance(error, BaseExceptionGroup):
        return all(is_our_own_doing(run, each) for each in error.exceptions)
    if type(error) in (asyncio.CancelledError, ForcedStop):
        return run.cancelled
    return issubclass(type(error), GivenBack) and run.requested is RELEASE


def _is_retried(error: BaseException, options: QueueOptions) -> bool:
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
