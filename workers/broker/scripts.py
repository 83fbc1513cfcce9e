"""Builds the commands that run the Lua scripts."""

import json
from collections.abc import Iterable, Mapping
from functools import cache

from workers.broker.keys import QueueKeys
from workers.redis.scripts import Command, register
from workers.store.linker import link

_OF_EVERY_WORKER = (
    *("create_group", "evicts", "poll", "sweep", "idle", "wake", "renew"),
    *("ack", "settle", "release", "stats"),
)

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def script(name: str, keys: QueueKeys, /, *binary: bytes | int, **named: object) -> Command:
    """The command that runs lua/NAME.lua on a queue. The script finds `named` in `args`."""
    from workers.jobs.wire import manager_of

    named["jobs"] = manager_of(keys.stream)
    args = _to_json(without_none(named)).encode(errors="surrogatepass")
    return encoded_script(name, keys, args, binary)


def encoded_script(name: str, keys: QueueKeys, args: bytes, binary: Iterable[object]) -> Command:
    """Like `script`, given the JSON of its `args`."""
    return "EVALSHA", _digest(name), 2, *keys, args, *binary


def bare_script(name: str, keys: QueueKeys, *args: str) -> Command:
    """Like `script`, without the library that all others share, which itself runs a command."""
    return "EVALSHA", _digest(name, is_bare=True), 2, *keys, *args


def link_ahead() -> None:
    """Link what every worker runs, so that forked workers share the time and the memory."""
    for name in _OF_EVERY_WORKER:
        _digest(name)
    _digest("denied", is_bare=True)


def without_none(values: Mapping[str, object]) -> dict[str, object]:
    """To Lua, JSON's null is true."""
    return {name: value for name, value in values.items() if value is not None}


@cache
def _digest(name: str, is_bare: bool = False) -> str:
    source = link(name) if is_bare else link("lib/queue", name)
    # A server that lacks one of a worker's scripts is given them all, since each would otherwise
    # stall the worker for two round trips when it is first needed.
    companions = _OF_EVERY_WORKER if name in _OF_EVERY_WORKER else ()
    return register(source, lambda: map(_digest, companions))
