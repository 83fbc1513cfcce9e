"""How a run of a Celery task counts in the figures, where its ack or its parking would mislead."""

import json
from typing import Literal

from celery.exceptions import Ignore, Reject, Retry, SoftTimeLimitExceeded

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


def _without_a_run(run: Run, error: BaseException | None) -> Verdict | Literal["uncounted"] | None:
    """It was revoked, is not due, or is invalid. With an `error`, its last worker was lost."""
    if error is None:
        return None if run.requested and run.requested.action == "park" else "uncounted"
    was_counted = json.loads(run.message.note or b"{}").get("killed")
    return "uncounted" if was_counted else "crashed"
