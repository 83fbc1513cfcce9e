"""The commands that store new messages, and the order in which a batch sends them.

Redis can refuse the head of a pipeline and run its tail, as when it finishes loading or another
client loads a script. So a queue's messages with terms share one script call, and the next call is
sent only once that one has stored them all.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from workers.broker.enqueue.outgoing import with_id
from workers.broker.keys import QueueKeys
from workers.broker.pooled import Pooled
from workers.broker.scripts import Script
from workers.core.envelope import Envelope, Terms
from workers.core.errors import WorkqueueError
from workers.redis.refusals import explain
from workers.redis.scripts import Command

# Commands, and the positions in the batch of the messages that they store.
_Part: TypeAlias = tuple[list[Command], list[int]]

# These keep a script call to a few milliseconds. A message is as much work as it has terms.
_MOST_WORK, _MOST_BYTES = 200, 1024 * 1024


class Enqueue(Script[list[Any]], file="enqueue.lua"):
    """Store messages, each given as its fields and its terms. Returns their ids.

    It stops at a refusal, which then takes the place of the next id.
    """

    messages: Sequence[tuple[Sequence[bytes], Terms]]


def adding(keys: QueueKeys, envelope: Envelope) -> Command:
    """The command that stores one message. `id_in` reads its reply."""
    if envelope.terms:
        return _script_for(keys, [envelope])
    return "XADD", keys.stream, "*", *envelope.fields  # it needs no right to run scripts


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


def _parts(keys: QueueKeys, positions: list[int], envelopes: list[Envelope]) -> Iterator[_Part]:
    """What each round trip sends to one queue."""
    if not any(envelopes[at].terms for at in positions):
        yield [adding(keys, envelopes[at]) for at in positions], positions
        return
    for share in _script_shares(positions, envelopes):
        yield [_script_for(keys, [envelopes[at] for at in share])], share


def _script_shares(positions: list[int], envelopes: list[Envelope]) -> Iterator[list[int]]:
    share: list[int] = []
    work = size = 0
    for position in positions:
        if work >= _MOST_WORK or size >= _MOST_BYTES:
            yield share
            share, work, size = [], 0, 0
        share.append(position)
        work += len(envelopes[position].terms) or 1
        size += envelopes[position].size
    yield share


def _script_for(keys: QueueKeys, envelopes: Sequence[Envelope]) -> Command:
    return Enqueue(messages=[(each.fields, with_id(each.terms)) for each in envelopes]).on(keys)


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
