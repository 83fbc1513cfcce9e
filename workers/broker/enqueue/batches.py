"""The commands that store new messages, and the order in which a batch sends them.

Redis can refuse the head of a pipeline and run its tail, as when it finishes loading or another
client loads a script. So a queue's messages with terms share one script call, and the next call is
sent only once that one has stored them all.
"""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from pydantic_core import to_json

from workers.broker.keys import QueueKeys
from workers.broker.pooled import Pooled
from workers.broker.scripts import encoded_script, script
from workers.core.envelope import Envelope, Terms
from workers.core.errors import WorkqueueError
from workers.redis.refusals import explain
from workers.redis.scripts import Command

# Commands, and the positions in the batch of the messages that they store.
_Part: TypeAlias = tuple[list[Command], list[int]]

_WAITS_OUTSIDE = {"delay", "at", "backlog"}
# These keep a script call to a few milliseconds, and under the 3,999 arguments of some hosts.
_MOST_MESSAGES, _MOST_BYTES, _MOST_FIELDS = 200, 1024 * 1024, 3900
_MESSAGES_PER_DEBOUNCE = 4
# For a single message with just these terms.
_SHORT_SCRIPTS: dict[tuple[str, ...], str] = {
    ("delay",): "enqueue_delayed",
    ("dedup", "keep"): "enqueue_once",
}
_sequence = itertools.count()


def adding(keys: QueueKeys, envelope: Envelope) -> Command:
    """The command that stores one message. `id_in` reads its reply."""
    fields, terms = envelope.fields, envelope.terms
    if not terms:
        return "XADD", keys.stream, "*", *fields
    if name := _SHORT_SCRIPTS.get(tuple(terms)):
        return encoded_script(name, keys, to_json(with_id(terms)), fields)
    return _script_for(keys, [envelope])


def id_in(reply: bytes | list[bytes]) -> str:
    return (reply if isinstance(reply, bytes) else reply[0]).decode()


def add_batch(messages: Sequence[tuple[Pooled, Envelope]]) -> Iterator[str | None]:
    """Store messages on one server, until a round trip meets a refusal.

    Yields each one's id, or None if it is not known to be stored, and then raises the refusal.
    """
    ids: list[str | None] = [None] * len(messages)
    server, envelopes = messages[0][0], [envelope for _, envelope in messages]
    by_queue: defaultdict[QueueKeys, list[int]] = defaultdict(list)
    for position, (queue, _) in enumerate(messages):
        by_queue[queue.keys].append(position)
    queues = [_parts(keys, positions, envelopes) for keys, positions in by_queue.items()]
    try:
        for parts in itertools.zip_longest(*queues):
            _send(server, list(filter(None, parts)), ids)
    except WorkqueueError:
        yield from ids
        raise
    yield from ids


def with_id(terms: Terms) -> dict[str, object]:
    """A message that waits outside the stream has no entry yet to take its id from."""
    return {**terms} if _WAITS_OUTSIDE.isdisjoint(terms) else {**terms, "id": _new_id()}


def _parts(keys: QueueKeys, positions: list[int], envelopes: list[Envelope]) -> Iterator[_Part]:
    """What each round trip sends to one queue. Plain messages need no right to run scripts."""
    if not any(envelopes[at].terms for at in positions):
        yield [adding(keys, envelopes[at]) for at in positions], positions
        return
    for share in _script_shares(positions, envelopes):
        yield [_script_for(keys, [envelopes[at] for at in share])], share


def _script_shares(positions: list[int], envelopes: list[Envelope]) -> Iterator[list[int]]:
    share: list[int] = []
    work = size = width = 0
    for position in positions:
        fields, terms = envelopes[position].fields, envelopes[position].terms
        if work >= _MOST_MESSAGES or size >= _MOST_BYTES or width + len(fields) > _MOST_FIELDS:
            yield share
            share, work, size, width = [], 0, 0, 0
        share.append(position)
        work += _MESSAGES_PER_DEBOUNCE if "debounce" in terms else 1
        size += sum(map(len, fields))
        width += len(fields)
    yield share


def _script_for(keys: QueueKeys, envelopes: Sequence[Envelope]) -> Command:
    name, messages, all_fields = "enqueue", [], list[bytes]()
    for each in envelopes:
        if "debounce" in each.terms:
            name = "debounce"
        messages.append(with_id(each.terms) | {"size": len(each.fields)})
        all_fields += each.fields
    return script(name, keys, *all_fields, messages=messages)


def _send(server: Pooled, parts: list[_Part], ids: list[str | None]) -> None:
    """One round trip. It fills in `ids`, and then raises the first refusal."""
    replies = iter(server.enqueue([command for commands, _ in parts for command in commands]))
    refusal = None
    for commands, positions in parts:
        answers: list[Any] = list(itertools.islice(replies, len(commands)))
        if isinstance(answers[0], list):
            (answers,) = answers
        for position, answer in zip(positions, answers, strict=False):
            if isinstance(answer, bytes):
                ids[position] = answer.decode()
            else:
                refusal = refusal or answer
    if refusal:
        raise explain(server.address, refusal)


def _new_id() -> str:
    """Later ones sort later, since Redis orders messages that are due together by their ids."""
    return f"{time.time_ns() // 1000:013x}{next(_sequence) % 16**7:07x}{os.urandom(6).hex()}"
