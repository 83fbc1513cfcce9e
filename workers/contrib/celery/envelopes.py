"""Reads a message as Celery wrote it, by Celery's code, and only as its `accept_content` allows."""

import json
from typing import Any

from celery.utils.imports import symbol_by_name
from celery.worker.strategy import hybrid_to_proto2, proto1_to_proto2
from kombu.serialization import prepare_accept_content
from kombu.transport import virtual
from kombu.utils.json import loads

ENVELOPE_FIELD = b"envelope"
UNNAMED = "(in the body)"  # as intake.lua has it


class _Channel:
    """All that a message needs of one."""

    codecs = virtual.Channel.codecs
    decode_body = virtual.Channel.decode_body


_CHANNEL = _Channel()


class Envelopes:
    def __init__(self, app: Any, hostname: str) -> None:
        self._app, self._hostname = app, hostname
        self._accept = prepare_accept_content(app.conf.accept_content)

    def open(self, envelope: bytes) -> tuple[Any, str, Any]:
        """Kombu's message, its task's name, and its payload if that is of the first protocol."""
        # Kombu's own decoder is far slower, and differs only where a type is marked.
        fields = loads(envelope) if b'"__type__"' in envelope else json.loads(envelope)
        message = virtual.Message(fields, _CHANNEL, accept=self._accept)
        if message.errors:
            message._reraise_error()  # noqa: SLF001
        payload = message.payload
        if "task" in message.headers:
            return message, message.headers["task"], None
        return message, payload["task"], payload

    def request_in(self, envelope: bytes, eventer: Any = None) -> Any:
        """For a task that is not to run. One that this release lacks borrows another's settings."""
        message, name, _ = self.open(envelope)
        body, headers, is_decoded = message.body, message.headers, False
        if "args" in message.payload:
            convert = hybrid_to_proto2 if "task" in message.headers else proto1_to_proto2
            body, headers, is_decoded, _ = convert(message, message.payload)
        task = self._app.tasks.get(name) or self._app.tasks["celery.accumulate"]
        return symbol_by_name(task.Request)(
            message,
            app=self._app,
            task=task,
            hostname=self._hostname,
            eventer=eventer,
            body=body,
            headers=headers,
            decoded=is_decoded,
        )
