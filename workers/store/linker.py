"""Makes one script of a Lua file and its libraries, since Redis has no `require`."""

import re
from pathlib import Path

_FUNCTION = re.compile(r"(?ms)^(?:local )?function (?:\w+:)?(\w+)\([^)]*\)\n.*?^end\n")
_COMMENT_OR_DECLARATION = re.compile(r"(?m)^ *--.*|^local [\w, ]+$")


def link(*names: str) -> str:
    """The files lua/NAME.lua, each after the libraries on its `-- uses:` line."""
    loaded: dict[str, str] = {}
    for name in names:
        _load(name, loaded)
    return _without_unused_functions("".join(loaded.values()))


def _load(name: str, loaded: dict[str, str]) -> None:
    if name not in loaded:
        text = (Path(__file__).parent / "lua" / f"{name}.lua").read_text("utf-8")
        for library in " ".join(re.findall(r"(?m)^-- uses: (.*)$", text)).split():
            _load(f"lib/{library}", loaded)
        loaded[name] = text


def _without_unused_functions(source: str) -> str:
    """Redis defines a script's functions anew at each call, which can cost more than its work."""
    unused: dict[str, str] = {}
    for function in _FUNCTION.finditer(source):
        unused[function[1]] = unused.get(function[1], "") + function[0]
    used_code = [_FUNCTION.sub("", source)]
    while used_code:
        names = re.findall(r"\w+", _COMMENT_OR_DECLARATION.sub("", used_code.pop()))
        used_code += [unused.pop(name) for name in unused.keys() & names]
    return _FUNCTION.sub(lambda function: "" if function[1] in unused else function[0], source)
