"""What a message holds, for people. Anyone can write a message, so nothing here trusts its form."""

import json
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import from_json

from workers.broker.inspect.dead import DeadLetter
from workers.broker.inspect.messages import Message
from workers.core.envelope import HEADERS_FIELD
from workers.features.endings.ending import CALL_FIELD

Item: TypeAlias = Message | DeadLetter

_HEADERS, _CALL = HEADERS_FIELD.decode(), CALL_FIELD.decode()


class CeleryTask(NamedTuple):
    """The arguments are the texts that its producer wrote for logs. The body is never decoded."""

    id: str
    args: str
    kwargs: str


class EndingCall(NamedTuple):
    """What the call of an `on_end` reports. For a task of Celery's, `id` is Celery's."""

    id: str
    task: str
    status: str

    def __str__(self) -> str:
        return f"on_end call ({self.status}) for {self.id}"


def payload_text(item: Item) -> str:
    return item.data.decode(errors="backslashreplace")


def headers_of(item: Item) -> dict[str, str]:
    return {name: str(value) for name, value in _object_in(item.fields.get(_HEADERS, "")).items()}


def celery_task(item: Item) -> CeleryTask | None:
    if "envelope" not in item.fields or _CALL in item.fields:
        return None
    return _celery_task_in(payload_text(item))


def ending_call(item: Item) -> EndingCall | None:
    if not (status := item.fields.get(_CALL)):
        return None
    task = "envelope" in item.fields and _celery_task_in(item.fields.get("ended.data", ""))
    message_id = task.id if task else item.fields.get("ended.id", "")
    return EndingCall(message_id, item.fields.get("ended.task", ""), status)


def known_id(item: Item) -> str:
    """The id that its producer knows."""
    task = celery_task(item)
    return task.id if task else item.id


def gist(item: Item) -> str:
    """What a list shows in the place of the payload. A task's name has a column of its own."""
    if call := ending_call(item):
        return str(call)
    if task := celery_task(item):
        return " ".join(each for each in task[1:] if each not in ("()", "[]", "{}", "")) or "()"
    text, opening = payload_text(item), f'{{"task":"{item.task}","args":'
    if not text.startswith(opening):
        return text
    arguments = text.removeprefix(opening)
    return arguments.removesuffix("}") if len(item.data) == item.size else arguments


def other_fields(item: Item) -> dict[str, str]:
    """Those that are not shown in a better way."""
    shown = {_HEADERS: headers_of(item), "wq1.join": item.join, "wq1.joined": item.join}
    return {name: value for name, value in item.fields.items() if not shown.get(name)}


def particulars(item: Item) -> dict[str, Any]:
    """All of the above, and its join, as plain data."""
    parts = {"join": item.join, "celery": celery_task(item), "on_end": ending_call(item)}
    described = {name: part and part._asdict() for name, part in parts.items()}
    return described | {"headers": headers_of(item)}


def searchable(item: Item) -> str:
    texts = [item.id, payload_text(item), item.reason, item.error, item.partition, *item.steps]
    texts += [f"{name}: {value}" for name, value in headers_of(item).items()]
    texts += [item.fields.get(name) for name in (_HEADERS, "ended.data")]
    texts += [item.join and item.join.id, getattr(item, "result", None)]
    return "\n".join(text for text in texts if text)


def value_in(text: str | None) -> object:
    """The value that a result's JSON holds, or the text itself if Python cannot read that."""
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return text


def _celery_task_in(payload: str) -> CeleryTask | None:
    given = _object_in(payload).get("args")
    if not (isinstance(given, dict) and given.get("id")):
        return None
    return CeleryTask(*(str(given.get(name, "")) for name in CeleryTask._fields))


def _object_in(text: str) -> dict[str, Any]:
    """As much as the text has of it, since a list reads only a payload's beginning."""
    try:
        found = from_json(text, allow_partial="trailing-strings") if text else None
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}
