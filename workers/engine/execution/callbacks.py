"""Runs an `on_end` callback for the call that an ending has stored."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from workers.broker.enqueue.options import headers_in
from workers.core import settlement
from workers.core.backoff import Backoff
from workers.core.clock import monotonic
from workers.core.codec import Codec
from workers.declarations.options import QueueOptions
from workers.declarations.task_spec import TaskSpec
from workers.engine.shared.run import Run
from workers.features.endings.ending import Ending, call_in

log = logging.getLogger(__name__)

_UNTYPED = Codec[Any](Any)


def options_for_callbacks(queues: QueueOptions) -> QueueOptions:
    return queues.model_copy(
        update={"max_attempts": None, "soft_timeout": None, "backoff": Backoff()}
    )


def ending_of(run: Run, task: TaskSpec | None) -> Ending:
    message_id, _, (name, state, result, payload, *_) = call_in(run.message.fields)
    call = _decoded(payload, lambda: task.codec if task else _UNTYPED)
    args = call.get("args") if isinstance(call, dict) else None
    status: Any = state.status
    return Ending(
        id=message_id,
        task=name,
        args=dict(args) if isinstance(args, dict) else {},
        status=status,
        result=_decoded(result, lambda: task.result_codec if task else _UNTYPED),
        error=state.error,
        failures=state.failures,
        headers=headers_in(run.message.fields),
    )


def wait_for_a_newer_release(_: object, run: Run) -> None:
    """This one has no callback for it. If none comes, the app has dropped its callback."""
    options, ended_at = run.options, call_in(run.message.fields).ended_at / 1000
    left = ended_at + options.invalid_timeout - monotonic() - run.message.claim.clock_offset
    if left > 0:
        run.request(settlement.retry(min(left, options.visibility_timeout)))
    else:
        log.warning("no worker has an on_end for this ending, so it is dropped")


def _decoded(encoded: bytes | None, declared: Callable[[], Codec[Any]]) -> Any:
    """As its declared type, or else as plain JSON, or else not at all."""
    if encoded:
        with suppress(Exception):  # a validator may raise anything
            return declared().decode(encoded)
        with suppress(ValueError):
            return _UNTYPED.decode(encoded)
    return None
