"""Reads what retries.lua has noted. Nothing here needs Celery."""

from typing import Any

from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.contrib.celery.waiting import is_of_celery


def summary(queue: Pooled, now: float) -> dict[str, Any] | None:
    """The `count` of tasks that Celery retries after a failure, and the latest one's `error`."""
    prefix = queue.keys.prefix + "celery:"
    counting = "ZCOUNT", prefix + "retrying", round(now * 1000), "+inf"
    if not (is_of_celery(queue) and (count := queue.call(counting))):
        return None
    return {"count": count, "error": text_of(queue.call(("GET", prefix + "error")) or b"")}
