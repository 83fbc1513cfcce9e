"""Makes one script of a Lua file and its libraries, since Redis has no `require`."""

import re
from collections import defaultdict
from pathlib import Path

# What can be left out with no effect: a function, a constant or an empty table.
_DEFINITION = re.compile(
    r"(?m)^(?:local )?function (?:\w+:)?(\w+)\([^)]*\)\n(?s:.*?)^end\n"
    r"|^local ([A-Z_]+) = .*\n(?:[ })].*\n)*"
    r"|^local (\w+) = \{\}\n"
)
_COMMENT_OR_DECLARATION = re.compile(r"(?m)^ *--.*|^local [\w, ]+$")


def link(*names: str) -> str:
    """The files lua/NAME.lua, each after the libraries on its `-- uses:` line."""
    loaded: dict[str, str] = {}
    for name in names:
        _load(name, loaded)
    return _without_unused_definitions("".join(loaded.values()))


def _load(name: str, loaded: dict[str, str]) -> None:
    if name not in loaded:
        text = (Path(__file__).parent / "lua" / f"{name}.lua").read_text("utf-8")
        for library in " ".join(re.findall(r"(?m)^-- uses: (.*)$", text)).split():
            _load(f"lib/{library}", loaded)
        loaded[name] = text


def _without_unused_definitions(source: str) -> str:
    """Redis runs a script's definitions anew at each call, which can cost more than its work."""
    unused: defaultdict[str, str] = defaultdict(str)
    for definition in _DEFINITION.finditer(source):
        unused[_name_of(definition)] += definition[0]
    used_code = [_DEFINITION.sub("", source)]
    while used_code:
        names = re.findall(r"\w+", _COMMENT_OR_DECLARATION.sub("", used_code.pop()))
        used_code += [unused.pop(name) for name in unused.keys() & names]
    return _DEFINITION.sub(lambda each: "" if _name_of(each) in unused else each[0], source)


def _name_of(definition: re.Match[str]) -> str:
    return "".join(definition.groups(""))
