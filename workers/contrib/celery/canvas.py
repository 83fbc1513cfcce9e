"""Makes what a task's ending leads to happen once, however often its worker is killed.

Celery publishes a task's successors, stores its result and counts it toward its chord one after
the other, before the ack. So a run has up to three *effects* here, each noted with what it sends:

- `outcome`: what the task returned or raised, with its own retry or replacement. A later delivery
  is given that again, and the task does not run.
- `counted`: its chord has heard of it. The chord's callback is sent at most once by any member.
- `sent`: its callbacks, errbacks and chain.
"""

import functools
import json
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from celery.app.trace import task_has_custom
from celery.exceptions import Ignore, Reject, Retry
from kombu import serialization
from kombu.transport.redis import Channel
from kombu.utils.json import dumps

from workers.contrib.celery.broker import Broker
from workers.contrib.celery.journal import Journal, Past
from workers.contrib.celery.scripts import Publish
from workers.contrib.celery.verdicts import failed_retry
from workers.core.interrupts import call_app
from workers.engine.shared.run import Run

_CANVAS = ("callbacks", "errbacks", "chain", "chord")
# A member that is delivered again later than this could send its chord's callback again.
_CALLBACK_IS_KNOWN_FOR = 86_400_000
_PASSED_ON = b"passed on"  # the outcome of a task that was retried, replaced or ignored

_current: ContextVar["Effects | None"] = ContextVar("celery_effects", default=None)


class Effects:
    """Those of one delivery."""

    def __init__(self, task: Any, run: Run, journal: Journal, broker: Broker, past: Past) -> None:
        self._task, self._run, self._journal, self._broker = task, run, journal, broker
        self._done, self._is_repeat = past.effects, bool(past.effects or past.has_started)
        self._request: Any = None  # from when the task is called
        self._has_returned = self._is_tracked = False
        self._unsent: list[tuple[str, str]] = []
        self._chord: tuple[str, int] | None = None  # its group, and the messages sent for it
        _current.set(self)

    @property
    def was_passed_on(self) -> bool:
        return self._done.get("outcome") == _PASSED_ON

    def finish(self) -> None:
        _current.set(None)
        if self._unsent:
            self._note("sent")

    def call(self, task: Any, body: Callable[[], Any]) -> Any:
        if self._request or task is not self._task:  # the task has called one itself
            return call_app(body)
        request = self._request = task.request
        self._is_tracked = any(getattr(request, name) for name in _CANVAS)
        if outcome := self._done.get("outcome"):
            self._has_returned = True
            return self._replay(outcome)
        try:
            result = call_app(body)
        except Reject:
            self._unsent.clear()  # its message may go back, and would then run beside them
            raise
        except Exception as error:
            self._note_outcome(None, error)
            raise
        self._note_outcome(result, None)
        return result

    def count(self, backend: Any, request: Any, tell_chord: Callable[[], Any]) -> Any:
        """Its own part in its chord, or that of a later task of its chain, which has failed."""
        effect = f"counted {request.id}"
        if self._chord or not request.group:
            return tell_chord()
        if effect in self._done:
            return None
        if self._is_repeat and hasattr(backend, "_chord_claim_extend_script"):
            # Celery 5.7 would leave the callback to the delivery that died.
            backend.client.delete(backend.get_key_for_group(request.group, ".c"))
        self._chord = request.group, 0
        try:
            answer = tell_chord()
        finally:
            self._chord = None
        self._note(effect, with_messages=False)
        return answer

    def takes(self, channel: Any, queue: str, message: dict[str, Any]) -> bool:
        """Whether this message is one of its effects. Any other goes out at once."""
        headers = message.get("headers") or {}
        is_canvas = self._is_tracked and self._has_returned
        if not ("task" in headers and (self._chord or is_canvas or self._is_successor(headers))):
            return False
        if not self._broker.is_reached_by(channel):
            return False
        priority = channel._get_message_priority(message, reverse=False)  # noqa: SLF001
        addressed = self._broker.prefix + channel._q_for_pri(queue, priority), dumps(message)  # noqa: SLF001
        if self._chord:
            self._send_for_chord(*self._chord, addressed)
        else:
            self._unsent.append(addressed)
        return True

    def _is_successor(self, headers: dict[str, Any]) -> bool:
        """Its retry, or a part of what replaces it."""
        if not (request := self._request) or self._has_returned:
            return False
        is_retry = headers.get("id") == request.id and headers.get("retries", 0) > request.retries
        nesting = request.get("replaced_task_nesting") or 0
        return bool(is_retry or (headers.get("replaced_task_nesting") or 0) > nesting)

    def _send_for_chord(self, group: str, sent: int, message: tuple[str, str]) -> None:
        self._chord = group, sent + 1
        once = self._broker.own_key(f"chord:{group}:{sent}")
        publish = Publish(
            entry=self._run.message.entry,
            effect="",
            value=b"",
            messages=[message],
            once=once,
            lasts=_CALLBACK_IS_KNOWN_FOR,
            is_repeat=self._is_repeat,
        )
        self._journal.publish(self._run, publish)

    def _note(
        self,
        effect: str,
        value: bytes = b"",
        *,
        with_messages: bool = True,
        retry: dict[str, object] | None = None,
    ) -> None:
        messages, entry = self._unsent if with_messages else [], self._run.message.entry
        publish = Publish(entry=entry, effect=effect, value=value, messages=messages, retry=retry)
        self._journal.publish(self._run, publish)
        messages.clear()

    def _note_outcome(self, result: object, error: Exception | None) -> None:
        self._has_returned = True
        if not (self._is_tracked or self._unsent):
            return
        if isinstance(error, Retry | Ignore) or not self._is_tracked:
            self._note("outcome", _PASSED_ON, retry=failed_retry(self._request.id, error))
            return
        backend, outcome = self._task.backend, b""
        with suppress(Exception):  # Celery is about to fail it for that
            value = result if error is None else backend.prepare_exception(error)
            kind, encoding, encoded = serialization.dumps(value, backend.serializer)
            outcome = json.dumps([error is not None, kind, encoding]).encode() + b"\n"
            outcome += encoded.encode() if isinstance(encoded, str) else encoded
        self._note("outcome", outcome)

    def _replay(self, outcome: bytes) -> Any:
        backend, (head, _, encoded) = self._task.backend, outcome.partition(b"\n")
        has_raised, kind, encoding = json.loads(head)
        value = serialization.loads(encoded, kind, encoding, accept=backend.accept)
        if has_raised:
            raise backend.exception_to_python(value)
        return value


