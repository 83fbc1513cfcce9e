"""Makes one program of all the Lua files, and gives each script in it a typed signature.

A file is a *script* if it takes arguments, as in `local queue, args = ...`, and otherwise a
library, which returns what it exports. Redis has no `require`, so the program brings its own. It
runs a library when a call first needs it, and so a call pays only for the features that it uses.
"""

from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, dataclass_transform

import msgpack

from workers.broker.keys import QueueKeys
from workers.redis.scripts import Command, register

Reply = TypeVar("Reply")

_ROOT = Path(__file__).parent.parent
_BEFORE = """\
local require
local function run(name, ...)
"""
_AFTER = """\
end
local loaded = {}
function require(name)
  loaded[name] = loaded[name] or run(name)
  return loaded[name]
end
local queue = require('broker.lib.queues').open({ stream = KEYS[1], prefix = KEYS[2] }, ARGV[2])
return run(ARGV[1], queue, cmsgpack.unpack(ARGV[3]))
"""


def program() -> str:
    """Each file stands in it as it is written, under its path with dots for slashes."""
    branches = (
        f"if name == '{'.'.join(file.relative_to(_ROOT).with_suffix('').parts)}' then\n"
        + file.read_text("utf-8")
        for file in sorted(_ROOT.rglob("*.lua"))
    )
    return f"{_BEFORE}{'else'.join(branches)}end\n{_AFTER}"


DIGEST = register(program())


@dataclass_transform(kw_only_default=True)
class Script(Generic[Reply]):
    """One call of a script. A subclass names the `file` beside it, and has its `args` as fields.

    Times are in milliseconds. Lua gets text and bytes alike as strings, and None as nil.
    """

    _name: ClassVar[str]

    def __init_subclass__(cls, *, file: str) -> None:
        super().__init_subclass__()
        _, *folders, _ = cls.__module__.split(".")
        cls._name = ".".join([*folders, file.removesuffix(".lua")])

    def __init__(self, **args: object) -> None:
        vars(self).update(args)

    def on(self, keys: QueueKeys, group: str = "") -> Command:
        # Redis knows only the first version of MessagePack, which has one type of string.
        args = msgpack.packb(vars(self), use_bin_type=False, unicode_errors="surrogatepass")
        return "EVALSHA", DIGEST, 2, *keys, self._name, group, args


def unpack(packed: bytes) -> dict[str, Any]:
    """A table that a script has packed. Its strings, but for its own keys, are bytes."""
    return {name.decode(): value for name, value in msgpack.unpackb(packed, raw=True).items()}
