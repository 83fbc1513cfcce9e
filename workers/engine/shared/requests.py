"""What Redis must be told of a run, to settle it."""

from workers.broker.settle.requests import SettleRequest
from workers.core import settlement
from workers.core.clock import monotonic
from workers.core.envelope import EXPIRES_FIELD
from workers.core.settlement import ACK, Settlement
from workers.declarations.task_spec import task_named_in
from workers.engine.shared.run import Run
from workers.features.results.summary import summary_of


def is_plain_ack(run: Run) -> bool:
    """Whether all there is to do in Redis is to delete its entry."""
    own = run.message.own
    return (
        run.settlement is ACK
        and run.message.count == 1
        and not (run.keep_for or run.result or run.on_ack or run.has_more_in_redis)
        and (not own or (len(own) == 1 and EXPIRES_FIELD in own))
    )


def settle_request(run: Run, how: Settlement) -> SettleRequest:
    message, facts, summary = run.message, None, b""
    if how is not ACK or run.progress or run.is_callback:
        facts, how = _facts(run, how)
    if run.keep_for:
        ran_for = monotonic() - run.started_at if run.started_at else None
        summary = summary_of(message.entry, message.arrival, message.payload or b"", ran_for)
    return SettleRequest(
        message.entry,
        message.count,
        how,
        message.own,
        message.size,
        run.task,
        run.keep_for,
        run.result if how.action == "ack" else b"",
        run.on_ack,
        facts,
        summary,
    )


def _facts(run: Run, how: Settlement) -> tuple[dict[str, object], Settlement]:
    message = run.message
    facts: dict[str, object] = {"progress": run.progress} if run.progress else {}
    if run.is_overdue:  # for the figures, which the sidecar then adds to
        facts["ran_for"] = monotonic() - run.started_at
    if how is settlement.GIVE_BACK:
        facts |= {
            "start": run.start,
            "counted_at": message.claim.counted_at.get(message.entry),
            "rated_by": _keys_of_own_rates(run),
        }
    elif how is ACK and run.is_callback:
        facts["start"] = run.start
    elif how.action in ("wait", "invalid") and _can_expire_after(run, how):
        facts["can_expire"] = True
        # It would only be dropped then, and may hold up its partition until it is.
        how = how._replace(delay=max(0, min(how.delay, message.expires_at - monotonic())))
    return facts, how


def _keys_of_own_rates(run: Run) -> list[str]:
    limits = run.context.options.task_limits
    return [*limits.rates_of(task_named_in(run.message.payload or b""))] if limits else []


def _can_expire_after(run: Run, how: Settlement) -> bool:
    # This is how a long handler makes way for a deploy, so it is an interruption.
    is_yielding = run.context.worker.is_shutting_down and how == settlement.retry(0)
    return EXPIRES_FIELD in run.message.own and not is_yielding