def watch_publishing() -> None:
    put = Channel._put  # noqa: SLF001

    def put_unless_taken(channel: Any, queue: str, message: Any, **options: Any) -> None:
        if not ((effects := _current.get()) and effects.takes(channel, queue, message)):
            put(channel, queue, message, **options)

    Channel._put = put_unless_taken  # noqa: SLF001


def watch_task(task: Any) -> None:
    """Before its tracer is built, which calls one of these two."""
    if task_has_custom(task, "__call__"):
        call = type(task).__call__

        @functools.wraps(call)
        def watched_call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return _watched(self, functools.partial(call, self, *args, **kwargs))

        type(task).__call__ = watched_call
    else:
        run = task.run
        task.run = functools.wraps(run)(
            lambda *args, **kwargs: _watched(task, functools.partial(run, *args, **kwargs))
        )
    kind: Any = type(task.backend)
    _watch_chords(kind)


def _watched(task: Any, body: Callable[[], Any]) -> Any:
    effects = _current.get()
    return effects.call(task, body) if effects else call_app(body)


@functools.cache
def _watch_chords(kind: Any) -> None:
    tell = kind.on_chord_part_return

    @functools.wraps(tell)
    def watched(backend: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        tell_chord = functools.partial(tell, backend, request, *args, **kwargs)
        effects = _current.get()
        return effects.count(backend, request, tell_chord) if effects else tell_chord()

    kind.on_chord_part_return = watched
