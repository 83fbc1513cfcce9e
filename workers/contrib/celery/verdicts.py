"""How a run of a Celery task counts for operators, where its ack or its parking would mislead."""

import json
import time
from datetime import datetime
from typing import Literal

from celery.exceptions import Ignore, Reject, Retry, SoftTimeLimitExceeded

from workers.core import tracebacks
from workers.core.units import to_millis
from workers.engine.shared.run import Run
from workers.features.figures.figures import Verdict


def verdict_on(
    run: Run, error: BaseException | None, *, has_begun: bool
) -> Verdict | Literal["uncounted"] | None:
    if not has_begun:
        return _without_a_run(run, error)
    if isinstance(error, Retry):  # its message is acknowledged, and a new one takes its place
        if not error.exc:
            return "retried"
        error = error.exc
    if error is None or isinstance(error, Ignore | Reject):
        return None
    return "timed_out" if isinstance(error, SoftTimeLimitExceeded) else "failed"


def failed_retry(task_id: str, error: Exception | None) -> dict[str, object] | None:
    """For `status`, if the task is to be retried because something has raised."""
    if not (isinstance(error, Retry) and isinstance(error.exc, BaseException)):
        return None
    when = error.when or 0
    delay = when.timestamp() - time.time() if isinstance(when, datetime) else when
    text = tracebacks.summary(tracebacks.bounded(tracebacks.describe(error.exc)))
    return {"id": task_id, "delay": to_millis(max(0, delay)), "error": text}


def _without_a_run(run: Run, error: BaseException | None) -> Verdict | Literal["uncounted"] | None:
    """It was revoked, is not due, or is invalid. With an `error`, its last worker was lost."""
    if error is None:
        return None if run.requested and run.requested.action == "park" else "uncounted"
    was_counted = json.loads(run.message.note or b"{}").get("killed")
    return "uncounted" if was_counted else "crashed"
