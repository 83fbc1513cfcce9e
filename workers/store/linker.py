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
_TOP_LEVEL_NAMES = re.compile(r"(?m)^local (?:(?=function (\w+)|([\w, ]+) =)|([\w, ]+)$)")


def link(*names: str) -> str:
    """The files lua/NAME.lua, each after the libraries on its `-- uses:` line."""
    loaded: dict[str, str] = {}
    for name in names:
        _load(name, loaded)
    *libraries, script = _without_unused_definitions([*loaded.values()])
    used_later = _names_in(script)
    for library in reversed(libraries):
        script = _in_own_block(library, used_later) + script
        used_later |= _names_in(library)
    return re.sub(r"(?m)^ *(--.*)?", "", script)  # a third of its size


def _load(name: str, loaded: dict[str, str]) -> None:
    if name not in loaded:
        text = (Path(__file__).parent / "lua" / f"{name}.lua").read_text("utf-8")
        for library in " ".join(re.findall(r"(?m)^-- uses: (.*)$", text)).split():
            _load(f"lib/{library}", loaded)
        loaded[name] = text


def _without_unused_definitions(sources: list[str]) -> list[str]:
    """Redis runs a script's definitions anew at each call, which can cost more than its work."""
    unused: defaultdict[str, str] = defaultdict(str)
    for definition in _DEFINITION.finditer("".join(sources)):
        unused[_name_of(definition)] += definition[0]
    used_code = [_DEFINITION.sub("", source) for source in sources]
    while used_code:
        used_code += [unused.pop(name) for name in unused.keys() & _names_in(used_code.pop())]

    def if_used(definition: re.Match[str]) -> str:
        return "" if _name_of(definition) in unused else definition[0]

    return [_DEFINITION.sub(if_used, source) for source in sources]


def _in_own_block(library: str, used_later: set[str]) -> str:
    """Lua allows 200 variables in a scope, so only what later files use is declared outside."""
    shared: list[str] = []

    def share(declaration: re.Match[str]) -> str:
        names = _name_of(declaration).split(", ")
        if used_later.isdisjoint(names):
            return declaration[0]
        shared.extend(names)
        return ""

    body = _TOP_LEVEL_NAMES.sub(share, library)
    return (f"local {', '.join(shared)}\n" if shared else "") + f"do\n{body}end\n"


def _names_in(code: str) -> set[str]:
    return set(re.findall(r"\w+", _COMMENT_OR_DECLARATION.sub("", code)))


def _name_of(definition: re.Match[str]) -> str:
    return "".join(definition.groups(""))
